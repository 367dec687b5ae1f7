//! Bounds the memory that all running scripts use together, whatever the number of threads.
//!
//! A script's values, its changes and its result each have a quota. Every script may use [`ALLOWANCE_BYTES`] of each
//! without touching a shared counter, even on a server at `maxmemory`. What it needs beyond that, it reserves.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::keyspace::Keyspace;

pub(super) const ALLOWANCE_BYTES: usize = 8 << 20;
const RESERVATION_STEP_BYTES: usize = 1 << 20;
/// The allowance and all reservations must fit in the unused part of `maxmemory`, divided by this.
const FREE_MEMORY_DIVISOR: usize = 4;

pub(super) struct MemoryQuota {
    keyspace: Arc<Keyspace>,
    reserved_bytes: AtomicUsize,
}

impl MemoryQuota {
    pub fn new(keyspace: Arc<Keyspace>) -> Self {
        Self { keyspace, reserved_bytes: AtomicUsize::new(0) }
    }
}

/// One event loop's part of a quota. Only that loop uses it.
pub(crate) struct QuotaShare {
    quota: Arc<MemoryQuota>,
    reserved_bytes: AtomicUsize,
}

impl QuotaShare {
    pub(super) fn new(quota: &Arc<MemoryQuota>) -> Self {
        Self { quota: Arc::clone(quota), reserved_bytes: AtomicUsize::new(0) }
    }

    /// Returns whether the running script may use `total_bytes`, until [`release`](Self::release).
    #[inline]
    pub fn try_reserve(&self, total_bytes: usize) -> bool {
        total_bytes <= ALLOWANCE_BYTES + self.reserved_bytes.load(Relaxed) || self.try_grow(total_bytes)
    }

    #[inline]
    pub(super) fn release(&self) {
        if self.reserved_bytes.load(Relaxed) > 0 {
            self.quota.reserved_bytes.fetch_sub(self.reserved_bytes.swap(0, Relaxed), Relaxed);
        }
    }

    #[cold]
    fn try_grow(&self, total_bytes: usize) -> bool {
        let limit = self.quota.keyspace.memory.free_bytes() as usize / FREE_MEMORY_DIVISOR;
        let missing_bytes = total_bytes - ALLOWANCE_BYTES - self.reserved_bytes.load(Relaxed);
        let added_bytes = missing_bytes.next_multiple_of(RESERVATION_STEP_BYTES);
        let add_within_limit =
            |reserved_bytes| Some(reserved_bytes + added_bytes).filter(|sum| ALLOWANCE_BYTES + sum <= limit);
        let is_reserved = self.quota.reserved_bytes.try_update(Relaxed, Relaxed, add_within_limit).is_ok();
        if is_reserved {
            self.reserved_bytes.fetch_add(added_bytes, Relaxed);
        }
        is_reserved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_compete_for_the_memory_beyond_their_allowances() {
        let quota = Arc::new(MemoryQuota::new(Arc::new(Keyspace::new(402 << 20))));
        let [first, second] = [(); 2].map(|()| QuotaShare::new(&quota));
        assert!(!first.try_reserve(101 << 20));
        assert!(first.try_reserve(100 << 20));
        assert!(second.try_reserve(ALLOWANCE_BYTES) && !second.try_reserve(ALLOWANCE_BYTES + 1));
        first.release();
        assert!(second.try_reserve(100 << 20) && !first.try_reserve(ALLOWANCE_BYTES + 1));
    }
}
