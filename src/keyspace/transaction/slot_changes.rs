//! The changes whose effect depends on which slots the node's shard owns.

use super::allocation::AllocationPolicy;
use super::applier::ChangeApplier;
use crate::keyspace::stripe::STRIPE_COUNT;
use crate::keyspace::stripe::hidden_keys::HiddenKeys;
use crate::keyspace::stripe::table::Table;
use crate::record::{Change, KeyRef, OwnedKey, SlotOwnership};

impl<P: AllocationPolicy> ChangeApplier<'_, '_, P> {
    /// Leaves all stripes locked, so no client sees a partial change. The time does not depend on the number of keys.
    /// The rebuilds and the watches of a slot end when the shard loses that slot.
    pub(super) fn set_slot_ownership(&mut self, ownership: Option<&SlotOwnership>) {
        self.locks.acquire_multi_key_lock();
        for stripe_index in 0..STRIPE_COUNT {
            self.locks.write_stripe(stripe_index);
        }
        let owned_slots = self.keyspace.slots.set_ownership(ownership);
        let visible_slots = owned_slots.filter(|_| ownership.is_some_and(SlotOwnership::has_hidden_keys));
        for stripe_index in 0..STRIPE_COUNT {
            let stripe = self.locks.write_stripe(stripe_index);
            stripe.hidden_keys = HiddenKeys::new(visible_slots.clone());
            stripe.watchers.notify_where(|key| stripe.hidden_keys.contains(key));
            stripe.rebuilds.remove_where(|key| stripe.hidden_keys.contains(key));
        }
        // Clients may have cached that a key is missing from a slot that another shard now serves.
        self.keyspace.tracking.invalidate_all();
        // The sweep deletes the replacements of those rebuilds, and the keys that expired while they were hidden.
        self.keyspace.expiry.request_sweep_now();
    }

    /// Flushes a keyspace that has hidden keys. It belongs to a cluster, so all its keys are in database 0. The hidden
    /// keys belong to another shard, and stay at their indexes, which a running scan relies on.
    pub(super) fn flush_visible_keys(&mut self) {
        self.locks.acquire_multi_key_lock();
        for stripe_index in 0..STRIPE_COUNT {
            let stripe = self.locks.write_stripe(stripe_index);
            stripe.rebuilds.clear(None);
            let entries = stripe.table(0).into_iter().flat_map(Table::entries);
            let keys = entries.map(|entry| KeyRef { db: 0, bytes: entry.key() });
            let visible_keys: Vec<_> =
                keys.filter(|&key| !stripe.hidden_keys.contains(key)).map(OwnedKey::from).collect();
            for key in &visible_keys {
                // The key exists, because its stripe has stayed locked.
                let _ = self.apply(&Change::Delete { key: key.as_key_ref() });
            }
        }
        self.keyspace.expiry.request_sweep_now();
    }
}
