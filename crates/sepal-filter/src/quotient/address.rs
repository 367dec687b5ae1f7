//! Maps a hash to its position in a quotient layer.

#![expect(clippy::inline_always, reason = "the probing loops must be free of calls")]

use super::layout::{Geometry, MAX_SEGMENT_BITS};
use super::segment::QUOTIENT_BITS;
use crate::hash::Hash;

/// Where an item belongs, and the slot that would store it.
#[derive(Clone, Copy, Default)]
pub(super) struct Address {
    pub slot: u64,
    pub block_index: u32,
    pub segment_index: u8,
    pub quotient: u8,
}

/// A copy of what addresses depend on, which a loop can keep in registers. It is valid until the next split.
#[derive(Clone, Copy)]
pub(super) struct Locator {
    geometry: Geometry,
    slot_bits: usize,
}

impl Locator {
    #[inline(always)]
    pub fn new(geometry: Geometry, slot_bits: usize) -> Self {
        Self { geometry, slot_bits }
    }

    /// Consumes the bits of `hash` from the highest on: the quotient, the segment, the block, and then the fingerprint.
    #[inline(always)]
    pub fn locate(self, hash: Hash) -> Address {
        let Geometry { segment_bits, block_count } = self.geometry;
        let after_quotient = hash.low << QUOTIENT_BITS;
        let (node, depth) = self.geometry.find_node(after_quotient << segment_bits);
        let address_bits = QUOTIENT_BITS + segment_bits + depth;
        let fingerprint = hash.low << address_bits | hash.high >> (64 - address_bits);
        Address {
            slot: fingerprint >> (64 - self.slot_bits) | 1,
            block_index: (node - block_count) as u32,
            segment_index: (after_quotient >> (64 - MAX_SEGMENT_BITS) >> (MAX_SEGMENT_BITS - segment_bits))
                as u8,
            quotient: (hash.low >> (64 - QUOTIENT_BITS)) as u8,
        }
    }
}
