//! Publishes which slots a cluster node owns, and which of them are paused for the switch of a move.
//!
//! Commands read an immutable [`SlotState`], and keep it for as long as they run. A change therefore takes no lock that
//! commands wait for. Whoever relies on a change waits until no command holds an earlier state.

use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::record::{SlotOwnership, SlotSet};

/// A waiting request is checked again after this long, because its node may have lost its lease or its role.
const MAX_SWITCH_WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct SlotTracker {
    state: ArcSwap<SlotState>,
    /// The earlier states that a command may still hold. This lock also serializes the changes.
    retired_states: Mutex<Vec<Weak<SlotState>>>,
    state_changed: Notify,
}

#[derive(Clone, Default)]
pub(crate) struct SlotState {
    /// Increases with each change.
    pub generation: u64,
    /// `None` outside a cluster, and until the cluster's slot map first changes.
    pub ownership: Option<Arc<SlotOwnership>>,
    /// The slots of the shard in `ownership`. `None` if `ownership` is `None`.
    pub owned_slots: Option<Arc<SlotSet>>,
    /// Kept only in the memory of a move's source.
    pub paused_slots: Option<SlotSet>,
}

/// Keeps slots paused until it is dropped.
pub(crate) struct SlotPause<'a>(&'a SlotTracker);

impl SlotState {
    /// Whether the shard's own record rules out that it owns `slot`.
    #[inline]
    pub fn excludes_slot(&self, slot: u16) -> bool {
        self.owned_slots.as_ref().is_some_and(|slots| !slots.contains(slot))
    }

    /// Whether the shard's own record assigns some slot to another shard.
    #[inline]
    pub fn excludes_any_slot(&self) -> bool {
        self.ownership
            .as_ref()
            .is_some_and(|ownership| ownership.map.ranges.iter().any(|range| range.shard != ownership.shard))
    }

    /// The version of the shard's slot map.
    #[inline]
    pub fn get_map_version(&self) -> u64 {
        self.ownership.as_ref().map_or(0, |ownership| ownership.map.version)
    }
}

impl SlotTracker {
    /// The result delays moves for as long as it is held.
    #[inline]
    pub fn load_state(&self) -> Guard<Arc<SlotState>> {
        self.state.load()
    }

    pub fn get_ownership(&self) -> Option<Arc<SlotOwnership>> {
        self.state.load().ownership.clone()
    }

    pub fn has_hidden_keys(&self) -> bool {
        self.get_ownership().is_some_and(|ownership| ownership.has_hidden_keys())
    }

    /// Makes the writers of `slots` wait, except those that hold an earlier state. There can be one pause at a time.
    pub fn pause_slots(&self, slots: SlotSet) -> SlotPause<'_> {
        self.update_state(|state| state.paused_slots = Some(slots));
        SlotPause(self)
    }

    /// Whether a command that was admitted before the latest change may still be running.
    pub fn has_outdated_commands(&self) -> bool {
        self.retired_states.lock().iter().any(|state| state.strong_count() > 0)
    }

    /// Completes once the state is later than `generation`, or after [`MAX_SWITCH_WAIT`].
    pub async fn wait_for_change(&self, generation: u64) {
        // Created before the check, so that no notification is missed.
        let state_changed = self.state_changed.notified();
        let is_unchanged = self.state.load().generation == generation;
        if is_unchanged {
            let _ = timeout(MAX_SWITCH_WAIT, state_changed).await;
        }
    }

    /// Returns the slots that the shard owns.
    pub(super) fn set_ownership(&self, ownership: Option<&SlotOwnership>) -> Option<Arc<SlotSet>> {
        let owned_slots = ownership.map(|ownership| Arc::new(ownership.map.get_slots(ownership.shard)));
        self.update_state(|state| {
            state.ownership = ownership.cloned().map(Arc::new);
            state.owned_slots.clone_from(&owned_slots);
        });
        owned_slots
    }

    fn update_state(&self, update: impl FnOnce(&mut SlotState)) {
        let mut retired_states = self.retired_states.lock();
        let mut state = SlotState::clone(&self.state.load());
        state.generation += 1;
        update(&mut state);
        // `swap` turns every outstanding guard of the old state into a counted reference.
        let old_state = self.state.swap(Arc::new(state));
        retired_states.retain(|state| state.strong_count() > 0);
        retired_states.push(Arc::downgrade(&old_state));
        self.state_changed.notify_waiters();
    }
}

impl Drop for SlotPause<'_> {
    fn drop(&mut self) {
        self.0.update_state(|state| state.paused_slots = None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_outdated_until_it_drops_an_earlier_state() {
        let tracker = SlotTracker::default();
        let early_state = tracker.load_state();
        let pause = tracker.pause_slots((0..10).collect());
        let paused_state = tracker.load_state();
        assert!(early_state.paused_slots.is_none() && tracker.has_outdated_commands());
        drop(early_state);
        assert!(paused_state.paused_slots.is_some() && !tracker.has_outdated_commands());
        drop(pause);
        assert!(tracker.load_state().paused_slots.is_none() && tracker.has_outdated_commands());
    }
}
