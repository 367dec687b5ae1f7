//! Prefetches the buckets of a batch's later items while earlier items are processed.

#![expect(clippy::inline_always, reason = "the batch loops must be free of calls")]

use super::geometry::{Geometry, Placement};
use crate::batch_mask::BatchMask;
use crate::hash::Hash;
use crate::layer::ReadBytes;

/// The number of items by which prefetching runs ahead.
const PREFETCH_DISTANCE: usize = 16;
/// The number of items whose prefetches are issued together. A prefetch stalls later instructions until its address
/// has been translated, and the translations of one group overlap.
const GROUP_LEN: usize = 4;

/// Prefetches the first and the last byte, because a bucket may span two cache lines.
#[inline(always)]
pub(super) fn prefetch_bucket(table: impl Geometry, bytes: &(impl ReadBytes + ?Sized), bucket: usize) {
    let bucket_bytes = table.bucket_size() * table.fingerprint_bits() / 8;
    bytes.prefetch_byte(bucket * bucket_bytes);
    bytes.prefetch_byte(bucket * bucket_bytes + bucket_bytes - 1);
}

/// Yields the placements of selected hashes in order, with their buckets already prefetched.
pub(super) struct Prefetcher<'a, G, I> {
    table: G,
    hashes: &'a [Hash],
    upcoming_indexes: I,
    ring: [Placement; PREFETCH_DISTANCE],
    yielded_count: usize,
}

#[inline(always)]
pub(super) fn start_prefetching<'a, G: Geometry, B: ReadBytes + ?Sized>(
    table: G,
    bytes: &B,
    hashes: &'a [Hash],
    mask: &'a BatchMask,
) -> Prefetcher<'a, G, impl Iterator<Item = usize> + use<'a, G, B>> {
    let mut prefetcher = Prefetcher {
        table,
        hashes,
        upcoming_indexes: mask.iter(),
        ring: [Placement::default(); PREFETCH_DISTANCE],
        yielded_count: 0,
    };
    for group_start in (0..(PREFETCH_DISTANCE - GROUP_LEN).min(mask.len())).step_by(GROUP_LEN) {
        prefetcher.prefetch_group(bytes, group_start);
    }
    prefetcher
}

impl<G: Geometry, I: Iterator<Item = usize>> Prefetcher<'_, G, I> {
    #[inline(always)]
    pub fn next_placement(&mut self, bytes: &(impl ReadBytes + ?Sized)) -> Placement {
        if self.yielded_count.is_multiple_of(GROUP_LEN) {
            self.prefetch_group(bytes, self.yielded_count + PREFETCH_DISTANCE - GROUP_LEN);
        }
        self.yielded_count += 1;
        self.ring[(self.yielded_count - 1) % PREFETCH_DISTANCE]
    }

    #[inline(always)]
    fn prefetch_group(&mut self, bytes: &(impl ReadBytes + ?Sized), group_start: usize) {
        let group =
            &mut self.ring.as_chunks_mut::<GROUP_LEN>().0[group_start % PREFETCH_DISTANCE / GROUP_LEN];
        for (placement, index) in group.iter_mut().zip(&mut self.upcoming_indexes) {
            *placement = self.table.locate(self.hashes[index]);
        }
        for placement in group {
            prefetch_bucket(self.table, bytes, placement.buckets[0]);
            prefetch_bucket(self.table, bytes, placement.buckets[1]);
        }
    }
}
