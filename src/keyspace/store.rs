//! The shared state behind all transactions.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::expiry_schedule::ExpirySchedule;
use super::journal::Journal;
use super::memory::budget::MemoryBudget;
use super::mirrors::registry::MirrorRegistry;
use super::pins::PinRegistry;
use super::possible_loss::LossTracker;
use super::slot_tracker::SlotTracker;
use super::stripe::{STRIPE_COUNT, Stripe, StripeLock, get_stripe_index};
use super::tracking::TrackingTable;
use crate::record::{KeyRef, ReplicationState};

pub(crate) struct Keyspace {
    pub(super) stripes: Box<[CachePadded<StripeLock>]>,
    key_hasher: ahash::RandomState,
    /// Only its holder may wait for one stripe while it holds another, which rules out deadlock.
    pub(super) multi_key_lock: Mutex<()>,
    pub(super) pins: Arc<PinRegistry>,
    pub(super) default_seed: AtomicU64,
    pub(super) classic_table_limit: AtomicUsize,
    pub(super) replication_state: Mutex<Option<ReplicationState>>,
    pub tracking: Arc<TrackingTable>,
    pub mirrors: MirrorRegistry,
    pub slots: SlotTracker,
    pub possible_loss: LossTracker,
    pub expiry: ExpirySchedule,
    pub memory: MemoryBudget,
    pub journal: Journal,
}

impl Keyspace {
    pub fn new(max_memory_bytes: u64) -> Self {
        Self {
            stripes: (0..STRIPE_COUNT).map(|_| CachePadded::default()).collect(),
            key_hasher: ahash::RandomState::new(),
            multi_key_lock: Mutex::new(()),
            pins: Arc::default(),
            default_seed: AtomicU64::new(0),
            classic_table_limit: AtomicUsize::new(usize::MAX),
            replication_state: Mutex::new(None),
            tracking: Arc::default(),
            mirrors: MirrorRegistry::default(),
            slots: SlotTracker::default(),
            possible_loss: LossTracker::default(),
            expiry: ExpirySchedule::default(),
            memory: MemoryBudget::new(max_memory_bytes),
            journal: Journal::default(),
        }
    }

    /// The hash seed of filters that are created without one.
    pub fn default_seed(&self) -> u64 {
        self.default_seed.load(Relaxed)
    }

    /// `None` unless the keyspace belongs to a cluster.
    pub fn replication_state(&self) -> Option<ReplicationState> {
        *self.replication_state.lock()
    }

    pub fn get_stripe_indexes<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) -> BTreeSet<usize> {
        keys.map(|key| get_stripe_index(self.hash_key(key))).collect()
    }

    /// Acquires and releases each lock that commands need, and calls `on_acquired` after each one.
    pub fn probe_locks(&self, on_acquired: impl Fn()) {
        drop(self.multi_key_lock.lock());
        on_acquired();
        for stripe in &self.stripes {
            drop(stripe.read_underlying());
            on_acquired();
        }
    }

    /// Makes the [lookup counts](super::Entry::lookup_counts) of all entries include the lookups so far.
    pub fn flush_all_lookup_counts(&self) {
        self.stripes.iter().for_each(|stripe| stripe.flush_thread_states());
    }

    /// [`flush_all_lookup_counts`](Self::flush_all_lookup_counts) for the stripe of `key`.
    pub fn flush_lookup_counts(&self, key: &[u8]) {
        self.stripes[get_stripe_index(self.hash_key(key))].flush_thread_states();
    }

    /// Invalidates the watches, the pins and the cached replies of `key`, which is in `stripe`.
    #[inline]
    pub(super) fn notify_key_changed(&self, stripe: &Stripe, key: KeyRef) {
        stripe.watchers.notify(key);
        self.pins.invalidate_key(key.bytes);
        self.tracking.invalidate_key(key);
    }

    #[inline]
    pub(super) fn hash_key(&self, key: &[u8]) -> u64 {
        // `write` mixes in the length, which the slice's `Hash` implementation would add a second time.
        let mut hasher = self.key_hasher.build_hasher();
        hasher.write(key);
        hasher.finish()
    }
}
