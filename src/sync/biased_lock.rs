//! A reader-writer lock that I/O threads read without writing a shared cache line, for as long as nobody writes it.
//!
//! The lock has a *thread state* for each I/O thread, behind a mutex in its own cache line. After
//! [`READS_BEFORE_BIAS`] reads without a write, a thread that reads gets a *bias*, and from then on locks only its own
//! state. A writer takes the underlying lock and then revokes each bias, which waits for a read in progress.
//!
//! A thread's bit in `bias_mask` is set only under both the underlying read lock and its state's mutex, and is cleared
//! only under both the underlying write lock and that mutex. Whoever holds the mutex and finds the bit set therefore
//! knows that no writer has the value, and that none will until the mutex is released.

#![expect(unsafe_code, reason = "a reader with a bias accesses the value without the underlying lock")]

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::bits::iter_set_bits;
use super::primitives::{
    AtomicU8, AtomicU64, Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard, get_thread_index,
    get_thread_limit, spin_while_locked,
};

/// A revocation costs about as much as two underlying reads, so this bounds its share when reads and writes alternate.
pub(crate) const READS_BEFORE_BIAS: u8 = 16;

/// What a thread with a bias accumulates, instead of writing it to the shared value.
pub(crate) trait ThreadState<T>: Default {
    /// Moves the state into `value`, which has not been written since the state was last empty.
    fn flush(&mut self, value: &T);
}

impl<T> ThreadState<T> for () {
    fn flush(&mut self, _: &T) {}
}

/// The fields that a write changes come first, so that they share a cache line.
#[repr(C)]
pub(crate) struct BiasedLock<T, S = ()> {
    lock: RwLock<()>,
    bias_mask: AtomicU64,
    /// The underlying reads since the latest write. Concurrent readers may lose increments.
    read_count: AtomicU8,
    thread_states: Box<[CachePadded<Mutex<S>>]>,
    value: UnsafeCell<T>,
}

// SAFETY: these are the bounds of `RwLock<T>` and `Mutex<S>`, and the guards give the same access as theirs.
unsafe impl<T: Send + Sync, S: Send> Sync for BiasedLock<T, S> {}

pub(crate) struct ReadGuard<'a, T, S = ()> {
    /// This is not a reference, because a reference in an argument must stay valid after the guard has been dropped.
    value: &'a UnsafeCell<T>,
    access: ReadAccess<'a, S>,
}

enum ReadAccess<'a, S> {
    Biased(MutexGuard<'a, S>),
    Underlying { _guard: RwLockReadGuard<'a, ()> },
}

pub(crate) struct WriteGuard<'a, T> {
    value: &'a UnsafeCell<T>,
    guard: RwLockWriteGuard<'a, ()>,
}

impl<T: Default, S: ThreadState<T>> Default for BiasedLock<T, S> {
    fn default() -> Self {
        Self {
            lock: RwLock::new(()),
            bias_mask: AtomicU64::new(0),
            read_count: AtomicU8::new(0),
            thread_states: (0..get_thread_limit())
                .map(|_| CachePadded::new(Mutex::new(S::default())))
                .collect(),
            value: UnsafeCell::default(),
        }
    }
}

