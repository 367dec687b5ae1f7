//! Background clients that send requests from other threads during a slow server operation.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use crate::support::bulk::with_temporary_dataset;
use crate::support::client::Client;
use crate::support::dataset::{Dataset, ItemSequence};
use crate::support::generator::{Concurrency, Generator, RunLimit};
use crate::support::request::Request;

/// The filter that the probe uses when it must not access the filter under test.
const PROBE_FILTER: Dataset = Dataset::with_single_key("bystander");
/// Without this interval, the probe would compete with the server for a core and measure the scheduler.
const PROBE_INTERVAL: Duration = Duration::from_micros(200);
const WRITE_BATCH_SIZE: usize = 100;
const WRITE_INTERVAL: Duration = Duration::from_millis(1);

/// Runs `action` while another thread calls `task` at least once, sleeping for `interval` between calls.
pub(crate) fn with_periodic_task<T>(
    interval: Duration,
    mut task: impl FnMut() -> Result<()> + Send,
    action: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let task_thread = scope.spawn(|| -> Result<()> {
            loop {
                task()?;
                if is_done.load(Ordering::Relaxed) {
                    return Ok(());
                }
                sleep(interval);
            }
        });
        let action_result = action();
        is_done.store(true, Ordering::Relaxed);
        let task_result = task_thread.join().map_err(|_| anyhow!("a background client panicked"))?;
        let value = action_result?;
        task_result?;
        Ok(value)
    })
}

/// Returns the maximum latency in milliseconds of single lookups and adds on `dataset` while `action` runs.
pub(crate) fn measure_max_latency(
    address: SocketAddr,
    dataset: Dataset,
    action: impl FnOnce() -> Result<()>,
) -> Result<f64> {
    let mut client = Client::connect(address)?;
    // `PING` keeps the time to accept the connection out of the first latency sample.
    client.execute("PING")?;
    let key = dataset.key();
    let mut max_latency = Duration::ZERO;
    let send_probe = || {
        let item = format!("probe:{:018x}", fastrand::u64(..));
        for command in ["BF.EXISTS", "BF.ADD"] {
            let start = Instant::now();
            client.execute_with_arguments(command, &[&key, &item])?;
            max_latency = max_latency.max(start.elapsed());
        }
        Ok(())
    };
    with_periodic_task(PROBE_INTERVAL, send_probe, action)?;
    Ok(max_latency.as_secs_f64() * 1e3)
}

/// Like [`measure_max_latency`], on a small filter that `action` does not access.
pub(crate) fn measure_other_key_latency(
    address: SocketAddr,
    action: impl FnOnce() -> Result<()>,
) -> Result<f64> {
    with_temporary_dataset(address, PROBE_FILTER, 0, || measure_max_latency(address, PROBE_FILTER, action))
}

/// Adds up to 100,000 items per second while `action` runs. The items are numbered from `next_number`, which
/// is advanced past the last item.
pub(crate) fn with_background_writes<T>(
    address: SocketAddr,
    dataset: Dataset,
    next_number: &mut u64,
    action: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let request = Request::new(dataset, "BF.MADD $key $items", WRITE_BATCH_SIZE);
    let mut generator = Generator::connect(address, request, Concurrency::new(1, 1))?;
    let write_batch = || {
        let sequence = ItemSequence::ascending_from(*next_number);
        *next_number += generator.run(sequence, RunLimit::ItemCount(WRITE_BATCH_SIZE as u64))?.item_count;
        Ok(())
    };
    with_periodic_task(WRITE_INTERVAL, write_batch, action)
}
