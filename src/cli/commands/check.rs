//! `sepal check`: prints the items that may be in a filter, or those that are absent from it.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::Args;

use crate::cli::client::{
    Batch, BatchResults, Client, ClientError, ConnectionArgs, ItemRejection, RemoteFilter, Request,
};
use crate::cli::input::{FILES_HELP, FormatArgs, Input};
use crate::cli::output::{ItemPrinter, print_message};
use crate::cli::pipeline::{BatchExecutor, MAX_BATCHES_IN_FLIGHT, PipelineError, run_pipeline};
use crate::filter::Filter;

#[derive(Args)]
#[command(override_usage = "sepal check [OPTIONS] <KEY> [FILE]...\n       \
    sepal check [OPTIONS] --file <FILTER> [FILE]...")]
pub(super) struct CheckArgs {
    /// The filter's key
    #[arg(id = "KEY", required_unless_present = "filter_path")]
    key: Option<OsString>,
    #[arg(id = "FILE", help = FILES_HELP)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
    /// Print the items that are definitely absent instead
    #[arg(long, help_heading = None)]
    absent: bool,
    /// Query a file that `export` or `build` wrote, instead of a server. KEY is then omitted
    #[arg(long = "file", value_name = "FILTER", help_heading = None)]
    filter_path: Option<PathBuf>,
}

impl CheckArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        if let Some(path) = &self.filter_path {
            // clap has parsed the first input path as `key`.
            let paths: Vec<_> =
                self.key.iter().map(PathBuf::from).chain(self.paths.iter().cloned()).collect();
            let input = Input::new(&paths, &self.format)?;
            let mut filter =
                Filter::read_file(path).with_context(|| format!("cannot read {}", path.display()))?;
            return self.check_items(input, &mut filter);
        }
        let input = Input::new(&self.paths, &self.format)?;
        let key = self.key.as_deref().unwrap_or_default();
        let filter = RemoteFilter::connect(self.connection.to_endpoint()?, key)?;
        let mut executor = LookupExecutor {
            lookup_request: Request::for_family(filter.require_family()?, "MEXISTS", &filter.key),
            key_exists_request: filter.build_request("EXISTS"),
            client: filter.client,
        };
        self.check_items(input, &mut executor)
    }

    fn check_items(&self, input: Input, executor: &mut dyn BatchExecutor) -> anyhow::Result<ExitCode> {
        let progress = ItemPrinter::create_progress_bar("Checking", input.total_bytes())?;
        let skipped_rules = input.get_skipped_rules();
        let mut printer = ItemPrinter::new(!self.absent);
        match run_pipeline(input, &progress, executor, |batch, results| {
            printer.print_items(batch.items(), results)
        }) {
            Ok(counts) => print_message(format_args!(
                "Items checked: {}. May be present: {}. Absent: {}.{skipped_rules}",
                counts.total(),
                counts.positive,
                counts.negative
            )),
            // The reader has closed the pipe, as `head` does after its last line.
            Err(PipelineError::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => {}
            Err(error) => return Err(error.into()),
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Follows each batch with `EXISTS`, because a server reports every item as absent if the filter is missing.
struct LookupExecutor {
    client: Client,
    lookup_request: Request,
    key_exists_request: Request,
}

impl BatchExecutor for LookupExecutor {
    fn max_in_flight(&self) -> usize {
        MAX_BATCHES_IN_FLIGHT
    }

    fn submit_batch(&mut self, batch: &Batch) -> Result<(), PipelineError> {
        self.client.queue_request(&self.lookup_request, batch);
        Ok(self.client.send_request(&self.key_exists_request, &Batch::default())?)
    }

    fn receive_results(&mut self, batch: &Batch) -> Result<BatchResults, PipelineError> {
        let results = self.client.read_batch_results(batch.len())?;
        match self.client.read_reply() {
            // The key has moved, possibly after the lookup, which is then repeated on its new node.
            Err(ClientError::ErrorReply(reply)) if reply.parse_redirect().is_some() => Ok(BatchResults {
                values: Vec::new(),
                first_rejection: Some(ItemRejection::ErrorReply(reply)),
            }),
            reply => (reply?.into_integer()? == 1).then_some(results).ok_or(PipelineError::FilterDeleted),
        }
    }

    fn get_redirectable_client(&mut self) -> Option<&mut Client> {
        Some(&mut self.client)
    }
}

impl BatchExecutor for Filter {
    fn max_in_flight(&self) -> usize {
        1
    }

    fn submit_batch(&mut self, _: &Batch) -> Result<(), PipelineError> {
        Ok(())
    }

    fn receive_results(&mut self, batch: &Batch) -> Result<BatchResults, PipelineError> {
        Ok(BatchResults { values: self.contains_many(batch.items()), first_rejection: None })
    }
}
