//! Measures how the server scales over I/O threads, with clients in its own process and no sockets.
//!
//! `cargo bench --bench threads -- --threads 8` prints a Markdown table.

mod client;
#[path = "../support/mod.rs"]
#[expect(dead_code, reason = "each benchmark uses only a part of the shared code")]
mod support;
mod workloads;

use std::num::NonZeroUsize;
use std::sync::mpsc;
use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use sepal::InProcessServer;
use tempfile::TempDir;

use client::PreparedClient;
use support::dataset::ItemSequence;
use support::options::{Options, is_test_run};
use support::request::Request;
use support::stats::median;
use support::table::Table;
use support::wait::{TIMEOUT, wait_until};
use workloads::{Filters, WORKLOADS, Workload};

/// The allocator of the `sepal` program.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const CONNECTIONS_PER_THREAD: usize = 16;
/// Filters are filled to this part of their capacity first, so that all their pages are resident.
const FILL_DIVISOR: u64 = 50;

const DESCRIPTION: &str = "Each thread serves 16 connections, which send one batch or a pipeline of 64 at a time. The last \
column is the ratio of as many separate servers with one thread each. They share nothing, so it is the limit of the machine.";
const COLUMNS: &[&str] =
    &["Workload", "One thread, million items/s", "All threads, million items/s", "Ratio", "Separate servers"];

/// Compares one I/O thread with several.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    options: Options,
    /// The number of I/O threads [default: one per core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The servers' setting of that name
    #[arg(long, value_name = "MODE", default_value = "everysec")]
    appendfsync: String,
}

struct TemporaryServer {
    server: InProcessServer,
    directory: TempDir,
}

fn main() -> Result<()> {
    if is_test_run() {
        return Ok(());
    }
    let arguments = Arguments::parse();
    let thread_count = arguments.threads.map_or_else(std::thread::available_parallelism, Ok)?.get();
    let mut table = Table::new("Threads", DESCRIPTION, COLUMNS);
    for workload in WORKLOADS.iter().filter(|workload| arguments.options.is_selected(workload.name)) {
        let mut rounds = Vec::new();
        for _ in 0..arguments.options.rounds {
            let single = measure_throughput(&arguments, workload, 1, 1)?;
            let shared = measure_throughput(&arguments, workload, 1, thread_count)?;
            let separate = measure_throughput(&arguments, workload, thread_count, 1)?;
            rounds.push([single / 1e6, shared / 1e6, shared / single, separate / single]);
        }
        let [single, shared, ratio, separate_ratio] =
            std::array::from_fn(|column| median(rounds.iter().map(|round| round[column])));
        table.push_row(
            workload.name,
            [
                format!("{single:.2}"),
                format!("{shared:.2}"),
                format!("{ratio:.2}x"),
                format!("{separate_ratio:.2}x"),
            ],
        );
    }
    print!("{table}");
    Ok(())
}

/// Returns the items per second that `server_count` new servers with `thread_count` threads each serve together.
fn measure_throughput(
    arguments: &Arguments,
    workload: &Workload,
    server_count: usize,
    thread_count: usize,
) -> Result<f64> {
    let servers = (0..server_count).map(|_| start_server(arguments, workload.filters, thread_count));
    let servers = servers.collect::<Result<Vec<_>>>()?;
    let pipeline = workload.create_pipeline();
    let items_per_connection =
        arguments.options.scale_count(workload.item_count) / CONNECTIONS_PER_THREAD as u64;
    let pipeline_count = items_per_connection.div_ceil(pipeline.item_count());
    let connection_count = thread_count * CONNECTIONS_PER_THREAD;

    let start_time = Instant::now();
    run_clients(&servers, connection_count, &pipeline, pipeline_count, ItemSequence::absent)?;
    let elapsed = start_time.elapsed();

    for TemporaryServer { server, directory } in servers {
        server.stop()?;
        directory.close()?;
    }
    let item_count = (server_count * connection_count) as u64 * pipeline_count * pipeline.item_count();
    Ok(item_count as f64 / elapsed.as_secs_f64())
}

fn start_server(arguments: &Arguments, filters: Filters, thread_count: usize) -> Result<TemporaryServer> {
    let directory = TempDir::new()?;
    let server = InProcessServer::start(&[
        ("dir", &directory.path().to_string_lossy()),
        ("threads", &thread_count.to_string()),
        ("appendfsync", &arguments.appendfsync),
    ])?;
    let servers = [TemporaryServer { server, directory }];
    let send = |request: &Request, request_count| {
        run_clients(&servers, 1, request, request_count, ItemSequence::ascending_from)
    };
    let reserve_request = filters.create_reserve_request();
    let fill_request = filters.create_fill_request();
    wait_until("the server has loaded its data", || Ok(send(&filters.create_probe_request(), 1).is_ok()))?;
    let pipeline_depth = filters.key_count.min(100);
    send(&reserve_request.repeat(pipeline_depth as usize), filters.key_count / pipeline_depth)?;
    let fill_pipeline = fill_request.repeat(pipeline_depth as usize);
    let fill_item_count = filters.key_count * filters.capacity / FILL_DIVISOR;
    send(&fill_pipeline, fill_item_count.div_ceil(fill_pipeline.item_count()))?;
    let [server] = servers;
    Ok(server)
}

/// Opens `connection_count` connections to each server, and waits until each has sent `pipeline` `pipeline_count` times.
/// `create_sequence` returns the item numbers from a given index on.
fn run_clients(
    servers: &[TemporaryServer],
    connection_count: usize,
    pipeline: &Request,
    pipeline_count: u64,
    create_sequence: fn(u64) -> ItemSequence,
) -> Result<()> {
    let (result_sender, result_receiver) = mpsc::channel();
    for connection_index in 0..connection_count as u64 {
        for TemporaryServer { server, .. } in servers {
            let sequence = create_sequence(connection_index * pipeline_count * pipeline.item_count());
            server.connect(PreparedClient::new(
                pipeline.clone(),
                sequence,
                pipeline_count,
                result_sender.clone(),
            ));
        }
    }
    (0..servers.len() * connection_count).try_for_each(|_| result_receiver.recv_timeout(TIMEOUT)?)
}
