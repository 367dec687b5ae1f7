//! The rebuilds that are in progress on the keys of one stripe. They are kept only in memory.

use std::collections::BTreeMap;

use crate::keyspace::error::KeyspaceError;
use crate::record::{KeyRef, OwnedKey};

/// Every method accepts either the live key or its replacement's key.
#[derive(Default)]
pub(crate) struct RebuildRegistry(BTreeMap<OwnedKey, Rebuild>);

pub(crate) struct Rebuild {
    pub token: u64,
    /// The time to live that the key gets when the rebuild is committed.
    pub ttl_ms: Option<u64>,
    /// The first error with which the replacement rejected an item. Such a rebuild cannot be committed.
    pub error: Option<KeyspaceError>,
}

impl RebuildRegistry {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn contains(&self, key: KeyRef) -> bool {
        !self.0.is_empty() && self.get(key).is_some()
    }

    #[cold]
    pub fn get(&self, key: KeyRef) -> Option<&Rebuild> {
        self.0.get(&key.to_live().into())
    }

    pub fn get_mut(&mut self, key: KeyRef) -> Option<&mut Rebuild> {
        self.0.get_mut(&key.to_live().into())
    }

    pub fn insert(&mut self, key: KeyRef, rebuild: Rebuild) {
        self.0.insert(key.to_live().into(), rebuild);
    }

    /// Returns whether the key had a rebuild.
    #[inline]
    pub fn remove(&mut self, key: KeyRef) -> bool {
        !self.0.is_empty() && self.0.remove(&key.to_live().into()).is_some()
    }

    pub fn remove_where(&mut self, is_removed: impl Fn(KeyRef) -> bool) {
        self.0.retain(|key, _| !is_removed(key.as_key_ref()));
    }

    /// Removes the rebuilds of one database, or of all databases if `db` is `None`.
    pub fn clear(&mut self, db: Option<u8>) {
        self.remove_where(|key| db.is_none_or(|db| db == key.db));
    }
}
