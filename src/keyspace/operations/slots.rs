//! The keyspace's part in a move of slots: measuring them, changing their owner, and deleting the stale keys.

use redis_protocol::redis_keyslot;

use crate::keyspace::store::Keyspace;
use crate::keyspace::stripe::STRIPE_COUNT;
use crate::keyspace::transaction::{Transaction, TransactionBuffers};
use crate::record::{Change, KeyRef, OwnedKey, SLOT_COUNT, SlotOwnership};
use crate::sync::is_io_thread;

/// The most entries that are examined, and so the most that are deleted, under one lock.
const MAX_ENTRIES_PER_LOCK: u32 = 128;

/// The next entry that [`Keyspace::delete_hidden_keys`] examines.
#[derive(Clone, Copy, Default)]
pub(crate) struct DeletionCursor {
    stripe_index: usize,
    entry_index: u32,
}

impl Keyspace {
    /// Returns the memory of each slot's visible keys in bytes, indexed by slot. This scans all keys.
    pub fn measure_slots(&self) -> Vec<u64> {
        let mut slot_bytes = vec![0; SLOT_COUNT.into()];
        Transaction::new(self, &mut TransactionBuffers::default())
            .scan_all(0, |entry| slot_bytes[usize::from(redis_keyslot(entry.key()))] += entry.memory_bytes());
        slot_bytes
    }

    pub fn set_slot_ownership(&self, ownership: SlotOwnership) {
        self.apply_global_change(&Change::SetSlotOwnership(Some(Box::new(ownership))));
    }

    /// Deletes the hidden keys among a few entries from `cursor` on. Returns the next cursor, or `None` after the last
    /// stripe. No import may be running.
    pub fn delete_hidden_keys(&self, cursor: DeletionCursor) -> Option<DeletionCursor> {
        debug_assert!(
            !is_io_thread(),
            "a replica may split this commit, so it must not be a part of a merge"
        );
        let DeletionCursor { stripe_index, entry_index } = cursor;
        let end_index = entry_index.saturating_add(MAX_ENTRIES_PER_LOCK);
        let mut buffers = TransactionBuffers::default();
        let mut transaction = Transaction::new(self, &mut buffers);
        let (keys, has_more_entries) = transaction.locks.read_stripe(stripe_index, |stripe| {
            let Some(table) = stripe.table(0) else { return (Vec::new(), false) };
            let entries = (entry_index..end_index).filter_map(|index| table.get_at(index));
            let keys = entries.map(|entry| KeyRef { db: 0, bytes: entry.key() });
            let hidden_keys = keys.filter(|&key| stripe.hidden_keys.contains(key)).map(OwnedKey::from);
            (hidden_keys.collect(), end_index < table.slot_count())
        });
        for key in &keys {
            transaction.delete(key.as_key_ref());
        }
        if has_more_entries {
            return Some(DeletionCursor { stripe_index, entry_index: end_index });
        }
        (stripe_index + 1 < STRIPE_COUNT)
            .then_some(DeletionCursor { stripe_index: stripe_index + 1, entry_index: 0 })
    }

    /// Deletes all keys, including the hidden ones, and replaces the slot ownership in the same transaction.
    pub fn delete_all_keys(&self, ownership: Option<SlotOwnership>) {
        let mut buffers = TransactionBuffers::default();
        let mut transaction = Transaction::new(self, &mut buffers);
        let first_change = self.slots.get_ownership().map(|_| Change::SetSlotOwnership(None));
        let last_change = ownership.map(|ownership| Change::SetSlotOwnership(Some(Box::new(ownership))));
        for change in [first_change, Some(Change::Flush { db: None }), last_change].iter().flatten() {
            // A change without a subject key cannot fail.
            let _ = transaction.apply(change);
        }
    }

