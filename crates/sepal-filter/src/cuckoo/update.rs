//! Insertions into and removals from one cuckoo table, one chunk of hashes at a time.

#![expect(
    clippy::inline_always,
    reason = "these functions must be compiled with their caller's target features"
)]

use std::hint::select_unpredictable;

use super::eviction::EvictionSearch;
use super::geometry::with_geometry;
use super::prefetch::start_prefetching;
use super::repeats::{MAX_STORED_COPIES, RepeatKey};
use super::replay::write_and_record_slot;
use super::slots::Slots;
use crate::batch_mask::BatchMask;
use crate::hash::Hash;
use crate::layer::{EditWriter, Layer, Layout, TableLayout};
use crate::outcome::{ChunkInsertion, GrowthReason};

/// The index of the oldest table with remaining capacity, or else of the newest table, which still counts repeats.
#[inline]
pub(crate) fn select_target_table(layers: &[Layer]) -> usize {
    let open_index =
        layers.iter().position(|layer| layer.has_remaining_capacity() && layer.layout.stores_items());
    open_index.or_else(|| layers.iter().rposition(|layer| layer.layout.stores_items())).unwrap_or(0)
}

/// The table at `layers[layer_index]`. The other layers hold the counts of its repeats.
pub(crate) struct Table<'a, 'e> {
    layout: TableLayout,
    layers: &'a mut [Layer],
    layer_index: usize,
    edits: &'a mut EditWriter<'e>,
}

impl<'a, 'e> Table<'a, 'e> {
    /// Returns `None` if the layer at `layer_index` is not a cuckoo table.
    #[inline]
    pub fn new(layers: &'a mut [Layer], layer_index: usize, edits: &'a mut EditWriter<'e>) -> Option<Self> {
        let Layout::Cuckoo(layout) = layers[layer_index].layout else { return None };
        Some(Self { layout, layers, layer_index, edits })
    }

    /// Inserts the hashes in `mask` in order, until one fails. With `if_absent`, skips those that the table contains.
    #[inline]
    pub fn insert_batch(
        &mut self,
        hashes: &[Hash],
        mask: BatchMask,
        if_absent: bool,
    ) -> ChunkInsertion<BatchMask> {
        with_geometry!(self.layout, self.layers[self.layer_index].lines.len(), |table| {
            self.insert_hashes(table, hashes, mask, if_absent)
        })
    }

    /// Removes one copy of each hash in `mask`. Returns the subset of `mask` that the table does not contain.
    pub fn remove_batch(&mut self, hashes: &[Hash], mask: BatchMask) -> BatchMask {
        with_geometry!(self.layout, self.layers[self.layer_index].lines.len(), |table| {
            self.remove_hashes(table, hashes, mask)
        })
    }

    /// Stops new items from going to this table, until the next removal from it.
    pub fn mark_full(&mut self) {
        let counters = &mut self.layers[self.layer_index].counters;
        counters.remaining_capacity = counters.remaining_capacity.min(0);
        self.edits.mark_counters_dirty(self.layer_index);
    }

    #[inline(always)]
    fn insert_hashes(
        &mut self,
        table: impl Slots,
        hashes: &[Hash],
        mask: BatchMask,
        if_absent: bool,
    ) -> ChunkInsertion<BatchMask> {
        let layer_index = self.layer_index;
        let remaining_capacity = self.layers[layer_index].counters.remaining_capacity;
        // The lines are moved out because counting a repeat borrows `self.layers` mutably.
        let mut lines = std::mem::take(&mut self.layers[layer_index].lines);
        let bytes = lines.as_bytes_mut();
        let mut inserted = mask;
        let mut stored_count = 0;
        let mut failure = None;
        let mut search = EvictionSearch::default();
        let mut prefetcher = start_prefetching(table, bytes, hashes, &mask);
        for index in mask.iter() {
            let placement = prefetcher.next_placement(bytes);
            let copies = table.find_unlikely_copies(bytes, placement);
            if copies.count > 0 && if_absent {
                inserted.remove(index);
                continue;
            }
            if copies.count >= MAX_STORED_COPIES {
                if RepeatKey::new(layer_index, placement).increment_count(self.layers, self.edits) {
                    continue;
                }
                failure = Some((index, GrowthReason::Repeats));
                break;
            }
            let primary = table.find_vacancies(bytes, placement.buckets[0]);
            let alternate = table.find_vacancies(bytes, placement.buckets[1]);
            let vacant_slot = if stored_count >= remaining_capacity {
                None
            } else if primary.count + alternate.count > 0 {
                // Choosing the emptier bucket balances the load, so that few items find both buckets full.
                Some(select_unpredictable(primary.count >= alternate.count, primary.slot, alternate.slot))
            } else {
                search.find_path(table, bytes, placement).map(|path| self.relocate_path(table, bytes, path))
            };
            let Some(vacant_slot) = vacant_slot else {
                failure = Some((index, GrowthReason::Capacity));
                break;
            };
            write_and_record_slot(table, bytes, vacant_slot, placement.fingerprint, layer_index, self.edits);
            stored_count += 1;
        }
        let layer = &mut self.layers[layer_index];
        layer.lines = lines;
        if stored_count > 0 {
            layer.counters.record_insertions(stored_count as u64, stored_count);
            self.edits.mark_counters_dirty(layer_index);
        }
        match failure {
            None => ChunkInsertion { processed_count: hashes.len(), results: inserted, growth_reason: None },
            Some((index, reason)) => ChunkInsertion {
                processed_count: index,
                results: inserted.truncate(index),
                growth_reason: Some(reason),
            },
        }
    }

    /// Moves each fingerprint on `path` to the preceding slot. Returns the last slot, which is then free.
    #[inline(always)]
    fn relocate_path(&mut self, table: impl Slots, bytes: &mut [u8], path: &[usize]) -> usize {
        let mut vacant_slot = path[0];
        for &slot in &path[1..] {
            let fingerprint = table.read_slot(bytes, slot);
            write_and_record_slot(table, bytes, vacant_slot, fingerprint, self.layer_index, self.edits);
            vacant_slot = slot;
        }
        vacant_slot
    }

    #[inline(always)]
    fn remove_hashes(&mut self, table: impl Slots, hashes: &[Hash], mask: BatchMask) -> BatchMask {
        let layer_index = self.layer_index;
        let mut absent = BatchMask::default();
        let mut prefetcher = start_prefetching(table, self.layers[layer_index].as_bytes(), hashes, &mask);
        for index in mask.iter() {
            let bytes = self.layers[layer_index].as_bytes();
            let placement = prefetcher.next_placement(bytes);
            let copies = table.find_copies(bytes, placement);
            if copies.count == 0 {
                absent.insert(index);
                continue;
            }
            if copies.count >= MAX_STORED_COPIES
                && RepeatKey::new(layer_index, placement).decrement_count(self.layers, self.edits)
            {
                continue;
            }
            let layer = &mut self.layers[layer_index];
            write_and_record_slot(table, layer.lines.as_bytes_mut(), copies.slot, 0, layer_index, self.edits);
            layer.counters.record_removal(1);
            // Recomputing the remaining capacity also undoes `mark_full`.
            layer.counters.remaining_capacity =
                layer.shape().capacity as i64 - layer.counters.item_count as i64;
            self.edits.mark_counters_dirty(layer_index);
        }
        absent
    }
}
