//! The entries of one database in one stripe.
//!
//! An entry stays in its slot for as long as it keeps its key. `SCAN` and snapshots iterate over the slots, so
//! they visit every entry that exists throughout the scan exactly once, regardless of insertions and removals.

use std::mem;
use std::num::NonZeroU64;

use hashbrown::HashTable;
use sepal_filter::internal::prefetch_value;

use super::deadline_index::DeadlineIndex;
use super::entry::Entry;

/// Slots are allocated in blocks, so that growing never copies entries or leaves half the memory unused.
/// A block fills one of the allocator's size classes.
const SLOTS_PER_BLOCK: usize = 2048 / size_of::<Option<Entry>>();
const PREFETCH_DISTANCE: u32 = 16;

#[derive(Default)]
pub(crate) struct Table {
    /// Maps the hash of a key to its slot number.
    index: HashTable<u32>,
    slots: Slots,
    /// One more than the highest slot number that has been used.
    slot_count: u32,
    /// The empty slots below `slot_count`.
    free_slots: Vec<u32>,
    /// The number of entries that have an expiry.
    expiring_count: u32,
    /// By block: a time before which none of its entries expires. Postponing or removing an expiry therefore changes
    /// no index, and neither does a new key whose time to live equals its neighbours'.
    expiry_bounds: DeadlineIndex,
    /// By slot. A window has no deadline while it has nothing to free.
    window_deadlines: DeadlineIndex,
    /// The sum of the entries' memory.
    pub memory_bytes: u64,
}

#[derive(Default)]
#[expect(clippy::vec_box, reason = "see SLOTS_PER_BLOCK")]
struct Slots(Vec<Box<[Option<Entry>; SLOTS_PER_BLOCK]>>);

impl Slots {
    #[inline]
    fn get(&self, slot: u32) -> Option<&Entry> {
        self.get_slot(slot)?.as_ref()
    }

    #[inline]
    fn get_slot(&self, slot: u32) -> Option<&Option<Entry>> {
        Some(&self.0.get(slot as usize / SLOTS_PER_BLOCK)?[slot as usize % SLOTS_PER_BLOCK])
    }

    #[inline]
    fn get_slot_mut(&mut self, slot: u32) -> &mut Option<Entry> {
        &mut self.0[slot as usize / SLOTS_PER_BLOCK][slot as usize % SLOTS_PER_BLOCK]
    }

    fn iter_block(&self, block_index: u32) -> impl Iterator<Item = &Entry> {
        self.0[block_index as usize].iter().flatten()
    }

    #[inline]
    fn has_key(&self, slot: u32, key: &[u8]) -> bool {
        self.get(slot).is_some_and(|entry| entry.has_key(key))
    }
}

impl Table {
    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn expiring_count(&self) -> usize {
        self.expiring_count as usize
    }

    /// One more than the highest slot number that has been used.
    pub fn slot_count(&self) -> u32 {
        self.slot_count
    }

    pub fn get_at(&self, slot: u32) -> Option<&Entry> {
        self.slots.get(slot)
    }

    /// The probable slot number of a key with `key_hash`. It compares no keys, and returns a reference so that the
    /// caller can prefetch the number before reading it.
    #[inline]
    pub fn find_likely_slot(&self, key_hash: u64) -> Option<&u32> {
        self.index.find(key_hash, |_| true)
    }

    /// The slot number that the next new key gets.
    #[inline]
    pub fn next_free_slot(&self) -> &u32 {
        self.free_slots.last().unwrap_or(&self.slot_count)
    }

    /// Returns the address of a slot for prefetching, without reading the slot.
    #[inline]
    pub fn get_slot(&self, slot: u32) -> Option<&Option<Entry>> {
        self.slots.get_slot(slot)
    }

    /// Prefetches the slot that a scan at `slot` will reach soon.
    #[inline]
    pub fn prefetch_ahead_of(&self, slot: u32) {
        if let Some(later_slot) = self.get_slot(slot + PREFETCH_DISTANCE) {
            prefetch_value(later_slot);
        }
    }

    #[inline]
    pub fn find_slot(&self, key: &[u8], key_hash: u64) -> Option<u32> {
        self.index.find(key_hash, |&slot| self.slots.has_key(slot, key)).copied()
    }

