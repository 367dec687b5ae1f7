//! Insertions and removals across the layers of a Bloom filter, one chunk of hashes at a time.
//!
//! An item goes to a layer that already appears to contain it, or else to the oldest layer with remaining capacity.
//! An item therefore usually matches only one layer, which is the precondition for removing it.

#![expect(clippy::inline_always, reason = "returning results through memory shows in profiles")]

use super::dispatch;
use super::selection::Selection;
use crate::batch_mask::BatchMask;
use crate::hash::Hash;
use crate::layer::{EditKind, EditWriter, Layer};
use crate::outcome::{ChunkInsertion, GrowthReason, Removal};

/// The layers of a Bloom filter that accept insertions.
pub(super) struct OpenLayers<'a, 'e> {
    pub layers: &'a mut [Layer],
    /// The index of `layers[0]` in the filter.
    pub start_index: usize,
    pub has_wide_hashes: bool,
    pub edits: &'a mut EditWriter<'e>,
}

impl OpenLayers<'_, '_> {
    /// Inserts `hashes` in order, until the target layer lacks the capacity for one. It requests a new layer only if the
    /// first hash fails, because a later call may find another layer with remaining capacity.
    #[inline(always)]
    pub fn insert_chunk<S: Selection>(&mut self, hashes: &[Hash]) -> ChunkInsertion<S> {
        let layer_count = self.layers.len();
        let target_index = self.layers.iter().position(Layer::has_remaining_capacity).unwrap_or(layer_count);
        let absent = S::from_len(hashes.len()).find_absent_from_others(self.layers, target_index, hashes);
        let mut pending = absent;
        let mut new_items = S::default();
        if let Some(target) = self.layers.get(target_index) {
            new_items = self.insert_into_layer(
                target_index,
                hashes,
                &mut pending,
                target.counters.remaining_capacity,
            );
        }
        let processed_count = pending.iter().next().unwrap_or(hashes.len());
        let found_in_others = S::from_len(processed_count).difference(absent);
        if !found_in_others.is_empty() {
            self.reinsert_matches(hashes, found_in_others, target_index);
        }
        let mut growth_reason = None;
        if !pending.is_empty() {
            // Only a quotient layer stops while it has remaining capacity.
            let needs_block = self
                .layers
                .get(target_index)
                .is_some_and(|target| target.layout.is_quotient() && target.has_remaining_capacity());
            growth_reason = if needs_block {
                Some(GrowthReason::Block)
            } else {
                (processed_count == 0).then_some(GrowthReason::Capacity)
            };
        }
        ChunkInsertion { processed_count, results: new_items, growth_reason }
    }

    /// Inserts each of `matches` into the newest weighted layer that appears to contain it, other than the layer at
    /// `target_index`. Otherwise removing a false positive would clear the cells of the item that it matched.
    fn reinsert_matches<S: Selection>(&mut self, hashes: &[Hash], mut matches: S, target_index: usize) {
        for index in (0..self.layers.len()).rev() {
            if index != target_index && self.layers[index].layout.is_weighted() && !matches.is_empty() {
                let mut layer_matches = matches.find_in_layer(&self.layers[index], hashes);
                matches = matches.difference(layer_matches);
                self.insert_into_layer(index, hashes, &mut layer_matches, i64::MAX);
            }
        }
    }

    /// Removes each hash that exactly one layer contains. Removing a hash from the wrong layer would cause a false
    /// negative for another item.
    pub fn remove_chunk(&mut self, hashes: &[Hash], removals: &mut [Removal]) {
        // This also loads the lines into the cache. A removal never adds a match, so the masks remain supersets.
        let all = BatchMask::from_len(hashes.len());
        let candidates: Vec<_> =
            self.layers.iter().map(|layer| dispatch::contains_batch(layer, hashes, all)).collect();
        for (hash_index, (&hash, removal)) in hashes.iter().zip(removals).enumerate() {
            let mut match_count = 0;
            let mut layer_index = 0;
            for (index, (layer, mask)) in self.layers.iter().zip(&candidates).enumerate() {
                if match_count < 2 && mask.contains(hash_index) && dispatch::contains(layer, hash) {
                    match_count += 1;
                    layer_index = index;
                }
            }
            *removal = match match_count {
                0 => Removal::Absent,
                1 if dispatch::remove(&mut self.layers[layer_index], hash) => {
                    self.write_edit(EditKind::Remove, layer_index, std::iter::once(hash));
                    Removal::Removed
                }
                _ => Removal::Kept,
            };
        }
    }

    /// Returns the items that were new, and leaves those beyond `capacity_limit` in `pending`.
    #[inline(always)]
    fn insert_into_layer<S: Selection>(
        &mut self,
        index: usize,
        hashes: &[Hash],
        pending: &mut S,
        capacity_limit: i64,
    ) -> S {
        if pending.is_empty() {
            return S::default();
        }
        let insertion = pending.insert_into_layer(&mut self.layers[index], hashes, capacity_limit);
        if !insertion.counted_items.is_empty() {
            let recorded_hashes = insertion.counted_items.iter().map(|hash_index| hashes[hash_index]);
            self.write_edit(EditKind::Insert, index, recorded_hashes);
        }
        insertion.new_items
    }

    #[inline(always)]
    fn write_edit(&mut self, kind: EditKind, index: usize, hashes: impl Iterator<Item = Hash>) {
        self.edits.write_hashes(kind, self.start_index + index, self.has_wide_hashes, hashes);
        if self.layers[index].layout.is_weighted() {
            self.edits.mark_counters_dirty(self.start_index + index);
        }
    }
}
