//! Tuning of mimalloc, the program's allocator, so that freed memory can be returned to the operating system.

#![cfg_attr(target_os = "linux", expect(unsafe_code, reason = "calls `mallopt` and `madvise`"))]

use std::ffi::c_long;

use mimalloc::{option_set, sys};

use crate::process::read_address_space_limit;

/// Must run before mimalloc initialises itself, which happens before `main`, and therefore must not allocate.
pub extern "C" fn configure() {
    const ARENA_RESERVE_KIB: c_long = 32 << 10;
    // By default, the thread that frees a block reclaims its partly used page, which no other thread can then
    // allocate from or release.
    option_set(sys::mi_option_page_reclaim_on_free, -1);
    if read_address_space_limit().is_none() {
        return;
    }
    // By default the first arena alone would reserve 1 GiB.
    option_set(sys::mi_option_arena_reserve, ARENA_RESERVE_KIB);
    // glibc would reserve 64 MiB for every thread, although only thread start-up calls glibc's `malloc`.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes two integers, and locks the allocator itself.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

/// Returns free pages to the operating system. Until [`disable_huge_pages`] is called, it releases only huge
/// pages that are entirely free.
pub(crate) fn release_free_pages() {
    mimalloc::collect(true);
}

/// Lets [`release_free_pages`] split the heap's huge pages. Otherwise one live block keeps a huge page resident.
/// Large layers are mapped separately from the heap, and keep their huge pages.
pub(crate) fn disable_huge_pages() {
    const MIN_PURGE_KIB: c_long = 64;
    option_set(sys::mi_option_arena_purge_min_size, MIN_PURGE_KIB);
    // Without `MADV_NOHUGEPAGE`, the kernel would gradually merge the split pages and make them resident.
    #[cfg(target_os = "linux")]
    {
        /// mimalloc places its arenas below this address, and the kernel places other mappings above it.
        const ARENA_ADDRESS_END: usize = 1 << 46;
        // SAFETY: this advice changes no memory's contents, and the kernel skips addresses that are not mapped.
        unsafe { nix::libc::madvise(std::ptr::null_mut(), ARENA_ADDRESS_END, nix::libc::MADV_NOHUGEPAGE) };
    }
}
