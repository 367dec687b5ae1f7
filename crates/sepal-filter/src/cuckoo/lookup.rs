//! Lookups in one cuckoo table.

#![expect(
    clippy::inline_always,
    reason = "these functions must be compiled with their caller's target features"
)]

use super::geometry::{Geometry, with_geometry};
use super::prefetch::start_prefetching;
use super::repeats::{MAX_STORED_COPIES, RepeatKey};
use super::slots::Slots;
use crate::batch_mask::BatchMask;
use crate::hash::Hash;
use crate::layer::{AtomicCells, Layer, ReadBytes, ReadLines, TableLayout};

/// Evaluates `$body` on the geometry and the bytes of `$layer`, or returns "not found" if the table is empty.
macro_rules! search_table {
    ($layout:expr, $layer:expr, |$table:ident, $bytes:ident| $body:expr) => {
        if $layer.counters.item_count == 0 {
            Default::default()
        } else {
            with_geometry!($layout, $layer.lines.len(), |$table| {
                let $bytes = $layer.as_bytes();
                $body
            })
        }
    };
}

#[inline(always)]
pub(crate) fn contains(layout: TableLayout, layer: &Layer, hash: Hash) -> bool {
    search_table!(layout, layer, |table, bytes| table.contains(bytes, table.locate(hash)))
}

/// The subset of `mask` whose hashes the table contains.
pub(crate) fn contains_batch(
    layout: TableLayout,
    layer: &Layer,
    hashes: &[Hash],
    mask: BatchMask,
) -> BatchMask {
    search_table!(layout, layer, |table, bytes| find_matches(table, bytes, hashes, mask))
}

/// Like [`contains`], in a table that another thread writes. A miss needs validation by `TagVersions`.
#[inline]
pub(crate) fn contains_shared(layout: TableLayout, cells: AtomicCells, hash: Hash) -> bool {
    with_geometry!(layout, cells.line_count(), |table| table.contains(&cells, table.locate(hash)))
}

/// The batch form of [`contains_shared`].
pub(crate) fn contains_shared_batch(
    layout: TableLayout,
    cells: AtomicCells,
    hashes: &[Hash],
    mask: BatchMask,
) -> BatchMask {
    with_geometry!(layout, cells.line_count(), |table| find_matches(table, &cells, hashes, mask))
}

#[inline(always)]
fn find_matches(
    table: impl Slots,
    bytes: &(impl ReadBytes + ?Sized),
    hashes: &[Hash],
    mask: BatchMask,
) -> BatchMask {
    let mut prefetcher = start_prefetching(table, bytes, hashes, &mask);
    let mut matches = mask;
    for word in &mut matches.words {
        let mut remaining_bits = std::mem::take(word);
        while remaining_bits != 0 {
            let is_match = table.contains(bytes, prefetcher.next_placement(bytes));
            *word |= u64::from(is_match) << remaining_bits.trailing_zeros();
            remaining_bits &= remaining_bits - 1;
        }
    }
    matches
}

/// The number of copies of the fingerprint of `hash` in the table at `layer_index`, including counted repeats.
pub(crate) fn count(layout: TableLayout, layers: &[Layer], layer_index: usize, hash: Hash) -> u64 {
    let layer = &layers[layer_index];
    with_geometry!(layout, layer.lines.len(), |table| {
        let placement = table.locate(hash);
        let stored_count = table.find_copies(layer.as_bytes(), placement).count;
        if stored_count < MAX_STORED_COPIES {
            return stored_count as u64;
        }
        stored_count as u64 + RepeatKey::new(layer_index, placement).get_count(layers)
    })
}
