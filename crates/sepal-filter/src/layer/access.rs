//! Access to a layer's cells, so that probing is written once for plain memory and for
//! [`AtomicCells`](super::AtomicCells).

#![expect(clippy::inline_always, reason = "the probing loops must be free of calls")]

use std::borrow::Borrow;

use super::lines::Line;
use crate::cpu::prefetch;

/// Cells that a Bloom layer reads one line at a time.
pub(crate) trait ReadLines: Copy {
    fn line_count(self) -> usize;
    fn read_line(self, index: usize) -> impl Borrow<Line>;
    fn prefetch_line(self, index: usize);
}

/// Cells that a cuckoo table reads at any byte offset.
pub(crate) trait ReadBytes {
    fn read_byte(&self, offset: usize) -> u8;
    /// Reads eight bytes as a little-endian integer.
    fn read_word(&self, offset: usize) -> u64;
    fn prefetch_byte(&self, offset: usize);
}

pub(crate) trait WriteBytes: ReadBytes {
    fn write_byte(&mut self, offset: usize, byte: u8);
    /// Writes eight bytes in little-endian order.
    fn write_word(&mut self, offset: usize, word: u64);
}

impl ReadLines for &[Line] {
    #[inline(always)]
    fn line_count(self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn read_line(self, index: usize) -> impl Borrow<Line> {
        &self[index]
    }

    #[inline(always)]
    fn prefetch_line(self, index: usize) {
        prefetch(self, index);
    }
}

impl ReadBytes for [u8] {
    #[inline(always)]
    fn read_byte(&self, offset: usize) -> u8 {
        self[offset]
    }

    #[inline(always)]
    fn read_word(&self, offset: usize) -> u64 {
        u64::from_le(bytemuck::pod_read_unaligned(&self[offset..offset + 8]))
    }

    #[inline(always)]
    fn prefetch_byte(&self, offset: usize) {
        prefetch(self, offset);
    }
}

impl WriteBytes for [u8] {
    #[inline(always)]
    fn write_byte(&mut self, offset: usize, byte: u8) {
        self[offset] = byte;
    }

    #[inline(always)]
    fn write_word(&mut self, offset: usize, word: u64) {
        self[offset..offset + 8].copy_from_slice(&word.to_le_bytes());
    }
}
