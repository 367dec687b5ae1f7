//! Measures mirrors: lookups beside the `redis` crate, the time and memory of a sync, and the cost to writers.
//!
//! `cargo bench --bench mirror -- --peer 127.0.0.1:6380` prints Markdown tables. The peer is a running Redis with
//! Bloom filters. Memory is read from `/proc`, so that table needs Linux.

mod fixture;
mod lookups;
#[path = "../support/mod.rs"]
#[expect(dead_code, reason = "each benchmark uses only a part of the shared code")]
mod support;
mod sync;
mod writers;

use std::net::SocketAddr;

use anyhow::Result;
use clap::Parser;

use support::options::{Options, is_test_run, resolve_address};
use support::process::SepalProcess;

/// Measures mirrors. Only keys that start with `bench:` are modified. The rows are `sync`, `lookups` and `writers`.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    options: Options,
    /// Use a running Sepal instead of starting one, except for `writers`
    #[arg(long, value_name = "HOST:PORT", value_parser = resolve_address)]
    sepal: Option<SocketAddr>,
}

fn main() -> Result<()> {
    if is_test_run() {
        return Ok(());
    }
    let Arguments { options, sepal } = Arguments::parse();
    let sepal_process;
    let sepal = if let Some(address) = sepal {
        address
    } else {
        sepal_process = SepalProcess::start(&[])?;
        sepal_process.address
    };
    // This runs first, because it reads the process's peak resident size.
    if options.is_selected("sync") {
        print!("{}", sync::measure_sync(&options, sepal)?);
    }
    if options.is_selected("lookups") {
        print!("{}", lookups::measure_lookups(&options, sepal)?);
    }
    if options.is_selected("writers") {
        print!("{}", writers::measure_add_latency(&options)?);
    }
    Ok(())
}
