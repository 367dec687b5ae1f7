//! Reads and writes of lines and bytes in an array of atomic words.
//!
//! Every access is relaxed and covers one word, so a reader can see a wider write partly done. A write loads and then
//! stores, which is correct because only one thread writes.

#![expect(clippy::inline_always, reason = "the probing loops must be free of calls")]

use std::borrow::Borrow;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::access::{ReadBytes, ReadLines, WriteBytes};
use super::lines::{LINE_WORDS, Line};
use crate::cpu::prefetch;

const WORD_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct AtomicCells<'a>(pub &'a [AtomicU64]);

impl<'a> AtomicCells<'a> {
    #[inline(always)]
    fn as_lines(self) -> &'a [[AtomicU64; LINE_WORDS as usize]] {
        self.0.as_chunks().0
    }

    #[inline(always)]
    fn load_line(self, index: usize) -> Line {
        bytemuck::cast(self.as_lines()[index].each_ref().map(|word| word.load(Relaxed)))
    }

    /// Applies `modify` to a copy of the line at `index`, and stores the result. Readers never see its intermediate
    /// values.
    #[inline(always)]
    pub fn update_line(self, index: usize, modify: impl FnOnce(&mut Line)) {
        let mut line = self.load_line(index);
        modify(&mut line);
        let values: [u64; LINE_WORDS as usize] = bytemuck::cast(line);
        for (word, value) in self.as_lines()[index].iter().zip(values) {
            word.store(value, Relaxed);
        }
    }

    /// Overwrites the cells at `offset`. Returns `None`, and writes nothing, if `bytes` would extend past the end.
    pub fn write_range(mut self, offset: usize, bytes: &[u8]) -> Option<()> {
        offset.checked_add(bytes.len()).filter(|&end| end <= self.0.len() * WORD_BYTES)?;
        let (words, remainder) = bytes.as_chunks::<WORD_BYTES>();
        for (index, &word) in words.iter().enumerate() {
            self.write_word(offset + index * WORD_BYTES, u64::from_le_bytes(word));
        }
        for (index, &byte) in remainder.iter().enumerate() {
            self.write_byte(offset + words.len() * WORD_BYTES + index, byte);
        }
        Some(())
    }

    #[inline(always)]
    fn load_word(self, index: usize) -> u64 {
        u64::from_le(self.0[index].load(Relaxed))
    }

    /// Replaces the bits in `mask` of the word at `index` with those of `value`.
    #[inline(always)]
    fn store_bits(self, index: usize, mask: u64, value: u64) {
        self.0[index].store((self.load_word(index) & !mask | value & mask).to_le(), Relaxed);
    }
}

/// The index of the word that contains the byte at `offset`, and the position of that byte's lowest bit.
#[inline(always)]
fn locate_byte(offset: usize) -> (usize, u32) {
    (offset / WORD_BYTES, (offset % WORD_BYTES * 8) as u32)
}

impl ReadLines for AtomicCells<'_> {
    #[inline(always)]
    fn line_count(self) -> usize {
        self.as_lines().len()
    }

    #[inline(always)]
    fn read_line(self, index: usize) -> impl Borrow<Line> {
        self.load_line(index)
    }

    #[inline(always)]
    fn prefetch_line(self, index: usize) {
        prefetch(self.as_lines(), index);
    }
}

impl ReadBytes for AtomicCells<'_> {
    #[inline(always)]
    fn read_byte(&self, offset: usize) -> u8 {
        let (index, shift) = locate_byte(offset);
        (self.load_word(index) >> shift) as u8
    }

    #[inline(always)]
    fn read_word(&self, offset: usize) -> u64 {
        let (index, shift) = locate_byte(offset);
        self.load_word(index) >> shift | self.load_word(offset.div_ceil(WORD_BYTES)).unbounded_shl(64 - shift)
    }

    #[inline(always)]
    fn prefetch_byte(&self, offset: usize) {
        prefetch(self.0, offset / WORD_BYTES);
    }
}

impl WriteBytes for AtomicCells<'_> {
    #[inline(always)]
    fn write_byte(&mut self, offset: usize, byte: u8) {
        let (index, shift) = locate_byte(offset);
        self.store_bits(index, 0xff << shift, u64::from(byte) << shift);
    }

    #[inline(always)]
    fn write_word(&mut self, offset: usize, word: u64) {
        let (index, shift) = locate_byte(offset);
        if shift == 0 {
            // Reading an untouched page before writing it would cost a second page fault.
            self.0[index].store(word.to_le(), Relaxed);
        } else {
            self.store_bits(index, u64::MAX << shift, word << shift);
            self.store_bits(index + 1, u64::MAX >> (64 - shift), word >> (64 - shift));
        }
    }
}
