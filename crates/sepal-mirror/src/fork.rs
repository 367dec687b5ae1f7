//! State that belongs to one process, and the handlers that tell a forked child from its parent.
//!
//! A child inherits its parent's memory but none of its threads, so an inherited lock may be held forever and an
//! inherited connection is still the parent's. The child therefore never uses or drops inherited state.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};
use std::{io, thread};

/// The longest that a fork waits for [`delay_forks`], which may include a slow DNS query.
const MAX_FORK_DELAY: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// Greater in a child than in any of its ancestors.
static GENERATION: AtomicU64 = AtomicU64::new(0);
static PENDING_FORK_COUNT: AtomicUsize = AtomicUsize::new(0);
static DELAYING_THREAD_COUNT: AtomicUsize = AtomicUsize::new(0);

extern "C" fn prepare_fork() {
    PENDING_FORK_COUNT.fetch_add(1, SeqCst);
    let start = Instant::now();
    while DELAYING_THREAD_COUNT.load(SeqCst) > 0 && start.elapsed() < MAX_FORK_DELAY {
        thread::sleep(POLL_INTERVAL);
    }
}

extern "C" fn resume_parent() {
    PENDING_FORK_COUNT.fetch_sub(1, SeqCst);
}

extern "C" fn resume_child() {
    GENERATION.fetch_add(1, SeqCst);
    PENDING_FORK_COUNT.store(0, SeqCst);
    DELAYING_THREAD_COUNT.store(0, SeqCst);
}

/// Threads that race may each register the handlers, which is harmless. A `Once` could be inherited locked.
fn register_handlers() -> io::Result<()> {
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.load(Acquire) {
        // SAFETY: the handlers do not unwind, and the child's handler uses only atomics.
        let code =
            unsafe { libc::pthread_atfork(Some(prepare_fork), Some(resume_parent), Some(resume_child)) };
        if code != 0 {
            return Err(io::Error::from_raw_os_error(code));
        }
        IS_REGISTERED.store(true, Release);
    }
    Ok(())
}

/// Runs `operation` while no thread forks. This is for calls that take a process-wide lock in a library, such as the
/// resolver's, which the child's own background thread needs. Calls must not be nested.
pub(crate) fn delay_forks<R>(operation: impl FnOnce() -> R) -> R {
    DELAYING_THREAD_COUNT.fetch_add(1, SeqCst);
    while PENDING_FORK_COUNT.load(SeqCst) > 0 {
        DELAYING_THREAD_COUNT.fetch_sub(1, SeqCst);
        thread::sleep(POLL_INTERVAL);
        DELAYING_THREAD_COUNT.fetch_add(1, SeqCst);
    }
    let result = operation();
    DELAYING_THREAD_COUNT.fetch_sub(1, SeqCst);
    result
}

struct Entry<T> {
    generation: u64,
    value: T,
}

/// A value that each process initialises for itself. An inherited value is leaked.
pub(crate) struct ProcessLocal<T: Send + Sync> {
    /// Null, or from `Box::into_raw`. Only `drop` frees an entry once it has been stored here.
    entry: AtomicPtr<Entry<T>>,
}

impl<T: Send + Sync> ProcessLocal<T> {
    pub fn new() -> io::Result<Self> {
        register_handlers()?;
        Ok(Self { entry: AtomicPtr::new(ptr::null_mut()) })
    }

    /// Returns `None` if this process has not stored a value.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: a non-null `entry` is valid and immutable until `self` is dropped.
        let entry = unsafe { self.entry.load(Acquire).as_ref() }?;
        (entry.generation == GENERATION.load(Relaxed)).then_some(&entry.value)
    }

    /// Stores `value`, or drops it if this process has stored one already. Returns the stored value.
    pub fn get_or_insert(&self, value: T) -> &T {
        let new_entry = Box::into_raw(Box::new(Entry { generation: GENERATION.load(Relaxed), value }));
        loop {
            let old_entry = self.entry.load(Acquire);
            if let Some(stored) = self.get() {
                // SAFETY: `new_entry` came from `Box::into_raw`, and has not been shared.
                drop(unsafe { Box::from_raw(new_entry) });
                return stored;
            }
            if self.entry.compare_exchange(old_entry, new_entry, AcqRel, Acquire).is_ok() {
                // SAFETY: as in `get`.
                return unsafe { &(*new_entry).value };
            }
        }
    }
}

impl<T: Send + Sync> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if self.get().is_some() {
            // SAFETY: the pointer came from `Box::into_raw`, and `&mut self` proves that no borrow of it remains.
            drop(unsafe { Box::from_raw(*self.entry.get_mut()) });
        }
    }
}
