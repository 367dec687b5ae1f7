//! The cells in a line of a blocked Bloom layer, and how an item is inserted into a line and removed from it.
//!
//! A change to a line depends only on that line, which lets a snapshot copy a layer slice by slice.
//!
//! Removals can leave cells set, so a layer that supports removal does not measure its fill in items. It sums the
//! *weights* of its lines instead. A line's weight is the probability that an absent item matches the line, so the
//! sum determines the layer's exact error rate.

#![expect(
    clippy::inline_always,
    reason = "these functions must be compiled with their caller's target features"
)]

use super::lines::{LINE_BITS, Line};
use crate::hash::{GOLDEN_RATIO, map_to_range};

/// The maximum number of cells that one item uses in one line: seven 9-bit positions fit in a word.
pub(crate) const MAX_PROBES: u8 = 7;
/// The weight of a line whose cells are all nonzero.
pub(crate) const FULL_WEIGHT: i64 = 1 << 21;
/// A counter saturates at this value and is never decremented again, because its true count is unknown.
pub(crate) const COUNTER_MAX: u8 = 15;
const POSITION_BITS: u32 = LINE_BITS.ilog2();
/// A line of marked bits has three lanes of bits and then one of marks. Mark `i` covers bit `i` of each lane.
const LANE_BYTES: usize = 16;
const MARKS_OFFSET: usize = 3 * LANE_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CellType {
    Bit,
    /// A 4-bit saturating counter.
    Counter,
    /// A bit that shares a collision mark with two others. The mark is set once any of the three is set twice.
    MarkedBit,
}

/// The bit positions that are packed in `positions`, nine bits each, lowest first.
#[inline(always)]
pub(crate) fn unpack_positions(positions: u64, probe_count: u8) -> impl Iterator<Item = usize> {
    (0..u32::from(probe_count))
        .map(move |probe| ((positions >> (probe * POSITION_BITS)) % LINE_BITS) as usize)
}

/// The value of the counter that contains bit `position`.
#[inline(always)]
pub(crate) fn get_counter(line: &Line, position: usize) -> u8 {
    line.0[position / 8] >> (position & 4) & COUNTER_MAX
}

impl CellType {
    /// Indexed by discriminant.
    pub const ALL: [Self; 3] = [Self::Bit, Self::Counter, Self::MarkedBit];

    pub const fn cells_per_line(self) -> usize {
        match self {
            Self::Bit => 512,
            Self::Counter => 128,
            Self::MarkedBit => 384,
        }
    }

    /// Whether a layer of these cells measures its remaining capacity in weight rather than in items.
    #[inline(always)]
    pub fn is_weighted(self) -> bool {
        match self {
            Self::Bit => false,
            Self::Counter | Self::MarkedBit => true,
        }
    }

    /// Derives seven packed positions from `mixed_hash`, each uniform over the line's cells.
    #[inline(always)]
    pub fn derive_positions(self, mixed_hash: u64) -> u64 {
        let positions = mixed_hash.wrapping_mul(GOLDEN_RATIO);
        match self {
            Self::Bit | Self::Counter => positions,
            Self::MarkedBit => {
                let digits = positions.rotate_left(32).wrapping_mul(GOLDEN_RATIO);
                let select_lanes =
                    |digits| LANE_TABLE[map_to_range(digits, LANE_TABLE.len() as u64) as usize];
                positions & LANE_OFFSET_MASK
                    | select_lanes(digits)
                    | select_lanes(digits.wrapping_mul(LANE_TABLE.len() as u64)) << (4 * POSITION_BITS)
            }
        }
    }

    #[inline(always)]
    pub fn count_nonzero_cells(self, line: &Line) -> usize {
        let words: &[u64; 8] = bytemuck::cast_ref(line);
        let count_ones = |word: u64| word.count_ones() as usize;
        match self {
            Self::Bit => words.iter().copied().map(count_ones).sum(),
            Self::MarkedBit => words[..MARKS_OFFSET / 8].iter().copied().map(count_ones).sum(),
            Self::Counter => {
                // Each nibble of `sums` counts the nonzero counters at that nibble's position in the eight words.
                let pairs = words.iter().map(|word| word | word >> 2);
                let sums: u64 = pairs.map(|pairs| (pairs | pairs >> 1) & 0x1111_1111_1111_1111).sum();
                let byte_sums = (sums & 0x0f0f_0f0f_0f0f_0f0f) + (sums >> 4 & 0x0f0f_0f0f_0f0f_0f0f);
                (byte_sums.wrapping_mul(0x0101_0101_0101_0101) >> 56) as usize
            }
        }
    }

