//! Finds the filters that most need attention, with a throttled scan of the keyspace whose result is cached.
//!
//! A scan starts only on an HTTP request, so it costs nothing on a server that is not monitored.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout;

use super::filter_stats::{FilterCondition, FilterStats, ListedFilter, MAX_LISTED_FILTERS};
use super::throttled_scan::ThrottledScan;
use crate::auth::can_access_key;
use crate::config::User;
use crate::keyspace::{Entry, MemoryBudget, Transaction, TransactionBuffers};
use crate::record::KeyRef;
use crate::state::ServerState;

/// A result is cached for this long, or for [`CACHE_TTL_PER_SCAN_TIME`] times the duration of its scan if
/// that is longer.
const MIN_CACHE_TTL: Duration = Duration::from_secs(1);
const CACHE_TTL_PER_SCAN_TIME: u32 = 20;
/// How long a request waits for a new result before it uses the previous one.
const REFRESH_TIMEOUT: Duration = Duration::from_millis(200);

pub(super) struct FilterStatsScan {
    pub item_count: u64,
    /// The number of filters in each condition.
    condition_counts: [u64; FilterCondition::ALL.len()],
    /// The most urgent first.
    listed_filters: Vec<ListedFilter>,
    pub started_at: Instant,
    stale_at: Instant,
}

impl FilterStatsScan {
    pub fn filter_count(&self) -> u64 {
        self.condition_counts.iter().sum()
    }

    /// How many filters are in each condition, the most urgent first.
    pub fn iter_condition_counts(&self) -> impl Iterator<Item = (FilterCondition, u64)> {
        FilterCondition::ALL.into_iter().zip(self.condition_counts).rev()
    }

    pub fn iter_visible_filters<'a>(&'a self, user: &'a User) -> impl Iterator<Item = &'a ListedFilter> {
        self.listed_filters.iter().filter(|listed| can_access_key(user, &listed.key))
    }

    /// Blocks until the scan is complete. Returns `None` if the server shuts down first.
    fn run(server: &ServerState) -> Option<Self> {
        let started_at = Instant::now();
        let mut scan = Self {
            item_count: 0,
            condition_counts: Default::default(),
            listed_filters: Vec::new(),
            started_at,
            stale_at: started_at,
        };
        server.keyspace.flush_all_lookup_counts();
        let mut transaction_buffers = TransactionBuffers::default();
        let mut transaction = Transaction::new(&server.keyspace, &mut transaction_buffers);
        let mut entries = ThrottledScan::new();
        while !entries.is_finished() {
            entries.visit_next_entries(&mut transaction, |db, entry| {
                scan.add_filter(db, entry, &server.keyspace.memory);
            });
            if server.is_shutting_down() {
                return None;
            }
        }
        scan.stale_at = started_at + MIN_CACHE_TTL.max(started_at.elapsed() * CACHE_TTL_PER_SCAN_TIME);
        Some(scan)
    }

    fn add_filter(&mut self, db: u8, entry: &Entry, memory: &MemoryBudget) {
        let Some(stats) = FilterStats::from_entry(entry, memory) else { return };
        let urgency = stats.urgency();
        self.item_count += stats.item_count;
        self.condition_counts[urgency.0 as usize] += 1;
        if self.listed_filters.get(MAX_LISTED_FILTERS - 1).is_none_or(|last| urgency > last.stats.urgency()) {
            // A key that is deleted and recreated during the scan can be visited twice.
            self.listed_filters.retain(|listed| !listed.has_key(KeyRef { db, bytes: entry.key() }));
            let index = self.listed_filters.partition_point(|listed| listed.stats.urgency() >= urgency);
            self.listed_filters.insert(index, ListedFilter { db, key: entry.key().into(), stats });
            self.listed_filters.truncate(MAX_LISTED_FILTERS);
        }
    }
}

#[derive(Default)]
pub(super) struct FilterStatsCache {
    latest_scan: watch::Sender<Option<Arc<FilterStatsScan>>>,
    is_scanning: AtomicBool,
}

impl FilterStatsCache {
    /// Returns `None` until the data is loaded and the first scan has finished.
    pub async fn get_or_refresh(self: &Arc<Self>, server: &Arc<ServerState>) -> Option<Arc<FilterStatsScan>> {
        server.storage.get()?;
        let mut receiver = self.latest_scan.subscribe();
        if receiver.borrow_and_update().as_ref().is_none_or(|scan| scan.stale_at <= Instant::now()) {
            if !self.is_scanning.swap(true, Relaxed) {
                let stats_cache = Arc::clone(self);
                let server = Arc::clone(server);
                tokio::task::spawn_blocking(move || {
                    stats_cache.latest_scan.send_replace(FilterStatsScan::run(&server).map(Arc::new));
                    stats_cache.is_scanning.store(false, Relaxed);
                });
            }
            let _ = timeout(REFRESH_TIMEOUT, receiver.changed()).await;
        }
        receiver.borrow().clone()
    }
}
