//! The stripe locks that one thread holds.
//!
//! Lock order: the multi-key lock comes before any stripe, and only its holder may wait for a stripe while it holds
//! another. Everyone else waits for their first stripe and only tries the rest.

use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use crate::keyspace::mirrors::publisher::FeedPublisher;
use crate::keyspace::store::Keyspace;
use crate::keyspace::stripe::entry::{Entry, LookupCounts};
use crate::keyspace::stripe::lookup_counts::{EntryLocation, LookupCountCache};
use crate::keyspace::stripe::{STRIPE_COUNT, Stripe, get_stripe_index};
use crate::record::{Change, ChangeBuffer, KeyRef};
use crate::sync::{ReadGuard, WriteGuard, iter_set_bits};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LockMode {
    Read,
    Write,
}

enum StripeGuard<'a> {
    Read(ReadGuard<'a, Stripe, LookupCountCache>),
    Write(WriteGuard<'a, Stripe>),
}

impl StripeGuard<'_> {
    #[inline]
    fn get(&self) -> &Stripe {
        match self {
            Self::Read(stripe) => stripe,
            Self::Write(stripe) => stripe,
        }
    }

    #[inline]
    fn get_mut(&mut self) -> &mut Stripe {
        match self {
            Self::Write(stripe) => stripe,
            Self::Read(_) => unreachable!("a group that writes has locked its keys for writing"),
        }
    }
}

pub(in crate::keyspace) struct LockSet<'a> {
    pub keyspace: &'a Keyspace,
    /// Sorted by stripe index.
    stripes: Vec<(usize, StripeGuard<'a>)>,
    multi_key_guard: Option<MutexGuard<'a, ()>>,
    /// Whether several commands share the next commit. A stripe that they read then stays locked as well.
    pub is_in_group: bool,
    /// The total time that has been spent waiting for stripes under the multi-key lock.
    pub wait_time: Duration,
    /// `None` until a mirrored key is locked for writing.
    pub feed_publisher: Option<Box<FeedPublisher>>,
}

impl<'a> LockSet<'a> {
    pub fn new(keyspace: &'a Keyspace) -> Self {
        Self {
            keyspace,
            stripes: Vec::new(),
            multi_key_guard: None,
            is_in_group: false,
            wait_time: Duration::ZERO,
            feed_publisher: None,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.stripes.is_empty() && self.multi_key_guard.is_none()
    }

    /// Locks the stripes of all `keys`. Does nothing if any lock is held: a group has locked its declared keys
    /// already, or else holds the multi-key lock and locks stripes as it reaches them.
    pub fn lock_keys<'k>(&mut self, keys: impl Iterator<Item = &'k [u8]>, mode: LockMode) {
        if !self.is_empty() {
            return;
        }
        let mut stripe_bitmap = [0u64; STRIPE_COUNT / 64];
        let mut previous_key = None;
        for key in keys.filter(|&key| previous_key.replace(key) != Some(key)) {
            let stripe_index = get_stripe_index(self.keyspace.hash_key(key));
            stripe_bitmap[stripe_index / 64] |= 1 << (stripe_index % 64);
        }
        let stripe_indexes = stripe_bitmap
            .iter()
            .enumerate()
            .flat_map(|(word_index, &word)| iter_set_bits(word).map(move |bit| word_index * 64 + bit));
        if !stripe_indexes.clone().all(|stripe_index| self.try_lock_next_stripe(stripe_index, mode)) {
            self.stripes.clear();
            self.acquire_multi_key_lock();
            for stripe_index in stripe_indexes {
                self.lock_stripe(stripe_index, mode);
            }
        }
    }

    /// Afterwards any stripes may be locked in any order.
    pub fn acquire_multi_key_lock(&mut self) {
        if self.multi_key_guard.is_none() {
            debug_assert!(self.stripes.is_empty(), "waiting for the multi-key lock while holding a stripe");
            self.multi_key_guard = Some(self.keyspace.multi_key_lock.lock());
        }
    }

