//! A subset of a chunk's hashes, so that each algorithm across layers is written once for single items and batches.
//!
//! A [`BatchMask`] uses the batch kernels. A `bool` selects the only hash of a chunk of length 1 and uses the
//! single-item kernels, because setting up a batch costs several times as much as probing one item.

#![expect(clippy::inline_always, reason = "the single-item path must compile to straight-line code")]

use super::dispatch;
use crate::batch_mask::BatchMask;
use crate::bloom::Insertion;
use crate::hash::Hash;
use crate::layer::Layer;

/// A set of indexes into `hashes`. The default is empty.
pub(super) trait Selection: Copy + Default {
    /// The indexes below `len`.
    fn from_len(len: usize) -> Self;
    fn is_empty(&self) -> bool;
    fn difference(self, other: Self) -> Self;
    /// The indexes in ascending order.
    fn iter(&self) -> impl Iterator<Item = usize>;
    /// The subset that `layer` contains. `self` must not be empty.
    fn find_in_layer(self, layer: &Layer, hashes: &[Hash]) -> Self;
    /// Inserts the hashes into `layer` in order, and deselects them, until they have used `capacity_limit` or a
    /// block must grow. `self` must not be empty, and `capacity_limit` must be positive.
    fn insert_into_layer(
        &mut self,
        layer: &mut Layer,
        hashes: &[Hash],
        capacity_limit: i64,
    ) -> Insertion<Self>;

    /// The subset that none of `layers` contains.
    #[inline(always)]
    fn find_absent(mut self, layers: &[Layer], hashes: &[Hash]) -> Self {
        // The newest layer is the largest, and therefore the most likely to contain an item.
        for layer in layers.iter().rev() {
            if self.is_empty() {
                break;
            }
            self = self.difference(self.find_in_layer(layer, hashes));
        }
        self
    }

    /// The subset that none of `layers` contains, ignoring the layer at `excluded_index`, if there is one.
    #[inline(always)]
    fn find_absent_from_others(self, layers: &[Layer], excluded_index: usize, hashes: &[Hash]) -> Self {
        let newer_layers = layers.get(excluded_index + 1..).unwrap_or_default();
        self.find_absent(newer_layers, hashes).find_absent(&layers[..excluded_index], hashes)
    }
}

impl Selection for BatchMask {
    #[inline]
    fn from_len(len: usize) -> Self {
        BatchMask::from_len(len)
    }

    #[inline]
    fn is_empty(&self) -> bool {
        BatchMask::is_empty(self)
    }

    #[inline]
    fn difference(self, other: Self) -> Self {
        BatchMask::difference(self, other)
    }

    #[inline]
    fn iter(&self) -> impl Iterator<Item = usize> {
        BatchMask::iter(self)
    }

    #[inline]
    fn find_in_layer(self, layer: &Layer, hashes: &[Hash]) -> Self {
        dispatch::contains_batch(layer, hashes, self)
    }

    #[inline]
    fn insert_into_layer(
        &mut self,
        layer: &mut Layer,
        hashes: &[Hash],
        capacity_limit: i64,
    ) -> Insertion<Self> {
        dispatch::insert_batch(layer, hashes, self, capacity_limit)
    }
}

impl Selection for bool {
    #[inline(always)]
    fn from_len(len: usize) -> Self {
        len > 0
    }

    #[inline(always)]
    fn is_empty(&self) -> bool {
        !self
    }

    #[inline(always)]
    fn difference(self, other: Self) -> Self {
        self && !other
    }

    #[inline(always)]
    fn iter(&self) -> impl Iterator<Item = usize> {
        self.then_some(0).into_iter()
    }

    #[inline(always)]
    fn find_in_layer(self, layer: &Layer, hashes: &[Hash]) -> Self {
        dispatch::contains(layer, hashes[0])
    }

    #[inline(always)]
    fn insert_into_layer(
        &mut self,
        layer: &mut Layer,
        hashes: &[Hash],
        _capacity_limit: i64,
    ) -> Insertion<Self> {
        let insertion = dispatch::insert(layer, hashes[0]);
        *self = insertion.is_none();
        insertion.unwrap_or(Insertion { new_items: false, counted_items: false })
    }
}
