//! `sepal rebuild`: replaces a live filter from files or from a command's output.
//!
//! The server copies live adds to the replacement from `BEGIN` on. The producer command therefore starts only after
//! `BEGIN`, and the capacity must be chosen before its first item. The rebuild is committed only if the input is
//! known to be complete.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use clap::Args;
use rustix::process::{Pid, Signal, kill_process};

use super::create_args::CreateArgs;
use crate::cli::client::{
    Batch, BatchResults, Client, ClientError, ConnectionArgs, Endpoint, RemoteFilter, Request,
};
use crate::cli::input::{FormatArgs, Input};
use crate::cli::interrupt::{check_interrupt, install_signal_handlers};
use crate::cli::output::{create_progress_bar, print_message};
use crate::cli::pipeline::{
    BatchExecutor, MAX_BATCHES_IN_FLIGHT, POLL_INTERVAL, PipelineError, ResultCounts, run_pipeline,
};

/// The extra capacity for the adds that arrive during and after the rebuild.
const HEADROOM_PERCENT: u64 = 25;
const MIN_COUNTED_ITEMS: u64 = 1000;
/// A missing or nearly empty filter does not predict the input's size, and a filter that grows is larger and
/// slower than one with the right capacity.
const MIN_ESTIMATED_ITEMS: u64 = 100_000;
/// The server aborts a rebuild that is idle for ten minutes.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Args)]
pub(super) struct RebuildArgs {
    /// The filter's key
    #[arg(id = "KEY")]
    key: OsString,
    /// Plain, gzip, zstd, xz or bzip2. A pipe on standard input requires -
    #[arg(id = "FILE")]
    paths: Vec<PathBuf>,
    /// Run this once the rebuild has begun, and read its output. It must exit with 0
    #[arg(id = "COMMAND", last = true, conflicts_with = "FILE")]
    producer_command: Vec<OsString>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
    /// Commit even if the input has no items
    #[arg(long, help_heading = None)]
    allow_empty: bool,
    #[command(flatten)]
    create: CreateArgs,
}

impl RebuildArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut input = Input::new(&self.paths, &self.format)?.with_format_detection();
        if self.producer_command.is_empty()
            && let Some(name) = input.find_implicit_pipe(&self.paths)?
        {
            bail!(
                "{name} is a pipe, so a failure of its writer would commit a partial filter; \
                 run the writer with `sepal rebuild KEY -- COMMAND`, or pass - to read standard input regardless"
            );
        }
        let skipped_rules = input.get_skipped_rules();
        let endpoint = self.connection.to_endpoint()?;
        let mut filter = RemoteFilter::connect(endpoint.clone(), &self.key)?;
        let capacity = match self.create.capacity {
            Some(capacity) => capacity,
            None => {
                self.estimate_item_count(&mut input, &mut filter)?.saturating_mul(100 + HEADROOM_PERCENT)
                    / 100
            }
        };
        install_signal_handlers()?;
        let mut rebuild =
            RebuildSession::begin(filter, &self.create, capacity).context("cannot begin the rebuild")?;
        let counts = match self.load_and_commit(&mut rebuild, input) {
            Ok(counts) => counts,
            Err(error) => {
                rebuild.abort(endpoint);
                return Err(error);
            }
        };
        print_message(format_args!(
            "Rebuilt. Items loaded: {}. Sized for: {capacity}.{skipped_rules}",
            counts.total()
        ));
        if counts.positive > capacity {
            print_message(
                "The filter had to grow. Rebuilt again without --capacity, it will be smaller and faster.",
            );
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Counts the items of files. Reading a stream to its end would delay `BEGIN`, so the estimate for a stream is
    /// the current filter's item count.
    fn estimate_item_count(&self, input: &mut Input, filter: &mut RemoteFilter) -> anyhow::Result<u64> {
        // A producer command inherits standard input, which is then not the input of the rebuild.
        if input.total_bytes().is_some() && self.producer_command.is_empty() {
            return Ok(input.count_items()?.max(MIN_COUNTED_ITEMS));
        }
        let current_item_count = match filter.family {
            Some(_) => filter.client.call(&filter.build_request("BF.STATS"))?.get_integer_field("items")?,
            None => 0,
        };
        Ok(u64::try_from(current_item_count)?.max(MIN_ESTIMATED_ITEMS))
    }

    fn load_and_commit(&self, rebuild: &mut RebuildSession, input: Input) -> anyhow::Result<ResultCounts> {
        let counts = self
            .load_replacement(rebuild, input)
            .context("the rebuild was aborted, and nothing was replaced")?;
        rebuild.commit().context("the commit was not confirmed")?;
        Ok(counts)
    }

    /// Succeeds only if every item was added to the replacement.
    fn load_replacement(
        &self,
        rebuild: &mut RebuildSession,
        mut input: Input,
    ) -> anyhow::Result<ResultCounts> {
        let producer = match self.producer_command.split_first() {
            Some((program, arguments)) => Some(Producer::spawn(program, arguments, &mut input)?),
            None => None,
        };
        let progress = create_progress_bar("Rebuilding", input.total_bytes())?;
        let counts = run_pipeline(input, &progress, rebuild, |_, _| Ok(()))?;
        if let Some(producer) = producer {
            producer.wait_for_success(rebuild)?;
        }
        // Ctrl-C also terminates the writer of a pipe, which is indistinguishable from the end of the input.
        check_interrupt()?;
        ensure!(counts.total() > 0 || self.allow_empty, "the input has no items; --allow-empty accepts that");
        Ok(counts)
    }
}

