//! Insertions, removals and compaction across the tables of a classic cuckoo filter.
//!
//! The choice of each slot is observable through false positives, counts and growth, so every operation here writes
//! the same bytes as RedisBloom does. All layers are classic tables: a filter that Sepal 0.1.0 gave a repeats layer
//! uses `update` instead.

use super::classic_slots::{find_slot, insert_by_eviction};
use super::geometry::{ClassicTable, Geometry, Placement};
use super::prefetch::prefetch_bucket;
use super::replay::write_and_record_slot;
use crate::hash::Hash;
use crate::layer::{EditWriter, Layer, LayerMetadata};
use crate::outcome::Removal;

/// The ratio of removals to remaining items above which a removal compacts the filter.
const COMPACTION_RATIO: f64 = 0.1;
/// The number of items by which prefetching runs ahead of an insertion.
const PREFETCH_DISTANCE: usize = 8;
/// The number of moved fingerprints whose old slots are cleared together, so that they share one edit.
const MAX_UNCLEARED_SLOTS: usize = 4096;
/// A compaction moves no further fingerprints once this many bytes of edits are pending, which takes about 50 million
/// moves. The edits of one command must fit in one change record.
const MAX_COMPACTION_EDIT_BYTES: usize = 512 << 20;

/// Which tables a compaction moves fingerprints out of, starting with the newest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CompactionScope {
    UntilNonemptyTable,
    AllTables,
}

/// The tables of one filter, oldest first. Their removal counts sum to the removals since the last compaction.
pub(crate) struct ClassicTables<'a, 'e> {
    layers: &'a mut [Layer],
    edits: &'a mut EditWriter<'e>,
    /// The number of tables in use. Compaction has emptied the later ones, and the caller must drop them.
    table_count: usize,
}

fn get_geometry(layer: &Layer) -> ClassicTable {
    ClassicTable::from_layout(layer.layout).expect("a classic cuckoo filter has only classic tables")
}

/// The number of matching fingerprints. As in RedisBloom, they count twice if the item's two buckets are equal.
pub(crate) fn count_classic_copies(layers: &[Layer], hash: Hash) -> u64 {
    let count_in_table = |layer: &Layer| {
        let table = get_geometry(layer);
        let Placement { buckets, fingerprint } = table.locate(hash);
        let slots = buckets.into_iter().flat_map(|bucket| &layer.as_bytes()[table.get_slot_range(bucket)]);
        slots.filter(|&&stored| u64::from(stored) == fingerprint).count() as u64
    };
    layers.iter().map(count_in_table).sum()
}

impl<'a, 'e> ClassicTables<'a, 'e> {
    pub fn new(layers: &'a mut [Layer], edits: &'a mut EditWriter<'e>) -> Self {
        Self { table_count: layers.len(), layers, edits }
    }

    /// The number of newest tables that compaction has emptied.
    pub fn count_emptied_tables(&self) -> usize {
        self.layers.len() - self.table_count
    }

    /// Inserts `hashes` in order, and sets `results[i]` to whether `hashes[i]` was inserted. With `if_absent`, skips
    /// those that the filter contains. Stops at the first hash that needs another table, and returns its index.
    pub fn insert_batch(
        &mut self,
        hashes: &[Hash],
        results: &mut [bool],
        if_absent: bool,
        max_iterations: u16,
    ) -> Option<usize> {
        let mut eviction_path = Vec::new();
        for (index, (&hash, result)) in hashes.iter().zip(results).enumerate() {
            if let Some(&later_hash) = hashes.get(index + PREFETCH_DISTANCE) {
                let layer = &self.layers[self.table_count - 1];
                let table = get_geometry(layer);
                for bucket in table.locate(later_hash).buckets {
                    prefetch_bucket(table, layer.as_bytes(), bucket);
                }
            }
            *result = !if_absent || self.find_newest_slot(hash, |fingerprint| fingerprint).is_none();
            if *result && !self.insert_hash(hash, max_iterations, &mut eviction_path) {
                *result = false;
                return Some(index);
            }
        }
        None
    }

    /// Removes the newest match of each of `hashes` in order, and compacts the filter whenever that is due.
    pub fn remove_batch(&mut self, hashes: &[Hash], removals: &mut [Removal]) {
        for (&hash, removal) in hashes.iter().zip(removals) {
            let Some((table_index, slot)) = self.find_newest_slot(hash, |fingerprint| fingerprint) else {
                *removal = Removal::Absent;
                continue;
            };
            *removal = Removal::Removed;
            self.clear_slot(table_index, slot);
            if self.is_compaction_due() {
                self.compact(CompactionScope::UntilNonemptyTable);
            }
        }
    }

    /// Moves fingerprints to vacant slots of older tables, and resets the removal count.
    pub fn compact(&mut self, scope: CompactionScope) {
        let mut search = VacancySearch::new(&self.layers[..self.table_count]);
        for table_index in (1..self.table_count).rev() {
            let is_empty = self.move_to_older_tables(table_index, &mut search);
            if is_empty && table_index + 1 == self.table_count {
                self.table_count -= 1;
            } else if scope == CompactionScope::UntilNonemptyTable {
                break;
            }
        }
        for (table_index, layer) in self.layers.iter_mut().enumerate() {
            if std::mem::take(&mut layer.counters.metadata) != LayerMetadata::default() {
                self.edits.record_counters(table_index, layer.counters);
            }
        }
    }

