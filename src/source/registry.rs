//! The configured sources, and the state that each shares between its thread and the connections.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::error::SourceError;
use super::rate_limiter::RateLimiter;
use super::status::{SourceState, SourceStatus};
use super::table_filter::{BARRIER_TIMEOUT, TableFilter};
use crate::config::SourceSettings;

#[derive(Default)]
pub(crate) struct SourceRegistry {
    /// The union of [`compute_key_bit`] over all sources, so that other keys rarely need a search.
    key_mask: AtomicU64,
    sources: ArcSwap<Vec<Arc<Source>>>,
}

impl SourceRegistry {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.key_mask.load(Relaxed) == 0
    }

    /// The caller must check that `key` is in database 0.
    #[inline]
    pub fn find_source(&self, key: &[u8]) -> Option<Arc<Source>> {
        let key_mask = self.key_mask.load(Relaxed);
        if key_mask == 0 || key_mask & compute_key_bit(key) == 0 { None } else { self.search_sources(key) }
    }

    #[inline(never)]
    fn search_sources(&self, key: &[u8]) -> Option<Arc<Source>> {
        self.sources.load().iter().find(|source| source.settings.key.as_bytes() == key).cloned()
    }

    pub fn collect_statuses(&self) -> Vec<SourceStatus> {
        self.sources.load().iter().map(|source| source.get_status()).collect()
    }

    /// Keeps the sources whose settings are unchanged, and removes the others. Returns the new sources, which the
    /// caller must start. Calls must not overlap.
    pub fn replace_sources(&self, all_settings: &[SourceSettings]) -> Vec<Arc<Source>> {
        let (mut sources, removed_sources): (Vec<_>, Vec<_>) =
            self.sources.load().iter().cloned().partition(|source| all_settings.contains(&source.settings));
        let new_sources: Vec<_> = all_settings
            .iter()
            .filter(|settings| sources.iter().all(|source| source.settings != **settings))
            .map(|settings| Arc::new(Source::new(settings.clone())))
            .collect();
        sources.extend(new_sources.iter().cloned());
        sources.sort_by(|first, second| first.settings.key.cmp(&second.settings.key));
        self.sources.store(Arc::new(sources));
        let key_bits = all_settings.iter().map(|settings| compute_key_bit(settings.key.as_bytes()));
        self.key_mask.store(key_bits.fold(0, |mask, bit| mask | bit), Relaxed);
        for source in removed_sources {
            let _ = source.removal.set(());
        }
        new_sources
    }
}

#[inline]
fn compute_key_bit(key: &[u8]) -> u64 {
    1 << ((key.len() + usize::from(key.last().copied().unwrap_or(0))) % 64)
}

pub(crate) struct Source {
    pub settings: SourceSettings,
    filter: ArcSwapOption<TableFilter>,
    /// The fields that do not come from `filter`.
    status: Mutex<SourceStatus>,
    /// The bytes of log that each open session's slot retains. A rebuild has a second session.
    wal_gauges: Mutex<Vec<Weak<AtomicU64>>>,
    pub(super) rate_limiter: Mutex<RateLimiter>,
    removal: SetOnce<()>,
}

impl Source {
    fn new(settings: SourceSettings) -> Self {
        let status = SourceStatus {
            key: settings.key.clone(),
            table: settings.table.clone(),
            column: settings.column.clone(),
            ..SourceStatus::default()
        };
        Self {
            settings,
            filter: ArcSwapOption::empty(),
            status: Mutex::new(status),
            wal_gauges: Mutex::default(),
            rate_limiter: Mutex::default(),
            removal: SetOnce::new(),
        }
    }

    /// `None` unless the source is ready or behind.
    pub fn get_filter(&self) -> Option<Arc<TableFilter>> {
        self.filter.load_full()
    }

    pub fn get_status(&self) -> SourceStatus {
        let mut status = self.status.lock().clone();
        status.retained_wal_bytes = self
            .wal_gauges
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .map(|gauge| gauge.load(Relaxed))
            .max()
            .unwrap_or(0);
        if let Some(filter) = self.get_filter() {
            status.state = if filter.is_behind() { SourceState::Behind } else { SourceState::Ready };
            status.lag = Some(filter.get_lag());
            status.item_count = filter.count_items();
            status.memory_bytes = filter.read_entry().memory_bytes();
        }
        status
    }

    /// Completes when the settings no longer have this source.
    pub async fn wait_for_removal(&self) {
        self.removal.wait().await;
    }

    /// Discards any filter, so that lookups answer -1.
    pub fn deactivate(&self, state: SourceState) {
        self.status.lock().state = state;
        self.filter.store(None);
    }

    pub(super) fn activate(&self, filter: Arc<TableFilter>) {
        let mut status = self.status.lock();
        status.load_count += 1;
        status.last_error = None;
        self.filter.store(Some(filter));
    }

    /// Returns a gauge of retained log, which counts toward the status until it is dropped.
    pub(super) fn register_wal_gauge(&self) -> Arc<AtomicU64> {
        let gauge = Arc::default();
        let mut gauges = self.wal_gauges.lock();
        gauges.retain(|gauge| gauge.strong_count() > 0);
        gauges.push(Arc::downgrade(&gauge));
        gauge
    }

    /// Logs `error` unless it repeats the previous one.
    pub(super) fn record_failure(&self, error: &SourceError) {
        let message = error.to_string();
        let mut status = self.status.lock();
        status.failure_count += 1;
        let is_repeated = status.last_error.replace(message.clone()).is_some_and(|last| last == message);
        drop(status);
        if !is_repeated {
            tracing::warn!(source = self.settings.key, "{message}");
        }
    }

    pub(super) fn record_barrier(&self, duration: Duration) {
        let mut status = self.status.lock();
        status.barrier_count += 1;
        status.late_barrier_count += u64::from(duration > BARRIER_TIMEOUT);
        status.total_barrier_time += duration;
        status.max_barrier_time = status.max_barrier_time.max(duration);
    }
}
