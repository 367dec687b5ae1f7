//! The two background threads of an open data directory: one writes and syncs the log, and one takes snapshots.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use sepal_filter::internal::now_ms;

use super::durability::Durability;
use super::engine::Storage;
use super::error::StorageError;

/// How often the threads check for work of which they are not notified: changes that no client waits for, a full disk
/// that has free space again, or a snapshot that has become due.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The interval of `appendfsync everysec`.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// A shorter log replays quickly, so it triggers no snapshot even if it is larger than the data.
const MIN_LOG_BYTES_FOR_SNAPSHOT: u64 = 64 << 20;
/// Replay processes about this many bytes of cells in the time that it takes for one byte of logged adds.
const CELL_BYTES_PER_LOG_BYTE: u64 = 16;
const MIN_SNAPSHOT_RETRY_DELAY: Duration = Duration::from_millis(500);
const MAX_SNAPSHOT_RETRY_DELAY: Duration = Duration::from_secs(30);

pub(crate) struct StorageThreads {
    storage: Arc<Storage>,
    is_stopping: Arc<AtomicBool>,
    threads: [JoinHandle<()>; 2],
}

impl StorageThreads {
    pub fn start(storage: Arc<Storage>) -> io::Result<Self> {
        let is_stopping = Arc::new(AtomicBool::new(false));
        let spawn_thread = |name: &str, run_loop: fn(&Storage, &AtomicBool)| {
            let storage = Arc::clone(&storage);
            let is_stopping = Arc::clone(&is_stopping);
            thread::Builder::new().name(name.into()).spawn(move || run_loop(&storage, &is_stopping))
        };
        let threads = [spawn_thread("log", run_log_loop)?, spawn_thread("snapshot", run_snapshot_loop)?];
        Ok(Self { storage, is_stopping, threads })
    }

    /// Cancels a running snapshot, joins the threads and closes the directory. The keyspace must not change any more.
    /// See [`Storage::close`] for `save`.
    pub fn stop(self, save: Option<bool>) -> Result<(), StorageError> {
        let Self { storage, is_stopping, threads } = self;
        is_stopping.store(true, Relaxed);
        storage.snapshots.is_cancelled.store(true, Relaxed);
        storage.log.notifier.notify();
        storage.snapshots.notifier.notify();
        for thread in threads {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        storage.snapshots.is_cancelled.store(false, Relaxed);
        storage.close(save)
    }
}

fn run_log_loop(Storage { log, keyspace, .. }: &Storage, is_stopping: &AtomicBool) {
    let mut last_sync_at = Instant::now();
    while !is_stopping.load(Relaxed) {
        let timeout = POLL_INTERVAL.min(SYNC_INTERVAL.saturating_sub(last_sync_at.elapsed()));
        let is_flush_requested = log.notifier.wait_for_notification(timeout);
        if !is_flush_requested && log.durability().has_log() {
            log.write_sync_marker();
        }
        let is_sync_due = last_sync_at.elapsed() >= SYNC_INTERVAL;
        if is_sync_due {
            last_sync_at = Instant::now();
        }
        let durability = log.durability();
        if durability == Durability::Synced || (durability == Durability::EverySecond && is_sync_due) {
            // The log records and reports its own errors.
            let _ = log.write_and_sync();
        } else if is_flush_requested
            || log.fault().is_some()
            || log.committed_position() < keyspace.journal.end_position()
        {
            log.write_changes();
        }
    }
}

fn run_snapshot_loop(storage: &Storage, is_stopping: &AtomicBool) {
    let mut earliest_attempt_at = Instant::now();
    let mut retry_delay = MIN_SNAPSHOT_RETRY_DELAY;
    loop {
        storage.snapshots.notifier.wait_for_notification(POLL_INTERVAL);
        if is_stopping.load(Relaxed) {
            return;
        }
        let should_start = storage.snapshots.has_requests()
            || (Instant::now() >= earliest_attempt_at && is_snapshot_due(storage));
        if !should_start {
            continue;
        }
        if storage.take_snapshot().is_ok() {
            earliest_attempt_at = Instant::now();
            retry_delay = MIN_SNAPSHOT_RETRY_DELAY;
        } else {
            earliest_attempt_at = Instant::now() + retry_delay;
            retry_delay = MAX_SNAPSHOT_RETRY_DELAY.min(retry_delay * 2);
        }
    }
}

fn is_snapshot_due(storage: &Storage) -> bool {
    let Storage { log, snapshots, keyspace, .. } = storage;
    let latest_snapshot = snapshots.status();
    let changed_bytes = keyspace.journal.end_position() - latest_snapshot.position;
    let interval_ms = snapshots.interval_seconds.load(Relaxed) * 1000;
    let has_interval_elapsed =
        interval_ms > 0 && now_ms().abs_diff(latest_snapshot.saved_at_ms) >= interval_ms;
    let cell_bytes = keyspace.journal.replay_cell_bytes() - latest_snapshot.replay_cell_bytes;
    let replay_cost_bytes = changed_bytes + cell_bytes / CELL_BYTES_PER_LOG_BYTE;
    let is_log_too_long = log.durability().has_log()
        && replay_cost_bytes > keyspace.memory.used_bytes().max(MIN_LOG_BYTES_FOR_SNAPSHOT);
    log.requires_snapshot() || is_log_too_long || (has_interval_elapsed && changed_bytes > 0)
}