    /// Returns `false`, and changes nothing, if the hash needs another table.
    fn insert_hash(&mut self, hash: Hash, max_iterations: u16, eviction_path: &mut Vec<usize>) -> bool {
        let newest_index = self.table_count - 1;
        let table = get_geometry(&self.layers[newest_index]);
        let placement = table.locate(hash);
        if let Some((table_index, slot)) = self.find_newest_slot(hash, |_| 0) {
            self.fill_slot(table_index, slot, placement.fingerprint);
            return true;
        }
        let layer = &mut self.layers[newest_index];
        let bytes = layer.lines.as_bytes_mut();
        if !insert_by_eviction(table, bytes, placement, max_iterations, eviction_path) {
            return false;
        }
        for &slot in &*eviction_path {
            write_and_record_slot(table, bytes, slot, bytes[slot].into(), newest_index, self.edits);
        }
        layer.counters.record_insertions(1, 1);
        self.edits.record_counters(newest_index, layer.counters);
        true
    }

    /// The table index and the slot of the first candidate of `hash` that holds `select_value(fingerprint)`, from the
    /// newest table to the oldest.
    fn find_newest_slot(&self, hash: Hash, select_value: impl Fn(u64) -> u64) -> Option<(usize, usize)> {
        self.layers[..self.table_count].iter().enumerate().rev().find_map(|(table_index, layer)| {
            let table = get_geometry(layer);
            let Placement { buckets, fingerprint } = table.locate(hash);
            let slot = find_slot(table, layer.as_bytes(), &buckets, select_value(fingerprint) as u8)?;
            Some((table_index, slot))
        })
    }

    fn is_compaction_due(&self) -> bool {
        let counters = self.layers[..self.table_count].iter().map(|layer| layer.counters);
        let item_count: u64 = counters.clone().map(|counters| counters.item_count).sum();
        let removal_count =
            counters.map(|counters| counters.metadata.removal_count()).fold(0, u64::saturating_add);
        self.table_count > 1 && removal_count as f64 > item_count as f64 * COMPACTION_RATIO
    }

    /// Returns whether the table at `table_index` is then empty.
    fn move_to_older_tables(&mut self, table_index: usize, search: &mut VacancySearch) -> bool {
        let table = get_geometry(&self.layers[table_index]);
        let mut is_empty = true;
        let mut uncleared_slots = Vec::new();
        for slot in 0..table.slot_count() {
            let fingerprint = u64::from(self.layers[table_index].as_bytes()[slot]);
            if fingerprint == 0 {
                continue;
            }
            if self.edits.buffer_len() > MAX_COMPACTION_EDIT_BYTES {
                is_empty = false;
                break;
            }
            let bucket = slot / table.bucket_size();
            let vacancies = [bucket, table.get_alternate_bucket(bucket, fingerprint)]
                .map(|bucket| search.find_oldest_vacancy(&self.layers[..table_index], bucket));
            // Within one table, the fingerprint's current bucket is preferred.
            match vacancies.into_iter().flatten().min_by_key(|&(older_index, _)| older_index) {
                Some((older_index, vacant_slot)) => {
                    self.fill_slot(older_index, vacant_slot, fingerprint);
                    uncleared_slots.push(slot);
                }
                None => is_empty = false,
            }
            if uncleared_slots.len() == MAX_UNCLEARED_SLOTS {
                uncleared_slots.drain(..).for_each(|slot| self.clear_slot(table_index, slot));
            }
        }
        for slot in uncleared_slots {
            self.clear_slot(table_index, slot);
        }
        is_empty
    }

    fn fill_slot(&mut self, table_index: usize, slot: usize, fingerprint: u64) {
        self.layers[table_index].counters.record_insertions(1, 1);
        self.write_slot(table_index, slot, fingerprint);
    }

    fn clear_slot(&mut self, table_index: usize, slot: usize) {
        self.layers[table_index].counters.record_removal(1);
        self.write_slot(table_index, slot, 0);
    }

    fn write_slot(&mut self, table_index: usize, slot: usize, fingerprint: u64) {
        let layer = &mut self.layers[table_index];
        let table = get_geometry(layer);
        write_and_record_slot(table, layer.lines.as_bytes_mut(), slot, fingerprint, table_index, self.edits);
        self.edits.record_counters(table_index, layer.counters);
    }
}

/// Finds vacant slots in older tables during one compaction, which only ever fills them.
struct VacancySearch {
    /// Per bucket, the number of oldest tables in which the bucket is known to be full. This keeps a compaction linear
    /// in the table count. It is empty unless there are many tables, which then have equal sizes.
    full_table_counts: Vec<u16>,
}

impl VacancySearch {
    /// A filter whose tables grow reaches the maximum capacity with fewer tables than this.
    const MIN_CACHED_TABLES: usize = 64;

    fn new(layers: &[Layer]) -> Self {
        let bucket_count =
            if layers.len() < Self::MIN_CACHED_TABLES { 0 } else { get_geometry(&layers[0]).bucket_count() };
        Self { full_table_counts: vec![0; bucket_count as usize] }
    }

    /// The table index and the slot of the first vacancy in the buckets of `layers` in which `bucket` nests.
    fn find_oldest_vacancy(&mut self, layers: &[Layer], bucket: usize) -> Option<(usize, usize)> {
        let mut uncached_count = 0;
        let full_table_count = self.full_table_counts.get_mut(bucket).unwrap_or(&mut uncached_count);
        loop {
            let layer = layers.get(usize::from(*full_table_count))?;
            let table = get_geometry(layer);
            let older_bucket = bucket & (table.bucket_count() as usize - 1);
            if let Some(slot) = find_slot(table, layer.as_bytes(), &[older_bucket], 0) {
                return Some((usize::from(*full_table_count), slot));
            }
            *full_table_count += 1;
        }
    }
}
