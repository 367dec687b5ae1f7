//! Replays slot writes in tables that other threads are searching.
//!
//! Evictions, compaction and removals all overwrite fingerprints, so a search that reads one bucket before a write and
//! another after it can miss a stored item. The writer therefore locks the tag of each fingerprint that it overwrites.
//! An item has the same tag in every table.

use super::geometry::{Geometry, TAG_BITS, with_geometry};
use super::replay::decode_slot_writes;
use super::slots::Slots;
use crate::hash::Hash;
use crate::layer::{AtomicCells, ReadLines, TableLayout};
use crate::tag_locks::TagLocks;

#[inline]
fn extract_tag(table: impl Geometry, fingerprint: u64) -> u8 {
    (fingerprint >> (table.fingerprint_bits() - usize::from(TAG_BITS))) as u8
}

/// The tag of `hash` in every table of the filter that has a table with `layout` and `line_count` lines.
#[inline]
pub(crate) fn compute_tag(layout: TableLayout, line_count: usize, hash: Hash) -> u8 {
    with_geometry!(layout, line_count, |table| extract_tag(table, table.split_hash(hash).1))
}

/// Applies the `payload` of a slots edit. Returns `None` if `payload` is invalid for the table.
pub(crate) fn apply_shared_table_edit(
    layout: TableLayout,
    mut cells: AtomicCells,
    locks: &mut TagLocks,
    payload: &[u8],
) -> Option<()> {
    // A nested table and a compaction copy a fingerprint before they overwrite it. A classic eviction overwrites each
    // fingerprint before it stores it again, so the tags stay locked until its last write, which is to a vacant slot.
    let overwrites_first = matches!(layout, TableLayout::Classic { .. });
    with_geometry!(layout, cells.line_count(), |table| {
        decode_slot_writes(table, payload, |slot, fingerprint| {
            let old_fingerprint = table.read_slot(&cells, slot);
            if old_fingerprint != 0 {
                locks.lock(extract_tag(table, old_fingerprint));
            }
            table.write_slot(&mut cells, slot, fingerprint);
            if !overwrites_first || old_fingerprint == 0 || fingerprint == 0 {
                locks.unlock_all();
            }
        })
    })
}

/// Calls `visit` for each write in the `payload` of a slots edit, with whether it clears its slot.
pub(crate) fn classify_slot_writes(
    layout: TableLayout,
    line_count: u64,
    payload: &[u8],
    mut visit: impl FnMut(bool),
) {
    with_geometry!(layout, line_count, |table| {
        decode_slot_writes(table, payload, |_, fingerprint| visit(fingerprint == 0));
    });
}
