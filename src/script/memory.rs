//! The allocator of a Luau state, which enforces its memory limit.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use mlua::ffi;

use super::limits::MAX_MEMORY_BYTES;
use super::quota::QuotaShare;

/// The memory that one state has allocated.
pub(super) struct StateMemory {
    used_bytes: Cell<usize>,
    share: QuotaShare,
}

impl StateMemory {
    pub fn new(share: QuotaShare) -> Self {
        Self { used_bytes: Cell::new(0), share }
    }

    pub fn get_used_bytes(&self) -> usize {
        self.used_bytes.get()
    }

    /// Returns whether the script may use `extra_bytes` more, in its state or in a buffer outside it.
    #[inline]
    pub fn try_reserve(&self, extra_bytes: usize) -> bool {
        let total_bytes = self.used_bytes.get().saturating_add(extra_bytes);
        total_bytes <= MAX_MEMORY_BYTES && self.share.try_reserve(total_bytes)
    }

    /// Returns the reservation to the quota. The state must be within its allowance again, or closed.
    #[inline]
    pub fn release_reservation(&self) {
        self.share.release();
    }
}

/// Allocates, resizes or frees a block. Luau raises a memory error if the result of a request is null.
///
/// # Safety
/// `memory` points to a [`StateMemory`]. `block` is null, or an earlier result whose size is `old_size`.
pub(super) unsafe extern "C" fn reallocate(
    memory: *mut c_void,
    block: *mut c_void,
    old_size: usize,
    new_size: usize,
) -> *mut c_void {
    // SAFETY: The caller guarantees `memory` and `block`. No size exceeds `MAX_MEMORY_BYTES`, so each layout is valid.
    unsafe {
        let memory = &*memory.cast::<StateMemory>();
        let old_size = if block.is_null() { 0 } else { old_size };
        if new_size > old_size && !memory.try_reserve(new_size - old_size) {
            return ptr::null_mut();
        }
        let get_layout = |size| Layout::from_size_align_unchecked(size, ffi::SYS_MIN_ALIGN);
        let new_block = match (old_size, new_size) {
            (0, 0) => ptr::null_mut(),
            (0, _) => alloc::alloc(get_layout(new_size)),
            (_, 0) => {
                alloc::dealloc(block.cast(), get_layout(old_size));
                ptr::null_mut()
            }
            _ => alloc::realloc(block.cast(), get_layout(old_size), new_size),
        };
        if new_size == 0 || !new_block.is_null() {
            memory.used_bytes.set(memory.used_bytes.get() - old_size + new_size);
        }
        new_block.cast()
    }
}
