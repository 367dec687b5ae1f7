//! The keys that a follower copies, as they are on the source at the stream's current offset.
//!
//! With this table the follower ignores the writes to all other keys, knows which write creates a filter, and deletes
//! only the source's own keys when the source is flushed.

use std::time::Instant;

use ahash::{AHashMap, AHashSet};
use sepal_filter::internal::Family;

use super::key::SourceKey;

/// Identifies a filter across renames.
pub(super) type FilterId = u64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum KeyState {
    Filter {
        family: Family,
        id: FilterId,
    },
    Marker,
    /// The stream does not contain the key's value, so its writes are skipped until it has been read from the source.
    Unknown {
        fetch_time: Instant,
        has_stale_copy: bool,
        /// The target has the key's writes before this offset.
        since_offset: u64,
    },
}

#[derive(Clone, Copy)]
pub(super) struct TrackedKey {
    pub state: KeyState,
    /// The source's expiry time.
    pub expiry_ms: Option<u64>,
}

impl KeyState {
    pub fn get_unknown_offset(self) -> Option<u64> {
        if let Self::Unknown { since_offset, .. } = self { Some(since_offset) } else { None }
    }
}

impl TrackedKey {
    pub fn is_on_target(self) -> bool {
        !matches!(self.state, KeyState::Unknown { has_stale_copy: false, .. })
    }
}

type Database = AHashMap<Box<[u8]>, TrackedKey>;

#[derive(Default)]
pub(super) struct TrackedKeys {
    databases: AHashMap<u32, Database>,
    /// Includes every key whose state is `Unknown`.
    fetch_candidates: AHashSet<SourceKey>,
    last_filter_id: FilterId,
}

impl TrackedKeys {
    pub fn allocate_filter_id(&mut self) -> FilterId {
        self.last_filter_id += 1;
        self.last_filter_id
    }

    pub fn get(&self, db: u32, key: &[u8]) -> Option<TrackedKey> {
        self.databases.get(&db)?.get(key).copied()
    }

    pub fn get_state(&self, db: u32, key: &[u8]) -> Option<KeyState> {
        self.get(db, key).map(|tracked| tracked.state)
    }

    pub fn insert(&mut self, key: SourceKey, tracked: TrackedKey) {
        if let KeyState::Unknown { .. } = tracked.state {
            self.fetch_candidates.insert(key.clone());
        }
        self.databases.entry(key.db).or_default().insert(key.bytes, tracked);
    }

    pub fn remove(&mut self, db: u32, key: &[u8]) -> Option<TrackedKey> {
        self.databases.get_mut(&db)?.remove(key)
    }

    pub fn count_keys_on_target(&self, db: u32) -> usize {
        self.databases
            .get(&db)
            .map_or(0, |database| database.values().filter(|key| key.is_on_target()).count())
    }

    pub fn has_keys_in(&self, db: u32) -> bool {
        self.databases.get(&db).is_some_and(|database| !database.is_empty())
    }

    pub fn swap_databases(&mut self, first_db: u32, second_db: u32) {
        let first = self.databases.remove(&first_db).unwrap_or_default();
        let second = self.databases.insert(second_db, first).unwrap_or_default();
        self.databases.entry(first_db).or_insert(second);
        let swapped_candidates: Vec<_> = self
            .fetch_candidates
            .iter()
            .flat_map(|key| [first_db, second_db].map(|db| SourceKey::new(db, &key.bytes)))
            .collect();
        self.fetch_candidates.extend(swapped_candidates);
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &[u8], TrackedKey)> {
        self.databases
            .iter()
            .flat_map(|(&db, database)| database.iter().map(move |(key, &tracked)| (db, &**key, tracked)))
    }

    /// Returns the filter's current key, or `None` if it has been deleted. Only a renamed filter needs a scan.
    pub fn find_filter(&self, filter_id: FilterId, last_key: &SourceKey) -> Option<SourceKey> {
        let is_match = |state| matches!(state, KeyState::Filter { id, .. } if id == filter_id);
        if self.get_state(last_key.db, &last_key.bytes).is_some_and(is_match) {
            return Some(last_key.clone());
        }
        self.iter()
            .find(|(_, _, tracked)| is_match(tracked.state))
            .map(|(db, key, _)| SourceKey::new(db, key))
    }

    /// Returns the lowest `since_offset` of the keys whose state is `Unknown`.
    pub fn find_oldest_unknown_offset(&self) -> Option<u64> {
        let get_offset = |key: &SourceKey| self.get_state(key.db, &key.bytes)?.get_unknown_offset();
        self.fetch_candidates.iter().filter_map(get_offset).min()
    }

    /// Returns the keys whose state is `Unknown`, each with its `fetch_time`.
    pub fn list_unknown_keys(&mut self) -> Vec<(SourceKey, Instant)> {
        let mut unknown_keys = Vec::new();
        for key in std::mem::take(&mut self.fetch_candidates) {
            if let Some(KeyState::Unknown { fetch_time, .. }) = self.get_state(key.db, &key.bytes) {
                unknown_keys.push((key.clone(), fetch_time));
                self.fetch_candidates.insert(key);
            }
        }
        unknown_keys
    }
}
