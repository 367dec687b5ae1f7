//! `sepal dedupe`: adds each item to a filter, and prints the items that were new.
//!
//! An item is printed if and only if the server reports its add as the first, so no two processes print the same
//! item. An item that is added but not printed is lost permanently. A signal therefore takes effect only after the
//! batch in flight, and only one batch is in flight, which bounds the loss if the connection or the output fails.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::Args;
use sepal_filter::internal::Family;

use super::create_args::CreateArgs;
use crate::cli::client::{ConnectionArgs, RemoteFilter, Request};
use crate::cli::input::{FILES_HELP, FormatArgs, Input};
use crate::cli::interrupt::install_signal_handlers;
use crate::cli::output::{ItemPrinter, print_message};
use crate::cli::pipeline::{CommandExecutor, PipelineError, run_pipeline};

/// A stream cannot be counted in advance. Most streams fit in this capacity, and then need no slower second layer.
const DEFAULT_CAPACITY: u64 = 100_000;

#[derive(Args)]
pub(super) struct DedupeArgs {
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

impl DedupeArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let input = Input::new(&self.paths, &self.format)?;
        let filter = RemoteFilter::connect(self.connection.to_endpoint()?, &self.key)?;
        let request = self.build_insert_request(&filter).arg("ITEMS");
        let mut executor = CommandExecutor { client: filter.client, request, max_in_flight: 1 };
        install_signal_handlers()?;
        let progress = ItemPrinter::create_progress_bar("Reading", input.total_bytes())?;
        let skipped_rules = input.get_skipped_rules();
        let mut printer = ItemPrinter::new(true);
        let result = run_pipeline(input, &progress, &mut executor, |batch, results| {
            printer.print_items(batch.items(), results)
        });
        let counts = match result {
            Err(PipelineError::Output(error)) => {
                return Err(error).context("the last items were added, but could not be printed");
            }
            result => result?,
        };
        print_message(format_args!(
            "Items read: {}. New: {}. Seen before: {}.{skipped_rules}",
            counts.total(),
            counts.positive,
            counts.negative
        ));
        Ok(ExitCode::SUCCESS)
    }

    /// Every batch includes the options, so a key that expires during the stream is recreated with them. A filter
    /// whose options are unknown is not recreated, because the default error rate may drop far more new items.
    fn build_insert_request(&self, filter: &RemoteFilter) -> Request {
        match filter.family {
            Some(Family::Cuckoo) => {
                self.create.warn_if_ignored();
                filter.build_request("CF.INSERTNX").arg("NOCREATE")
            }
            Some(_) if !self.create.has_any_option() => filter.build_request("BF.INSERT").arg("NOCREATE"),
            _ => {
                let capacity = self.create.capacity.unwrap_or(DEFAULT_CAPACITY);
                self.create.append_options(filter.build_request("BF.INSERT"), capacity)
            }
        }
    }
}