/// A rebuild that is in progress on the server.
struct RebuildSession {
    filter: RemoteFilter,
    token: Vec<u8>,
    add_request: Request,
    last_add_time: Instant,
}

impl RebuildSession {
    fn begin(mut filter: RemoteFilter, create: &CreateArgs, capacity: u64) -> Result<Self, ClientError> {
        let begin_request = create.append_options(filter.build_request("BF.REBUILD").arg("BEGIN"), capacity);
        let token = filter.client.call(&begin_request)?.into_bytes()?;
        let add_request = filter.build_request("BF.REBUILD").arg("ADD").arg(&token);
        Ok(Self { filter, token, add_request, last_add_time: Instant::now() })
    }

    fn commit(&mut self) -> Result<(), ClientError> {
        self.filter.client.call(&self.build_request("COMMIT"))?;
        Ok(())
    }

    /// Uses a new connection to `endpoint`, because the session's connection may be broken or have replies pending.
    fn abort(&self, endpoint: Endpoint) {
        let result = Client::connect_to_primary(endpoint).and_then(|mut client| {
            client.route_to_key(&self.filter.key)?;
            client.call(&self.build_request("ABORT"))
        });
        // An error reply means that the rebuild has already ended.
        if let Err(error) = result
            && error.as_error_reply().is_none()
        {
            print_message(format_args!(
                "Could not abort the rebuild ({:#}). The server aborts an idle rebuild after a timeout.",
                anyhow::Error::new(error)
            ));
        }
    }

    fn build_request(&self, subcommand: &str) -> Request {
        self.filter.build_request("BF.REBUILD").arg(subcommand).arg(&self.token)
    }
}

impl BatchExecutor for RebuildSession {
    fn max_in_flight(&self) -> usize {
        MAX_BATCHES_IN_FLIGHT
    }

    fn submit_batch(&mut self, batch: &Batch) -> Result<(), PipelineError> {
        self.last_add_time = Instant::now();
        Ok(self.filter.client.send_request(&self.add_request, batch)?)
    }

    fn receive_results(&mut self, batch: &Batch) -> Result<BatchResults, PipelineError> {
        Ok(self.filter.client.read_batch_results(batch.len())?)
    }

    fn keep_alive(&mut self) -> Result<(), PipelineError> {
        if self.last_add_time.elapsed() >= KEEP_ALIVE_INTERVAL {
            self.last_add_time = Instant::now();
            self.filter.client.call(&self.add_request)?;
        }
        Ok(())
    }
}

/// The child process that prints the items. Dropping it while it runs sends it `SIGTERM`.
struct Producer(Child);

impl Producer {
    /// Starts `program`, and replaces the files of `input` with its standard output.
    fn spawn(program: &OsStr, arguments: &[OsString], input: &mut Input) -> anyhow::Result<Self> {
        let (reader, writer) = std::io::pipe()?;
        let child = Command::new(program)
            .args(arguments)
            .stdout(Stdio::from(writer))
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))?;
        input.replace_with_pipe(format!("the output of {}", program.display()), reader);
        Ok(Self(child))
    }

    /// Keeps `rebuild` alive while waiting, because the process may run long after it has closed its output.
    fn wait_for_success(mut self, rebuild: &mut RebuildSession) -> anyhow::Result<()> {
        loop {
            check_interrupt()?;
            if let Some(status) = self.0.try_wait()? {
                ensure!(status.success(), "the command failed ({status})");
                return Ok(());
            }
            rebuild.keep_alive()?;
            thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
        }
    }
}
