//! The feeds of one stripe's mirrored keys.

use std::sync::Arc;

use hashbrown::HashTable;

use super::feed::Feed;
use crate::record::KeyRef;

#[derive(Default)]
pub(in crate::keyspace) struct FeedTable(HashTable<Arc<Feed>>);

impl FeedTable {
    #[inline]
    pub fn find(&self, key: KeyRef, key_hash: u64) -> Option<&Arc<Feed>> {
        if self.0.is_empty() { None } else { self.find_in_table(key, key_hash) }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Feed>> {
        self.0.iter()
    }

    pub(super) fn insert(&mut self, feed: Arc<Feed>) {
        self.0.insert_unique(feed.key_hash, feed, |feed| feed.key_hash);
    }

    pub fn remove(&mut self, feed: &Feed) {
        if let Ok(entry) = self.0.find_entry(feed.key_hash, |other_feed| other_feed.key == feed.key) {
            entry.remove();
        }
    }

    #[inline(never)]
    fn find_in_table(&self, key: KeyRef, key_hash: u64) -> Option<&Arc<Feed>> {
        self.0.find(key_hash, |feed| feed.key.as_key_ref() == key)
    }
}
