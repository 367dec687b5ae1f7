//! The encoding of a table's slot writes as edits, and their replay.
//!
//! An edit stores each slot write as one little-endian integer: the slot index, followed by the fingerprint in the
//! low bits.

#![expect(
    clippy::inline_always,
    reason = "these functions must be compiled with their caller's target features"
)]

use super::geometry::{Geometry, with_geometry};
use super::slots::Slots;
use crate::layer::{EditWriter, Lines, TableLayout};

/// Writes `fingerprint` to `slot`, and records the write in `edits`.
#[inline(always)]
pub(super) fn write_and_record_slot(
    table: impl Slots,
    bytes: &mut [u8],
    slot: usize,
    fingerprint: u64,
    layer_index: usize,
    edits: &mut EditWriter,
) {
    // `% 64` does not change the value, but lets the 128-bit shift compile without a range check.
    let encoded = (slot as u128) << (table.fingerprint_bits() % 64) | u128::from(fingerprint);
    edits.write_slot(layer_index, encoded, count_encoded_bytes(table));
    table.write_slot(bytes, slot, fingerprint);
}

/// Applies the `payload` of a slots edit to a table. Returns `None` if `payload` is invalid for the table.
pub(crate) fn apply_table_edit(layout: TableLayout, lines: &mut Lines, payload: &[u8]) -> Option<()> {
    with_geometry!(layout, lines.len(), |table| {
        let bytes = lines.as_bytes_mut();
        decode_slot_writes(table, payload, |slot, fingerprint| table.write_slot(bytes, slot, fingerprint))
    })
}

/// Calls `write` with each slot and fingerprint in `payload`. Returns `None` if `payload` is invalid for `table`.
#[inline(always)]
pub(super) fn decode_slot_writes(
    table: impl Geometry,
    payload: &[u8],
    mut write: impl FnMut(usize, u64),
) -> Option<()> {
    let mut entries = payload.chunks_exact(count_encoded_bytes(table));
    for entry in &mut entries {
        let encoded = entry.iter().rev().fold(0, |encoded, &byte| encoded << 8 | u128::from(byte));
        let slot = usize::try_from(encoded >> table.fingerprint_bits()).ok()?;
        if slot >= table.slot_count() {
            return None;
        }
        write(slot, encoded as u64 & ((1 << table.fingerprint_bits()) - 1));
    }
    entries.remainder().is_empty().then_some(())
}

#[inline(always)]
fn count_encoded_bytes(table: impl Geometry) -> usize {
    // With `| 1` the logarithm cannot panic, so the compiler can hoist it out of loops.
    ((table.slot_count() | 1).ilog2() as usize + 1 + table.fingerprint_bits()).div_ceil(8)
}
