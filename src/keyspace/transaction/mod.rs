//! A [`Transaction`] is how commands read and change the keyspace.
//!
//! A stripe that is written stays locked until [`Transaction::commit_to_journal`], which first appends all changes to the journal
//! in one piece. Each command is therefore isolated, and is replayed entirely or not at all. A *group* extends that to
//! the commands of a `MULTI` block or a script. There is no rollback: each operation checks before it changes anything.
//!
//! This file has the life cycle and the basic accessors. The operations that commands use are in `operations/`.

pub(super) mod allocation;
pub(super) mod applier;
pub(super) mod combine_job;
pub(super) mod deferred;
pub(super) mod header_cache;
mod layer_changes;
pub(super) mod locks;
pub(super) mod payload_job;
pub(super) mod replayer;
mod slot_changes;

use std::time::Duration;

use sepal_filter::internal::{LARGE_LAYER_BYTES, Shape};

use super::clock::TransactionClock;
use super::error::KeyspaceError;
use super::memory::budget::sum_layer_bytes;
use super::store::Keyspace;
use super::stripe::entry::Entry;
use super::stripe::get_stripe_index;
use crate::record::{Change, ChangeBuffer, KeyRef};
use allocation::EnforceLimit;
use applier::ChangeApplier;
use deferred::{Attempt, PreparedWork, Prerequisite};
use header_cache::HeaderCache;
use locks::{LockMode, LockSet};

/// The allocations that a connection reuses from one transaction to the next.
#[derive(Default)]
pub(crate) struct TransactionBuffers {
    pub(super) changes: ChangeBuffer,
    pub(super) header_cache: HeaderCache,
    /// What the next command was deferred for. Its commit frees whatever it has not used.
    pub prepared_work: Option<PreparedWork>,
}

/// Can be committed any number of times, and commits when it is dropped.
pub(crate) struct Transaction<'a> {
    pub(super) locks: LockSet<'a>,
    pub(super) buffers: &'a mut TransactionBuffers,
    pub(super) clock: TransactionClock,
    /// The result of the latest [`LockSet::commit_to_journal`].
    last_change_position: Option<u64>,
}

impl<'a> Transaction<'a> {
    pub fn new(keyspace: &'a Keyspace, buffers: &'a mut TransactionBuffers) -> Self {
        Self {
            locks: LockSet::new(keyspace),
            buffers,
            clock: TransactionClock::default(),
            last_change_position: None,
        }
    }

