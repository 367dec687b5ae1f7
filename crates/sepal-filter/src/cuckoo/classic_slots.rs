//! The search and the eviction within one classic table, in RedisBloom's order of slots.

use std::mem;

use super::geometry::{ClassicTable, Geometry, Placement};

/// The first slot that holds `value`, in the order of `buckets`. A vacant slot holds 0.
#[inline]
pub(super) fn find_slot(table: ClassicTable, bytes: &[u8], buckets: &[usize], value: u8) -> Option<usize> {
    buckets.iter().find_map(|&bucket| table.get_slot_range(bucket).find(|&slot| bytes[slot] == value))
}

/// Stores the fingerprint of `placement` in its full primary bucket, by evicting up to `max_iterations` fingerprints
/// to their alternate buckets. On success, `path` lists the written slots. On failure, every slot is restored.
pub(super) fn insert_by_eviction(
    table: ClassicTable,
    bytes: &mut [u8],
    placement: Placement,
    max_iterations: u16,
    path: &mut Vec<usize>,
) -> bool {
    path.clear();
    let mut bucket = placement.buckets[0];
    let mut fingerprint = placement.fingerprint as u8;
    for column in (0..table.bucket_size()).cycle().take(max_iterations.into()) {
        let slot = bucket * table.bucket_size() + column;
        path.push(slot);
        mem::swap(&mut bytes[slot], &mut fingerprint);
        bucket = table.get_alternate_bucket(bucket, fingerprint.into());
        if let Some(vacant_slot) = find_slot(table, bytes, &[bucket], 0) {
            path.push(vacant_slot);
            bytes[vacant_slot] = fingerprint;
            return true;
        }
    }
    for &slot in path.iter().rev() {
        mem::swap(&mut bytes[slot], &mut fingerprint);
    }
    false
}
