//! Maps a hash to its cells, and tests and sets the cells in one line.
//!
//! Probing an item takes one or more steps, each of which accesses one cache line.

#![expect(
    clippy::inline_always,
    reason = "these functions must be compiled with their caller's target features"
)]

use crate::hash::{GOLDEN_RATIO, Hash, generate_odd_constants, map_to_range};
use crate::layer::{
    BlockedLayout, CellType, LINE_BITS, Line, MAX_STEPS, ReadLines, get_counter, unpack_positions,
};

/// The line that one step accesses, and the packed positions of the item's cells in that line.
#[derive(Clone, Copy, Default)]
pub(super) struct ProbePosition {
    pub line_index: usize,
    pub cell_positions: u64,
}

impl ProbePosition {
    #[inline]
    pub fn prefetch_line(self, lines: impl ReadLines) -> Self {
        lines.prefetch_line(self.line_index);
        self
    }
}

/// Maps hashes to probe positions.
pub(super) trait Locator: Copy {
    const CELL_TYPE: CellType;
    fn step_count(self) -> usize;
    /// The number of cells per step.
    fn probe_count(self) -> u8;
    fn locate(self, hash: Hash, step: usize) -> ProbePosition;
}

/// Tests the cells of one line. Every implementation gives the same results.
pub(super) trait Matcher: Copy {
    fn new(probe_count: u8) -> Self;
    /// Whether all cells at `cell_positions` are nonzero.
    fn matches(self, cell_type: CellType, line: &Line, cell_positions: u64) -> bool;
}

const STEP_MULTIPLIERS: [u64; MAX_STEPS as usize] = generate_odd_constants();

/// Each step remixes the entire hash, so lines, cell positions and layers are independent of each other.
#[derive(Clone, Copy)]
pub(super) struct BlockedLocator<const CELL_TYPE: usize> {
    line_count: u64,
    salt: u64,
    step_count: u8,
    probe_count: u8,
}

impl<const CELL_TYPE: usize> BlockedLocator<CELL_TYPE> {
    pub fn new(line_count: u64, BlockedLayout { step_count, probe_count, salt, .. }: BlockedLayout) -> Self {
        Self { line_count, salt: GOLDEN_RATIO.wrapping_mul(salt.into()), step_count, probe_count }
    }
}

impl<const CELL_TYPE: usize> Locator for BlockedLocator<CELL_TYPE> {
    const CELL_TYPE: CellType = CellType::ALL[CELL_TYPE];

    fn step_count(self) -> usize {
        self.step_count.into()
    }

    fn probe_count(self) -> u8 {
        self.probe_count
    }

    #[inline]
    fn locate(self, hash: Hash, step: usize) -> ProbePosition {
        let mixed_hash = hash.remix(self.salt, STEP_MULTIPLIERS[step % STEP_MULTIPLIERS.len()]);
        ProbePosition {
            line_index: map_to_range(mixed_hash, self.line_count) as usize,
            cell_positions: Self::CELL_TYPE.derive_positions(mixed_hash),
        }
    }
}

/// A locator whose step and probe counts are compile-time constants, for the layouts of filters at a 1% error rate.
#[derive(Clone, Copy)]
pub(super) struct ConstLocator<L, const STEP_COUNT: usize, const PROBE_COUNT: u8>(pub L);

impl<L: Locator, const STEP_COUNT: usize, const PROBE_COUNT: u8> Locator
    for ConstLocator<L, STEP_COUNT, PROBE_COUNT>
{
    const CELL_TYPE: CellType = L::CELL_TYPE;

    fn step_count(self) -> usize {
        STEP_COUNT
    }

    fn probe_count(self) -> u8 {
        PROBE_COUNT
    }

    #[inline]
    fn locate(self, hash: Hash, step: usize) -> ProbePosition {
        self.0.locate(hash, step % STEP_COUNT)
    }
}

/// RedisBloom's double hashing: one bit per step, anywhere in the layer.
#[derive(Clone, Copy)]
pub(super) struct ClassicLocator {
    bit_count: u64,
    /// `2^64 / bit_count`, which replaces a division per probe with a multiplication.
    reciprocal: u64,
    step_count: u16,
}

impl ClassicLocator {
    pub fn new(bit_count: u64, step_count: u16) -> Self {
        Self { bit_count, reciprocal: u64::MAX / bit_count, step_count }
    }
}

impl Locator for ClassicLocator {
    const CELL_TYPE: CellType = CellType::Bit;

    fn step_count(self) -> usize {
        self.step_count.into()
    }

    fn probe_count(self) -> u8 {
        1
    }

    #[inline]
    fn locate(self, hash: Hash, step: usize) -> ProbePosition {
        let word = hash.low.wrapping_add(hash.high.wrapping_mul(step as u64));
        // The approximate quotient is at most 1 too low, so one conditional subtraction corrects the remainder.
        let remainder = word - map_to_range(word, self.reciprocal) * self.bit_count;
        let bit_index = remainder.min(remainder.wrapping_sub(self.bit_count));
        ProbePosition { line_index: (bit_index / LINE_BITS) as usize, cell_positions: bit_index % LINE_BITS }
    }
}

/// The word index and the bit mask of each position.
#[inline]
fn iter_bit_masks(cell_positions: u64, probe_count: u8) -> impl Iterator<Item = (usize, u64)> {
    unpack_positions(cell_positions, probe_count)
        .map(|position| (position / 64, (1u64 << (position % 64)).to_le()))
}

/// The matcher for any CPU.
#[derive(Clone, Copy)]
pub(super) struct PortableMatcher {
    probe_count: u8,
}

impl Matcher for PortableMatcher {
    fn new(probe_count: u8) -> Self {
        Self { probe_count }
    }

    #[inline]
    fn matches(self, cell_type: CellType, line: &Line, cell_positions: u64) -> bool {
        match cell_type {
            CellType::Counter => unpack_positions(cell_positions, self.probe_count)
                .fold(true, |is_match, position| is_match & (get_counter(line, position) != 0)),
            CellType::Bit | CellType::MarkedBit => {
                let words: &[u64; 8] = bytemuck::cast_ref(line);
                let masks = iter_bit_masks(cell_positions, self.probe_count);
                masks.fold(0, |missing_bits, (index, mask)| missing_bits | (mask & !words[index])) == 0
            }
        }
    }
}

/// Inserts an item into one line. Returns whether any of the item's cells was zero, and the increase in weight.
#[inline(always)]
pub(super) fn insert_into_line<L: Locator>(
    locator: L,
    matcher: impl Matcher,
    line: &mut Line,
    position: ProbePosition,
) -> (bool, i64) {
    if L::CELL_TYPE.is_weighted() {
        return L::CELL_TYPE.insert_weighted(line, position.cell_positions, locator.probe_count());
    }
    let was_present = matcher.matches(CellType::Bit, line, position.cell_positions);
    let words: &mut [u64; 8] = bytemuck::cast_mut(line);
    for (index, mask) in iter_bit_masks(position.cell_positions, locator.probe_count()) {
        words[index] |= mask;
    }
    (!was_present, 0)
}
