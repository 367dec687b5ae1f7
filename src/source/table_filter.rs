//! The filter of one load of a table, and the barriers that allow a lookup in it to answer 0.
//!
//! Barriers are numbered and run one at a time. A lookup takes the number of the next barrier that will *start*, because
//! one that is already running may have read the log's position before the row was committed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLockReadGuard};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::catalog::Table;
use super::error::SourceError;
use super::key_type::KeyType;
use crate::config::SourceSettings;
use crate::filter::{Filter, Options};
use crate::keyspace::{DetachedFilter, Entry, Keyspace, LookupCounts};

/// How long a lookup waits for its barrier before it answers -1.
pub(super) const BARRIER_TIMEOUT: Duration = Duration::from_millis(100);
const MIN_CAPACITY: u64 = 10_000;
/// Fewer deleted rows than this never cause a rebuild.
const MIN_REBUILD_DELETE_COUNT: u64 = 1000;
/// Bounds the time for which adds hold the filter's lock.
const KEY_BUFFER_BYTES: usize = 32 << 10;

pub(crate) struct TableFilter {
    key_type: KeyType,
    has_lossless_encoding: bool,
    filter: DetachedFilter,
    capacity: u64,
    deleted_row_count: AtomicU64,
    requested_barrier: AtomicU64,
    request_notify: Notify,
    started_barrier: AtomicU64,
    completed_barrier: watch::Sender<u64>,
    is_behind: AtomicBool,
    timing: Mutex<BarrierTiming>,
}

#[derive(Default)]
struct BarrierTiming {
    pending_since: Option<Instant>,
    last_duration: Duration,
}

/// Identifies the barrier that a lookup waits for. It covers every request that had arrived when it was created.
#[derive(Clone)]
pub(crate) struct BarrierTicket {
    pub filter: Arc<TableFilter>,
    number: u64,
}

impl BarrierTicket {
    pub fn is_complete(&self) -> bool {
        *self.filter.completed_barrier.borrow() >= self.number
    }

    /// Returns when the barrier is complete, or after [`BARRIER_TIMEOUT`].
    pub async fn wait_for_barrier(self) {
        let mut receiver = self.filter.completed_barrier.subscribe();
        let _ = timeout(BARRIER_TIMEOUT, receiver.wait_for(|&number| number >= self.number)).await;
    }
}

impl TableFilter {
    /// Creates an empty filter in which a table of `row_count` rows can grow by half.
    pub(super) fn new(
        keyspace: &Arc<Keyspace>,
        settings: &SourceSettings,
        table: &Table,
        row_count: u64,
    ) -> Result<Self, SourceError> {
        let capacity = row_count.saturating_add(row_count / 2).max(MIN_CAPACITY);
        let options = Options::new(capacity, settings.error_rate).seed(getrandom::u64()?);
        Ok(Self {
            key_type: table.key_type,
            has_lossless_encoding: table.has_lossless_encoding,
            filter: DetachedFilter::new(keyspace, settings.key.as_bytes(), &options)?,
            capacity,
            deleted_row_count: AtomicU64::new(0),
            requested_barrier: AtomicU64::new(0),
            request_notify: Notify::new(),
            started_barrier: AtomicU64::new(0),
            completed_barrier: watch::Sender::new(0),
            is_behind: AtomicBool::new(false),
            timing: Mutex::default(),
        })
    }

