//! The `tracking` thread, which invalidates cached replies that become stale without a write on this server.
//!
//! That happens when a key or a generation of a window filter expires, and when a cluster node stops serving a slot,
//! because another node may then accept writes to it. The thread starts with the first tracking client.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{io, thread};

use parking_lot::Mutex;
use redis_protocol::redis_keyslot;
use sepal_filter::internal::now_ms;

use crate::cluster::{Cluster, SLOT_COUNT};
use crate::keyspace::TrackingTable;

/// A lease ends without an event, so it is polled while any slot has tracked keys.
const ROUTE_CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// Deadlines are in Unix time, so a sleep is cut at this length in case the system clock has been set forward.
const MAX_SLEEP: Duration = Duration::from_secs(1);
const SLOTS_PER_WORD: u16 = u64::BITS as u16;

pub(crate) struct TrackingMonitor {
    table: Arc<TrackingTable>,
    cluster: Option<Arc<Cluster>>,
    /// One bit per slot, which is set if clients may have cached replies about its keys.
    tracked_slots: Box<[AtomicU64]>,
    start_lock: Mutex<()>,
}

impl TrackingMonitor {
    pub(super) fn new(table: Arc<TrackingTable>, cluster: Option<Arc<Cluster>>) -> Self {
        let word_count = if cluster.is_some() { SLOT_COUNT / SLOTS_PER_WORD } else { 0 };
        let tracked_slots = (0..word_count).map(|_| AtomicU64::new(0)).collect();
        Self { table, cluster, tracked_slots, start_lock: Mutex::new(()) }
    }

    /// Starts the thread unless it is running.
    pub fn start_thread(self: &Arc<Self>) -> io::Result<()> {
        let _start_guard = self.start_lock.lock();
        if self.table.timer_thread.get().is_none() {
            let monitor = Arc::clone(self);
            let handle = thread::Builder::new().name("tracking".into()).spawn(move || monitor.run())?;
            self.table.timer_thread.get_or_init(|| handle.thread().clone());
        }
        Ok(())
    }

    /// Must follow the key's registration. If the slot is lost meanwhile, the next check then invalidates the key.
    pub fn track_slot_of(&self, key: &[u8]) {
        if self.cluster.is_some() {
            let slot = redis_keyslot(key);
            let word = &self.tracked_slots[usize::from(slot / SLOTS_PER_WORD)];
            let bit = 1 << (slot % SLOTS_PER_WORD);
            if word.load(SeqCst) & bit == 0 && word.fetch_or(bit, SeqCst) == 0 {
                self.table.wake_timer_thread();
            }
        }
    }

    fn run(&self) {
        loop {
            let max_sleep = if self.check_tracked_slots() { ROUTE_CHECK_INTERVAL } else { MAX_SLEEP };
            let next_deadline_ms = self.table.invalidate_due_keys(now_ms()).unwrap_or(u64::MAX);
            thread::park_timeout(
                max_sleep.min(Duration::from_millis(next_deadline_ms.saturating_sub(now_ms()))),
            );
        }
    }

    /// Invalidates all keys if the node no longer serves reads of a tracked slot. Returns whether slots are tracked.
    fn check_tracked_slots(&self) -> bool {
        let mut slots = self.iter_tracked_slots().peekable();
        let Some(cluster) = self.cluster.as_ref().filter(|_| slots.peek().is_some()) else { return false };
        let role = cluster.lock_role();
        let serves_all_slots = slots.all(|slot| role.check_route(slot, true).is_ok());
        drop(role);
        if !serves_all_slots {
            for word in &self.tracked_slots {
                word.store(0, SeqCst);
            }
            self.table.invalidate_all();
        }
        true
    }

    fn iter_tracked_slots(&self) -> impl Iterator<Item = u16> {
        let words =
            (0..).step_by(SLOTS_PER_WORD.into()).zip(self.tracked_slots.iter().map(|word| word.load(SeqCst)));
        words.filter(|&(_, word)| word != 0).flat_map(|(first_slot, word): (u16, u64)| {
            (0..SLOTS_PER_WORD).filter(move |bit| word >> bit & 1 == 1).map(move |bit| first_slot + bit)
        })
    }
}
