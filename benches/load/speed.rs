//! Runs the speed workloads, alternating between the servers, and compares their CPU time per item.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::chart::Bar;
use crate::fixture::{Fixture, delete_all_fixtures};
use crate::servers::{PerServer, Server, Servers, format_speedup};
use crate::support::client::Client;
use crate::support::dataset::ItemSequence;
use crate::support::generator::{Generator, RunLimit};
use crate::support::options::Options;
use crate::support::request::Request;
use crate::support::runner::Runner;
use crate::support::stats::{median, read_thread_cpu_seconds};
use crate::support::table::{Table, format_cell};
use crate::workload::{ItemSource, Workload};
use crate::workload_table::list_workloads;

const LOOKUP_ROUND_DURATION: Duration = Duration::from_millis(300);

const TITLE: &str = "Speed";
const DESCRIPTION: &str = "\
Sepal has `appendfsync everysec`, and the peer has no persistence. The ratio is the peer's CPU time per item divided by
Sepal's. Where the generator's CPU use is near 100%, the generator limits the items per second and the server does not.

Items are 24 bytes and filters have an error rate of 1%, unless a row says otherwise. A *large* filter has a capacity of
100 million and a *small* one of 100,000; both are 90% full. A *grown* filter grew from the defaults to 10 million items.
Batches and transactions use 4 connections, pipelines use 16, and unpipelined requests use 50. The rows that create,
inspect or delete keys use 200,000 keys at pipeline 64.

Where the peer lacks a kind of filter or a command, it runs the closest plain command on a large filter, so `BF.MEXISTS`
replaces `BF.GUARD` and `BF.MDEL`. The peer also uses a large filter instead of the 10 GB filter, which holds 90 million
items. All items of the `WINDOW` filter arrive in one generation, which grows to three regular layers.";
const COLUMNS: &[&str] = &[
    "Workload",
    "Sepal, CPU ns per item",
    "Peer",
    "Ratio",
    "Sepal, million items/s",
    "Peer",
    "Sepal, p99 ms",
    "Peer",
    "Sepal, error rate",
    "Peer",
    "Sepal, bits per item",
    "Peer",
    "Generator CPU",
];

struct Sample {
    cpu_ns_per_item: f64,
    items_per_second: f64,
    p99_ms: f64,
    /// The fraction of a core that the generator used. Near 1, the generator limits `items_per_second`.
    generator_utilization: f64,
    error_rate: Option<f64>,
    bits_per_item: Option<f64>,
}

impl Sample {
    fn from_rounds(rounds: &[Self]) -> Self {
        let median_of = |get_field: fn(&Self) -> f64| median(rounds.iter().map(get_field));
        let error_rate_sum: Option<f64> = rounds.iter().map(|round| round.error_rate).sum();
        Self {
            cpu_ns_per_item: median_of(|round| round.cpu_ns_per_item),
            items_per_second: median_of(|round| round.items_per_second),
            p99_ms: median_of(|round| round.p99_ms),
            generator_utilization: median_of(|round| round.generator_utilization),
            // At a low error rate, one round has too few false positives for an unbiased median.
            error_rate: error_rate_sum.map(|sum| sum / rounds.len() as f64),
            bits_per_item: rounds[0].bits_per_item,
        }
    }
}

/// Adds the speed table to `runner`, and returns the bars of the chart.
pub(crate) fn run_cases(options: &Options, servers: &mut Servers, runner: &mut Runner) -> Vec<Bar> {
    let mut selected: Vec<_> = list_workloads()
        .into_iter()
        .filter(|workload| options.is_selected(workload.name))
        .enumerate()
        .collect();
    // Lookups run before writes, so that they see each fixture with its initial item count.
    selected.sort_by_key(|(_, workload)| (workload.fixture.is_oversized, workload.is_write()));
    let mut results = Vec::new();
    for (row_index, workload) in &selected {
        if let Some(samples) = runner.run_case(workload.name, || compare_servers(options, servers, workload))
        {
            results.push((row_index, workload, samples));
        }
    }
    if !selected.is_empty() {
        runner.run_case("fixture cleanup", || delete_all_fixtures(servers));
    }
    results.sort_by_key(|(row_index, ..)| *row_index);

    let mut table = Table::new(TITLE, DESCRIPTION, COLUMNS);
    let mut bars = Vec::new();
    for (_, workload, samples) in results {
        let ratio = samples.map(|sample| sample.cpu_ns_per_item).peer_to_sepal_ratio();
        table.push_row(workload.name, format_row(&samples, ratio));
        if workload.is_in_chart
            && let Some(ratio) = ratio
        {
            bars.push(Bar { name: workload.name, ratio });
        }
    }
    runner.add_table(&table);
    bars
}

