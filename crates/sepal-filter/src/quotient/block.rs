//! A block: up to 256 segments in one string of bits, with free units between them. Free units are zero.
//!
//! An insertion uses the free unit next to its segment. If there is none, it shifts the segments between there and the
//! nearest free unit. A block's size depends only on its number of entries, and always leaves some units free.

#![expect(clippy::inline_always, reason = "the probing loops must be free of calls")]

use std::ops::Range;

use super::address::Address;
use super::bits::Pages;
use super::flat_block::{FlatBlock, MAX_MEAN_LOAD, SegmentExtent};
use super::layout::MAX_SEGMENT_BITS;
use super::segment::{QUOTIENT_COUNT, SlotFormat, count_entries, find_run};
use crate::cpu::{Instructions, prefetch, run_with_instructions};
use crate::error::Error;

/// A block has at least one free unit per this many entries. With fewer, insertions would shift more segments.
const ENTRIES_PER_FREE_UNIT: usize = 64;
/// An insertion may need one unit for its slot and one for the bitmap.
const MAX_UNITS_PER_INSERTION: usize = 2;
/// A block with fewer segments grows in the same steps as one with this many.
const MIN_STEP_SEGMENTS: usize = 32;
const CACHE_LINE_BITS: usize = 512;

/// The default has no entries, and allocates nothing.
#[derive(Default)]
pub(super) struct Block {
    pages: Pages,
    anchors: Box<[u16]>,
    entry_count: u32,
    /// The number of entries that the current pages are sized for.
    capacity: u32,
}

/// The size of a block.
#[derive(Clone, Copy)]
pub(super) struct BlockSize {
    bit_count: usize,
    segment_count: usize,
    capacity: usize,
}

impl BlockSize {
    pub fn for_entries(format: SlotFormat, segment_count: usize, entry_count: usize) -> Self {
        // Rounding a bitmap up to entire units costs less than one unit.
        let fixed_bits =
            segment_count * (QUOTIENT_COUNT + format.width) + MAX_UNITS_PER_INSERTION * format.width;
        let group_bits = ENTRIES_PER_FREE_UNIT * (format.width + 1) + format.width;
        let required_bits = fixed_bits + (entry_count * group_bits).div_ceil(ENTRIES_PER_FREE_UNIT);
        // Growing copies the block, so a step covers about two insertions per segment.
        let step_bits = segment_count.max(MIN_STEP_SEGMENTS) * 2 * format.width.next_multiple_of(16);
        let bit_count = required_bits.next_multiple_of(step_bits);
        let capacity = (bit_count - fixed_bits) * ENTRIES_PER_FREE_UNIT / group_bits;
        Self { bit_count, segment_count, capacity: capacity.min(MAX_MEAN_LOAD * segment_count) }
    }

    pub fn byte_count(self) -> usize {
        Pages::compute_byte_count(self.bit_count) + self.segment_count * size_of::<u16>()
    }
}

impl Block {
    /// A block with the entries of `flat_block`, that is sized for `added_count` more.
    pub fn from_flat(format: SlotFormat, flat_block: &FlatBlock, added_count: usize) -> Result<Self, Error> {
        let entry_count = flat_block.count_entries();
        if entry_count + added_count == 0 {
            return Ok(Self::default());
        }
        let size = BlockSize::for_entries(format, flat_block.segments.len(), entry_count + added_count);
        let respaced = flat_block.respace(format, Some(size.bit_count));
        Ok(Self {
            pages: Pages::from_words(&respaced.words[..size.bit_count / 64])?,
            anchors: respaced.segments.iter().map(|segment| segment.anchor as u16).collect(),
            entry_count: entry_count as u32,
            capacity: size.capacity as u32,
        })
    }

    pub fn to_flat(&self, format: SlotFormat, segment_count: usize) -> FlatBlock {
        if self.anchors.is_empty() {
            return FlatBlock::create_empty(format, segment_count);
        }
        let words = self.pages.to_words();
        let mut segments = Vec::with_capacity(segment_count);
        run_with_instructions(
            #[inline(always)]
            |instructions| {
                for anchor in self.anchors.iter().copied().map(usize::from) {
                    let entry_count = count_entries(words.as_slice(), anchor * format.width, instructions);
                    segments.push(SegmentExtent { anchor, entry_count });
                }
            },
        );
        FlatBlock { words, segments }
    }

    #[inline(always)]
    pub fn entry_count(&self) -> usize {
        self.entry_count as usize
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.entry_count >= self.capacity
    }

    /// The memory that the block has allocated.
    pub fn byte_count(&self) -> usize {
        Pages::compute_byte_count(self.pages.count_bits()) + size_of_val(&*self.anchors)
    }

    /// Starts loading what [`prefetch_segment`](Self::prefetch_segment) reads.
    #[inline(always)]
    pub fn prefetch_anchor(&self, address: Address) {
        let segment_index = usize::from(address.segment_index);
        prefetch(&self.anchors, segment_index);
        // Segments have similar sizes, so this is nearly always the right cache line.
        self.pages.prefetch_pointer((segment_index * self.pages.page_count()) >> MAX_SEGMENT_BITS);
    }

