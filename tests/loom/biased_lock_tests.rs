//! A writer of a biased lock excludes every reader, and no thread's state is lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use loom::cell::Cell;
use loom::thread::{self, JoinHandle};

use crate::biased_lock::{BiasedLock, READS_BEFORE_BIAS, ThreadState};
use crate::primitives::set_thread_index;

#[derive(Default)]
struct Value {
    version: Cell<u32>,
    read_count: AtomicU64,
}

/// The reads that a thread with a bias has not added to the value yet, and the version that they saw.
#[derive(Default)]
struct PendingReads {
    read_count: u64,
    version: u32,
}

impl ThreadState<Value> for PendingReads {
    fn flush(&mut self, value: &Value) {
        let current_version = value.version.get();
        assert!(self.read_count == 0 || self.version == current_version, "a write preceded the flush");
        value.read_count.fetch_add(std::mem::take(&mut self.read_count), Relaxed);
    }
}

type Lock = BiasedLock<Value, PendingReads>;

/// Counts one read, and returns whether the thread had a bias.
fn count_read(lock: &Lock) -> bool {
    let mut guard = lock.read();
    let (value, pending_reads) = guard.get_value_and_state();
    let version = value.version.get();
    let has_bias = pending_reads.is_some();
    match pending_reads {
        Some(pending) => *pending = PendingReads { read_count: pending.read_count + 1, version },
        None => _ = value.read_count.fetch_add(1, Relaxed),
    }
    has_bias
}

fn increment_version(value: &mut Value) {
    value.version.set(value.version.get() + 1);
}

/// Returns a lock that has given thread 0 a bias, and gives thread 1 one at its next read. The calling thread has no index.
#[expect(
    clippy::arc_with_non_send_sync,
    reason = "loom's `Cell` detects the data races that `Sync` would rule out"
)]
fn create_biased_lock() -> Arc<Lock> {
    let lock = Lock::default();
    set_thread_index(0);
    for _ in 0..=READS_BEFORE_BIAS {
        drop(lock.read());
    }
    set_thread_index(usize::MAX);
    Arc::new(lock)
}

fn spawn_reader(lock: &Arc<Lock>, thread_index: usize, read_count: usize) -> JoinHandle<()> {
    let lock = Arc::clone(lock);
    thread::spawn(move || {
        set_thread_index(thread_index);
        for _ in 0..read_count {
            count_read(&lock);
        }
    })
}

fn assert_read_count(lock: &Lock, expected_count: u64) {
    lock.flush_thread_states();
    assert_eq!(lock.read_underlying().read_count.load(Relaxed), expected_count);
}

#[test]
fn reads_give_a_thread_a_bias_and_a_write_revokes_it() {
    loom::model(|| {
        let lock = create_biased_lock();
        set_thread_index(0);
        assert!(count_read(&lock));
        assert!(lock.try_read().unwrap().get_value_and_state().1.is_some());
        lock.write().unlock_fair();
        assert!(!count_read(&lock));
        assert!(!count_read(&lock));
        assert_read_count(&lock, 3);
    });
}

#[test]
fn a_writer_excludes_a_reader_that_has_a_bias_and_one_that_is_getting_one() {
    loom::model(|| {
        let lock = create_biased_lock();
        let readers = [spawn_reader(&lock, 0, 1), spawn_reader(&lock, 1, 2)];
        increment_version(&mut lock.write());
        for reader in readers {
            reader.join().unwrap();
        }
        assert_read_count(&lock, 3);
    });
}

#[test]
fn a_failed_try_write_leaves_the_lock_usable() {
    loom::model(|| {
        let lock = create_biased_lock();
        let reader = spawn_reader(&lock, 0, 2);
        if let Some(mut guard) = lock.try_write() {
            increment_version(&mut guard);
        }
        if let Some(mut guard) = lock.try_write_for(Duration::ZERO) {
            increment_version(&mut guard);
        }
        increment_version(&mut lock.write());
        reader.join().unwrap();
        assert_read_count(&lock, 2);
    });
}

#[test]
fn a_flush_beside_a_reader_and_a_writer_loses_no_count() {
    loom::model(|| {
        let lock = create_biased_lock();
        let reader = spawn_reader(&lock, 0, 1);
        let flushed_lock = Arc::clone(&lock);
        let flusher = thread::spawn(move || flushed_lock.flush_thread_states());
        increment_version(&mut lock.write());
        reader.join().unwrap();
        flusher.join().unwrap();
        assert_read_count(&lock, 1);
    });
}

#[test]
fn two_threads_with_one_index_exclude_a_writer() {
    loom::model(|| {
        let lock = create_biased_lock();
        let readers = [spawn_reader(&lock, 0, 1), spawn_reader(&lock, 0, 1)];
        increment_version(&mut lock.write());
        for reader in readers {
            reader.join().unwrap();
        }
        assert_read_count(&lock, 2);
    });
}
