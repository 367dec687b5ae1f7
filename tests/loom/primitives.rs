//! Loom's models of the types in `src/sync/primitives.rs`, with the interface of `parking_lot`.

use std::cell::Cell;
use std::time::Instant;

pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
pub(crate) use loom::sync::{MutexGuard, RwLockReadGuard};

loom::thread_local! {
    static THREAD_INDEX: Cell<usize> = Cell::new(usize::MAX);
}

pub(crate) fn set_thread_index(thread_index: usize) {
    THREAD_INDEX.with(|index| index.set(thread_index));
}

pub(crate) fn get_thread_index() -> usize {
    THREAD_INDEX.with(Cell::get)
}

pub(crate) fn get_thread_limit() -> usize {
    2
}

/// Spinning only delays a thread, and loom tries every delay by itself.
pub(crate) fn spin_while_locked(_: impl Fn() -> bool) {}

pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok()
    }

    /// Loom has no time, so a busy lock times out at once.
    pub(crate) fn try_lock_until(&self, _: Instant) -> Option<MutexGuard<'_, T>> {
        self.try_lock()
    }
}

pub(crate) struct RwLock<T>(loom::sync::RwLock<T>);

pub(crate) struct RwLockWriteGuard<'a, T> {
    _guard: loom::sync::RwLockWriteGuard<'a, T>,
}

impl<T> RwLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::RwLock::new(value))
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, T> {
        self.0.read().unwrap()
    }

    pub(crate) fn try_read(&self) -> Option<RwLockReadGuard<'_, T>> {
        self.0.try_read().ok()
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, T> {
        RwLockWriteGuard { _guard: self.0.write().unwrap() }
    }

    pub(crate) fn try_write(&self) -> Option<RwLockWriteGuard<'_, T>> {
        self.0.try_write().ok().map(|guard| RwLockWriteGuard { _guard: guard })
    }

    pub(crate) fn try_write_until(&self, _: Instant) -> Option<RwLockWriteGuard<'_, T>> {
        self.try_write()
    }

    pub(crate) fn is_locked(&self) -> bool {
        self.try_write().is_none()
    }

    /// The real result can be stale, so the lock must be correct even if this never reports a writer.
    #[expect(clippy::unused_self, reason = "the signature is that of `parking_lot`")]
    pub(crate) fn is_locked_exclusive(&self) -> bool {
        false
    }
}

impl<T> RwLockWriteGuard<'_, T> {
    pub(crate) fn unlock_fair(guard: Self) {
        drop(guard);
    }
}
