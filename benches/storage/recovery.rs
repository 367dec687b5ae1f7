//! Measures snapshots and restarts. Every restart is followed by a lookup of all items, so a restart time is
//! reported only for a complete recovery.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::filters::{FILTER, LARGE_MEMORY_FLAGS, build_filter, count_missing_items};
use crate::metric::Metric;
use crate::probe::{measure_max_latency, measure_other_key_latency, with_background_writes};
use crate::resident::{can_list_children, measure_peak_growth_percent};
use crate::support::bulk::{add_items, with_temporary_dataset};
use crate::support::client::Client;
use crate::support::dataset::{Dataset, KeyDistribution};
use crate::support::options::Options;
use crate::support::process::SepalProcess;
use crate::support::stats::median;

const STANDARD_FILTER_BYTES: u64 = 930_000_000;
const HUGE_FILTER_BYTES: u64 = 8_000_000_000;
const SMALL_FILTERS: Dataset = Dataset::new("storage", KeyDistribution::PerItem);
const SMALL_FILTER_COUNT: u64 = 5_000_000;
const ADD_COUNT_BEFORE_KILL: u64 = 1_000_000;

pub(crate) fn measure_lost_adds(options: &Options) -> Result<Vec<Metric>> {
    let mut sepal = SepalProcess::start(&[])?;
    let item_count = options.scale_count(ADD_COUNT_BEFORE_KILL);
    // At this error rate, a false positive is very unlikely to hide a lost item.
    Client::connect(sepal.address)?.reserve_filter(&FILTER.key(), 1e-6, item_count, "")?;
    add_items(sepal.address, FILTER, 0..item_count)?;
    sepal.kill_and_restart()?;
    let lost_count = count_missing_items(sepal.address, FILTER, item_count)?;
    Ok(vec![Metric::new("acknowledged adds lost", "items", lost_count as f64)])
}

struct SnapshotCost {
    max_latency_ms: f64,
    duration_seconds: f64,
    memory_growth_percent: f64,
}

pub(crate) fn measure_snapshot_with_writes(options: &Options) -> Result<Vec<Metric>> {
    let measure =
        |address| with_temporary_dataset(address, FILTER, 0, || measure_snapshot_cost(options, address));
    let sepal_cost = {
        let sepal = SepalProcess::start(&[])?;
        measure(sepal.address).context("Sepal")?
    };
    let peer_cost = options.peer.map(measure).transpose().context("peer")?;
    let build_metric = |name, unit, get_field: fn(&SnapshotCost) -> f64| Metric {
        name,
        unit,
        sepal: get_field(&sepal_cost),
        peer: peer_cost.as_ref().map(get_field),
    };
    let mut memory_growth = build_metric("peak memory added", "%", |cost| cost.memory_growth_percent);
    // Nearly all of the peer's growth is in its forked child, so a figure without the child would mislead.
    if let Some(address) = options.peer
        && !can_list_children(address)?
    {
        memory_growth.peer = None;
    }
    Ok(vec![
        build_metric("maximum latency", "ms", |cost| cost.max_latency_ms),
        memory_growth,
        build_metric("duration", "s", |cost| cost.duration_seconds),
    ])
}

fn measure_snapshot_cost(options: &Options, address: SocketAddr) -> Result<SnapshotCost> {
    let mut item_count = build_filter(address, options.scale_count(STANDARD_FILTER_BYTES))?;
    let mut client = Client::connect(address)?;
    // Memory is measured in a separate snapshot, because reading a process's page tables can stall the process.
    // That snapshot runs first, so that the initial size includes no buffer retained from another snapshot.
    client.wait_for_snapshot()?;
    let memory_growth_percent = measure_peak_growth_percent(address, || {
        with_background_writes(address, FILTER, &mut item_count, || take_snapshot(&mut client))?;
        Ok(())
    })?;
    let mut latencies = Vec::new();
    let mut durations = Vec::new();
    for _ in 0..options.rounds {
        let latency = with_background_writes(address, FILTER, &mut item_count, || {
            measure_max_latency(address, FILTER, || {
                durations.push(take_snapshot(&mut client)?);
                Ok(())
            })
        })?;
        latencies.push(latency);
    }
    Ok(SnapshotCost {
        max_latency_ms: median(latencies),
        duration_seconds: median(durations),
        memory_growth_percent,
    })
}

