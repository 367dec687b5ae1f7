//! The memory that the process holds beyond its `maxmemory` reservations: freed blocks that the allocator has not
//! returned, gaps between live blocks, and buffers that are not reserved individually.
//!
//! It is measured as resident size minus reserved size. Between two measurements, everything that is freed is
//! assumed to stay resident, so the estimate errs on the high side.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// The allowance for overhead is this plus a fifth of the limit. The rest of the documented 64 MiB is for the program
/// itself, the guaranteed connection buffers, and buffers that fill between two measurements.
const BASE_ALLOWANCE_BYTES: u64 = 20 << 20;
const MAX_UNMEASURED_BYTES: u64 = 8 << 20;

/// Measures and reduces the resident size of the process. A keyspace without a probe, as in the command-line tools,
/// reports no overhead.
pub(crate) struct ProcessProbe {
    pub read_resident_bytes: fn() -> u64,
    /// Makes the allocator return its free pages to the operating system.
    pub release_free_pages: fn(),
    /// Lets the allocator return pages that share a huge page with a live block, at some cost in speed.
    pub disable_huge_pages: fn(),
    /// Resident memory that never counts toward the limit.
    pub exempt_bytes: u64,
}

#[derive(Default)]
pub(super) struct Overhead {
    probe: OnceLock<ProcessProbe>,
    bytes: AtomicU64,
    /// The reserved size at the last measurement.
    used_bytes_at_measurement: AtomicU64,
    has_freed_since_measurement: AtomicBool,
}

impl Overhead {
    pub fn set_probe(&self, probe: ProcessProbe) {
        self.probe.get_or_init(|| probe);
    }

    pub fn bytes(&self) -> u64 {
        if self.probe.get().is_some() { self.bytes.load(Relaxed) } else { 0 }
    }

    /// The overhead beyond the allowance for `limit_bytes`.
    #[inline]
    pub fn excess_bytes(&self, limit_bytes: u64) -> u64 {
        self.bytes().saturating_sub(limit_bytes / 5 + BASE_ALLOWANCE_BYTES)
    }

    pub fn add_freed(&self, bytes: u64) {
        self.bytes.fetch_add(bytes, Relaxed);
        self.has_freed_since_measurement.store(true, Relaxed);
    }

    /// Whether a new measurement could differ from the last one because of filters or buffers.
    pub fn is_stale(&self, used_bytes: u64) -> bool {
        self.used_bytes_at_measurement.load(Relaxed) != used_bytes
            || self.has_freed_since_measurement.load(Relaxed)
    }

    /// Whether so much has been reserved since the last measurement that the next cannot wait for the periodic one.
    #[inline]
    pub fn is_overdue(&self, used_bytes: u64) -> bool {
        used_bytes >= self.used_bytes_at_measurement.load(Relaxed) + MAX_UNMEASURED_BYTES
    }

    pub fn measure(&self, used_bytes: &AtomicU64) {
        let Some(probe) = self.probe.get() else { return };
        self.has_freed_since_measurement.store(false, Relaxed);
        let resident_bytes = (probe.read_resident_bytes)();
        let used_bytes = used_bytes.load(Relaxed);
        self.bytes.store(resident_bytes.saturating_sub(probe.exempt_bytes + used_bytes), Relaxed);
        self.used_bytes_at_measurement.store(used_bytes, Relaxed);
    }

    /// Returns free pages to the operating system, and measures what is left.
    pub fn reduce(&self, used_bytes: &AtomicU64) {
        let Some(probe) = self.probe.get() else { return };
        (probe.release_free_pages)();
        self.measure(used_bytes);
        // The allocator's size classes explain overhead up to the allowance for the current data. Any more is probably
        // free memory inside huge pages.
        if self.excess_bytes(used_bytes.load(Relaxed)) > 0 {
            (probe.disable_huge_pages)();
            (probe.release_free_pages)();
            self.measure(used_bytes);
        }
    }
}
