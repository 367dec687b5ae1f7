//! Lookups and insertions, for single items and for batches.
//!
//! An item needs its anchor and then its segment, which are two dependent cache misses. A batch first prefetches all its
//! anchors, and then each segment some items before it is used.

#![expect(clippy::inline_always, reason = "the probing loops must be free of calls")]

use super::address::Address;
use super::directory::Directory;
use crate::batch_mask::BatchMask;
use crate::cpu::{Instructions, run_with_instructions};
use crate::hash::Hash;

const PREFETCH_DISTANCE: usize = 24;
/// The numbers of cache lines below a segment's bitmap that are prefetched with it.
const LOOKUP_LINES: usize = 1;
const INSERTION_LINES: usize = 2;

impl Directory {
    #[inline]
    pub fn contains(&self, hash: Hash) -> bool {
        run_with_instructions(
            #[inline(always)]
            |instructions| {
                let address = self.locate_and_prefetch(hash);
                let block = self.get_block(address);
                block.prefetch_segment::<LOOKUP_LINES>(self.format, address);
                block.run_contains(
                    self.format,
                    block.find_run(self.format, address, instructions),
                    address.slot,
                )
            },
        )
    }

    /// The subset of `mask` whose hashes the layer contains.
    pub fn contains_batch(&self, hashes: &[Hash], mask: BatchMask) -> BatchMask {
        run_with_instructions(
            #[inline(always)]
            |instructions| {
                let (format, locator) = (self.format, self.create_locator());
                let mut items = vec![(&self.blocks[0], Address::default(), 0..0); mask.len()];
                for ((block, address, _), index) in items.iter_mut().zip(mask.iter()) {
                    *address = locator.locate(hashes[index]);
                    *block = self.get_block(*address);
                    block.prefetch_anchor(*address);
                }
                for (block, address, _) in items.iter().take(PREFETCH_DISTANCE) {
                    block.prefetch_segment::<LOOKUP_LINES>(format, *address);
                }
                // Separate passes have shorter chains of dependent steps, so the CPU works on more items at once.
                for index in 0..items.len() {
                    if let Some((block, address, _)) = items.get(index + PREFETCH_DISTANCE) {
                        block.prefetch_segment::<LOOKUP_LINES>(format, *address);
                    }
                    let (block, address, run) = &mut items[index];
                    *run = block.find_run(format, *address, instructions);
                }
                let mut matches = BatchMask::default();
                for ((block, address, run), index) in items.iter().zip(mask.iter()) {
                    let is_present = block.run_contains(format, run.clone(), address.slot);
                    matches.words[index / 64] |= u64::from(is_present) << (index % 64);
                }
                matches
            },
        )
    }

    /// Returns whether `hash` was new, or `None` if it is new and the layer must [grow](Self::grow) first. The layer must
    /// also grow if `item_limit` is 0.
    #[inline]
    pub fn insert(&mut self, hash: Hash, item_limit: u64) -> Option<bool> {
        run_with_instructions(
            #[inline(always)]
            |instructions| {
                let address = self.locate_and_prefetch(hash);
                self.get_block(address).prefetch_segment::<INSERTION_LINES>(self.format, address);
                self.insert_at(address, item_limit, instructions)
            },
        )
    }

    /// Inserts the `pending` hashes in order, until one needs the layer to grow or would be one more than `item_limit`
    /// new items. Leaves the rest in `pending`, and returns the new items.
    pub fn insert_batch(
        &mut self,
        hashes: &[Hash],
        pending: &mut BatchMask,
        mut item_limit: u64,
    ) -> BatchMask {
        run_with_instructions(
            #[inline(always)]
            |instructions| {
                let mask = std::mem::take(pending);
                let locator = self.create_locator();
                let mut addresses = vec![Address::default(); mask.len()];
                for (address, index) in addresses.iter_mut().zip(mask.iter()) {
                    *address = locator.locate(hashes[index]);
                    self.get_block(*address).prefetch_anchor(*address);
                }
                for &address in addresses.iter().take(PREFETCH_DISTANCE) {
                    self.get_block(address).prefetch_segment::<INSERTION_LINES>(self.format, address);
                }
                let mut new_items = BatchMask::default();
                for (rank, index) in mask.iter().enumerate() {
                    if let Some(&address) = addresses.get(rank + PREFETCH_DISTANCE) {
                        self.get_block(address).prefetch_segment::<INSERTION_LINES>(self.format, address);
                    }
                    let Some(is_new) = self.insert_at(addresses[rank], item_limit, instructions) else {
                        *pending = mask.difference(BatchMask::from_len(index));
                        break;
                    };
                    new_items.words[index / 64] |= u64::from(is_new) << (index % 64);
                    item_limit -= u64::from(is_new);
                }
                new_items
            },
        )
    }

    #[inline(always)]
    fn locate_and_prefetch(&self, hash: Hash) -> Address {
        let address = self.locate(hash);
        self.get_block(address).prefetch_anchor(address);
        address
    }

    #[inline(always)]
    fn insert_at(&mut self, address: Address, item_limit: u64, instructions: Instructions) -> Option<bool> {
        let block = &mut self.blocks[address.block_index as usize];
        let run = block.find_run(self.format, address, instructions);
        if block.run_contains(self.format, run.clone(), address.slot) {
            return Some(false);
        }
        if item_limit == 0 || block.is_full() {
            return None;
        }
        block.insert(self.format, address, run, instructions);
        Some(true)
    }
}
