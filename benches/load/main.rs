//! Measures the speed, memory use and accuracy of Sepal, and compares them with a peer if one is given.
//!
//! `cargo bench --bench load -- --peer 127.0.0.1:6380` prints Markdown tables, and `--report FILE` also
//! writes them as a page. Sepal runs on core 0 and the generator on core 1. The peer should be a newly
//! started process on core 0 (`taskset -c 0`) without persistence. Sepal runs with `appendfsync everysec`,
//! except in the durable rows, which compare its default settings with `--synced-peer`.

mod accuracy;
mod affinity;
mod baseline;
mod chart;
mod clients;
mod durable;
mod fixture;
mod growth;
mod growth_chart;
mod memory;
mod report;
mod servers;
mod speed;
#[path = "../support/mod.rs"]
#[expect(dead_code, reason = "each benchmark uses only a part of the shared code")]
mod support;
mod workload;
mod workload_table;

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use affinity::{GENERATOR_CORE, pin_thread, start_pinned_sepal};
use report::Report;
use servers::Servers;
use support::options::{Options, is_test_run, resolve_address};
use support::process::SepalProcess;
use support::runner::Runner;

/// Holds both the self-signed certificate and its private key.
const PEM_FILE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/identity.pem");

/// Measures speed, memory and accuracy. Only keys that start with `bench:` are modified.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    options: Options,
    /// Use a running Sepal instead of starting one
    #[arg(long, value_name = "HOST:PORT", value_parser = resolve_address)]
    sepal: Option<SocketAddr>,
    /// A second Redis with Bloom filters, configured with `appendonly yes` and `appendfsync always`
    #[arg(long, value_name = "HOST:PORT", value_parser = resolve_address)]
    synced_peer: Option<SocketAddr>,
    /// Write a bar chart of the speed ratios
    #[arg(long, value_name = "FILE.svg", requires = "peer")]
    chart: Option<PathBuf>,
    /// Write a line chart of a growing filter's bits per item
    #[arg(long, value_name = "FILE.svg")]
    growth_chart: Option<PathBuf>,
    /// Write all tables as a Markdown page, with the command, the hardware and the server versions
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

fn main() -> Result<ExitCode> {
    if is_test_run() {
        return Ok(ExitCode::SUCCESS);
    }
    let arguments = Arguments::parse();
    let options = &arguments.options;
    let sepal_process;
    let sepal_address = if let Some(address) = arguments.sepal {
        address
    } else {
        sepal_process = start_sepal_with_tls()?;
        sepal_process.address
    };
    pin_thread(GENERATOR_CORE);

    let mut servers = Servers::connect(sepal_address, options.peer)?;
    // The versions are read before the run, because a server may no longer be reachable after it.
    let report =
        arguments.report.map(|path| Report::new(path, &servers, arguments.synced_peer)).transpose()?;
    let mut runner = Runner::default();
    // Memory runs first, because the resident size is inaccurate once an allocator retains freed pages.
    memory::run_cases(options, &mut servers, &mut runner);
    let stages = growth::run_case(options, &mut servers, &mut runner);
    if let Some((path, stages)) = arguments.growth_chart.zip(stages) {
        runner.run_case("growth chart", || growth_chart::draw_growth_chart(&path, &stages));
    }
    let bars = speed::run_cases(options, &mut servers, &mut runner);
    durable::run_cases(options, arguments.synced_peer, sepal_address, &mut runner);
    baseline::run_cases(options, &mut runner);
    clients::run_cases(options, &mut servers, &mut runner);
    accuracy::run_cases(options, &mut servers, &mut runner);
    if let Some(path) = arguments.chart {
        runner.run_case("chart", || chart::draw_chart(&path, &bars));
    }
    // A run without results leaves an existing report unchanged.
    if let Some(report) = report
        && let Some(results) = runner.format_results()
    {
        runner.run_case("report", || report.write_file(&results));
    }
    Ok(runner.finish())
}

fn start_sepal_with_tls() -> Result<SepalProcess> {
    let identity = rcgen::generate_simple_self_signed(["localhost".into()])?;
    fs::write(PEM_FILE, identity.cert.pem() + &identity.signing_key.serialize_pem())?;
    start_pinned_sepal(&[
        "--appendfsync",
        "everysec",
        "--tls-port",
        "auto",
        "--tls-cert-file",
        PEM_FILE,
        "--tls-key-file",
        PEM_FILE,
    ])
}
