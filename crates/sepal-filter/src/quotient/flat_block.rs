//! A block's segments in one array: the form in which a block is resized, split, stored and validated.

#![expect(clippy::inline_always, reason = "the loops must be compiled with their caller's target features")]

use std::ops::Range;

use bytes::BufMut;

use super::bits::{ReadBits, copy_bits, set_bits};
use super::segment::{QUOTIENT_COUNT, SlotFormat};
use crate::cpu::run_accelerated;
use crate::error::Error;
use crate::field_reader::FieldReader;

/// The limit on a block's entries, per segment. It is three times the highest load that random hashes produce, and keeps
/// a unit's index within 16 bits. No split can exceed it, since a split at most doubles the entries with the segments.
pub(super) const MAX_MEAN_LOAD: usize = 192;
/// The functions that write bits may touch this many words past their last bit.
const PADDING_WORDS: usize = 2;

#[derive(Clone, Copy)]
pub(super) struct SegmentExtent {
    pub anchor: usize,
    pub entry_count: usize,
}

impl SegmentExtent {
    #[inline(always)]
    fn get_units(self, format: SlotFormat) -> Range<usize> {
        self.anchor - self.entry_count..self.anchor + format.count_bitmap_units(self.entry_count)
    }
}

#[derive(Default)]
pub(super) struct FlatBlock {
    pub words: Vec<u64>,
    /// In ascending order. There may be free units between them.
    pub segments: Vec<SegmentExtent>,
}

impl FlatBlock {
    pub fn create_empty(format: SlotFormat, segment_count: usize) -> Self {
        let mut block = Self::default();
        for _ in 0..segment_count {
            block.push_segment(format, &[]);
        }
        block
    }

    pub fn count_entries(&self) -> usize {
        self.segments.iter().map(|segment| segment.entry_count).sum()
    }

    /// The index of the unit after the last segment.
    #[inline(always)]
    fn find_end(&self, format: SlotFormat) -> usize {
        self.segments.last().map_or(0, |segment| segment.get_units(format).end)
    }

    /// Appends a segment with `entries`, which are quotients in ascending order with their slots.
    #[inline(always)]
    fn push_segment(&mut self, format: SlotFormat, entries: &[(usize, u64)]) {
        let entry_count = entries.len();
        let segment = SegmentExtent { anchor: self.find_end(format) + entry_count, entry_count };
        self.segments.push(segment);
        self.words.resize(self.find_end(format) * format.width / 64 + PADDING_WORDS, 0);
        let bitmap_position = segment.anchor * format.width;
        let bitmap_len = QUOTIENT_COUNT + entry_count;
        for offset in (0..bitmap_len).step_by(64) {
            set_bits(
                &mut self.words,
                bitmap_position + offset,
                u64::MAX >> (64 - (bitmap_len - offset).min(64)),
            );
        }
        for (index, &(quotient, slot)) in entries.iter().enumerate() {
            let zero_position = bitmap_position + quotient + index;
            self.words[zero_position / 64] ^= 1 << (zero_position % 64);
            set_bits(&mut self.words, bitmap_position - (index + 1) * format.width, slot);
        }
    }

    /// A copy with `bit_count` bits, whose free units are spread evenly between the segments. Without a `bit_count`, the
    /// copy has no free units.
    pub fn respace(&self, format: SlotFormat, bit_count: Option<usize>) -> Self {
        run_accelerated(
            #[inline(always)]
            || {
                let used_units: usize =
                    self.segments.iter().map(|segment| segment.get_units(format).len()).sum();
                let bit_count = bit_count.unwrap_or(used_units * format.width);
                let free_units = bit_count / format.width - used_units;
                let mut words = vec![0; bit_count / 64 + PADDING_WORDS];
                let mut segments = Vec::with_capacity(self.segments.len());
                let mut copied_units = 0;
                for (index, segment) in self.segments.iter().enumerate() {
                    let units = segment.get_units(format);
                    // A segment grows mostly downwards, so each has its share of free units below it.
                    let start = copied_units + (((index + 1) * free_units) >> self.segments.len().ilog2());
                    let bits = units.start * format.width..units.end * format.width;
                    copy_bits(&self.words, bits, &mut words, start * format.width);
                    segments.push(SegmentExtent { anchor: start + segment.entry_count, ..*segment });
                    copied_units += units.len();
                }
                Self { words, segments }
            },
        )
    }

