//! Insertions and removals within a filter's existing layers, dispatched by family.

use super::chain::Filter;
use super::open_layers::OpenLayers;
use super::selection::Selection;
use crate::batch_mask::{BatchMask, CHUNK_LEN};
use crate::cuckoo::{Table, select_target_table};
use crate::error::Error;
use crate::hash::Hash;
use crate::kind::{Family, Kind};
use crate::layer::EditWriter;
use crate::outcome::{ChunkInsertion, GrowthReason, Removal};

/// The parameters of an insertion.
#[derive(Clone, Copy, Debug)]
pub struct InsertOptions {
    /// The result of `Filter::read_clock`.
    pub now_ms: u64,
    /// Whether a cuckoo filter skips items that appear present.
    pub if_absent: bool,
}

/// The item at which an insertion stopped because it needs more memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InsertStop {
    /// The item's index. All earlier items have been processed.
    pub index: usize,
    /// What the item needs.
    pub reason: GrowthReason,
}

impl Filter {
    /// Inserts `hashes` in order, until one needs more memory. Sets `results[i]` to whether `hashes[i]` was new in a
    /// Bloom filter, or was inserted into a cuckoo filter.
    #[doc(hidden)]
    #[inline]
    pub fn insert_hashes(
        &mut self,
        hashes: &[Hash],
        results: &mut [bool],
        options: InsertOptions,
        edits: &mut EditWriter,
    ) -> Option<InsertStop> {
        // A single item is the most common case, and setting up a batch would cost more than the insertion.
        if let ([hash], [result]) = (hashes, &mut *results)
            && self.kind().family() == Family::Bloom
        {
            let insertion = self.insert_bloom_chunk::<bool>(&[*hash], options.now_ms, edits);
            if let Some(reason) = insertion.growth_reason {
                return Some(InsertStop { index: 0, reason });
            }
            *result = insertion.results;
            edits.finish(self.layers());
            return None;
        }
        self.insert_in_chunks(hashes, results, options, edits)
    }

    fn insert_in_chunks(
        &mut self,
        hashes: &[Hash],
        results: &mut [bool],
        options: InsertOptions,
        edits: &mut EditWriter,
    ) -> Option<InsertStop> {
        let mut index = 0;
        let mut growth_reason = None;
        if self.has_classic_tables_only() {
            let stop_index = self.insert_into_classic_tables(hashes, results, options.if_absent, edits);
            index = stop_index.unwrap_or(hashes.len());
            growth_reason = stop_index.map(|_| GrowthReason::Capacity);
        }
        while index < hashes.len() && growth_reason.is_none() {
            let chunk = &hashes[index..hashes.len().min(index + self.select_chunk_len())];
            let insertion = match self.kind().family() {
                Family::Bloom => self.insert_bloom_chunk(chunk, options.now_ms, edits),
                Family::Cuckoo => self.insert_cuckoo_chunk(chunk, options.if_absent, edits),
            };
            insertion.results.write_flags(&mut results[index..index + insertion.processed_count]);
            index += insertion.processed_count;
            growth_reason = insertion.growth_reason;
        }
        edits.finish(self.layers());
        if self.kind() == Kind::ClassicCuckoo && results[..index].contains(&true) {
            self.record_slot_change();
        }
        growth_reason.map(|reason| InsertStop { index, reason })
    }

    /// Each hash of a chunk is looked up in every layer, and again after the filter has grown. A classic filter with
    /// many small layers therefore takes only as many hashes as its newest layer can accept, and one more.
    #[inline]
    fn select_chunk_len(&self) -> usize {
        const MIN_LAYER_COUNT: usize = 32;
        match self.layers() {
            layers @ [.., newest] if layers.len() >= MIN_LAYER_COUNT && self.kind() == Kind::Classic => {
                CHUNK_LEN.min(newest.counters.remaining_capacity.max(0) as usize + 1)
            }
            _ => CHUNK_LEN,
        }
    }

