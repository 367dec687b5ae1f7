//! Counters for `INFO` and the metrics. Each event loop has its own, and readers add them up.
//!
//! Calls are counted exactly. Times are estimated from a sample, because reading the clock twice costs as much
//! as a pipelined lookup.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::clock::read_precise_time;
use crate::keyspace::Attempt;

/// A command's first invocations are all timed, and after that one in this many. The period is prime, so that
/// it does not correlate with batch sizes.
const SAMPLE_PERIOD: u64 = 127;

/// The upper bounds of the latency histogram's buckets.
pub(crate) const LATENCY_BOUNDS: [Duration; 12] = {
    let mut bounds = [Duration::MAX; 12];
    let mut index = 0;
    while index < bounds.len() - 1 {
        bounds[index] = Duration::from_micros(1 << (2 * index));
        index += 1;
    }
    bounds
};

#[derive(Default)]
pub(crate) struct WorkerStats {
    /// The index of the event loop that owns these counters.
    pub worker_index: usize,
    pub processed_commands: AtomicU64,
    pub bytes_in: AtomicU64,
    pub bytes_out: AtomicU64,
    /// The number of connections accepted since the start.
    pub accepted_connections: AtomicU64,
    pub open_connections: AtomicU64,
    /// The number of connections that the acceptor rejected.
    pub rejected_connections: AtomicU64,
    /// The number of connections that were closed for exceeding a limit.
    pub evicted_clients: AtomicU64,
    pub failed_logins: AtomicU64,
    /// Items that were not added because their filter was full, or could not be created or grow.
    pub rejected_items: AtomicU64,
    /// The reads of a key that exists, whether or not its filter contains the item.
    pub keyspace_hits: AtomicU64,
    pub keyspace_misses: AtomicU64,
    /// The histogram of command durations, with the buckets of [`LATENCY_BOUNDS`].
    pub latency_buckets: [AtomicU64; LATENCY_BOUNDS.len()],
    /// Indexed by command id.
    pub(super) commands: Box<[CachePadded<CommandCounters>]>,
}

#[derive(Default)]
pub(super) struct CommandCounters {
    /// The number of requests.
    pub call_count: AtomicU64,
    /// The number of handler invocations. One invocation serves all the requests that were coalesced.
    invocation_count: AtomicU64,
    pub duration_nanos: AtomicU64,
    pub rejected_count: AtomicU64,
    pub failed_count: AtomicU64,
}

pub(crate) struct CommandTotals {
    pub name: &'static str,
    pub call_count: u64,
    pub duration: Duration,
    /// The requests that failed a precondition. They are not included in `call_count`.
    pub rejected_count: u64,
    pub failed_count: u64,
}

impl WorkerStats {
    pub(super) fn new(worker_index: usize, command_count: usize) -> Self {
        let commands = (0..command_count).map(|_| CachePadded::default()).collect();
        Self { worker_index, commands, ..Self::default() }
    }

    /// Adds to a counter that only its own event loop writes, without the cost of a locked instruction.
    #[inline]
    pub fn add_unshared(counter: &AtomicU64, amount: u64) {
        counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
    }

    #[inline]
    pub fn record_key_reads(&self, key_exists: bool, read_count: usize) {
        Self::add_unshared(
            if key_exists { &self.keyspace_hits } else { &self.keyspace_misses },
            read_count as u64,
        );
    }

    /// Calls `handler`, which serves `request_count` requests, and updates the counters of `command_id`.
    #[inline]
    pub fn measure_handler<E>(
        &self,
        command_id: usize,
        request_count: usize,
        handler: impl FnOnce() -> Result<Attempt, E>,
    ) -> Result<Attempt, E> {
        let counters = &self.commands[command_id];
        let request_count = request_count as u64;
        let invocation_count = counters.invocation_count.load(Relaxed);
        let is_warming_up = invocation_count < SAMPLE_PERIOD;
        let is_sampled = is_warming_up || invocation_count.is_multiple_of(SAMPLE_PERIOD);
        let start_time = is_sampled.then(read_precise_time);
        let result = handler();
        match &result {
            Ok(Attempt::Done(())) => {}
            // The request will run again.
            Ok(Attempt::Deferred(_)) => return result,
            Err(_) => Self::add_unshared(&counters.failed_count, request_count),
        }
        Self::add_unshared(&counters.invocation_count, 1);
        Self::add_unshared(&counters.call_count, request_count);
        if let Some(start_time) = start_time {
            let weight = if is_warming_up { 1 } else { SAMPLE_PERIOD };
            self.record_sample(counters, start_time, request_count, weight);
        }
        result
    }

    /// Records one timed invocation, which represents `weight` invocations.
    #[cold]
    fn record_sample(
        &self,
        counters: &CommandCounters,
        start_time: Duration,
        request_count: u64,
        weight: u64,
    ) {
        let duration = read_precise_time().saturating_sub(start_time);
        Self::add_unshared(&counters.duration_nanos, duration.as_nanos() as u64 * weight);
        let bucket_index = LATENCY_BOUNDS.partition_point(|&bound| bound < duration / request_count as u32);
        Self::add_unshared(&self.latency_buckets[bucket_index], request_count * weight);
    }

    #[cold]
    pub fn record_failures(&self, command_id: usize, request_count: usize) {
        Self::add_unshared(&self.commands[command_id].failed_count, request_count as u64);
    }

    #[cold]
    pub fn record_rejection(&self, command_id: usize) {
        Self::add_unshared(&self.commands[command_id].rejected_count, 1);
    }
}
