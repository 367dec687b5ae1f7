//! The blocks of a quotient layer, and the steps of growth.

#![expect(clippy::inline_always, reason = "the probing loops must be free of calls")]

use std::collections::VecDeque;

use super::address::{Address, Locator};
use super::block::{Block, BlockSize};
use super::flat_block::MAX_MEAN_LOAD;
use super::layout::{Geometry, MAX_SEGMENT_BITS, QuotientLayout};
use super::segment::SlotFormat;
use crate::error::Error;
use crate::hash::Hash;

/// The contents of a quotient layer. Its owner counts the items.
pub(crate) struct Directory {
    pub(super) layout: QuotientLayout,
    pub(super) format: SlotFormat,
    segment_bits: u32,
    /// In the order of their nodes, so the first block is the next to split.
    pub(super) blocks: VecDeque<Block>,
    /// The memory that the blocks have allocated beyond that of empty blocks.
    entry_bytes: usize,
    /// The memory of the directory and of as many empty blocks. Those count although they are allocated on first use.
    empty_bytes: u64,
    /// The lowest size to report, which the owner has reserved. It starts as the size in the layer's header.
    pub(super) reserved_bytes: u64,
}

impl Directory {
    /// Creates blocks without entries.
    pub fn allocate(layout: QuotientLayout, geometry: Geometry, reserved_bytes: u64) -> Result<Self, Error> {
        let format = SlotFormat::new(layout.slot_bits);
        let Geometry { segment_bits, block_count } = geometry;
        let empty_bytes = Self::compute_empty_bytes(layout, geometry);
        let mut directory = Self {
            layout,
            format,
            segment_bits,
            blocks: VecDeque::new(),
            entry_bytes: 0,
            empty_bytes,
            reserved_bytes,
        };
        directory.reserve_blocks(block_count as usize)?;
        directory.blocks.resize_with(block_count as usize, Block::default);
        Ok(directory)
    }

    /// The memory of a layer without entries.
    pub fn compute_empty_bytes(layout: QuotientLayout, geometry: Geometry) -> u64 {
        size_of::<Self>() as u64 + geometry.block_count * Self::compute_block_bytes(layout, geometry, 0)
    }

    /// The memory of one block with `entry_count` entries.
    pub fn compute_block_bytes(layout: QuotientLayout, geometry: Geometry, entry_count: usize) -> u64 {
        let size = BlockSize::for_entries(
            SlotFormat::new(layout.slot_bits),
            1 << geometry.segment_bits,
            entry_count,
        );
        (size_of::<Block>() + size.byte_count()) as u64
    }

    /// The layer's memory. It never decreases, and it does not depend on the order of insertions or on restarts.
    #[inline]
    pub fn byte_count(&self) -> u64 {
        self.reserved_bytes.max(self.empty_bytes + self.entry_bytes as u64)
    }

    /// The increase of [`byte_count`](Self::byte_count) if the layer split up to `geometry` and its entries took
    /// `added_bytes` more.
    pub(super) fn estimate_added_bytes(&self, geometry: Geometry, added_bytes: usize) -> u64 {
        let new_bytes =
            Self::compute_empty_bytes(self.layout, geometry) + (self.entry_bytes + added_bytes) as u64;
        new_bytes.saturating_sub(self.byte_count())
    }

    #[inline(always)]
    pub fn geometry(&self) -> Geometry {
        Geometry { segment_bits: self.segment_bits, block_count: self.blocks.len() as u64 }
    }

    /// The number of items at which the layer next splits.
    #[inline]
    pub fn capacity(&self) -> u64 {
        self.layout.compute_capacity(self.geometry())
    }

    pub(super) fn count_segments_per_block(&self) -> usize {
        1 << self.segment_bits
    }

    #[inline(always)]
    pub(super) fn create_locator(&self) -> Locator {
        Locator::new(self.geometry(), self.format.width)
    }

    #[inline(always)]
    pub(super) fn locate(&self, hash: Hash) -> Address {
        self.create_locator().locate(hash)
    }

    #[inline(always)]
    pub(super) fn get_block(&self, address: Address) -> &Block {
        &self.blocks[address.block_index as usize]
    }

