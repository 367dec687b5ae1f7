//! Loads the entries of a pipeline's keys into the CPU cache together.
//!
//! Finding one entry is a chain of dependent cache misses: the stripe, the table, its index, and the slot. Advancing
//! the chains of several keys one step at a time lets their misses overlap.

use std::hint::black_box;

use sepal_filter::internal::{prefetch_for_write, prefetch_value};

use crate::keyspace::store::Keyspace;
use crate::keyspace::stripe::get_stripe_index;

pub(crate) const PREFETCH_KEY_COUNT: usize = 32;

/// What the commands will need besides their entries.
#[derive(Clone, Copy)]
pub(crate) struct PrefetchScope {
    /// The cells of a tiny filter.
    pub includes_cells: bool,
    /// The commands will lock the stripes for writing, and may need the slot that a missing key would get.
    pub is_write: bool,
}

impl Keyspace {
    /// Affects only the cache, and only for the first [`PREFETCH_KEY_COUNT`] keys. It skips stripes that are locked for
    /// writing, and the caller must hold no stripe.
    pub fn prefetch_entries<'k>(&self, db: u8, keys: impl Iterator<Item = &'k [u8]>, scope: PrefetchScope) {
        let mut key_hashes = [0; PREFETCH_KEY_COUNT];
        let mut key_count = 0;
        let mut previous_hash = None;
        keys.take(PREFETCH_KEY_COUNT).map(|key| self.hash_key(key)).for_each(|key_hash| {
            if previous_hash.replace(key_hash) != Some(key_hash) {
                key_hashes[key_count] = key_hash;
                key_count += 1;
                let stripe = &self.stripes[get_stripe_index(key_hash)];
                if scope.is_write {
                    prefetch_for_write(std::ptr::from_ref(stripe));
                }
                prefetch_value(stripe);
            }
        });

        let mut guards = [const { None }; PREFETCH_KEY_COUNT];
        for (guard, &key_hash) in guards.iter_mut().zip(&key_hashes[..key_count]) {
            *guard = self.stripes[get_stripe_index(key_hash)].try_read();
            if let Some(table) = guard.as_ref().and_then(|stripe| stripe.table(db)) {
                prefetch_value(table);
            }
        }

        let slot_numbers: [_; PREFETCH_KEY_COUNT] = std::array::from_fn(|key_index| {
            let table = guards[key_index].as_ref()?.table(db)?;
            let get_free_slot = || scope.is_write.then(|| table.next_free_slot());
            let slot_number = table.find_likely_slot(key_hashes[key_index]).or_else(get_free_slot)?;
            prefetch_value(slot_number);
            Some((table, slot_number))
        });

        for slot in slot_numbers.into_iter().flatten().filter_map(|(table, &number)| table.get_slot(number)) {
            prefetch_value(slot);
            if let Some(entry) = slot {
                // A processor drops prefetches when too many are outstanding. Reading each entry paces them.
                black_box((entry.key().last().copied(), entry.expires_at()));
                if scope.includes_cells {
                    entry.prefetch_cells_if_small();
                }
            }
        }
    }
}