    /// Starts loading the bitmap, and the `LINE_COUNT` cache lines below it.
    #[inline(always)]
    pub fn prefetch_segment<const LINE_COUNT: usize>(&self, format: SlotFormat, address: Address) {
        let Some(&anchor) = self.anchors.get(usize::from(address.segment_index)) else { return };
        let bitmap_end = usize::from(anchor) * format.width + 63;
        for line_index in 0..=LINE_COUNT {
            self.pages.prefetch_bit(bitmap_end.wrapping_sub(line_index * CACHE_LINE_BITS));
        }
    }

    /// The units that hold the entries of the quotient at `address`.
    #[inline(always)]
    pub fn find_run(&self, format: SlotFormat, address: Address, instructions: Instructions) -> Range<usize> {
        let Some(&anchor) = self.anchors.get(usize::from(address.segment_index)) else { return 0..0 };
        let anchor = usize::from(anchor);
        let run = find_run(&self.pages, anchor * format.width, address.quotient.into(), instructions);
        anchor - run.end..anchor - run.start
    }

    #[inline(always)]
    pub fn run_contains(&self, format: SlotFormat, run: Range<usize>, slot: u64) -> bool {
        format.contains_prefix(&self.pages, run, slot)
    }

    /// Inserts an entry below the `run` of its quotient. The block must not be [full](Self::is_full).
    #[inline(always)]
    pub fn insert(
        &mut self,
        format: SlotFormat,
        address: Address,
        run: Range<usize>,
        instructions: Instructions,
    ) {
        let segment_index = usize::from(address.segment_index);
        let index = self.get_anchor(segment_index) - run.start;
        let width = format.width;
        let entry_count = self.count_entries(format, segment_index, instructions);
        let bitmap_len = QUOTIENT_COUNT + entry_count;
        if (bitmap_len as u32).is_multiple_of(width as u32) {
            self.free_unit_below(format, segment_index + 1);
            // This is where the bitmap's last 1 will be. It keeps the next step from taking the unit.
            self.pages.set_bit(self.get_anchor(segment_index) * width + bitmap_len);
        }
        if !self.is_free_below(format, self.get_anchor(segment_index) - entry_count) {
            self.free_unit_below(format, segment_index);
        }
        let anchor = self.get_anchor(segment_index);
        let bitmap_position = anchor * width;
        let zero_position = bitmap_position + usize::from(address.quotient) + index;
        self.pages.shift_up(zero_position..bitmap_position + bitmap_len + 1, 1);
        self.pages.shift_down(
            (anchor - entry_count - 1) * width..(anchor - index) * width,
            width,
            address.slot,
        );
        self.entry_count += 1;
    }

    #[inline(always)]
    fn get_anchor(&self, segment_index: usize) -> usize {
        self.anchors[segment_index].into()
    }

    #[inline(always)]
    fn count_entries(&self, format: SlotFormat, segment_index: usize, instructions: Instructions) -> usize {
        let position = self.get_anchor(segment_index) * format.width;
        count_entries(&self.pages, position, instructions)
    }

    #[inline(always)]
    fn is_free_below(&self, format: SlotFormat, unit_index: usize) -> bool {
        unit_index > 0 && format.read_unit(&self.pages, unit_index - 1) == 0
    }

    /// The first unit of a segment. For the index after the last segment, it is the end of the block.
    #[inline(always)]
    fn find_start(&self, format: SlotFormat, segment_index: usize, instructions: Instructions) -> usize {
        if segment_index == self.anchors.len() {
            return self.pages.count_bits() / format.width;
        }
        self.get_anchor(segment_index) - self.count_entries(format, segment_index, instructions)
    }

    /// Makes the unit below the [start](Self::find_start) of a segment free, by moving the nearest free unit there.
    #[inline(never)]
    fn free_unit_below(&mut self, format: SlotFormat, segment_index: usize) {
        run_with_instructions(
            #[inline(always)]
            |instructions| {
                let start = self.find_start(format, segment_index, instructions);
                if self.is_free_below(format, start) {
                    return;
                }
                for step in 2..=2 * self.anchors.len() + 1 {
                    let distance = step / 2;
                    let donor_index = if step % 2 == 0 {
                        segment_index.wrapping_sub(distance)
                    } else {
                        segment_index + distance
                    };
                    if donor_index > self.anchors.len() {
                        continue;
                    }
                    let donor_start = self.find_start(format, donor_index, instructions);
                    if !self.is_free_below(format, donor_start) {
                        continue;
                    }
                    return if donor_index < segment_index {
                        self.move_segments_down(format, donor_index..segment_index, donor_start - 1..start);
                    } else {
                        self.move_segments_up(format, segment_index..donor_index, start..donor_start);
                    };
                }
                unreachable!("a block that is not full has free units");
            },
        );
    }

    /// `units` covers `segments`, and the free unit below them.
    #[inline(always)]
    fn move_segments_down(&mut self, format: SlotFormat, segments: Range<usize>, units: Range<usize>) {
        self.pages.shift_down(units.start * format.width..units.end * format.width, format.width, 0);
        self.anchors[segments].iter_mut().for_each(|anchor| *anchor -= 1);
    }

    /// `units` covers `segments`, and the free unit above them.
    #[inline(always)]
    fn move_segments_up(&mut self, format: SlotFormat, segments: Range<usize>, units: Range<usize>) {
        self.pages.shift_up(units.start * format.width..units.end * format.width, format.width);
        self.anchors[segments].iter_mut().for_each(|anchor| *anchor += 1);
    }
}