/// Runs `BGSAVE` to completion, and returns its duration in seconds.
fn take_snapshot(client: &mut Client) -> Result<f64> {
    // The server rejects `BGSAVE` while an automatic snapshot is in progress.
    client.wait_for_snapshot()?;
    let start = Instant::now();
    client.execute("BGSAVE")?;
    client.wait_for_snapshot()?;
    let seconds = start.elapsed().as_secs_f64();
    let info = client.query_string("INFO", &["persistence"])?;
    ensure!(!info.contains("rdb_last_bgsave_status:err"), "BGSAVE failed: rdb_last_bgsave_status is err");
    Ok(seconds)
}

pub(crate) fn measure_restart(options: &Options) -> Result<Vec<Metric>> {
    let mut sepal = SepalProcess::start(&[])?;
    let item_count = build_filter(sepal.address, options.scale_count(STANDARD_FILTER_BYTES))?;
    let durations = (0..options.rounds)
        .map(|_| save_and_restart(&mut sepal, FILTER, item_count))
        .collect::<Result<Vec<_>>>()?;
    Ok(vec![Metric::new("time to first PONG", "s", median(durations))])
}

/// Returns the restart's duration in seconds. Fails if any item is missing afterwards.
fn save_and_restart(sepal: &mut SepalProcess, dataset: Dataset, item_count: u64) -> Result<f64> {
    let mut client = Client::connect(sepal.address)?;
    client.wait_for_snapshot()?;
    client.execute("SAVE")?;
    let elapsed = sepal.kill_and_restart()?;
    let lost_count = count_missing_items(sepal.address, dataset, item_count)?;
    ensure!(lost_count == 0, "{lost_count} of {item_count} items are missing after the restart");
    Ok(elapsed.as_secs_f64())
}

pub(crate) fn measure_huge_filter(options: &Options) -> Result<Vec<Metric>> {
    let mut sepal = SepalProcess::start(LARGE_MEMORY_FLAGS)?;
    let item_count = build_filter(sepal.address, options.scale_count(HUGE_FILTER_BYTES))?;
    measure_snapshot_and_restart(&mut sepal, FILTER, item_count)
}

pub(crate) fn measure_small_filters(options: &Options) -> Result<Vec<Metric>> {
    let mut sepal = SepalProcess::start(&[])?;
    let filter_count = options.scale_count(SMALL_FILTER_COUNT);
    add_items(sepal.address, SMALL_FILTERS, 0..filter_count)?;
    measure_snapshot_and_restart(&mut sepal, SMALL_FILTERS, filter_count)
}

/// Runs one round regardless of `--rounds`, because a round is slow at these sizes.
fn measure_snapshot_and_restart(
    sepal: &mut SepalProcess,
    dataset: Dataset,
    item_count: u64,
) -> Result<Vec<Metric>> {
    let mut client = Client::connect(sepal.address)?;
    let mut snapshot_seconds = 0.0;
    let time_snapshot = || {
        snapshot_seconds = take_snapshot(&mut client)?;
        Ok(())
    };
    let max_latency_ms = match dataset.keys {
        KeyDistribution::Single => measure_max_latency(sepal.address, dataset, time_snapshot)?,
        KeyDistribution::PerItem | KeyDistribution::Random { .. } => {
            measure_other_key_latency(sepal.address, time_snapshot)?
        }
    };
    Ok(vec![
        Metric::new("snapshot", "s", snapshot_seconds),
        Metric::new("maximum latency during the snapshot", "ms", max_latency_ms),
        Metric::new("restart", "s", save_and_restart(sepal, dataset, item_count)?),
    ])
}