impl<T, S: ThreadState<T>> BiasedLock<T, S> {
    /// While a thread holds the guard, it must not wait for anyone who may call
    /// [`flush_thread_states`](Self::flush_thread_states). [`read_underlying`](Self::read_underlying) has no such rule. As with
    /// any reader-writer lock, a second read by the same thread can deadlock with a waiting writer.
    #[inline]
    pub fn read(&self) -> ReadGuard<'_, T, S> {
        self.try_read_biased().unwrap_or_else(|| {
            let guard = self.read_underlying();
            self.count_read();
            guard
        })
    }

    /// Does not count toward a bias.
    #[inline]
    pub fn try_read(&self) -> Option<ReadGuard<'_, T, S>> {
        self.try_read_biased().or_else(|| self.try_read_underlying())
    }

    #[inline]
    pub fn read_underlying(&self) -> ReadGuard<'_, T, S> {
        let guard = self.lock.try_read().unwrap_or_else(|| {
            spin_while_locked(|| self.is_write_locked());
            self.lock.read()
        });
        ReadGuard { value: &self.value, access: ReadAccess::Underlying { _guard: guard } }
    }

    #[inline]
    pub fn try_read_underlying(&self) -> Option<ReadGuard<'_, T, S>> {
        Some(ReadGuard {
            value: &self.value,
            access: ReadAccess::Underlying { _guard: self.lock.try_read()? },
        })
    }

    #[inline]
    pub fn write(&self) -> WriteGuard<'_, T> {
        let guard = self.lock.try_write().unwrap_or_else(|| {
            spin_while_locked(|| self.lock.is_locked());
            self.lock.write()
        });
        self.revoke_biases(|state| Some(state.lock()));
        WriteGuard { value: &self.value, guard }
    }

    #[inline]
    pub fn try_write(&self) -> Option<WriteGuard<'_, T>> {
        let guard = self.lock.try_write()?;
        self.revoke_biases(Mutex::try_lock).then_some(WriteGuard { value: &self.value, guard })
    }

    pub fn try_write_for(&self, timeout: Duration) -> Option<WriteGuard<'_, T>> {
        let deadline = Instant::now() + timeout;
        let guard = self.lock.try_write_until(deadline)?;
        self.revoke_biases(|state| state.try_lock_until(deadline))
            .then_some(WriteGuard { value: &self.value, guard })
    }

    /// Whether a writer holds the lock or is waiting for its readers. The result is only a hint.
    #[inline]
    pub fn is_write_locked(&self) -> bool {
        self.lock.is_locked_exclusive()
    }

    /// Moves the state of every thread into the value. The caller must hold no guard from [`read`](Self::read) or
    /// [`try_read`](Self::try_read).
    pub fn flush_thread_states(&self) {
        for thread_index in iter_set_bits(self.bias_mask.load(Relaxed)) {
            self.flush_thread_state(thread_index, &mut self.thread_states[thread_index].lock());
        }
    }

    #[inline]
    fn try_read_biased(&self) -> Option<ReadGuard<'_, T, S>> {
        let thread_index = get_thread_index();
        let state = self.thread_states.get(thread_index)?;
        // A thread that kept locking its state again could starve the writer that waits for it.
        if !self.has_bias(thread_index) || self.is_write_locked() {
            return None;
        }
        let state_guard = state.try_lock()?;
        self.has_bias(thread_index)
            .then_some(ReadGuard { value: &self.value, access: ReadAccess::Biased(state_guard) })
    }

    /// The result is reliable only while the thread's state is locked.
    #[inline]
    fn has_bias(&self, thread_index: usize) -> bool {
        self.bias_mask.load(Relaxed) >> thread_index & 1 == 1
    }

    /// The caller must hold the underlying read lock.
    #[inline]
    fn count_read(&self) {
        let read_count = self.read_count.load(Relaxed);
        let thread_index = get_thread_index();
        if read_count < READS_BEFORE_BIAS {
            self.read_count.store(read_count + 1, Relaxed);
        } else if let Some(_state_guard) =
            self.thread_states.get(thread_index).and_then(|state| state.try_lock())
        {
            self.bias_mask.fetch_or(1 << thread_index, Relaxed);
        }
    }

    /// The caller must hold the underlying write lock. Returns `false` if `lock_state` fails.
    #[inline]
    fn revoke_biases<'a>(&'a self, lock_state: impl Fn(&'a Mutex<S>) -> Option<MutexGuard<'a, S>>) -> bool {
        self.read_count.store(0, Relaxed);
        iter_set_bits(self.bias_mask.load(Relaxed)).all(|thread_index| {
            let Some(mut state_guard) = lock_state(&self.thread_states[thread_index]) else { return false };
            self.flush_thread_state(thread_index, &mut state_guard);
            self.bias_mask.fetch_and(!(1 << thread_index), Relaxed);
            true
        })
    }

    #[inline(never)]
    fn flush_thread_state(&self, thread_index: usize, state_guard: &mut MutexGuard<S>) {
        if self.has_bias(thread_index) {
            // SAFETY: the state is locked and its thread has a bias, so no writer has the value.
            state_guard.flush(unsafe { &*self.value.get() });
        }
    }
}

impl<T, S> ReadGuard<'_, T, S> {
    /// Returns the value, and the thread's state if it has a bias.
    #[inline]
    pub fn get_value_and_state(&mut self) -> (&T, Option<&mut S>) {
        // SAFETY: see `deref`. The state is not a part of the value.
        let value = unsafe { &*self.value.get() };
        match &mut self.access {
            ReadAccess::Biased(state_guard) => (value, Some(state_guard)),
            ReadAccess::Underlying { .. } => (value, None),
        }
    }
}

impl<T, S> Deref for ReadGuard<'_, T, S> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the underlying read lock or the state of a thread with a bias, and each of them excludes writers.
        unsafe { &*self.value.get() }
    }
}

impl<T> WriteGuard<'_, T> {
    /// Hands the lock to a waiting thread, so that a stream of writers cannot starve it.
    #[inline]
    pub fn unlock_fair(self) {
        RwLockWriteGuard::unlock_fair(self.guard);
    }
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: see `deref_mut`.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the underlying write lock, and all biases were revoked before it was created.
        unsafe { &mut *self.value.get() }
    }
}
