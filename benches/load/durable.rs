//! Measures items per second with `appendfsync always`, compared with a peer that also syncs every write.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::affinity::start_pinned_sepal;
use crate::clients;
use crate::servers::{PerServer, Server, Servers, format_speedup};
use crate::support::bulk;
use crate::support::dataset::{Dataset, ItemSequence};
use crate::support::generator::{Concurrency, Generator, RunLimit};
use crate::support::options::Options;
use crate::support::request::Request;
use crate::support::runner::Runner;
use crate::support::stats::median;
use crate::support::table::Table;
use crate::workload::{BATCHED, LARGE_CAPACITY, PIPELINED, UNPIPELINED};
use crate::workload_table::{ADD, MADD};

const DATASET: Dataset = Dataset::with_single_key("durable");
const ROUND_DURATION: Duration = Duration::from_millis(500);
const WARM_UP_ITEM_COUNT: u64 = 100_000;
/// This number is above all warm-up items at the maximum `--scale` of 10.
const FIRST_MEASURED_NUMBER: u64 = WARM_UP_ITEM_COUNT * 10;
const LOAD_ROW_NAME: &str = "Durable sepal load, beside Sepal with everysec";

const TITLE: &str = "Durable adds";
const DESCRIPTION: &str = "\
Both servers have `appendfsync always`, which is Sepal's default. Each round adds new items to an empty filter with a
capacity of 100 million. Pipelines use 16 connections, and batches use 4. In the `sepal load` row, the peer is Sepal
itself with `appendfsync everysec`.";
const COLUMNS: &[&str] = &["Workload", "Sepal, thousand items/s", "Peer", "Ratio"];

struct Case {
    name: &'static str,
    template: &'static str,
    batch_size: usize,
    concurrency: Concurrency,
}

#[rustfmt::skip]
const CASES: [Case; 4] = [
    Case { name: "Durable BF.ADD, one client", template: ADD, batch_size: 1, concurrency: Concurrency::new(1, 1) },
    Case { name: "Durable BF.ADD, 50 clients", template: ADD, batch_size: 1, concurrency: UNPIPELINED },
    Case { name: "Durable BF.ADD, pipeline 64", template: ADD, batch_size: 1, concurrency: PIPELINED },
    Case { name: "Durable BF.MADD 1000", template: MADD, batch_size: 1000, concurrency: BATCHED },
];

/// Each case starts a new Sepal with default settings. `everysec_sepal` is the server of the other tables.
pub(crate) fn run_cases(
    options: &Options,
    synced_peer: Option<SocketAddr>,
    everysec_sepal: SocketAddr,
    runner: &mut Runner,
) {
    let mut table = Table::new(TITLE, DESCRIPTION, COLUMNS);
    let mut run_case = |name, peer, measure: &dyn Fn(&mut Servers) -> Result<PerServer<f64>>| {
        let start_and_measure = || {
            let sepal = start_pinned_sepal(&[])?;
            measure(&mut Servers::connect(sepal.address, peer)?)
        };
        if options.is_selected(name)
            && let Some(throughputs) = runner.run_case(name, start_and_measure)
        {
            let [sepal, peer] = throughputs.format_cells(|throughput| format!("{:.1}", throughput / 1e3));
            table.push_row(name, [sepal, peer, format_speedup(throughputs.sepal_to_peer_ratio())]);
        }
    };
    for case in &CASES {
        run_case(case.name, synced_peer, &|servers| {
            let rounds =
                servers.measure_rounds(options, |server| measure_throughput(options, server, case))?;
            Ok(rounds.map(|throughputs| median(throughputs.iter().copied())))
        });
    }
    run_case(LOAD_ROW_NAME, Some(everysec_sepal), &|servers| {
        let samples = clients::compare_servers(options, servers, &clients::SEPAL_LOAD_CASE)?;
        Ok(samples.map(|sample| sample.items_per_second))
    });
    runner.add_table(&table);
}

/// Adds new items to a large, empty filter, and returns the items per second.
fn measure_throughput(options: &Options, server: &Server, case: &Case) -> Result<f64> {
    let mut client = server.connect_client()?;
    let is_durable =
        client.get_setting("appendonly")? == "yes" && client.get_setting("appendfsync")? == "always";
    ensure!(is_durable, "{} must have 'appendonly yes' and 'appendfsync always'", server.address);
    let key = DATASET.key();
    client.delete_key(&key)?;
    client.reserve_filter(&key, 0.01, options.scale_count(LARGE_CAPACITY), "")?;
    // The peer's pages are faulted in on their first write, which is not part of the cost of an add.
    bulk::add_items(server.address, DATASET, 0..options.scale_count(WARM_UP_ITEM_COUNT))?;
    client.wait_for_snapshot()?;

    let request = Request::new(DATASET, case.template, case.batch_size);
    let sequence = ItemSequence::ascending_from(FIRST_MEASURED_NUMBER);
    let limit = RunLimit::Duration(ROUND_DURATION.mul_f64(options.scale));
    let stats = Generator::connect(server.address, request, case.concurrency)?.run(sequence, limit)?;
    client.delete_key(&key)?;
    Ok(stats.items_per_second())
}
