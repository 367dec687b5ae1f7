//! Strings of bits, in one array or in pages. Bit `i` is bit `i % 64` of word `i / 64`.

#![expect(clippy::inline_always, reason = "the probing loops must be free of calls")]

use std::ops::Range;

use crate::cpu::prefetch;
use crate::error::Error;

const PAGE_WORDS: usize = 128;
const PAGE_BITS: usize = PAGE_WORDS * 64;

/// Only a block's last page may have fewer than [`PAGE_WORDS`].
type Page = Box<[u64]>;

/// A word whose lowest `bit_count` bits are set. `bit_count` must be below 64.
#[inline(always)]
pub(super) fn create_low_mask(bit_count: usize) -> u64 {
    !(u64::MAX << bit_count)
}

pub(super) trait ReadBits {
    /// Returns 0 past the end.
    fn read_word(&self, index: usize) -> u64;

    /// The 64 bits from `position` on.
    #[inline(always)]
    fn read_bits(&self, position: usize) -> u64 {
        join_words(self.read_word(position / 64), self.read_word(position / 64 + 1), position % 64)
    }
}

/// The 64 bits from bit `shift` of `low` on, which continue in `high`.
#[inline(always)]
fn join_words(low: u64, high: u64, shift: usize) -> u64 {
    ((u128::from(high) << 64 | u128::from(low)) >> (shift % 64)) as u64
}

impl ReadBits for [u64] {
    #[inline(always)]
    fn read_word(&self, index: usize) -> u64 {
        self.get(index).copied().unwrap_or(0)
    }
}

/// Sets the bits of `value` from `position` on. `words` must extend one word past that position.
#[inline(always)]
pub(super) fn set_bits(words: &mut [u64], position: usize, value: u64) {
    let shifted = u128::from(value) << (position % 64);
    words[position / 64] |= shifted as u64;
    words[position / 64 + 1] |= (shifted >> 64) as u64;
}

/// Copies the bits in `range` of `source` to `position` in `target`, which must be zero from there on.
#[inline(always)]
pub(super) fn copy_bits(source: &[u64], range: Range<usize>, target: &mut [u64], position: usize) {
    let head_len = range.len().min(position.wrapping_neg() % 64);
    target[position / 64] |= (source.read_bits(range.start) & create_low_mask(head_len)) << (position % 64);
    let body = range.start + head_len..range.end;
    let target = &mut target[position.div_ceil(64)..];
    let (whole_words, rest) = target.split_at_mut(body.len() / 64);
    for (index, word) in whole_words.iter_mut().enumerate() {
        *word = source.read_bits(body.start + index * 64);
    }
    let tail_len = body.len() % 64;
    rest[0] = source.read_bits(body.end - tail_len) & create_low_mask(tail_len);
}

/// Bits in separate allocations of equal size. Any allocator reuses those without waste, whereas it would round a
/// growing array up to its size classes and leave the earlier sizes fragmented.
#[derive(Default)]
pub(super) struct Pages(Box<[Page]>);

impl ReadBits for Pages {
    #[inline(always)]
    fn read_word(&self, index: usize) -> u64 {
        self.0.get(index / PAGE_WORDS).map_or(0, |page| page.read_word(index % PAGE_WORDS))
    }

    #[inline(always)]
    fn read_bits(&self, position: usize) -> u64 {
        let index = position / 64;
        let word_index = index % PAGE_WORDS;
        match self.0.get(index / PAGE_WORDS).and_then(|page| page.get(word_index..word_index + 2)) {
            Some(&[low, high]) => join_words(low, high, position % 64),
            _ => self.read_bits_at_page_end(position),
        }
    }
}

impl Pages {
    pub fn from_words(words: &[u64]) -> Result<Self, Error> {
        let mut pages = Vec::with_capacity(words.len().div_ceil(PAGE_WORDS));
        for content in words.chunks(PAGE_WORDS) {
            let mut page = Vec::new();
            page.try_reserve_exact(content.len())
                .map_err(|_| Error::OutOfMemory(size_of_val(content) as u64))?;
            page.extend_from_slice(content);
            pages.push(page.into());
        }
        Ok(Self(pages.into()))
    }

