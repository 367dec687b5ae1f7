//! The encoding of one segment: the entries of 32 quotients.
//!
//! ```text
//!   ... slot 2 | slot 1 | slot 0 | bitmap ...
//!                                ^ anchor
//! ```
//!
//! The bitmap runs upwards from the anchor. For each quotient in turn it has one 0 per entry and then a 1. The slots run
//! downwards from the anchor in the same order, so the entries of one quotient form a *run*. A slot holds a fingerprint
//! in its highest bits, then a 1 that marks the fingerprint's end, and then zeros.
//!
//! Positions in a block count *units*, which are as wide as a slot. A segment's first and last units are never zero.

#![expect(clippy::inline_always, reason = "the probing loops must be free of calls")]

use std::hint::select_unpredictable;
use std::ops::Range;

use super::bits::{ReadBits, create_low_mask};
use crate::cpu::Instructions;

pub(super) const QUOTIENT_BITS: u32 = 5;
pub(crate) const QUOTIENT_COUNT: usize = 1 << QUOTIENT_BITS;

/// The width of slots, with the constants that compare several of them at once.
#[derive(Clone, Copy)]
pub(super) struct SlotFormat {
    pub width: usize,
    /// The number of bits in the entire slots that fit in 63 bits.
    group_bits: usize,
    /// The lowest bit of each of those slots.
    low_bits: u64,
}

impl SlotFormat {
    pub fn new(slot_bits: u8) -> Self {
        let width = usize::from(slot_bits);
        let group_bits = 63 / width * width;
        Self { width, group_bits, low_bits: (0..group_bits).step_by(width).map(|shift| 1 << shift).sum() }
    }

    /// The slot of a fingerprint that has no bits left, and so matches everything in its quotient.
    #[inline(always)]
    pub fn void_slot(self) -> u64 {
        1 << (self.width - 1)
    }

    #[inline(always)]
    pub fn count_bitmap_units(self, entry_count: usize) -> usize {
        ((QUOTIENT_COUNT + entry_count) as u32).div_ceil(self.width as u32) as usize
    }

    #[inline(always)]
    pub fn read_unit(self, bits: &(impl ReadBits + ?Sized), unit_index: usize) -> u64 {
        bits.read_bits(unit_index * self.width) & create_low_mask(self.width)
    }

    /// Whether the fingerprint in any of the slots `unit_range` is a prefix of the one in `slot`.
    #[inline(always)]
    pub fn contains_prefix(self, bits: &impl ReadBits, unit_range: Range<usize>, slot: u64) -> bool {
        let query = slot * self.low_bits;
        self.contains_zero(bits, unit_range, |slots| {
            let markers_and_padding = slots ^ slots.wrapping_sub(self.low_bits);
            (slots ^ query) & !markers_and_padding
        })
    }

    /// Whether any of the slots `unit_range` is zero after `transform`, which gets one word of slots at a time.
    #[inline(always)]
    pub fn contains_zero(
        self,
        bits: &(impl ReadBits + ?Sized),
        unit_range: Range<usize>,
        transform: impl Fn(u64) -> u64,
    ) -> bool {
        let high_bits = self.low_bits << (self.width - 1);
        let mut position = unit_range.start * self.width;
        let mut remaining_bits = (unit_range.end - unit_range.start) * self.width;
        let mut zero_flags = 0;
        loop {
            let slots = transform(bits.read_bits(position));
            // A borrow can set the flag of a higher slot, but only if a lower slot is zero.
            let group_flags = slots.wrapping_sub(self.low_bits) & !slots & high_bits;
            if remaining_bits <= self.group_bits {
                return zero_flags | group_flags & create_low_mask(remaining_bits) != 0;
            }
            zero_flags |= group_flags;
            position += self.group_bits;
            remaining_bits -= self.group_bits;
        }
    }
}

/// The position after the 1 that precedes the run of `quotient`, relative to the valid bitmap at `position`, and the
/// bits of that word from there on.
#[inline(always)]
fn find_run_start(
    bits: &(impl ReadBits + ?Sized),
    position: usize,
    quotient: usize,
    instructions: Instructions,
) -> (usize, u64) {
    // An additional 1 in front gives the first quotient a predecessor.
    let mut word = bits.read_bits(position) << 1 | 1;
    let mut rank = quotient as u32;
    let mut offset = 0;
    while rank >= word.count_ones() {
        rank -= word.count_ones();
        offset += 64;
        word = bits.read_bits(position + offset - 1);
    }
    let bit_index = instructions.select_bit(word, rank);
    (offset + bit_index as usize, word >> 1 >> (bit_index % 64))
}

/// The number of entries in the valid bitmap at `position`.
#[inline(always)]
pub(super) fn count_entries(
    bits: &(impl ReadBits + ?Sized),
    position: usize,
    instructions: Instructions,
) -> usize {
    // A bitmap is about as likely to end in its second word as in its first, so a branch would often be mispredicted.
    let [first_word, second_word] = [bits.read_bits(position), bits.read_bits(position + 64)];
    let last_rank = QUOTIENT_COUNT as u32 - 1;
    let (word, rank, offset) = select_unpredictable(
        last_rank < first_word.count_ones(),
        (first_word, last_rank, 0),
        (second_word, last_rank.wrapping_sub(first_word.count_ones()), 64),
    );
    if rank < word.count_ones() {
        return (offset + instructions.select_bit(word, rank) - last_rank) as usize;
    }
    find_run_start(bits, position, QUOTIENT_COUNT, instructions).0 - QUOTIENT_COUNT
}

/// The indexes of the entries of `quotient`, in the valid bitmap at `position`.
#[inline(always)]
pub(super) fn find_run(
    bits: &impl ReadBits,
    position: usize,
    quotient: usize,
    instructions: Instructions,
) -> Range<usize> {
    let (start, mut word) = find_run_start(bits, position, quotient, instructions);
    let mut offset = start;
    if word == 0 {
        word = bits.read_bits(position + offset);
        while word == 0 {
            offset += 64;
            word = bits.read_bits(position + offset);
        }
    }
    start - quotient..offset + word.trailing_zeros() as usize - quotient
}
