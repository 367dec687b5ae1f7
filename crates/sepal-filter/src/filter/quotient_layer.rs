//! Keeps a quotient layer's counters in step with its entries, and enlarges its blocks.
//!
//! An insertion never allocates. It stops instead, so that the filter's owner can account for the memory of a block.

use super::chain::Filter;
use crate::batch_mask::BatchMask;
use crate::bloom::Insertion;
use crate::error::Error;
use crate::hash::Hash;
use crate::layer::{LINE_BYTES, Layer, LayerCounters};
use crate::quotient::Directory;

const NOT_A_QUOTIENT_LAYER: Error = Error::Malformed("the layer that accepts items has no blocks");

/// The number of new items that the layer takes before it must split, or is full.
#[inline]
fn compute_item_limit(directory: &Directory, counters: &LayerCounters, capacity_limit: i64) -> u64 {
    directory.capacity().saturating_sub(counters.item_count).min(capacity_limit.max(0) as u64)
}

/// Returns `None` if `hash` needs the layer to grow first.
pub(super) fn insert(layer: &mut Layer, hash: Hash) -> Option<Insertion<bool>> {
    let directory = layer.lines.as_directory_mut()?;
    let is_new = directory.insert(hash, compute_item_limit(directory, &layer.counters, 1))?;
    layer.counters.record_insertions(is_new.into(), is_new.into());
    Some(Insertion { new_items: is_new, counted_items: is_new })
}

pub(super) fn insert_batch(
    layer: &mut Layer,
    hashes: &[Hash],
    pending: &mut BatchMask,
    capacity_limit: i64,
) -> Insertion<BatchMask> {
    let new_items = layer.lines.as_directory_mut().map_or_default(|directory| {
        directory.insert_batch(
            hashes,
            pending,
            compute_item_limit(directory, &layer.counters, capacity_limit),
        )
    });
    layer.counters.record_insertions(new_items.len() as u64, new_items.len() as i64);
    Insertion { new_items, counted_items: new_items }
}

/// Inserts all `hashes`, of which there must be no more than a chunk, and grows the layer as needed.
pub(crate) fn replay_quotient_insertions(layer: &mut Layer, hashes: &[Hash]) -> Result<(), Error> {
    let mut pending = BatchMask::from_len(hashes.len());
    loop {
        insert_batch(layer, hashes, &mut pending, layer.counters.remaining_capacity);
        let Some(index) = pending.iter().next() else { return Ok(()) };
        if !layer.has_remaining_capacity() {
            return Err(Error::Capacity);
        }
        grow_layer(layer, hashes[index])?;
    }
}

fn grow_layer(layer: &mut Layer, hash: Hash) -> Result<(), Error> {
    layer.lines.as_directory_mut().ok_or(NOT_A_QUOTIENT_LAYER)?.grow(hash, layer.counters.item_count)
}

impl Filter {
    /// Whether the filter grows by enlarging blocks of its newest layer, rather than by adding layers.
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn has_quotient_layer(&self) -> bool {
        self.layers().last().is_some_and(|layer| layer.layout.is_quotient())
    }

    /// An upper bound on the memory that [`grow_block`](Self::grow_block) adds.
    #[doc(hidden)]
    pub fn estimate_block_growth(&self, hash: Hash) -> Result<u64, Error> {
        let layer = self.layers().iter().find(|layer| layer.has_remaining_capacity()).ok_or(Error::Full)?;
        let directory = layer.lines.as_directory().ok_or(NOT_A_QUOTIENT_LAYER)?;
        Ok(directory.estimate_growth_bytes(hash, layer.counters.item_count)? + LINE_BYTES)
    }

    /// Makes room for `hash`, at which an insertion has stopped with `GrowthReason::Block`. Replay grows the layer in the
    /// same way, so this needs no edit.
    #[doc(hidden)]
    pub fn grow_block(&mut self, hash: Hash) -> Result<(), Error> {
        grow_layer(
            self.layers_mut().iter_mut().find(|layer| layer.has_remaining_capacity()).ok_or(Error::Full)?,
            hash,
        )
    }
}