    pub fn to_words(&self) -> Vec<u64> {
        self.0.concat()
    }

    /// The memory of pages with `bit_count` bits, and of the pointers to them.
    pub fn compute_byte_count(bit_count: usize) -> usize {
        bit_count / 8 + bit_count.div_ceil(PAGE_BITS) * size_of::<Page>()
    }

    #[inline(always)]
    pub fn count_bits(&self) -> usize {
        self.0.last().map_or(0, |last_page| (self.0.len() - 1) * PAGE_BITS + last_page.len() * 64)
    }

    #[cold]
    fn read_bits_at_page_end(&self, position: usize) -> u64 {
        join_words(self.read_word(position / 64), self.read_word(position / 64 + 1), position % 64)
    }

    #[inline(always)]
    pub fn page_count(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub fn prefetch_pointer(&self, page_index: usize) {
        prefetch(&self.0, page_index);
    }

    /// A `position` that is out of bounds is harmless.
    #[inline(always)]
    pub fn prefetch_bit(&self, position: usize) {
        if let Some(page) = self.0.get(position / PAGE_BITS) {
            prefetch(page, position / 64 % PAGE_WORDS);
        }
    }

    #[inline(always)]
    fn get_word_mut(&mut self, index: usize) -> &mut u64 {
        &mut self.0[index / PAGE_WORDS][index % PAGE_WORDS]
    }

    #[inline(always)]
    pub fn set_bit(&mut self, position: usize) {
        *self.get_word_mut(position / 64) |= 1 << (position % 64);
    }

    /// Moves the bits of `range` down by `distance`, which is below 64, and puts `value` in the highest `distance` bits.
    /// The lowest bits of `range` are overwritten.
    #[inline(always)]
    pub fn shift_down(&mut self, range: Range<usize>, distance: usize, value: u64) {
        let (first_index, last_index) = (range.start / 64, (range.end - 1) / 64);
        let low_mask = create_low_mask(range.start % 64);
        let low_bits = self.read_word(first_index) & low_mask;
        let high_mask = u64::MAX << 1 << ((range.end - 1) % 64);
        let extension = u128::from(value) << ((range.end - 1) % 64 + 1);

        let last_word = self.get_word_mut(last_index);
        let mut carry = *last_word & !high_mask | extension as u64;
        *last_word = *last_word & high_mask | join_words(carry, (extension >> 64) as u64, distance);
        for index in (first_index..last_index).rev() {
            let word = self.get_word_mut(index);
            (*word, carry) = (join_words(*word, carry, distance), *word);
        }
        let first_word = self.get_word_mut(first_index);
        *first_word = *first_word & !low_mask | low_bits;
    }

    /// Moves the bits of `range` up by `distance`, which is from 1 to 63, and clears the lowest `distance` bits. The
    /// highest bits of `range` are overwritten.
    #[inline(always)]
    pub fn shift_up(&mut self, range: Range<usize>, distance: usize) {
        let (first_index, last_index) = (range.start / 64, (range.end - 1) / 64);
        let low_mask = create_low_mask(range.start % 64);
        let high_mask = u64::MAX << 1 << ((range.end - 1) % 64);
        let high_bits = self.read_word(last_index) & high_mask;

        let first_word = self.get_word_mut(first_index);
        let mut carry = *first_word & !low_mask;
        *first_word = *first_word & low_mask | carry << distance;
        for index in first_index + 1..=last_index {
            let word = self.get_word_mut(index);
            (*word, carry) = (join_words(carry, *word, 64 - distance), *word);
        }
        let last_word = self.get_word_mut(last_index);
        *last_word = *last_word & !high_mask | high_bits;
    }
}