    #[inline]
    pub fn get(&self, key: &[u8], key_hash: u64) -> Option<&Entry> {
        self.slots.get(self.find_slot(key, key_hash)?)
    }

    #[inline]
    pub fn get_mut(&mut self, key: &[u8], key_hash: u64) -> Option<&mut Entry> {
        let slot = self.find_slot(key, key_hash)?;
        self.slots.get_slot_mut(slot).as_mut()
    }

    /// If the key exists, its old entry is passed to `on_replaced`, and `entry` takes the same slot.
    #[inline]
    pub fn insert(
        &mut self,
        entry: Entry,
        key_hash: u64,
        hash_key: impl Fn(&[u8]) -> u64,
        on_replaced: impl FnOnce(Entry),
    ) {
        let slot = match self.find_slot(entry.key(), key_hash) {
            Some(slot) => {
                if let Some(old_entry) = self.take_entry(slot) {
                    on_replaced(old_entry);
                }
                slot
            }
            None => self.allocate_slot(key_hash, hash_key),
        };
        self.memory_bytes += entry.memory_bytes();
        self.record_expiry_change(slot, None, entry.expires_at);
        *self.slots.get_slot_mut(slot) = Some(entry);
    }

    pub fn remove(&mut self, key: &[u8], key_hash: u64) -> Option<Entry> {
        let (slot, _) = self.index.find_entry(key_hash, |&slot| self.slots.has_key(slot, key)).ok()?.remove();
        let entry = self.take_entry(slot);
        self.free_slots.push(slot);
        if self.index.is_empty() && self.slots.0.len() > 1 {
            *self = Self::default();
        }
        entry
    }

    /// Does nothing if the key is missing.
    pub fn set_expiry(&mut self, key: &[u8], key_hash: u64, expires_at: Option<NonZeroU64>) {
        let Some(slot) = self.find_slot(key, key_hash) else { return };
        if let Some(entry) = self.slots.get_slot_mut(slot) {
            let old_expiry = mem::replace(&mut entry.expires_at, expires_at);
            self.record_expiry_change(slot, old_expiry, expires_at);
        }
    }

    /// Raises the bounds that are due at `now` to their blocks' earliest expiry. It stops at a block that still has an
    /// expired entry, because the sweep deletes in the same order and has not reached the later blocks.
    pub fn update_expiry_bounds(&mut self, now: u64) {
        loop {
            let Some(block_index) = self.expiry_bounds.iter_due_ids(now).next() else { return };
            let bound = self.slots.iter_block(block_index).filter_map(Entry::expires_at).min();
            self.expiry_bounds.set(block_index, bound.map(NonZeroU64::get));
            if bound.is_some_and(|bound| bound.get() <= now) {
                return;
            }
        }
    }

    /// Sets the time at which the sweep next visits a window filter. Does nothing if the key is missing.
    pub fn set_window_deadline(&mut self, key: &[u8], key_hash: u64, deadline: Option<u64>) {
        if let Some(slot) = self.find_slot(key, key_hash) {
            self.window_deadlines.set(slot, deadline);
        }
    }

    /// A time before which no key expires and no window is due.
    pub fn earliest_deadline(&self) -> Option<u64> {
        [&self.expiry_bounds, &self.window_deadlines]
            .into_iter()
            .filter_map(DeadlineIndex::earliest_deadline)
            .min()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.slots.0.iter().flat_map(|block| block.iter().flatten())
    }

