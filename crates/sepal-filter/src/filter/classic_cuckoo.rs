//! The operations of a classic cuckoo filter that behave as RedisBloom's do, and compaction.

use super::chain::Filter;
use crate::cuckoo::{ClassicTables, CompactionScope};
use crate::hash::Hash;
use crate::kind::Kind;
use crate::layer::EditWriter;
use crate::outcome::Removal;

impl Filter {
    /// Whether the filter is a classic cuckoo filter that chooses the same slots as RedisBloom. One that Sepal 0.1.0
    /// gave a repeats layer does not, because its counts depend on fingerprints that stay in their tables.
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn has_classic_tables_only(&self) -> bool {
        self.kind() == Kind::ClassicCuckoo && self.layer_count() == self.layers().len()
    }

    /// Moves a classic cuckoo filter's fingerprints to older tables. Returns the number of newest tables that are
    /// empty in a cuckoo filter of any kind, which the caller must [drop](Self::find_empty_table).
    #[doc(hidden)]
    pub fn compact_tables(&mut self, edits: &mut EditWriter) -> usize {
        if !self.has_classic_tables_only() {
            let later_tables = self.layers()[1..].iter().filter(|layer| layer.shape().bucket_count() > 0);
            return later_tables.rev().take_while(|layer| layer.counters.item_count == 0).count();
        }
        let mut tables = ClassicTables::new(self.layers_mut(), edits);
        tables.compact(CompactionScope::AllTables);
        let emptied_count = tables.count_emptied_tables();
        edits.finish(self.layers());
        self.record_slot_change();
        emptied_count
    }

    /// Returns the index of the first hash that needs another table, if any.
    pub(super) fn insert_into_classic_tables(
        &mut self,
        hashes: &[Hash],
        results: &mut [bool],
        if_absent: bool,
        edits: &mut EditWriter,
    ) -> Option<usize> {
        let max_iterations = self.options().max_iterations;
        ClassicTables::new(self.layers_mut(), edits).insert_batch(hashes, results, if_absent, max_iterations)
    }

    /// Returns the number of newest tables that compaction has emptied.
    pub(super) fn remove_from_classic_tables(
        &mut self,
        hashes: &[Hash],
        removals: &mut [Removal],
        edits: &mut EditWriter,
    ) -> usize {
        let mut tables = ClassicTables::new(self.layers_mut(), edits);
        tables.remove_batch(hashes, removals);
        tables.count_emptied_tables()
    }
}
