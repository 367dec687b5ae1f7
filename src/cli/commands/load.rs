//! `sepal load`: adds the input's items to a filter. A missing filter is created with the input's item count as its
//! capacity.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Context;
use clap::Args;
use sepal_filter::internal::Family;

use super::create_args::{CreateArgs, MIN_COUNTED_CAPACITY};
use crate::cli::client::{ConnectionArgs, RemoteFilter, Request};
use crate::cli::input::{FILES_HELP, FormatArgs, Input};
use crate::cli::output::{create_progress_bar, print_message};
use crate::cli::pipeline::{CommandExecutor, MAX_BATCHES_IN_FLIGHT, run_pipeline};

#[derive(Args)]
#[command(
    after_help = "For a new key without --capacity, the entire input is counted before anything is added. \
    Pass --capacity for an unbounded stream."
)]
pub(super) struct LoadArgs {
    /// The filter's key
    #[arg(id = "KEY")]
    key: OsString,
    #[arg(id = "FILE", help = FILES_HELP)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
    #[command(flatten)]
    create: CreateArgs,
}

impl LoadArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let start_time = Instant::now();
        let mut input = Input::new(&self.paths, &self.format)?.with_format_detection();
        let skipped_rules = input.get_skipped_rules();
        let mut filter = RemoteFilter::connect(self.connection.to_endpoint()?, &self.key)?;
        // Counting validates the entire input before the first write. Without counting, its start is validated.
        if filter.family.is_some() || self.create.capacity.is_some() {
            input.validate_start()?;
        }
        if filter.family.is_some() {
            self.create.warn_if_ignored();
        } else if let Some(capacity) = self.choose_capacity(&mut input)? {
            let create_request = self.create.append_options(filter.build_request("BF.INSERT"), capacity);
            filter.client.call(&create_request).context("cannot create the filter")?;
            print_message(format_args!("Created a filter for {capacity} items."));
        } else {
            print_message(format_args!("The input has no items, so no filter was created.{skipped_rules}"));
            return Ok(ExitCode::SUCCESS);
        }

        // Without `NOCREATE`, a key that is deleted during the load would be recreated with only the later items.
        let family = filter.family.unwrap_or(Family::Bloom);
        let request = Request::for_family(family, "INSERT", &filter.key).args(["NOCREATE", "ITEMS"]);
        let mut executor =
            CommandExecutor { client: filter.client, request, max_in_flight: MAX_BATCHES_IN_FLIGHT };
        let progress = create_progress_bar("Loading", input.total_bytes())?;
        let counts =
            run_pipeline(input, &progress, &mut executor, |_, _| Ok(())).context("the load is incomplete")?;
        let seconds = start_time.elapsed().as_secs_f64();
        print_message(format_args!(
            "Items loaded: {}. New: {}. Seconds: {seconds:.2}.{skipped_rules}",
            counts.total(),
            counts.positive
        ));
        Ok(ExitCode::SUCCESS)
    }

    /// Counts the items unless `--capacity` is set. Returns `None` if it finds none.
    fn choose_capacity(&self, input: &mut Input) -> anyhow::Result<Option<u64>> {
        if self.create.capacity.is_some() {
            return Ok(self.create.capacity);
        }
        let item_count = input.count_items()?;
        Ok((item_count > 0).then(|| item_count.max(MIN_COUNTED_CAPACITY)))
    }
}
