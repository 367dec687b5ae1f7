//! Optimistic locking for `WATCH`: detects that a key has changed since a client registered it.

use std::mem;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ahash::AHashSet;

use crate::keyspace::stripe::entry::Entry;
use crate::keyspace::transaction::Transaction;
use crate::record::{KeyRef, OwnedKey};

/// The keys that one client watches.
#[derive(Default)]
pub(crate) struct WatchSet {
    keys: AHashSet<OwnedKey>,
    /// Set under the lock of the changed key's stripe, which `EXEC` acquires before it reads the flag.
    changed_flag: Arc<AtomicBool>,
    /// Expiring counts as a change, whether or not the sweep has deleted the key.
    earliest_expiry: Option<NonZeroU64>,
}

impl WatchSet {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.keys.iter().map(|key| key.as_key_ref().bytes)
    }

    /// Whether a key has changed or expired. `transaction` must be in a group, which then holds the keys' stripes.
    pub fn is_invalidated(&self, transaction: &mut Transaction) -> bool {
        // A group with undeclared keys locks a stripe when it first reads from it.
        for key in &self.keys {
            transaction.read_entry(key.as_key_ref(), |_| ());
        }
        self.has_changed()
            || self.earliest_expiry.is_some_and(|expires_at| expires_at.get() <= transaction.now())
    }

    /// Whether a key has been written since it was registered.
    pub fn has_changed(&self) -> bool {
        self.changed_flag.load(Relaxed)
    }
}

impl Transaction<'_> {
    /// Commits, and so must not be called in a group.
    pub fn watch_key(&mut self, watch_set: &mut WatchSet, key: KeyRef) {
        // This deletes an expired key, which must happen before the registration.
        let expires_at = self.get_for_update(key).and_then(Entry::expires_at);
        self.register_expiring_watch(watch_set, key, expires_at);
    }

    /// Like [`watch_key`](Self::watch_key) for a replica, which must leave an expired key to its primary.
    pub fn watch_key_on_replica(&mut self, watch_set: &mut WatchSet, key: KeyRef) {
        // The stripe stays locked, so that the expiry cannot change before the registration.
        self.locks.write_stripe_of(key);
        let expires_at = self.read_entry(key, |entry| entry.and_then(Entry::expires_at));
        self.register_expiring_watch(watch_set, key, expires_at);
    }

    fn register_expiring_watch(
        &mut self,
        watch_set: &mut WatchSet,
        key: KeyRef,
        expires_at: Option<NonZeroU64>,
    ) {
        if self.register_watch(watch_set, key) {
            watch_set.earliest_expiry = watch_set.earliest_expiry.into_iter().chain(expires_at).min();
        }
        self.commit_to_journal();
    }

    /// Makes a write to `key` set [`WatchSet::has_changed`], and returns whether the key is new to `watch_set`. This
    /// produces no change, so a replica may call it.
    pub fn register_watch(&mut self, watch_set: &mut WatchSet, key: KeyRef) -> bool {
        let is_new = watch_set.keys.insert(key.into());
        if is_new {
            self.locks.write_stripe_of(key).0.watchers.register(key, &watch_set.changed_flag);
        }
        is_new
    }

    /// Commits, and so must not be called in a group.
    pub fn unwatch_all(&mut self, watch_set: &mut WatchSet) {
        if watch_set.keys.is_empty() {
            return;
        }
        let WatchSet { keys, changed_flag, .. } = mem::take(watch_set);
        for key in keys {
            self.locks.write_stripe_of(key.as_key_ref()).0.watchers.unregister(&key, &changed_flag);
            self.commit_to_journal();
        }
    }
}
