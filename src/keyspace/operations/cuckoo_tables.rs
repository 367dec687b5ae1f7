//! Compacts cuckoo filters, and limits the tables of classic ones.

use std::sync::atomic::Ordering::Relaxed;

use sepal_filter::internal::Family;

use crate::filter::Filter;
use crate::keyspace::error::KeyspaceError;
use crate::keyspace::store::Keyspace;
use crate::keyspace::transaction::Transaction;
use crate::record::{Change, KeyRef};

impl Keyspace {
    /// Sets the number of tables from which a classic cuckoo filter rejects adds.
    pub fn set_classic_table_limit(&self, table_count: usize) {
        self.classic_table_limit.store(table_count, Relaxed);
    }

    #[inline]
    pub(super) fn check_classic_table_limit(&self, filter: &Filter) -> Result<(), KeyspaceError> {
        if filter.has_classic_tables_only() && filter.layers().len() >= self.classic_table_limit.load(Relaxed)
        {
            return Err(KeyspaceError::ClassicTableLimit);
        }
        Ok(())
    }
}

impl Transaction<'_> {
    /// Moves a classic cuckoo filter's fingerprints to older tables, and frees any cuckoo filter's newest tables if
    /// they are empty.
    pub fn compact_filter(&mut self, key: KeyRef) -> Result<(), KeyspaceError> {
        let empty_table_count =
            self.edit_filter(key, self.keyspace().hash_key(key.bytes), |entry, edits, _| {
                entry.get_loaded_filter(Some(Family::Cuckoo))?;
                Ok(entry.get_any_filter_mut()?.compact_tables(edits))
            })?;
        self.drop_empty_tables(key, empty_table_count)
    }

    /// Drops the `table_count` newest tables, which must be empty.
    pub(super) fn drop_empty_tables(&mut self, key: KeyRef, table_count: usize) -> Result<(), KeyspaceError> {
        for _ in 0..table_count {
            if let Some(layer_index) = self.get_filter_for_update(key)?.find_empty_table() {
                self.apply(&Change::DropLayer { key, layer_index: layer_index as u16 })?;
            }
        }
        Ok(())
    }
}