fn format_row(samples: &PerServer<Sample>, ratio: Option<f64>) -> Vec<String> {
    let mut cells = samples.format_cells(|sample| format!("{:.1}", sample.cpu_ns_per_item)).to_vec();
    cells.push(format_speedup(ratio));
    cells.extend(samples.format_cells(|sample| format!("{:.2}", sample.items_per_second / 1e6)));
    cells.extend(samples.format_cells(|sample| format!("{:.2}", sample.p99_ms)));
    cells.extend(samples.format_cells(|sample| format_cell(sample.error_rate, |rate| format!("{rate:.2e}"))));
    cells.extend(
        samples.format_cells(|sample| format_cell(sample.bits_per_item, |bits| format!("{bits:.2}"))),
    );
    cells.push(format!("{:.0}%", samples.sepal.generator_utilization * 100.0));
    cells
}

fn compare_servers(
    options: &Options,
    servers: &mut Servers,
    workload: &Workload,
) -> Result<PerServer<Sample>> {
    let rounds = servers.measure_rounds(options, |server| measure_round(options, server, workload));
    if workload.fixture.is_oversized {
        delete_all_fixtures(servers)?;
    }
    Ok(rounds?.map(|rounds| Sample::from_rounds(rounds)))
}

fn measure_round(options: &Options, server: &mut Server, workload: &Workload) -> Result<Sample> {
    let workload = if server.is_sepal { *workload } else { workload.adapt_for_peer() };
    let fixture = workload.fixture.apply_scale(options);
    let mut client = server.connect_client()?;
    let request = build_request(&mut client, &workload, &fixture)?;
    let scale_to_requests = |count| options.scale_count(count).next_multiple_of(request.item_count());
    let (add_count, remove_count) = match workload.items {
        ItemSource::New(count) => (scale_to_requests(count), 0),
        ItemSource::Removed(count) => (0, scale_to_requests(count)),
        _ => (0, 0),
    };
    let stored_count = fixture.ensure_built(server, add_count)?;
    ensure!(
        remove_count <= stored_count,
        "cannot remove {remove_count} items from a filter of {stored_count}"
    );
    let bits_per_item = fixture.get_bits_per_item(server, stored_count)?;
    let time_limit = RunLimit::Duration(LOOKUP_ROUND_DURATION.mul_f64(options.scale));
    let (sequence, limit) = match workload.items {
        ItemSource::Present | ItemSource::Unchecked => {
            (ItemSequence::present(stored_count, server.sent_item_count), time_limit)
        }
        ItemSource::Absent => (ItemSequence::absent(server.sent_item_count), time_limit),
        ItemSource::New(_) => (ItemSequence::ascending_from(stored_count), RunLimit::ItemCount(add_count)),
        ItemSource::Removed(_) => {
            (ItemSequence::ascending_from(stored_count - remove_count), RunLimit::ItemCount(remove_count))
        }
        ItemSource::Consumed => (ItemSequence::present(stored_count, 0), RunLimit::ItemCount(stored_count)),
    };
    let mut generator = Generator::connect(server.address, request, workload.concurrency)?;
    if workload.is_write() {
        // The fixture's contents are unknown if the round fails before it completes.
        fixture.record_item_count(server, None);
    }

    let ((stats, generator_cpu_seconds), server_cpu_seconds) =
        server.measure_cpu_seconds(options, &mut client, workload.is_write(), || {
            let initial_cpu_seconds = read_thread_cpu_seconds();
            let stats = generator.run(sequence, limit)?;
            Ok((stats, read_thread_cpu_seconds() - initial_cpu_seconds))
        })?;

    server.sent_item_count += stats.item_count;
    if matches!(workload.items, ItemSource::Present | ItemSource::Removed(_) | ItemSource::Consumed) {
        ensure!(
            stats.negative_count == 0,
            "{} of {} present items were not found",
            stats.negative_count,
            stats.item_count
        );
    }
    if matches!(workload.items, ItemSource::New(_) | ItemSource::Removed(_)) {
        fixture.record_item_count(server, Some(stored_count + add_count - remove_count));
    }
    let positive_fraction = 1.0 - stats.negative_count as f64 / stats.item_count as f64;
    Ok(Sample {
        cpu_ns_per_item: server_cpu_seconds * 1e9 / stats.item_count as f64,
        items_per_second: stats.items_per_second(),
        p99_ms: stats.latency_ns.value_at_quantile(0.99) as f64 / 1e6,
        generator_utilization: generator_cpu_seconds / stats.elapsed.as_secs_f64(),
        error_rate: matches!(workload.items, ItemSource::Absent).then_some(positive_fraction),
        bits_per_item,
    })
}

/// Loads the workload's script, if it has one, and encodes its commands.
fn build_request(client: &mut Client, workload: &Workload, fixture: &Fixture) -> Result<Request> {
    let template = match workload.script {
        Some(source) => workload.template.replace("$sha", &client.query_string("SCRIPT LOAD", &[source])?),
        None => workload.template.to_owned(),
    };
    let commands =
        template.split(';').map(|command| Request::new(fixture.dataset, command, workload.batch_size));
    let mut request = commands.reduce(Request::concat).context("the workload's template is empty")?;
    if let Some(line_count) = workload.reply_line_count {
        request.reply_line_count = line_count;
    }
    Ok(match workload.transaction_size {
        Some(command_count) => request.repeat_in_transaction(command_count),
        None => request,
    })
}
