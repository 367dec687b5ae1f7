//! Counts the filters that carry the possible-loss mark, and keeps the latest event that marked any.
//!
//! The mark itself is part of a filter's [`FilterState`], so it follows the filter through renames, copies, snapshots
//! and replication.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::record::{FilterState, LossEvent};

#[derive(Default)]
pub(crate) struct LossTracker {
    latest_event: Mutex<Option<LossEvent>>,
    marked_filter_count: AtomicUsize,
}

impl LossTracker {
    /// The latest event that may have lost acknowledged adds, for as long as any filter is marked.
    pub fn active_event(&self) -> Option<LossEvent> {
        self.latest_event().filter(|_| self.marked_filter_count() > 0)
    }

    /// The latest event, whether or not a filter is still marked.
    pub fn latest_event(&self) -> Option<LossEvent> {
        *self.latest_event.lock()
    }

    pub fn marked_filter_count(&self) -> usize {
        self.marked_filter_count.load(Relaxed)
    }

    /// Updates the count after a filter's state has changed. A missing filter counts as [`FilterState::COMPLETE`].
    #[inline]
    pub(super) fn record_transition(&self, old_state: FilterState, new_state: FilterState) {
        match (old_state.has_possible_loss(), new_state.has_possible_loss()) {
            (false, true) => _ = self.marked_filter_count.fetch_add(1, Relaxed),
            (true, false) => _ = self.marked_filter_count.fetch_sub(1, Relaxed),
            (false, false) | (true, true) => {}
        }
    }

    pub(super) fn set_latest_event(&self, event: Option<LossEvent>) {
        *self.latest_event.lock() = event;
    }
}