    /// The weight of a line that has `nonzero_count` nonzero cells.
    #[inline(always)]
    pub fn get_weight(self, nonzero_count: usize, probe_count: u8) -> i64 {
        static BIT: [[u32; 513]; WEIGHT_ROWS] = build_weight_table();
        static COUNTER: [[u32; 129]; WEIGHT_ROWS] = build_weight_table();
        static MARKED_BIT: [[u32; 385]; WEIGHT_ROWS] = build_weight_table();
        let row = usize::from(probe_count) % WEIGHT_ROWS;
        i64::from(match self {
            Self::Bit => BIT[row][nonzero_count],
            Self::Counter => COUNTER[row][nonzero_count],
            Self::MarkedBit => MARKED_BIT[row][nonzero_count],
        })
    }

    /// Inserts an item into a line of counters or marked bits. Returns whether any of the item's cells was zero,
    /// and the increase in weight.
    #[inline(always)]
    pub fn insert_weighted(self, line: &mut Line, positions: u64, probe_count: u8) -> (bool, i64) {
        let nonzero_count = self.count_nonzero_cells(line);
        let mut set_count = 0;
        for position in unpack_positions(positions, probe_count) {
            let offset = position / 8;
            if self == Self::Counter {
                let old_byte = line.0[offset];
                let shift = position & 4;
                let count = old_byte >> shift & COUNTER_MAX;
                line.0[offset] = old_byte + (u8::from(count != COUNTER_MAX) << shift);
                set_count += usize::from(count == 0);
            } else {
                let bit = 1 << (position % 8);
                let collision = line.0[offset] & bit;
                line.0[offset] |= bit;
                line.0[MARKS_OFFSET + offset % LANE_BYTES] |= collision;
                set_count += usize::from(collision == 0);
            }
        }
        let new_weight = self.get_weight(nonzero_count + set_count, probe_count);
        (set_count > 0, new_weight - self.get_weight(nonzero_count, probe_count))
    }

    /// Undoes [`insert_weighted`](Self::insert_weighted) in the cells on which no other item can depend. Returns
    /// whether any cell changed, and the decrease in weight.
    #[inline(always)]
    pub fn remove_weighted(self, line: &mut Line, positions: u64, probe_count: u8) -> (bool, i64) {
        let nonzero_count = self.count_nonzero_cells(line);
        let mut cleared_count = 0;
        let mut has_changed = false;
        for position in unpack_positions(positions, probe_count) {
            let offset = position / 8;
            if self == Self::Counter {
                let count = get_counter(line, position);
                let can_decrement = count != 0 && count != COUNTER_MAX;
                line.0[offset] -= u8::from(can_decrement) << (position & 4);
                cleared_count += usize::from(count == 1);
                has_changed |= can_decrement;
            } else {
                let marks = line.0[MARKS_OFFSET + offset % LANE_BYTES];
                let unmarked_bit = line.0[offset] & !marks & 1 << (position % 8);
                line.0[offset] ^= unmarked_bit;
                cleared_count += usize::from(unmarked_bit != 0);
                has_changed |= unmarked_bit != 0;
            }
        }
        let old_weight = self.get_weight(nonzero_count, probe_count);
        (has_changed, old_weight - self.get_weight(nonzero_count - cleared_count, probe_count))
    }
}

const WEIGHT_ROWS: usize = MAX_PROBES as usize + 1;

/// The weights, rounded up, of a line of `LEN - 1` cells, indexed by probe count and by nonzero cell count.
const fn build_weight_table<const LEN: usize>() -> [[u32; LEN]; WEIGHT_ROWS] {
    let mut table = [[0; LEN]; WEIGHT_ROWS];
    let mut index = 0;
    while index < WEIGHT_ROWS * LEN {
        let probe_count = (index / LEN) as u32;
        let numerator = ((index % LEN) as u128).pow(probe_count) * FULL_WEIGHT as u128;
        table[index / LEN][index % LEN] = numerator.div_ceil((LEN as u128 - 1).pow(probe_count)) as u32;
        index += 1;
    }
    table
}

/// The low seven bits of each packed position, which select a bit within a lane.
const LANE_OFFSET_MASK: u64 = 0x7f * 0o1_001_001_001_001_001_001;

/// The lane bits of four packed positions: the base-3 digits of the index, lowest first.
static LANE_TABLE: [u64; 81] = {
    let mut table = [0; 81];
    let mut index = 0;
    while index < 81 * 4 {
        let number = index / 4;
        let digit = (index % 4) as u32;
        table[number] |= (number as u64 / 3u64.pow(digit) % 3) << (digit * POSITION_BITS + 7);
        index += 1;
    }
    table
};