    pub fn read_entry(&self) -> RwLockReadGuard<'_, Entry> {
        self.filter.read_entry()
    }

    /// Replaces `answers` with 1 for each item that may be in the table, 0 for each that is not in the filter, and -1
    /// for each that is not a value of the column's type, or that the database's encoding could alter. A 0 applies to
    /// the table only if the lookup has a complete ticket.
    pub fn probe_items<'i>(&self, items: impl Iterator<Item = &'i [u8]>, answers: &mut Vec<i8>) {
        let entry = self.read_entry();
        let filter = entry.get_any_filter().ok();
        answers.clear();
        answers.extend(items.map(|item| {
            filter
                .filter(|_| self.has_lossless_encoding || item.is_ascii())
                .zip(self.key_type.normalize_key(item))
                .map_or(-1, |(filter, key)| filter.contains(key).into())
        }));
    }

    pub fn record_lookups(&self, answers: &[i8]) {
        let positive_count = answers.iter().filter(|&&answer| answer == 1).count() as u64;
        self.filter.record_lookups(LookupCounts { lookup_count: answers.len() as u64, positive_count });
    }

    /// Returns `None` while barriers are late, because the wait of a lookup would time out.
    pub fn request_barrier(self: &Arc<Self>) -> Option<BarrierTicket> {
        if self.is_behind() {
            return None;
        }
        let number = self.started_barrier.load(SeqCst) + 1;
        if self.requested_barrier.fetch_max(number, SeqCst) < number {
            self.request_notify.notify_one();
        }
        Some(BarrierTicket { filter: Arc::clone(self), number })
    }

    pub(super) async fn wait_for_barrier_request(&self) {
        while self.requested_barrier.load(SeqCst) <= self.started_barrier.load(SeqCst) {
            self.request_notify.notified().await;
        }
    }

    /// Must precede the barrier's statement.
    pub(super) fn start_barrier(&self) {
        self.timing.lock().pending_since = Some(Instant::now());
        self.started_barrier.fetch_add(1, SeqCst);
    }

    /// Returns the barrier's duration.
    pub(super) fn complete_barrier(&self) -> Duration {
        self.completed_barrier.send_replace(self.started_barrier.load(SeqCst));
        let mut timing = self.timing.lock();
        timing.last_duration = timing.pending_since.take().map_or(Duration::ZERO, |start| start.elapsed());
        self.is_behind.store(timing.last_duration > BARRIER_TIMEOUT, SeqCst);
        timing.last_duration
    }

    pub(super) fn mark_behind(&self) {
        self.is_behind.store(true, SeqCst);
    }

    pub(super) fn is_behind(&self) -> bool {
        self.is_behind.load(SeqCst)
    }

    pub(super) fn get_lag(&self) -> Duration {
        let timing = self.timing.lock();
        timing.pending_since.map_or(Duration::ZERO, |start| start.elapsed()).max(timing.last_duration)
    }

    pub(super) fn count_items(&self) -> u64 {
        self.read_entry().get_any_filter().map_or(0, Filter::len)
    }

    pub(super) fn record_deleted_row(&self) {
        self.deleted_row_count.fetch_add(1, SeqCst);
    }

    /// Whether the filter has exceeded its capacity, or a quarter of its items may belong to deleted rows.
    pub(super) fn needs_rebuild(&self) -> bool {
        let item_count = self.count_items();
        item_count > self.capacity
            || self.deleted_row_count.load(SeqCst) >= MIN_REBUILD_DELETE_COUNT.max(item_count / 4)
    }
}

/// Adds the keys of rows to a filter in batches.
pub(super) struct KeyWriter {
    pub filter: Arc<TableFilter>,
    bytes: Vec<u8>,
    ranges: Vec<std::ops::Range<usize>>,
}

impl KeyWriter {
    pub fn new(filter: Arc<TableFilter>) -> Self {
        Self { filter, bytes: Vec::new(), ranges: Vec::new() }
    }

    /// `text` is the key as PostgreSQL prints it. A full batch is flushed, after which the thread's other tasks run.
    pub async fn write_key(&mut self, text: &[u8]) -> Result<(), SourceError> {
        let key_type = self.filter.key_type;
        let Some(key) = key_type.normalize_key(text) else {
            return Err(SourceError::InvalidKey { key_type });
        };
        let start = self.bytes.len();
        self.bytes.extend_from_slice(key.as_ref());
        self.ranges.push(start..self.bytes.len());
        if self.bytes.len() + self.ranges.len() >= KEY_BUFFER_BYTES {
            self.flush_keys()?;
            self.bytes.shrink_to(2 * KEY_BUFFER_BYTES);
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    pub fn flush_keys(&mut self) -> Result<(), SourceError> {
        if !self.ranges.is_empty() {
            self.filter.filter.add_items(self.ranges.drain(..).map(|range| &self.bytes[range]))?;
            self.bytes.clear();
        }
        Ok(())
    }
}