    /// Removes the slot ownership, and first the hidden keys, which may be incomplete.
    pub(super) fn clear_slot_ownership(&self) {
        if self.slots.get_ownership().is_some() {
            let mut next_cursor = Some(DeletionCursor::default());
            while let Some(cursor) = next_cursor {
                next_cursor = self.delete_hidden_keys(cursor);
            }
            self.apply_global_change(&Change::SetSlotOwnership(None));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU64;
    use std::sync::Arc;
    use std::thread;

    use super::*;
    use crate::keyspace::{KeySelector, OverflowPolicy, Replayer, SubscriberOverflow, Subscription};
    use crate::record::{SlotMap, StreamPart};

    /// With two shards, these are in shard 0 and shard 1.
    const OWNED_KEY: KeyRef = KeyRef { db: 0, bytes: b"b" };
    const HIDDEN_KEY: KeyRef = KeyRef { db: 0, bytes: b"a" };

    fn create_ownership() -> SlotOwnership {
        SlotOwnership::adopt_map(None, 0, SlotMap::new(2))
    }

    fn set_marker(key: KeyRef, expires_at: u64) -> Change {
        Change::SetMarker { key, expires_at: NonZeroU64::new(expires_at), value: b"value" }
    }

    fn create_keyspace() -> Arc<Keyspace> {
        let keyspace = Arc::new(Keyspace::new(u64::MAX));
        for key in [OWNED_KEY, HIDDEN_KEY] {
            apply_change(&keyspace, &set_marker(key, 0));
        }
        keyspace
    }

    fn apply_change(keyspace: &Keyspace, change: &Change) {
        Replayer::new(keyspace).import_change(StreamPart::Log, change).unwrap();
    }

    /// Returns the numbers of visible keys and of those that expire.
    fn count_keys(keyspace: &Keyspace) -> (usize, usize) {
        let counts = Transaction::new(keyspace, &mut TransactionBuffers::default()).count_keys()[0];
        (counts.total, counts.expiring)
    }

    fn is_stored(keyspace: &Keyspace, key: KeyRef) -> bool {
        Transaction::new(keyspace, &mut TransactionBuffers::default())
            .locks
            .read_entry(key, |entry| entry.is_some())
    }

    #[test]
    fn no_change_to_a_hidden_key_affects_the_counts() {
        let keyspace = create_keyspace();
        keyspace.set_slot_ownership(create_ownership());
        let other_key = KeyRef { db: 0, bytes: b"{a}other" };
        for change in [
            set_marker(HIDDEN_KEY, u64::MAX),
            Change::SetExpiry { key: HIDDEN_KEY, expires_at: None },
            set_marker(other_key, u64::MAX),
            Change::Rename { from: other_key, to: HIDDEN_KEY },
            Change::Delete { key: HIDDEN_KEY },
        ] {
            assert_eq!(count_keys(&keyspace), (1, 0));
            apply_change(&keyspace, &change);
        }
        assert_eq!(count_keys(&keyspace), (1, 0));
    }

    #[test]
    fn a_hidden_key_survives_a_flush_and_its_expiry_but_not_leaving_the_cluster() {
        let keyspace = create_keyspace();
        keyspace.set_slot_ownership(create_ownership());
        apply_change(&keyspace, &set_marker(HIDDEN_KEY, 1));
        apply_change(&keyspace, &Change::Flush { db: None });
        keyspace.delete_expired_keys();
        assert!(is_stored(&keyspace, HIDDEN_KEY) && !is_stored(&keyspace, OWNED_KEY));
        keyspace.clear_replication_state();
        assert!(!is_stored(&keyspace, HIDDEN_KEY) && keyspace.slots.get_ownership().is_none());
    }

    #[test]
    fn a_snapshot_has_the_ownership_and_the_hidden_keys_and_a_move_only_its_slots() {
        let keyspace = create_keyspace();
        keyspace.set_slot_ownership(create_ownership());
        let copy_keys = |selector| {
            let copy = Keyspace::new(u64::MAX);
            let mut subscription = Subscription::open(&keyspace, selector, OverflowPolicy::Cancel);
            let apply_changes = |part, changes: &[u8]| {
                Replayer::new(&copy).replicate(part, changes).unwrap();
                Ok::<_, SubscriberOverflow>(())
            };
            while !subscription.read_next(apply_changes).unwrap() {}
            (copy.slots.get_ownership(), [OWNED_KEY, HIDDEN_KEY].map(|key| is_stored(&copy, key)))
        };
        assert_eq!(copy_keys(KeySelector::All), (Some(Arc::new(create_ownership())), [true, true]));
        assert_eq!(
            copy_keys(KeySelector::Slots(Arc::new(SlotMap::new(2).get_slots(0)))),
            (None, [true, false])
        );
    }

    #[test]
    fn a_replica_deletes_a_released_key_only_after_the_lookups_that_were_admitted_for_it() {
        let keyspace = create_keyspace();
        let mut changes = Vec::new();
        Change::SetSlotOwnership(Some(Box::new(create_ownership()))).encode(&mut changes);
        Change::Delete { key: HIDDEN_KEY }.encode(&mut changes);
        let old_position = keyspace.journal.end_position();
        thread::scope(|scope| {
            let _lookup_state = keyspace.slots.load_state();
            scope.spawn(|| Replayer::new(&keyspace).replicate(StreamPart::Log, &changes).unwrap());
            while keyspace.journal.end_position() == old_position {
                thread::yield_now();
            }
            assert!(is_stored(&keyspace, HIDDEN_KEY));
        });
        assert!(!is_stored(&keyspace, HIDDEN_KEY));
    }
}