    pub fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.slots.0.iter_mut().flat_map(|block| block.iter_mut().flatten())
    }

    /// The entries that expire at or before `now`.
    pub fn iter_expired(&self, now: u64) -> impl Iterator<Item = &Entry> {
        self.expiry_bounds
            .iter_due_ids(now)
            .flat_map(|block_index| self.slots.iter_block(block_index))
            .filter(move |entry| entry.expires_at.is_some_and(|expires_at| expires_at.get() <= now))
    }

    /// The windows whose deadline is at or before `now`, earliest first.
    pub fn iter_due_windows(&self, now: u64) -> impl Iterator<Item = &Entry> {
        self.window_deadlines.iter_due_ids(now).filter_map(|slot| self.get_at(slot))
    }

    #[inline]
    fn record_expiry_change(
        &mut self,
        slot: u32,
        old_expiry: Option<NonZeroU64>,
        new_expiry: Option<NonZeroU64>,
    ) {
        self.expiring_count += u32::from(new_expiry.is_some());
        self.expiring_count -= u32::from(old_expiry.is_some());
        if let Some(new_expiry) = new_expiry
            && old_expiry.is_none_or(|old_expiry| new_expiry < old_expiry)
        {
            self.expiry_bounds.advance_to(slot / SLOTS_PER_BLOCK as u32, new_expiry.get());
        }
    }

    #[inline]
    fn take_entry(&mut self, slot: u32) -> Option<Entry> {
        self.window_deadlines.set(slot, None);
        let entry = self.slots.get(slot)?;
        self.memory_bytes -= entry.memory_bytes();
        self.record_expiry_change(slot, entry.expires_at, None);
        self.slots.get_slot_mut(slot).take()
    }

    /// `HashTable` would rehash the keys in random order. Rebuilding the index in slot order is far faster.
    fn grow_index(&mut self, hash_key: impl Fn(&[u8]) -> u64) {
        let mut index = HashTable::with_capacity(2 * self.index.len());
        let hash_slot = |&slot: &u32| self.slots.get(slot).map_or(0, |entry| hash_key(entry.key()));
        for slot in 0..self.slot_count() {
            self.prefetch_ahead_of(slot);
            if self.slots.get(slot).is_some() {
                index.insert_unique(hash_slot(&slot), slot, hash_slot);
            }
        }
        self.index = index;
    }

    /// Adds an empty slot to the index under `key_hash`, and returns its number.
    fn allocate_slot(&mut self, key_hash: u64, hash_key: impl Fn(&[u8]) -> u64) -> u32 {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            if self.slot_count as usize == self.slots.0.len() * SLOTS_PER_BLOCK {
                self.slots.0.push(Box::default());
            }
            self.slot_count += 1;
            self.slot_count - 1
        });
        if self.index.len() == self.index.capacity() && self.free_slots.len() < self.index.len() {
            self.grow_index(&hash_key);
        }
        let hash_slot = |&slot: &u32| self.slots.get(slot).map_or(0, |entry| hash_key(entry.key()));
        self.index.insert_unique(key_hash, slot, hash_slot);
        slot
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    const SEED: u64 = 22;

    #[test]
    fn a_sweep_finds_exactly_the_expired_keys_after_random_changes_of_their_expiry() {
        let mut rng = fastrand::Rng::with_seed(SEED);
        let hash_key = xxhash_rust::xxh3::xxh3_64;
        let mut table = Table::default();
        let mut expiries = BTreeMap::new();
        for now in 1..500 {
            for _ in 0..20 {
                let key = [rng.u8(..)];
                let expires_at = NonZeroU64::new(now + rng.u64(..200)).filter(|_| rng.u8(..4) > 0);
                if rng.bool() && expiries.contains_key(&key) {
                    table.set_expiry(&key, hash_key(&key), expires_at);
                } else {
                    table.insert(Entry::new_marker(&key, b"", expires_at), hash_key(&key), hash_key, drop);
                }
                expiries.insert(key, expires_at.map(NonZeroU64::get));
            }
            // The sweep deletes a limited number of keys under one lock.
            let mut deleted_keys = BTreeSet::new();
            while table.earliest_deadline().is_some_and(|deadline| deadline <= now) {
                let keys: Vec<_> = table.iter_expired(now).take(2).map(|entry| [entry.key()[0]]).collect();
                for key in keys {
                    table.remove(&key, hash_key(&key)).unwrap();
                    deleted_keys.insert(key);
                }
                table.update_expiry_bounds(now);
            }
            let expired = expiries.extract_if(.., |_, expiry| expiry.is_some_and(|expiry| expiry <= now));
            assert_eq!(deleted_keys, expired.map(|(key, _)| key).collect(), "seed {SEED}, time {now}");
            assert_eq!(
                table.expiring_count(),
                expiries.values().flatten().count(),
                "seed {SEED}, time {now}"
            );
        }
    }
}