    /// Outside a group, and if no stripe is held, the stripe is read-locked only while `read` runs. Otherwise it
    /// is write-locked until the commit, unless it is already held.
    #[inline]
    pub fn read_stripe<R>(&mut self, stripe_index: usize, read: impl FnOnce(&Stripe) -> R) -> R {
        self.read_stripe_with_cache(stripe_index, |stripe, _| read(stripe))
    }

    /// Like [`read_entry`](Self::read_entry), and adds the counts that `find_items` returns to those of the entry.
    /// Returns `Ok(false)` if the key is missing or if `find_items` returns no counts.
    #[inline]
    pub fn count_lookups<E>(
        &mut self,
        key: KeyRef,
        find_items: impl FnOnce(&Entry) -> Result<Option<LookupCounts>, E>,
    ) -> Result<bool, E> {
        let key_hash = self.keyspace.hash_key(key.bytes);
        self.read_stripe_with_cache(get_stripe_index(key_hash), |stripe, cache| {
            let Some(table) = stripe.table(key.db) else { return Ok(false) };
            let Some(slot) = table.find_slot(key.bytes, key_hash) else { return Ok(false) };
            let Some(entry) = table.get_at(slot) else { return Ok(false) };
            let Some(counts) = find_items(entry)? else { return Ok(false) };
            match cache {
                Some(cache) => cache.add(&stripe.tables, EntryLocation { db: key.db, slot }, entry, counts),
                None => entry.record_lookups(counts),
            }
            Ok(true)
        })
    }

    /// Like [`read_stripe`](Self::read_stripe), for one entry. The entry may have expired.
    #[inline]
    pub fn read_entry<R>(&mut self, key: KeyRef, read: impl FnOnce(Option<&Entry>) -> R) -> R {
        let key_hash = self.keyspace.hash_key(key.bytes);
        self.read_stripe(get_stripe_index(key_hash), |stripe| read(stripe.get(key, key_hash)))
    }

    /// Locks the stripe until the commit.
    #[inline]
    pub fn write_stripe(&mut self, stripe_index: usize) -> &mut Stripe {
        let guard_index = self.lock_stripe(stripe_index, LockMode::Write);
        self.stripes[guard_index].1.get_mut()
    }

    /// [`write_stripe`](Self::write_stripe) for a write to `key`, which the commit then passes to the key's mirrors.
    #[inline]
    pub fn write_key(&mut self, key: KeyRef, key_hash: u64) -> &mut Stripe {
        let guard_index = self.lock_stripe(get_stripe_index(key_hash), LockMode::Write);
        let stripe = self.stripes[guard_index].1.get_mut();
        if let Some(feed) = stripe.feeds.find(key, key_hash) {
            FeedPublisher::select_feed(&mut self.feed_publisher, feed);
        }
        stripe
    }

    /// Makes the commit pass `change` to the mirrors of the keys that it affects without naming them. Their stripes
    /// must be locked.
    pub fn select_feeds_affected_by(&mut self, change: &Change) {
        for (_, guard) in &mut self.stripes {
            let feeds = guard.get_mut().feeds.iter();
            for feed in feeds.filter(|feed| change.affects_database(feed.key.as_key_ref().db)) {
                FeedPublisher::select_feed(&mut self.feed_publisher, feed);
            }
        }
    }

    /// [`write_key`](Self::write_key) that also computes and returns the key's hash.
    #[inline]
    pub fn write_stripe_of(&mut self, key: KeyRef) -> (&mut Stripe, u64) {
        let key_hash = self.keyspace.hash_key(key.bytes);
        (self.write_key(key, key_hash), key_hash)
    }

    /// Moves `changes` to the journal, and only then releases all locks. Returns the position or the stamp of the latest change
    /// to any stripe that was locked for writing, or `None` if there was no such stripe.
    pub fn commit_to_journal(&mut self, changes: &mut ChangeBuffer) -> Option<u64> {
        let position = if changes.is_empty() { 0 } else { self.append_to_journal(changes) };
        if let Some(publisher) = &mut self.feed_publisher {
            publisher.publish(changes, position);
        }
        let mut last_change_position = None;
        for (_, guard) in &mut self.stripes {
            if let StripeGuard::Write(stripe) = guard {
                stripe.last_change_position = stripe.last_change_position.max(position);
                last_change_position = last_change_position.max(Some(stripe.last_change_position));
            }
        }
        self.release_all();
        self.is_in_group = false;
        changes.clear();
        last_change_position
    }

