//! Reads across all stripes: counts keys, iterates over them with a cursor, and samples them. All of these skip the
//! [hidden keys](crate::keyspace::stripe::hidden_keys).

use std::hash::{BuildHasher, RandomState};

use crate::keyspace::clock::TransactionClock;
use crate::keyspace::stripe::entry::Entry;
use crate::keyspace::stripe::hidden_keys::KeyCounts;
use crate::keyspace::stripe::{STRIPE_COUNT, Stripe, get_stripe_index};
use crate::keyspace::transaction::Transaction;
use crate::record::{DATABASE_COUNT, KeyRef};

/// The most slots that are visited under one lock.
const MAX_SLOTS_PER_LOCK: u32 = 1024;
/// Visiting this many empty slots counts as much as visiting one entry.
const EMPTY_SLOTS_PER_ENTRY: u64 = 512;
/// The most keys that the search for a random key passes to its predicate.
const MAX_RANDOM_KEY_CANDIDATES: usize = 10_000;

impl Transaction<'_> {
    /// Indexed by database. Keys that have expired are counted until the sweep has deleted them.
    pub fn count_keys(&mut self) -> [KeyCounts; DATABASE_COUNT as usize] {
        let mut counts = [KeyCounts::default(); DATABASE_COUNT as usize];
        for stripe_index in 0..STRIPE_COUNT {
            self.locks.read_stripe(stripe_index, |stripe| {
                for (db_counts, table) in counts.iter_mut().zip(&stripe.tables) {
                    db_counts.total += table.len();
                    db_counts.expiring += table.expiring_count();
                }
                let hidden_counts =
                    stripe.table(0).map_or_default(|table| stripe.hidden_keys.count_keys(table));
                counts[0].total -= hidden_counts.total;
                counts[0].expiring -= hidden_counts.expiring;
            });
        }
        counts
    }

    /// Returns the first key that `is_eligible` accepts, visiting the stripes in a random order and each from a random
    /// slot. Returns `None` if it accepts none of the first [`MAX_RANDOM_KEY_CANDIDATES`] keys.
    pub fn find_random_key(&mut self, db: u8, is_eligible: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
        let random_bits = RandomState::new().hash_one(db);
        let first_stripe_index = usize::from(random_bits as u16);
        // An odd stride reaches every stripe, because `STRIPE_COUNT` is a power of two.
        let stride = usize::from((random_bits >> 16) as u16) | 1;
        let mut candidate_count = 0;
        for step in 0..STRIPE_COUNT {
            let key = self.locks.read_stripe((first_stripe_index + step * stride) % STRIPE_COUNT, |stripe| {
                let table = stripe.table(db)?;
                let first_slot = ((random_bits >> 32) as u32).checked_rem(table.slot_count())?;
                let candidates = (first_slot..table.slot_count())
                    .chain(0..first_slot)
                    .filter_map(|slot| table.get_at(slot))
                    .filter(|entry| is_visible(stripe, db, entry, &self.clock));
                for entry in candidates.take(MAX_RANDOM_KEY_CANDIDATES - candidate_count) {
                    if is_eligible(entry.key()) {
                        return Some(entry.key().to_vec());
                    }
                    candidate_count += 1;
                }
                None
            });
            if key.is_some() || candidate_count == MAX_RANDOM_KEY_CANDIDATES {
                return key;
            }
        }
        None
    }

    /// Calls `read` with the key's entry, if a scan would visit it.
    pub fn read_visible_entry<R>(&mut self, key: KeyRef, read: impl FnOnce(&Entry) -> R) -> Option<R> {
        let key_hash = self.keyspace().hash_key(key.bytes);
        self.locks.read_stripe(get_stripe_index(key_hash), |stripe| {
            stripe.get(key, key_hash).filter(|entry| is_visible(stripe, key.db, entry, &self.clock)).map(read)
        })
    }

    pub fn scan_all(&mut self, db: u8, visit: impl FnMut(&Entry)) {
        self.scan(db, 0, u64::MAX, visit);
    }

    /// Visits about `entry_count` entries from `cursor` on, and returns the next cursor. An iteration starts and ends
    /// at cursor 0, and visits exactly once each key that exists throughout.
    pub fn scan(&mut self, db: u8, cursor: u64, entry_count: u64, mut visit: impl FnMut(&Entry)) -> u64 {
        let mut stripe_index = (cursor >> 32) as usize;
        let mut slot = cursor as u32;
        let mut remaining_cost = entry_count.saturating_mul(EMPTY_SLOTS_PER_ENTRY);
        while stripe_index < STRIPE_COUNT && remaining_cost > 0 {
            let is_stripe_finished = self.locks.read_stripe(stripe_index, |stripe| {
                let Some(table) = stripe.table(db) else { return true };
                let end_slot = table.slot_count().min(slot.saturating_add(MAX_SLOTS_PER_LOCK));
                while slot < end_slot && remaining_cost > 0 {
                    let mut cost = 1;
                    if let Some(entry) =
                        table.get_at(slot).filter(|entry| is_visible(stripe, db, entry, &self.clock))
                    {
                        visit(entry);
                        cost = EMPTY_SLOTS_PER_ENTRY;
                    }
                    remaining_cost = remaining_cost.saturating_sub(cost);
                    slot += 1;
                }
                slot >= table.slot_count()
            });
            if is_stripe_finished {
                stripe_index += 1;
                slot = 0;
            }
        }
        if stripe_index < STRIPE_COUNT { (stripe_index as u64) << 32 | u64::from(slot) } else { 0 }
    }
}

fn is_visible(stripe: &Stripe, db: u8, entry: &Entry, clock: &TransactionClock) -> bool {
    !entry.has_expired(clock) && !stripe.hidden_keys.contains(KeyRef { db, bytes: entry.key() })
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::filter::Options;
    use crate::keyspace::store::Keyspace;
    use crate::keyspace::transaction::TransactionBuffers;

    #[test]
    fn the_search_for_a_random_key_examines_a_bounded_number_of_keys() {
        let keyspace = Keyspace::new(u64::MAX);
        let mut buffers = TransactionBuffers::default();
        let mut transaction = Transaction::new(&keyspace, &mut buffers);
        for index in 0..2 * MAX_RANDOM_KEY_CANDIDATES {
            let key = KeyRef { db: 0, bytes: &index.to_le_bytes() };
            _ = transaction.create_filter(key, &Options::new(1, 0.1), None).unwrap();
            transaction.commit_to_journal();
        }
        for (is_eligible, expected_count) in [(true, 1), (false, MAX_RANDOM_KEY_CANDIDATES)] {
            let candidate_count = Cell::new(0);
            let key = transaction.find_random_key(0, |_| {
                candidate_count.update(|count| count + 1);
                is_eligible
            });
            assert_eq!((key.is_some(), candidate_count.get()), (is_eligible, expected_count));
        }
    }
}
