//! Records which clients may have cached replies about which keys, and tells them when those replies become stale.
//!
//! A read registers its key before it reads the value, and a write invalidates the key while it holds the key's stripe.
//! A read therefore either sees a write or gets an invalidation for it. A registration ends only with an invalidation.
//! Keys are tracked by name in all databases at once, because an invalidation message names no database.

mod inbox;
mod partition;

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::thread::Thread;

use ahash::AHashMap;
use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, RwLock};

use crate::record::KeyRef;
use inbox::Inbox;
pub(crate) use inbox::Invalidations;
use partition::{Partition, RemovedKey, TrackerId};

const PARTITION_COUNT: usize = 32;
/// The table uses at most this much memory, and at most the inverse of [`MAXMEMORY_DIVISOR`] of `maxmemory`.
const MAX_TABLE_BYTES: u64 = 64 << 20;
const MAXMEMORY_DIVISOR: u64 = 16;

thread_local! {
    /// The `NOLOOP` client whose write is running on this thread.
    static EXEMPT_TRACKER: Cell<Option<TrackerId>> = const { Cell::new(None) };
}

/// Lock order: `inboxes`, then one partition or one inbox.
#[derive(Default)]
pub(crate) struct TrackingTable {
    /// While this is 0, a write does nothing else here.
    key_count: CachePadded<AtomicUsize>,
    partitions: [CachePadded<Mutex<Partition>>; PARTITION_COUNT],
    key_hasher: ahash::RandomState,
    inboxes: RwLock<AHashMap<TrackerId, Arc<Inbox>>>,
    next_tracker_id: AtomicU64,
    /// Calls [`invalidate_due_keys`](Self::invalidate_due_keys), and is unparked when a deadline may be the earliest.
    pub timer_thread: OnceLock<Thread>,
}

impl TrackingTable {
    pub fn key_count(&self) -> usize {
        self.key_count.load(Relaxed)
    }

    pub fn tracker_count(&self) -> usize {
        self.inboxes.read().len()
    }

    /// The caller holds the key's stripe for writing, which also orders the load of `key_count`.
    #[inline]
    pub(super) fn invalidate_key(&self, key: KeyRef) {
        if self.key_count() > 0 {
            self.invalidate_tracked_key(key);
        }
    }

    /// Tells every client to empty its cache. After a change to the keyspace, the caller must hold all stripes.
    pub fn invalidate_all(&self) {
        let inboxes = self.inboxes.read();
        self.clear_partitions();
        for inbox in inboxes.values() {
            inbox.post_all();
        }
    }

    /// Invalidates the keys whose deadline is `now_ms` or earlier, and returns the next deadline.
    pub fn invalidate_due_keys(&self, now_ms: u64) -> Option<u64> {
        let next_deadlines = self.partitions.iter().filter_map(|partition| {
            let (due_keys, next_deadline) = self.update_partition(partition, |partition| {
                (partition.remove_due_keys(now_ms), partition.earliest_deadline())
            });
            self.post_invalidations(due_keys);
            next_deadline
        });
        next_deadlines.min()
    }

    pub fn wake_timer_thread(&self) {
        if let Some(thread) = self.timer_thread.get() {
            thread.unpark();
        }
    }

    #[cold]
    fn invalidate_tracked_key(&self, key: KeyRef) {
        if !key.is_replacement() {
            let removed_key = self.update_partition(self.get_partition(key.bytes), |partition| {
                partition.remove_except(key.bytes, EXEMPT_TRACKER.get())
            });
            self.post_invalidations(removed_key);
        }
    }

    fn get_partition(&self, key: &[u8]) -> &Mutex<Partition> {
        &self.partitions[self.key_hasher.hash_one(key) as usize % PARTITION_COUNT]
    }

    /// Calls `update` under the partition's lock, and keeps `key_count` current.
    fn update_partition<R>(&self, lock: &Mutex<Partition>, update: impl FnOnce(&mut Partition) -> R) -> R {
        let mut partition = lock.lock();
        let old_count = partition.key_count();
        let result = update(&mut partition);
        if partition.key_count() != old_count {
            self.key_count.fetch_add(partition.key_count().wrapping_sub(old_count), Relaxed);
        }
        result
    }

    fn clear_partitions(&self) {
        for partition in &self.partitions {
            drop(self.update_partition(partition, std::mem::take));
        }
    }

    fn post_invalidations(&self, removed_keys: impl IntoIterator<Item = RemovedKey>) {
        for RemovedKey { key, tracker_ids } in removed_keys {
            let inboxes = self.inboxes.read();
            // The ids of closed connections stay in the table until their keys are removed.
            for inbox in tracker_ids.iter().filter_map(|id| inboxes.get(id)) {
                inbox.post_key(&key);
            }
        }
    }
}

/// One client's membership in the table. Dropping it ends the client's tracking.
pub(crate) struct Tracker {
    id: TrackerId,
    inbox: Arc<Inbox>,
    table: Arc<TrackingTable>,
}

impl Tracker {
    pub fn new(table: &Arc<TrackingTable>) -> Self {
        let id = table.next_tracker_id.fetch_add(1, Relaxed);
        let inbox = Arc::<Inbox>::default();
        table.inboxes.write().insert(id, Arc::clone(&inbox));
        Self { id, inbox, table: Arc::clone(table) }
    }

    /// Requests an invalidation when `key` changes, and at `deadline_ms` at the latest. If the table is full, it
    /// invalidates its oldest keys.
    pub(super) fn register_key(&self, key: &[u8], deadline_ms: Option<u64>, max_memory_bytes: u64) {
        let max_bytes = MAX_TABLE_BYTES.min(max_memory_bytes / MAXMEMORY_DIVISOR) as usize / PARTITION_COUNT;
        let evicted_keys = self.table.update_partition(self.table.get_partition(key), |partition| {
            let old_deadline = partition.earliest_deadline();
            partition.insert(key, self.id, deadline_ms);
            if partition.earliest_deadline() != old_deadline {
                self.table.wake_timer_thread();
            }
            partition.evict_oldest_keys(max_bytes)
        });
        self.table.post_invalidations(evicted_keys);
    }

    /// While `is_exempt` is true, changes that this thread makes do not notify this client, and its keys stay tracked.
    pub fn set_exempt(&self, is_exempt: bool) {
        EXEMPT_TRACKER.set(is_exempt.then_some(self.id));
    }

    /// Removes the pending invalidations. The next one wakes `waker`, or else the waker of an earlier call.
    pub fn take_invalidations(&self, waker: Option<&Waker>) -> Invalidations {
        self.inbox.take(waker)
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        let mut inboxes = self.table.inboxes.write();
        inboxes.remove(&self.id);
        if inboxes.is_empty() {
            self.table.clear_partitions();
        }
    }
}