    #[expect(clippy::inline_always, reason = "returning results through memory shows in profiles")]
    #[inline(always)]
    fn insert_bloom_chunk<S: Selection>(
        &mut self,
        hashes: &[Hash],
        now_ms: u64,
        edits: &mut EditWriter,
    ) -> ChunkInsertion<S> {
        let expired_count = self.count_expired_layers(now_ms);
        let start_index = self.find_open_layers(now_ms).start;
        let has_wide_hashes = self.hasher().is_wide();
        let (closed_layers, layers) = self.layers_mut().split_at_mut(start_index);
        let mut insertion =
            OpenLayers { layers, start_index, has_wide_hashes, edits }.insert_chunk::<S>(hashes);
        // An item is not new if an older, unexpired generation of a window contains it.
        let older_generations = closed_layers.get(expired_count..).unwrap_or_default();
        insertion.results = insertion.results.find_absent(older_generations, hashes);
        insertion
    }

    /// Inserts `hashes` in order into one table, until that table is full.
    fn insert_cuckoo_chunk(
        &mut self,
        hashes: &[Hash],
        if_absent: bool,
        edits: &mut EditWriter,
    ) -> ChunkInsertion<BatchMask> {
        let is_scaling = self.options().is_scaling();
        let layers = self.layers_mut();
        let table_index = select_target_table(layers);
        let had_capacity = layers[table_index].has_remaining_capacity();
        let mut mask = BatchMask::from_len(hashes.len());
        if if_absent {
            mask = mask.find_absent_from_others(layers, table_index, hashes);
        }
        let mut table =
            Table::new(layers, table_index, edits).expect("a cuckoo filter stores items only in tables");
        let mut insertion = table.insert_batch(hashes, mask, if_absent);
        if insertion.growth_reason == Some(GrowthReason::Capacity) && is_scaling && had_capacity {
            // A table without a slot for an item is full regardless of its item count. The next call selects another.
            table.mark_full();
            insertion.growth_reason = None;
        }
        insertion
    }

    /// Undoes one insertion of each of `hashes`, in order, where that is safe. Returns the number of newest tables that
    /// a compaction has emptied, which the caller must [drop](Self::find_empty_table).
    #[doc(hidden)]
    pub fn remove_hashes(
        &mut self,
        hashes: &[Hash],
        removals: &mut [Removal],
        edits: &mut EditWriter,
    ) -> Result<usize, Error> {
        if !self.kind().removes() {
            return Err(Error::CannotRemove);
        }
        let mut emptied_table_count = 0;
        if self.has_classic_tables_only() {
            emptied_table_count = self.remove_from_classic_tables(hashes, removals, edits);
        } else {
            self.remove_in_chunks(hashes, removals, edits);
        }
        edits.finish(self.layers());
        if removals.contains(&Removal::Removed) {
            self.record_slot_change();
        }
        Ok(emptied_table_count)
    }

    fn remove_in_chunks(&mut self, hashes: &[Hash], removals: &mut [Removal], edits: &mut EditWriter) {
        let has_wide_hashes = self.hasher().is_wide();
        for (hashes, removals) in hashes.chunks(CHUNK_LEN).zip(removals.chunks_mut(CHUNK_LEN)) {
            match self.kind().family() {
                Family::Bloom => {
                    let mut layers =
                        OpenLayers { layers: self.layers_mut(), start_index: 0, has_wide_hashes, edits };
                    layers.remove_chunk(hashes, removals);
                }
                Family::Cuckoo => self.remove_cuckoo_chunk(hashes, removals, edits),
            }
        }
    }

    fn remove_cuckoo_chunk(&mut self, hashes: &[Hash], removals: &mut [Removal], edits: &mut EditWriter) {
        // Each item removes its newest remaining match, so table order gives the same result as item order.
        let layers = self.layers_mut();
        let mut pending = BatchMask::from_len(hashes.len());
        for layer_index in (0..layers.len()).rev() {
            if let Some(mut table) = Table::new(layers, layer_index, edits) {
                pending = table.remove_batch(hashes, pending);
            }
        }
        for (index, removal) in removals.iter_mut().enumerate() {
            *removal = if pending.contains(index) { Removal::Absent } else { Removal::Removed };
        }
    }
}
