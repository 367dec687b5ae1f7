//! Routes each operation on one layer to the module that implements the layer's layout.
//!
//! The algorithms across layers use only these functions, so the layers of one filter may have different layouts.

#![expect(clippy::inline_always, reason = "a call per layer is a measurable part of a single-item operation")]

use super::quotient_layer;
use crate::batch_mask::BatchMask;
use crate::bloom::{self, Insertion};
use crate::cuckoo;
use crate::hash::Hash;
use crate::layer::{Layer, Layout};

/// Validation admits these layouts only in a cuckoo filter, which updates them through `cuckoo::Table`.
const NOT_A_BLOOM_LAYER: &str = "a Bloom filter has a cuckoo or repeats layer";

#[inline(always)]
pub(super) fn contains(layer: &Layer, hash: Hash) -> bool {
    match &layer.layout {
        Layout::Bloom(layout) => bloom::contains(layout, &*layer.lines, hash),
        Layout::Cuckoo(layout) => cuckoo::contains(*layout, layer, hash),
        Layout::Repeats => false,
        Layout::Quotient(_) => layer.lines.as_directory().is_some_and(|directory| directory.contains(hash)),
    }
}

/// The subset of `mask` whose hashes `layer` contains.
#[inline]
pub(super) fn contains_batch(layer: &Layer, hashes: &[Hash], mask: BatchMask) -> BatchMask {
    match &layer.layout {
        Layout::Bloom(layout) => bloom::contains_batch(layout, &*layer.lines, hashes, mask),
        Layout::Cuckoo(layout) => cuckoo::contains_batch(*layout, layer, hashes, mask),
        Layout::Repeats => BatchMask::default(),
        Layout::Quotient(_) => {
            layer.lines.as_directory().map_or_default(|directory| directory.contains_batch(hashes, mask))
        }
    }
}

/// An upper bound on the insertions of `hash` into `layers[layer_index]`, in a filter that supports counting.
pub(super) fn count(layers: &[Layer], layer_index: usize, hash: Hash) -> u64 {
    let layer = &layers[layer_index];
    match &layer.layout {
        Layout::Bloom(layout) => bloom::count(layout, &layer.lines, hash).into(),
        Layout::Cuckoo(layout) => cuckoo::count(*layout, layers, layer_index, hash),
        Layout::Repeats | Layout::Quotient(_) => 0,
    }
}

/// Inserts `hash` into a layer of a Bloom filter, regardless of the remaining capacity. Returns `None` if a block of
/// the layer must grow first.
#[inline(always)]
pub(super) fn insert(layer: &mut Layer, hash: Hash) -> Option<Insertion<bool>> {
    match &layer.layout {
        Layout::Bloom(layout) => Some(bloom::insert(layout, &mut layer.lines, &mut layer.counters, hash)),
        Layout::Quotient(_) => quotient_layer::insert(layer, hash),
        Layout::Cuckoo(_) | Layout::Repeats => unreachable!("{NOT_A_BLOOM_LAYER}"),
    }
}

/// Inserts the `pending` hashes into a layer of a Bloom filter, in order, until they have used `capacity_limit` or a
/// block must grow. Leaves the rest in `pending`.
#[inline]
pub(super) fn insert_batch(
    layer: &mut Layer,
    hashes: &[Hash],
    pending: &mut BatchMask,
    capacity_limit: i64,
) -> Insertion<BatchMask> {
    match &layer.layout {
        Layout::Bloom(layout) => bloom::insert_batch(
            layout,
            &mut layer.lines,
            &mut layer.counters,
            hashes,
            pending,
            capacity_limit,
        ),
        Layout::Quotient(_) => quotient_layer::insert_batch(layer, hashes, pending, capacity_limit),
        Layout::Cuckoo(_) | Layout::Repeats => unreachable!("{NOT_A_BLOOM_LAYER}"),
    }
}

/// Undoes one insertion of `hash` in a layer of a Bloom filter. Returns whether the layer changed.
pub(super) fn remove(layer: &mut Layer, hash: Hash) -> bool {
    match &layer.layout {
        Layout::Bloom(layout) => bloom::remove(layout, &mut layer.lines, &mut layer.counters, hash),
        Layout::Quotient(_) => false,
        Layout::Cuckoo(_) | Layout::Repeats => unreachable!("{NOT_A_BLOOM_LAYER}"),
    }
}

/// Applies the `payload` of a slots edit. Returns `None` if `payload` is invalid for `layer`.
pub(super) fn apply_slots_edit(layer: &mut Layer, payload: &[u8]) -> Option<()> {
    match layer.layout {
        Layout::Bloom(_) | Layout::Quotient(_) => None,
        Layout::Cuckoo(layout) => cuckoo::apply_table_edit(layout, &mut layer.lines, payload),
        Layout::Repeats => cuckoo::apply_repeats_edit(layer, payload),
    }
}
