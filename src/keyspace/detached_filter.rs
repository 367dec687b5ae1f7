//! A filter that counts toward `maxmemory` but is in no stripe, so no command, log, snapshot or replica can reach it.

use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard};

use super::error::KeyspaceError;
use super::store::Keyspace;
use super::stripe::entry::{Entry, LookupCounts};
use crate::filter::{Filter, Options};
use crate::record::FilterState;

pub(crate) struct DetachedFilter {
    keyspace: Arc<Keyspace>,
    /// The reservation in the memory budget always equals the entry's `memory_bytes`.
    entry: RwLock<Entry>,
}

impl DetachedFilter {
    pub fn new(keyspace: &Arc<Keyspace>, key: &[u8], options: &Options) -> Result<Self, KeyspaceError> {
        let header = options.create_header(0)?;
        keyspace.memory.check_available(header.byte_count())?;
        let entry = Entry::new(key, Filter::allocate(&header)?, None, FilterState::COMPLETE);
        keyspace.memory.reserve(entry.memory_bytes())?;
        Ok(Self { keyspace: Arc::clone(keyspace), entry: RwLock::new(entry) })
    }

    pub fn read_entry(&self) -> RwLockReadGuard<'_, Entry> {
        self.entry.read()
    }

    pub fn record_lookups(&self, counts: LookupCounts) {
        self.read_entry().record_lookups(counts);
    }

    /// Grows the filter as needed. After an error it may lack items or exceed `maxmemory`, so the caller must drop it.
    pub fn add_items<'i>(&self, items: impl Iterator<Item = &'i [u8]>) -> Result<(), KeyspaceError> {
        let mut entry = self.entry.write();
        let old_bytes = entry.memory_bytes();
        let insert_result = entry.get_any_filter_mut()?.insert_many(items);
        let new_bytes = entry.memory_bytes();
        drop(entry);
        let budget = &self.keyspace.memory;
        if new_bytes <= old_bytes {
            budget.release(old_bytes - new_bytes);
        } else {
            let added_bytes = new_bytes - old_bytes;
            budget.reserve(added_bytes).inspect_err(|_| budget.force_reserve(added_bytes))?;
        }
        insert_result?;
        Ok(())
    }
}

impl Drop for DetachedFilter {
    fn drop(&mut self) {
        // The last reference may belong to an event loop, which must not spend time on freeing a large filter.
        let entry = std::mem::replace(self.entry.get_mut(), Entry::new_marker(&[], &[], None));
        self.keyspace.memory.release_and_drop(entry.memory_bytes(), entry);
    }
}
