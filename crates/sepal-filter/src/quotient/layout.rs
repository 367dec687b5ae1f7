//! The parameters of a quotient layer, and how its segments are grouped into blocks at each size.
//!
//! A layer starts as one block with one segment. That block doubles its segments until it has 256. From then on the
//! blocks split one at a time, in the order of their hash prefixes. Blocks are numbered like the nodes of a binary heap:
//! node `n` splits into `2n` and `2n + 1`, so a layer of `b` blocks has the nodes from `b` to `2b - 1`.

use std::ops::RangeInclusive;

use super::segment::QUOTIENT_COUNT;
use crate::limits::MAX_CAPACITY;

/// A block has up to `2^MAX_SEGMENT_BITS` segments.
pub(crate) const MAX_SEGMENT_BITS: u32 = 8;
/// Narrower slots would not fit the indexes of a block's units in 16 bits.
pub(crate) const SLOT_BITS_RANGE: RangeInclusive<u8> = 8..=63;
/// Halving the load has the same effect on the error rate as one more bit per slot, but costs more.
pub(crate) const SEGMENT_LOAD_RANGE: RangeInclusive<u8> = QUOTIENT_COUNT as u8 / 2..=QUOTIENT_COUNT as u8;
/// The size of the space of *positions*, which order the blocks by their hash prefixes for images and dumps. Every
/// block's position is a multiple of 64, like the offset of a line.
pub(crate) const POSITION_COUNT: u64 = 1 << 56;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QuotientLayout {
    /// A new entry's fingerprint has one bit less than this.
    pub slot_bits: u8,
    /// The layer grows when it has this many items per segment.
    pub segment_load: u8,
}

impl QuotientLayout {
    /// Returns `None` unless the layout is valid and a layer can have exactly `capacity`.
    pub fn find_geometry(self, capacity: u64) -> Option<Geometry> {
        let segment_load = u64::from(self.segment_load);
        if !SLOT_BITS_RANGE.contains(&self.slot_bits)
            || !SEGMENT_LOAD_RANGE.contains(&self.segment_load)
            || !(segment_load..=MAX_CAPACITY).contains(&capacity)
        {
            return None;
        }
        let segment_bits = (capacity / segment_load).ilog2().min(MAX_SEGMENT_BITS);
        let geometry = Geometry { segment_bits, block_count: (capacity / segment_load) >> segment_bits };
        (self.compute_capacity(geometry) == capacity).then_some(geometry)
    }

    /// The capacity can be one block ahead of the item count, and must stay within [`MAX_CAPACITY`] too.
    pub fn compute_max_item_count(self) -> u64 {
        MAX_CAPACITY - (u64::from(self.segment_load) << MAX_SEGMENT_BITS)
    }

    #[inline]
    pub fn compute_capacity(self, geometry: Geometry) -> u64 {
        u64::from(self.segment_load) * geometry.count_segments()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Geometry {
    /// Each block has `2^segment_bits` segments.
    pub segment_bits: u32,
    pub block_count: u64,
}

impl Geometry {
    #[inline]
    pub fn count_segments(self) -> u64 {
        self.block_count << self.segment_bits
    }

    /// The number of times that the number of segments has doubled.
    pub fn count_doublings(self) -> u32 {
        self.count_segments().ilog2()
    }

    /// The node of the block that covers the hash `prefix`, whose first bit is the word's highest, and the node's depth.
    #[inline]
    pub(super) fn find_node(self, prefix: u64) -> (u64, u32) {
        let child_depth = (self.block_count | 1).ilog2() + 1;
        let child = (1 << 63 | prefix >> 1) >> (63 - child_depth);
        let is_unsplit = u32::from(child >= 2 * self.block_count);
        (child >> is_unsplit, child_depth - is_unsplit)
    }

    /// The index of the block that covers `position`, and the position at which the next block starts.
    pub(super) fn locate_position(self, position: u64) -> (usize, u64) {
        let (node, depth) = self.find_node(position << (64 - POSITION_COUNT.ilog2()));
        let end = ((node + 1) << (POSITION_COUNT.ilog2() - depth)) - POSITION_COUNT;
        ((node - self.block_count) as usize, end)
    }
}
