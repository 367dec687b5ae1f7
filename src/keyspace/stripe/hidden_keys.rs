//! The keys of one stripe that clients must not see, because the node's shard does not own their slots.
//!
//! They are ordinary entries of database 0, so the switch of a move changes no entry. Routing keeps commands that name
//! a key away from them, and everything that iterates over keys asks this filter.

use std::sync::{Arc, OnceLock};

use super::entry::Entry;
use super::table::Table;
use crate::record::{KeyRef, SlotSet};

/// The default hides nothing, and costs one branch.
#[derive(Default)]
pub(crate) struct HiddenKeys(Option<Box<SlotFilter>>);

struct SlotFilter {
    visible_slots: Arc<SlotSet>,
    /// Computed on first use, because that takes a scan, and maintained from then on.
    counts: OnceLock<KeyCounts>,
}

/// The keys of one database.
#[derive(Clone, Copy, Default)]
pub(crate) struct KeyCounts {
    pub total: usize,
    /// Those that have an expiry.
    pub expiring: usize,
}

impl HiddenKeys {
    /// Hides the keys outside `visible_slots`, or no keys if that is `None`.
    pub fn new(visible_slots: Option<Arc<SlotSet>>) -> Self {
        Self(
            visible_slots
                .map(|visible_slots| Box::new(SlotFilter { visible_slots, counts: OnceLock::new() })),
        )
    }

    #[inline]
    pub fn contains(&self, key: KeyRef) -> bool {
        self.0.as_ref().is_some_and(|filter| filter.hides_key(key))
    }

    /// Counts the hidden keys in `table`, which must be the stripe's table of database 0.
    pub fn count_keys(&self, table: &Table) -> KeyCounts {
        let Some(filter) = &self.0 else { return KeyCounts::default() };
        *filter.counts.get_or_init(|| {
            let is_hidden = |entry: &&Entry| !filter.visible_slots.contains_key(entry.key());
            table.entries().filter(is_hidden).fold(KeyCounts::default(), |counts, entry| KeyCounts {
                total: counts.total + 1,
                expiring: counts.expiring + usize::from(entry.expires_at().is_some()),
            })
        })
    }

    /// Accounts for a change to `key` that is about to happen. `has_expiry` is `None` if the change removes the key.
    #[inline]
    pub(super) fn record_change<'e>(
        &mut self,
        key: KeyRef,
        find_old_entry: impl FnOnce() -> Option<&'e Entry>,
        has_expiry: Option<bool>,
    ) {
        if let Some(filter) = &mut self.0
            && filter.hides_key(key)
            && let Some(counts) = filter.counts.get_mut()
        {
            let had_expiry = find_old_entry().map(|entry| entry.expires_at().is_some());
            counts.total =
                counts.total + usize::from(has_expiry.is_some()) - usize::from(had_expiry.is_some());
            counts.expiring = counts.expiring + usize::from(has_expiry == Some(true))
                - usize::from(had_expiry == Some(true));
        }
    }
}

impl SlotFilter {
    #[cold]
    fn hides_key(&self, key: KeyRef) -> bool {
        key.db == 0 && !self.visible_slots.contains_key(key.bytes)
    }
}
