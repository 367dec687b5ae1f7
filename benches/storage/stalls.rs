//! Measures the latency on an unrelated key while multi-gigabyte filters are allocated, combined and freed.

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::filters::{
    FILTER, LARGE_MEMORY_FLAGS, LargeLayer, build_filter, count_missing_items, estimate_capacity,
    get_filter_bytes, reserve_filter,
};
use crate::metric::{Case, Metric};
use crate::probe::measure_other_key_latency;
use crate::support::bulk::{add_items, delete_dataset};
use crate::support::client::Client;
use crate::support::dataset::Dataset;
use crate::support::options::Options;
use crate::support::process::SepalProcess;
use crate::support::stats::median;

const FILTER_BYTES: u64 = 4_000_000_000;
const UNION_SOURCE_BYTES: u64 = 1_000_000_000;
const SECOND_SOURCE: Dataset = Dataset::with_single_key("second");
const UNION: Dataset = Dataset::with_single_key("union");
/// This many adds write to most 4 KB pages of a new layer, in case the server allocates the pages lazily.
const INITIAL_ADD_COUNT: u64 = 2_000_000;
/// A server may reply before it completes an operation, so the probe continues for this long after the reply.
const PROBE_EXTENSION: Duration = Duration::from_secs(1);

/// Runs `case` once per round, and returns the median of each metric.
pub(crate) fn measure_medians(options: &Options, case: Case) -> Result<Vec<Metric>> {
    let rounds = (0..options.rounds).map(|_| case(options)).collect::<Result<Vec<_>>>()?;
    let compute_median = |(index, metric): (usize, &Metric)| Metric {
        sepal: median(rounds.iter().map(|round| round[index].sepal)),
        ..*metric
    };
    Ok(rounds[0].iter().enumerate().map(compute_median).collect())
}

pub(crate) fn measure_create_and_delete(options: &Options) -> Result<Vec<Metric>> {
    let sepal = SepalProcess::start(LARGE_MEMORY_FLAGS)?;
    let address = sepal.address;
    let capacity = estimate_capacity(address, options.scale_count(FILTER_BYTES), LargeLayer::First)?;
    let create_latency =
        measure_stall(address, "maximum latency during BF.RESERVE and the first adds", || {
            reserve_filter(address, FILTER, capacity, LargeLayer::First)?;
            add_items(address, FILTER, 0..options.scale_count(INITIAL_ADD_COUNT))
        })?;
    let size = measure_size(address)?;
    let delete_latency =
        measure_stall(address, "maximum latency during DEL", || delete_dataset(address, FILTER, 0))?;
    Ok(vec![size, create_latency, delete_latency])
}

pub(crate) fn measure_growth(options: &Options) -> Result<Vec<Metric>> {
    let sepal = SepalProcess::start(LARGE_MEMORY_FLAGS)?;
    let address = sepal.address;
    let grown_bytes = options.scale_count(FILTER_BYTES);
    let capacity = estimate_capacity(address, grown_bytes, LargeLayer::Second)?;
    reserve_filter(address, FILTER, capacity, LargeLayer::Second)?;
    let prefill_count = capacity / 10 * 9;
    add_items(address, FILTER, 0..prefill_count)?;
    let has_grown = || get_filter_bytes(address, FILTER).map(|bytes| bytes > grown_bytes / 2);
    ensure!(!has_grown()?, "the filter grew after {prefill_count} adds, below its capacity of {capacity}");
    let total_count = capacity + options.scale_count(INITIAL_ADD_COUNT);
    let latency = measure_stall(address, "maximum latency during growth and the first adds", || {
        add_items(address, FILTER, prefill_count..total_count)
    })?;
    ensure!(
        has_grown()?,
        "the filter did not grow after {total_count} adds, above its capacity of {capacity}"
    );
    Ok(vec![measure_size(address)?, latency])
}

pub(crate) fn measure_union(options: &Options) -> Result<Vec<Metric>> {
    let sepal = SepalProcess::start(LARGE_MEMORY_FLAGS)?;
    let address = sepal.address;
    let mut client = Client::connect(address)?;
    let item_count = build_filter(address, options.scale_count(UNION_SOURCE_BYTES))?;
    client.execute_with_arguments("COPY", &[FILTER.key(), SECOND_SOURCE.key()])?;
    add_items(address, SECOND_SOURCE, item_count..2 * item_count)?;
    client.wait_for_snapshot()?;
    let mut elapsed = Duration::ZERO;
    let latency = measure_stall(address, "maximum latency during BF.UNIONSTORE", || {
        let start = Instant::now();
        client.execute_with_arguments("BF.UNIONSTORE", &[UNION.key(), FILTER.key(), SECOND_SOURCE.key()])?;
        elapsed = start.elapsed();
        Ok(())
    })?;
    let missing_count = count_missing_items(address, UNION, 2 * item_count)?;
    ensure!(missing_count == 0, "{missing_count} items are missing from the union");
    let size = measure_size(address)?;
    let throughput = Metric::new("sources read", "GB/s", 2.0 * size.sepal / elapsed.as_secs_f64());
    Ok(vec![size, throughput, latency])
}

fn measure_stall(
    address: SocketAddr,
    name: &'static str,
    action: impl FnOnce() -> Result<()>,
) -> Result<Metric> {
    let max_latency_ms = measure_other_key_latency(address, || {
        action()?;
        sleep(PROBE_EXTENSION);
        Ok(())
    })?;
    Ok(Metric::new(name, "ms", max_latency_ms))
}

fn measure_size(address: SocketAddr) -> Result<Metric> {
    Ok(Metric::new("size", "GB", get_filter_bytes(address, FILTER)? as f64 / 1e9))
}
