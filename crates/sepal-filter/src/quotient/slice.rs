//! A *slice* holds the blocks between two positions. Images, dumps and copies transfer a layer in slices.
//!
//! A split never moves a position from one side of a block's boundary to the other, so a transfer can continue while the
//! layer grows. Each slice states the capacity at which it was read, and the receiver first splits up to that.

use bytes::BufMut;

use super::block::Block;
use super::directory::Directory;
use super::flat_block::FlatBlock;
use super::layout::{Geometry, POSITION_COUNT, QuotientLayout};
use crate::error::Error;
use crate::field_reader::FieldReader;

const MISMATCH: Error = Error::Malformed("a slice does not fit its quotient layer");

/// The fields before a slice's blocks.
pub(crate) struct SliceHeader {
    pub geometry: Geometry,
    /// The position after the last block.
    pub end: u64,
}

impl SliceHeader {
    pub fn decode(layout: QuotientLayout, reader: &mut FieldReader) -> Result<Self, Error> {
        let geometry = layout.find_geometry(reader.read_u64()?).ok_or(MISMATCH)?;
        let end = reader.read_u64()?;
        if end <= POSITION_COUNT { Ok(Self { geometry, end }) } else { Err(MISMATCH) }
    }
}

impl Directory {
    /// Encodes the block that covers `start`, and then further blocks until `max_end` or `max_bytes` is reached. Also
    /// returns the position after them.
    pub fn read_slice(&self, start: u64, max_end: u64, max_bytes: usize) -> (Vec<u8>, u64) {
        let mut output = Vec::new();
        output.put_u64_le(self.capacity());
        let end_field = output.len()..output.len() + size_of::<u64>();
        output.put_u64_le(0);
        let mut position = start;
        while position == start || (position < max_end && output.len() < max_bytes) {
            let (block_index, end) = self.geometry().locate_position(position);
            let block = self.blocks[block_index].to_flat(self.format, self.count_segments_per_block());
            block.encode(self.format, &mut output);
            position = end;
        }
        output[end_field].copy_from_slice(&position.to_le_bytes());
        (output, position)
    }

    /// The approximate memory that [`write_slice`](Self::write_slice) adds. It is about 0 unless the layer has grown
    /// since its header was read.
    pub fn estimate_slice_growth(&self, slice: &[u8]) -> u64 {
        // A part of the slice replaces empty blocks, which are counted already.
        let header = SliceHeader::decode(self.layout, &mut FieldReader::new(slice));
        header.map_or(0, |header| self.estimate_added_bytes(header.geometry, slice.len() / 2))
    }

    /// Replaces the blocks from `start` on with those of `slice`.
    ///
    /// # Errors
    /// If `slice` is invalid, in which case the layer is unchanged, or if an allocation fails.
    pub fn write_slice(&mut self, start: u64, slice: &[u8]) -> Result<(), Error> {
        let mut reader = FieldReader::new(slice);
        let SliceHeader { geometry, end } = SliceHeader::decode(self.layout, &mut reader)?;
        let capacity = self.layout.compute_capacity(geometry);
        if start >= end || !(self.capacity()..=2 * self.capacity()).contains(&capacity) {
            return Err(MISMATCH);
        }
        let mut blocks = Vec::new();
        let mut position = start;
        while position < end {
            let (block_index, block_end) = geometry.locate_position(position);
            let block = FlatBlock::decode(self.format, 1 << geometry.segment_bits, &mut reader)?;
            blocks.push((block_index, Block::from_flat(self.format, &block, 0)?));
            position = block_end;
        }
        if position != end || !reader.is_empty() {
            return Err(MISMATCH);
        }
        // Only a forged slice has smaller blocks than those that it replaces.
        self.reserved_bytes = self.byte_count();
        while self.capacity() < capacity {
            self.split_next_block()?;
        }
        for (block_index, block) in blocks {
            self.replace_block(block_index, block);
        }
        Ok(())
    }
}