    /// Returns the block of `hash`, or an error if colliding items have brought it to its maximum entry count.
    fn get_growable_block(&self, hash: Hash) -> Result<&Block, Error> {
        let block = self.get_block(self.locate(hash));
        let max_entry_count = MAX_MEAN_LOAD * self.count_segments_per_block();
        if block.entry_count() < max_entry_count { Ok(block) } else { Err(Error::Collisions) }
    }

    /// An upper bound on the memory that [`grow`](Self::grow) adds.
    ///
    /// # Errors
    /// If the block of `hash` cannot take another entry.
    pub fn estimate_growth_bytes(&self, hash: Hash, item_count: u64) -> Result<u64, Error> {
        let compute_bytes = |segment_count, entry_count| {
            BlockSize::for_entries(self.format, segment_count, entry_count).byte_count()
        };
        let segment_count = self.count_segments_per_block();
        let block = self.get_growable_block(hash)?;
        let mut bytes = compute_bytes(segment_count, block.entry_count() + 1) - block.byte_count();
        if item_count >= self.capacity() {
            // Each half may get every entry, as void entries go to both.
            bytes +=
                2 * compute_bytes(2 * segment_count, self.blocks[0].entry_count() + 1) + size_of::<Block>();
        }
        Ok(bytes as u64)
    }

    /// Makes room for `hash` in a layer of `item_count` items. This copies two blocks at most.
    ///
    /// # Errors
    /// If the block of `hash` cannot take another entry, or an allocation fails. No entry is lost.
    pub fn grow(&mut self, hash: Hash, item_count: u64) -> Result<(), Error> {
        self.get_growable_block(hash)?;
        if item_count >= self.capacity() {
            self.split_next_block()?;
        }
        let block_index = self.locate(hash).block_index as usize;
        if self.blocks[block_index].is_full() {
            let flat_block = self.blocks[block_index].to_flat(self.format, self.count_segments_per_block());
            self.replace_block(block_index, Block::from_flat(self.format, &flat_block, 1)?);
        }
        Ok(())
    }

    /// Raises the capacity by one step.
    pub(super) fn split_next_block(&mut self) -> Result<(), Error> {
        if self.segment_bits < MAX_SEGMENT_BITS {
            let [doubled] = self.split_first_block()?;
            self.replace_block(0, Block::default());
            self.segment_bits += 1;
            self.replace_block(0, doubled);
        } else {
            let [lower_half, upper_half] = self.split_first_block()?;
            if self.blocks.len() == self.blocks.capacity() {
                self.reserve_blocks(self.blocks.len().div_ceil(8))?;
            }
            self.replace_block(0, lower_half);
            self.blocks.rotate_left(1);
            self.blocks.push_back(Block::default());
            self.replace_block(self.blocks.len() - 1, upper_half);
        }
        self.empty_bytes = Self::compute_empty_bytes(self.layout, self.geometry());
        Ok(())
    }

    fn split_first_block<const COUNT: usize>(&self) -> Result<[Block; COUNT], Error> {
        let mut blocks = std::array::from_fn(|_| Block::default());
        if self.blocks[0].entry_count() > 0 {
            let parent = self.blocks[0].to_flat(self.format, self.count_segments_per_block());
            for (block, flat_block) in blocks.iter_mut().zip(parent.split::<COUNT>(self.format)) {
                *block = Block::from_flat(self.format, &flat_block, 0)?;
            }
        }
        Ok(blocks)
    }

    pub(super) fn replace_block(&mut self, block_index: usize, block: Block) {
        let empty_bytes =
            BlockSize::for_entries(self.format, self.count_segments_per_block(), 0).byte_count();
        self.entry_bytes += block.byte_count().saturating_sub(empty_bytes);
        let old_block = std::mem::replace(&mut self.blocks[block_index], block);
        self.entry_bytes -= old_block.byte_count().saturating_sub(empty_bytes);
    }

    fn reserve_blocks(&mut self, added_count: usize) -> Result<(), Error> {
        let byte_count = (self.blocks.len() + added_count) * size_of::<Block>();
        self.blocks.try_reserve_exact(added_count).map_err(|_| Error::OutOfMemory(byte_count as u64))
    }
}
