//! The types that this directory builds on. `tests/loom` replaces this module with models of the same types.

use std::cell::Cell;
use std::sync::LazyLock;
pub(super) use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::time::{Duration, Instant};

pub(super) use parking_lot::{Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// One for each bit of a lock's mask.
const MAX_THREAD_LIMIT: usize = u64::BITS as usize;
const MAX_SPIN_TIME: Duration = Duration::from_micros(50);

thread_local! {
    static THREAD_INDEX: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// Marks the calling thread as an I/O thread, which selects its state in each biased lock and its thread buffer. Other
/// threads use the underlying lock and have no buffer, and so does one whose index is not below [`get_thread_limit`].
pub(crate) fn set_thread_index(thread_index: usize) {
    THREAD_INDEX.set(thread_index);
}

pub(crate) fn is_io_thread() -> bool {
    get_thread_index() != usize::MAX
}

#[inline]
pub(super) fn get_thread_index() -> usize {
    THREAD_INDEX.get()
}

/// The number of cores, up to [`MAX_THREAD_LIMIT`].
pub(super) fn get_thread_limit() -> usize {
    static THREAD_LIMIT: LazyLock<usize> = LazyLock::new(|| {
        std::thread::available_parallelism().map_or(1, |core_count| core_count.get().min(MAX_THREAD_LIMIT))
    });
    *THREAD_LIMIT
}

/// Spins while `is_locked`, for about as long as sleeping and waking again would take. A batch holds its stripe for
/// tens of microseconds, and `parking_lot` alone would sleep much sooner.
#[cold]
pub(super) fn spin_while_locked(is_locked: impl Fn() -> bool) {
    // On one core, the holder cannot run while this thread spins.
    if get_thread_limit() == 1 {
        return;
    }
    let deadline = Instant::now() + MAX_SPIN_TIME;
    while is_locked() && Instant::now() < deadline {
        std::hint::spin_loop();
    }
}
