//! A layer's memory as atomic words, which one thread writes while others read them.
//!
//! After construction, the memory is accessed only through `AtomicU64`, so there is no data race and no access of
//! mixed size.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use super::lines::{LARGE_LAYER_BYTES, Lines};

pub(crate) struct AtomicLines {
    /// A leaked box, which `drop` reclaims. Moving a `Lines` would invalidate `words` under Rust's aliasing rules.
    owner: NonNull<Lines>,
    words: NonNull<[AtomicU64]>,
}

// SAFETY: the type owns its `Lines`, which is `Send`.
unsafe impl Send for AtomicLines {}
// SAFETY: a shared reference gives access only to atomics.
unsafe impl Sync for AtomicLines {}

impl AtomicLines {
    pub fn new(lines: Lines) -> Self {
        let mut owner = NonNull::from(Box::leak(Box::new(lines)));
        // SAFETY: `owner` points to a live allocation, to which no other reference exists.
        let bytes = unsafe { owner.as_mut() }.as_bytes_mut();
        if bytes.len() as u64 >= LARGE_LAYER_BYTES {
            wipe_on_fork(bytes);
        }
        let word_count = bytes.len() / size_of::<AtomicU64>();
        Self { owner, words: NonNull::slice_from_raw_parts(NonNull::from(bytes).cast(), word_count) }
    }

    #[inline]
    pub fn as_words(&self) -> &[AtomicU64] {
        // SAFETY: `words` covers initialised memory that is aligned to a line and lives until `drop`. It derives from
        // an exclusive borrow of `owner`, which is not used again before `drop`.
        unsafe { self.words.as_ref() }
    }
}

impl Drop for AtomicLines {
    fn drop(&mut self) {
        // SAFETY: `owner` came from `Box::leak`, and every borrow of `words` has ended.
        drop(unsafe { Box::from_raw(self.owner.as_ptr()) });
    }
}

/// Makes the memory-mapped `bytes` read as zeros in a forked child. The child has no writer thread, so it could
/// neither update nor free its copy. A kernel that rejects the advice only costs the child that memory.
fn wipe_on_fork(bytes: &mut [u8]) {
    #[cfg(target_os = "linux")]
    // SAFETY: `bytes` starts a private anonymous mapping, and the advice does not affect this process. In a child the
    // range stays mapped, and zero is a valid value of every word.
    unsafe {
        libc::madvise(bytes.as_mut_ptr().cast(), bytes.len(), libc::MADV_WIPEONFORK);
    }
    #[cfg(not(target_os = "linux"))]
    let _ = bytes;
}