    #[inline]
    pub fn keyspace(&self) -> &'a Keyspace {
        self.locks.keyspace
    }

    /// Unix time in milliseconds. It does not advance until the commit.
    pub fn now(&self) -> u64 {
        self.clock.now()
    }

    /// Sets the time until the commit.
    #[cfg(test)]
    pub fn set_now(&mut self, now: u64) {
        self.clock = TransactionClock::simulated(now);
    }

    /// Locks the stripes of several keys until the commit. A command must call this before it accesses any of them.
    pub fn lock_keys<'k>(&mut self, keys: impl Iterator<Item = &'k [u8]>, mode: LockMode) {
        self.locks.lock_keys(keys, mode);
    }

    /// Begins a group that lasts until the commit and accesses only `keys`.
    pub fn begin_group<'k>(&mut self, keys: impl Iterator<Item = &'k [u8]>, mode: LockMode) {
        self.locks.is_in_group = true;
        self.locks.lock_keys(keys, mode);
    }

    /// Begins a group that may access any key. It holds the multi-key lock, and locks stripes as it reaches them.
    pub fn begin_group_with_undeclared_keys(&mut self) {
        self.locks.is_in_group = true;
        self.locks.acquire_multi_key_lock();
    }

    /// Begins a group that holds no locks yet. It must not write.
    pub fn begin_unlocked_group(&mut self) {
        self.release_locks();
        self.locks.is_in_group = true;
    }

    /// Releases all locks without ending the group. There must be no uncommitted changes.
    pub fn release_locks(&mut self) {
        debug_assert!(
            self.buffers.changes.is_empty(),
            "releasing locks before the changes are in the journal"
        );
        self.locks.release_all();
    }

    pub fn is_in_group(&self) -> bool {
        self.locks.is_in_group
    }

    /// The total time for which groups with undeclared keys have waited for their stripes.
    #[inline]
    pub fn lock_wait_time(&self) -> Duration {
        self.locks.wait_time
    }

    /// The size of the changes that the next commit will append.
    pub fn uncommitted_bytes(&self) -> usize {
        self.buffers.changes.as_bytes().len()
    }

    /// Appends the changes to the journal, releases all locks, and ends any group. The changes are not durable yet.
    #[inline]
    pub fn commit_to_journal(&mut self) {
        self.clock = TransactionClock::default();
        self.last_change_position = None;
        // Most reads hold no lock by now, and changes are only made under a lock.
        if !self.locks.is_empty() || !self.can_defer() || !self.buffers.changes.is_empty() {
            self.commit_and_release();
        }
    }

    /// The journal position that the log must commit before the latest transaction is acknowledged.
    /// A write that changed
    /// nothing, such as an add that found its item present, depends only on the last change to its own stripes.
    #[inline]
    pub fn required_commit_position(&self) -> u64 {
        self.last_change_position.unwrap_or_else(|| self.keyspace().journal.end_position())
    }

    /// Calls `read` with the entry, or with `None` if the key is missing or has expired.
    #[inline]
    pub fn read_entry<R>(&mut self, key: KeyRef, read: impl FnOnce(Option<&Entry>) -> R) -> R {
        self.read_entry_with_clock(key, |entry, _| read(entry))
    }

    /// Locks the key's stripe until the commit, and returns its entry. An entry that has expired is deleted first.
    #[inline]
    pub fn get_for_update(&mut self, key: KeyRef) -> Option<&Entry> {
        let (stripe, key_hash) = self.locks.write_stripe_of(key);
        let table = stripe.table(key.db)?;
        let slot = table.find_slot(key.bytes, key_hash)?;
        if table.get_at(slot)?.has_expired(&self.clock) {
            self.apply(&Change::Delete { key }).ok()?;
        }
        self.locks.write_stripe(get_stripe_index(key_hash)).table(key.db)?.get_at(slot)
    }

    /// Performs the change and records it for the commit. This is never deferred. Renames, copies and set operations
    /// have methods of their own.
    pub fn apply(&mut self, change: &Change) -> Result<(), KeyspaceError> {
        debug_assert!(!matches!(
            change,
            Change::Rename { .. } | Change::Copy { .. } | Change::Combine { .. }
        ));
        self.applier().apply(change)?;
        self.buffers.changes.push(change);
        Ok(())
    }

    /// Whether the current command may be deferred. A group cannot start again, and a second wait would discard the
    /// result of the first.
    #[inline]
    pub fn can_defer(&self) -> bool {
        !self.locks.is_in_group && self.buffers.prepared_work.is_none()
    }

    /// Defers a command that would write a key that a combine job is reading.
    #[inline]
    pub fn defer_if_pinned<'k, K: Iterator<Item = &'k [u8]>>(&self, get_keys: impl Fn() -> K) -> Attempt {
        if self.keyspace().pins.is_any_pinned(&get_keys) && self.can_defer() {
            return Prerequisite::UnpinnedKeys {
                stripe_indexes: self.keyspace().get_stripe_indexes(get_keys()),
            }
            .into();
        }
        Attempt::Done(())
    }

    /// Defers a command that is about to allocate large layers for `key`, unless they would be rejected anyway.
    pub(super) fn defer_if_large(&self, key: KeyRef, shapes: Vec<Shape>) -> Attempt {
        let keyspace = self.keyspace();
        let bytes = sum_layer_bytes(&shapes);
        if bytes >= LARGE_LAYER_BYTES && self.can_defer() && keyspace.memory.check_available(bytes).is_ok() {
            let stripe_index = get_stripe_index(keyspace.hash_key(key.bytes));
            return Prerequisite::LargeLayers { stripe_index, shapes }.into();
        }
        Attempt::Done(())
    }

    #[inline]
    pub(super) fn read_entry_with_clock<R>(
        &mut self,
        key: KeyRef,
        read: impl FnOnce(Option<&Entry>, &TransactionClock) -> R,
    ) -> R {
        let clock = &self.clock;
        self.locks.read_entry(key, |entry| read(entry.filter(|entry| !entry.has_expired(clock)), clock))
    }

    /// The caller must record what it applies.
    #[inline]
    pub(super) fn applier(&mut self) -> ChangeApplier<'_, 'a, EnforceLimit<'_>> {
        let prepared_layers = match &mut self.buffers.prepared_work {
            Some(PreparedWork::Layers(layers)) => Some(layers),
            Some(PreparedWork::CombineJob(_) | PreparedWork::PayloadJob(_)) | None => None,
        };
        ChangeApplier::new(&mut self.locks, EnforceLimit { prepared_layers })
    }

    fn commit_and_release(&mut self) {
        self.last_change_position = self.locks.commit_to_journal(&mut self.buffers.changes);
        if let Some(unused_work) = self.buffers.prepared_work.take() {
            unused_work.release(&self.keyspace().memory);
        }
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.commit_to_journal();
    }
}