    /// The changes depend only on earlier ones to the stripes that are held.
    #[inline]
    fn append_to_journal(&self, changes: &ChangeBuffer) -> u64 {
        let preceding_position = self.stripes.iter().map(|(_, guard)| guard.get().last_change_position).max();
        match preceding_position {
            Some(preceding_position) => self.keyspace.journal.append_after(changes, preceding_position),
            None => self.keyspace.journal.append(changes),
        }
    }

    pub fn release_all(&mut self) {
        // Fair unlocking hands each lock to a waiter, so that a stream of writers cannot starve anyone.
        while let Some((_, guard)) = self.stripes.pop() {
            if let StripeGuard::Write(guard) = guard {
                guard.unlock_fair();
            }
        }
        if let Some(guard) = self.multi_key_guard.take() {
            MutexGuard::unlock_fair(guard);
        }
    }

    #[inline]
    fn read_stripe_with_cache<R>(
        &mut self,
        stripe_index: usize,
        read: impl FnOnce(&Stripe, Option<&mut LookupCountCache>) -> R,
    ) -> R {
        let mut brief_guard;
        let (stripe, cache) = if self.stripes.is_empty() && !self.is_in_group {
            brief_guard = self.keyspace.stripes[stripe_index].read();
            brief_guard.get_value_and_state()
        } else {
            let guard_index = self.lock_stripe(stripe_index, LockMode::Write);
            (self.stripes[guard_index].1.get(), None)
        };
        read(stripe, cache)
    }

    /// Locks the stripe in `mode` unless it is held. Returns its index in `self.stripes`.
    #[inline]
    fn lock_stripe(&mut self, stripe_index: usize, mode: LockMode) -> usize {
        match self.stripes.first() {
            Some(&(first_index, _)) if first_index == stripe_index => 0,
            _ => self.find_or_lock_stripe(stripe_index, mode),
        }
    }

    fn find_or_lock_stripe(&mut self, stripe_index: usize, mode: LockMode) -> usize {
        self.stripes.binary_search_by_key(&stripe_index, |&(index, _)| index).unwrap_or_else(|guard_index| {
            debug_assert!(
                self.stripes.is_empty() || self.multi_key_guard.is_some(),
                "waiting for a second stripe without the multi-key lock"
            );
            let guard = self
                .try_lock_stripe(stripe_index, mode)
                .unwrap_or_else(|| self.wait_for_stripe(stripe_index, mode));
            self.stripes.insert(guard_index, (stripe_index, guard));
            guard_index
        })
    }

    /// `stripe_index` must be above all that are held. Waits only if none is held. Returns whether it is locked.
    fn try_lock_next_stripe(&mut self, stripe_index: usize, mode: LockMode) -> bool {
        if self.stripes.is_empty() {
            self.lock_stripe(stripe_index, mode);
            return true;
        }
        let Some(guard) = self.try_lock_stripe(stripe_index, mode) else { return false };
        self.stripes.push((stripe_index, guard));
        true
    }

    #[inline]
    fn try_lock_stripe(&self, stripe_index: usize, mode: LockMode) -> Option<StripeGuard<'a>> {
        let lock = &self.keyspace.stripes[stripe_index];
        match mode {
            LockMode::Read => lock.try_read_underlying().map(StripeGuard::Read),
            LockMode::Write => lock.try_write().map(StripeGuard::Write),
        }
    }

    #[cold]
    fn wait_for_stripe(&mut self, stripe_index: usize, mode: LockMode) -> StripeGuard<'a> {
        let start_time = self.multi_key_guard.as_ref().map(|_| Instant::now());
        let lock = &self.keyspace.stripes[stripe_index];
        let guard = match mode {
            LockMode::Read => StripeGuard::Read(lock.read_underlying()),
            LockMode::Write => StripeGuard::Write(lock.write()),
        };
        self.wait_time += start_time.map_or(Duration::ZERO, |start_time| start_time.elapsed());
        guard
    }
}