    /// Divides each segment by the first bit of its fingerprints, which they lose. A void entry goes to both halves.
    /// With one output, the halves of each segment follow each other. With two, each output gets one half.
    pub fn split<const OUTPUT_COUNT: usize>(&self, format: SlotFormat) -> [Self; OUTPUT_COUNT] {
        let mut outputs: [Self; OUTPUT_COUNT] = std::array::from_fn(|_| Self {
            words: Vec::with_capacity(self.words.len()),
            segments: Vec::with_capacity(self.segments.len()),
        });
        let max_entry_count = self.segments.iter().map(|segment| segment.entry_count).max().unwrap_or(0);
        let mut halves = [(); 2].map(|()| vec![(0, 0); max_entry_count]);
        run_accelerated(
            #[inline(always)]
            || {
                for &segment in &self.segments {
                    let lens = self.divide_segment(format, segment, &mut halves);
                    for (index, (half, len)) in halves.iter().zip(lens).enumerate() {
                        outputs[index % OUTPUT_COUNT].push_segment(format, &half[..len]);
                    }
                }
            },
        );
        outputs
    }

    /// Writes the entries of each half of `segment` to `halves`, and returns their numbers.
    #[inline(always)]
    fn divide_segment(
        &self,
        format: SlotFormat,
        segment: SegmentExtent,
        [lower_half, upper_half]: &mut [Vec<(usize, u64)>; 2],
    ) -> [usize; 2] {
        let void_slot = format.void_slot();
        let (mut lower_len, mut upper_len) = (0, 0);
        let mut bitmap_offset = 0;
        let mut zeros = !self.words.read_bits(segment.anchor * format.width);
        for index in 0..segment.entry_count {
            while zeros == 0 {
                bitmap_offset += 64;
                zeros = !self.words.read_bits(segment.anchor * format.width + bitmap_offset);
            }
            let quotient = bitmap_offset + zeros.trailing_zeros() as usize - index;
            zeros &= zeros - 1;
            let slot = format.read_unit(self.words.as_slice(), segment.anchor - 1 - index);
            let entry = (quotient, if slot == void_slot { slot } else { (slot & !void_slot) << 1 });
            // The half is unpredictable, so both get the entry and only their lengths depend on it.
            lower_half[lower_len] = entry;
            upper_half[upper_len] = entry;
            lower_len += usize::from(slot <= void_slot);
            upper_len += usize::from(slot >= void_slot);
        }
        [lower_len, upper_len]
    }

    /// Appends the entry count of each segment, and then the segments without free units, up to an entire word.
    pub fn encode(&self, format: SlotFormat, output: &mut Vec<u8>) {
        let packed = self.respace(format, None);
        for segment in &packed.segments {
            output.put_u16_le(segment.entry_count as u16);
        }
        let word_count = (packed.find_end(format) * format.width).div_ceil(64);
        output.extend(packed.words[..word_count].iter().flat_map(|word| word.to_le_bytes()));
    }

    /// Decodes and validates a block of `segment_count` segments. It allocates no more than it has read.
    pub fn decode(format: SlotFormat, segment_count: usize, reader: &mut FieldReader) -> Result<Self, Error> {
        let mut block = Self::default();
        for _ in 0..segment_count {
            let entry_count = reader.read_u16()?.into();
            block.segments.push(SegmentExtent { anchor: block.find_end(format) + entry_count, entry_count });
        }
        if block.count_entries() > MAX_MEAN_LOAD * segment_count {
            return Err(Error::Malformed("a block of a quotient layer has too many entries"));
        }
        let bytes = reader.read_bytes((block.find_end(format) * format.width).div_ceil(64) * 8)?;
        block.words = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
        if !block.segments.iter().all(|&segment| block.is_valid_segment(format, segment)) {
            return Err(Error::Malformed(
                "a segment of a quotient layer has an invalid bitmap or an empty slot",
            ));
        }
        Ok(block)
    }

    /// Whether the bitmap has one 1 per quotient and ends with the last of them, and every slot has its marker.
    fn is_valid_segment(&self, format: SlotFormat, segment: SegmentExtent) -> bool {
        let words = self.words.as_slice();
        let count_ones = |range: Range<usize>| -> usize {
            let read_word =
                |position: usize| words.read_bits(position) << (64 - (range.end - position).min(64));
            range.clone().step_by(64).map(|position| read_word(position).count_ones() as usize).sum()
        };
        let units = segment.get_units(format);
        let bitmap_start = segment.anchor * format.width;
        let bitmap_end = bitmap_start + QUOTIENT_COUNT + segment.entry_count;
        count_ones(bitmap_start..bitmap_end) == QUOTIENT_COUNT
            && words.read_bits(bitmap_end - 1) & 1 == 1
            && count_ones(bitmap_end..units.end * format.width) == 0
            && !format.contains_zero(words, units.start..segment.anchor, |slots| slots)
    }
}
