//! The memory layout of a table's slots: reading, writing and searching a bucket.
//!
//! A bucket of a nested table ends with the [tags](TAG_BITS) of its eight slots, which are compared as one word. The
//! *suffix*, the rest of each fingerprint, is packed before the tags and is read only where a tag matches.

#![expect(clippy::inline_always, reason = "the batch loops must be free of calls")]

use std::hint::select_unpredictable;

use super::geometry::{BUCKET_SIZE, ClassicTable, Geometry, NestedTable, Placement, TAG_BITS};
use crate::layer::{ReadBytes, WriteBytes};

/// The lowest bit of each byte.
const BYTE_LOW_BITS: u64 = u64::MAX / 0xff;

/// The slots that have a given value.
#[derive(Clone, Copy, Default)]
pub(super) struct SlotMatches {
    pub count: usize,
    /// One of the slots, if `count` is positive.
    pub slot: usize,
}

impl SlotMatches {
    #[inline(always)]
    fn add_if(self, is_match: bool, slot: usize) -> Self {
        Self {
            count: self.count + usize::from(is_match),
            slot: select_unpredictable(is_match, slot, self.slot),
        }
    }
}

pub(super) trait Slots: Geometry {
    fn read_slot(self, bytes: &(impl ReadBytes + ?Sized), slot: usize) -> u64;
    fn write_slot(self, bytes: &mut (impl WriteBytes + ?Sized), slot: usize, fingerprint: u64);
    fn find_vacancies(self, bytes: &(impl ReadBytes + ?Sized), bucket: usize) -> SlotMatches;
    /// The slots in the buckets of `placement` that have its fingerprint.
    fn find_copies(self, bytes: &(impl ReadBytes + ?Sized), placement: Placement) -> SlotMatches;

    /// Like [`find_copies`](Self::find_copies), but faster if there are usually none.
    #[inline(always)]
    fn find_unlikely_copies(self, bytes: &(impl ReadBytes + ?Sized), placement: Placement) -> SlotMatches {
        self.find_copies(bytes, placement)
    }

    #[inline(always)]
    fn contains(self, bytes: &(impl ReadBytes + ?Sized), placement: Placement) -> bool {
        self.find_copies(bytes, placement).count > 0
    }
}

impl Slots for NestedTable {
    #[inline(always)]
    fn read_slot(self, bytes: &(impl ReadBytes + ?Sized), slot: usize) -> u64 {
        let tag = bytes.read_byte(self.get_tags_offset(slot / BUCKET_SIZE) + slot % BUCKET_SIZE);
        u64::from(tag) << self.suffix_bits() | self.read_suffix(bytes, slot)
    }

    #[inline(always)]
    fn write_slot(self, bytes: &mut (impl WriteBytes + ?Sized), slot: usize, fingerprint: u64) {
        let (offset, shift) = self.locate_suffix(slot);
        let old_word = bytes.read_word(offset);
        let new_word = old_word ^ ((old_word >> shift ^ fingerprint) & self.suffix_mask()) << shift;
        bytes.write_word(offset, new_word);
        let tag = (fingerprint >> self.suffix_bits()) as u8;
        bytes.write_byte(self.get_tags_offset(slot / BUCKET_SIZE) + slot % BUCKET_SIZE, tag);
    }

    #[inline(always)]
    fn find_vacancies(self, bytes: &(impl ReadBytes + ?Sized), bucket: usize) -> SlotMatches {
        let vacant_tags = find_zero_bytes(bytes.read_word(self.get_tags_offset(bucket)));
        SlotMatches {
            count: vacant_tags.count_ones() as usize,
            slot: bucket * BUCKET_SIZE + vacant_tags.trailing_zeros() as usize / 8,
        }
    }

    #[inline(always)]
    fn find_copies(self, bytes: &(impl ReadBytes + ?Sized), placement: Placement) -> SlotMatches {
        let Placement { buckets: [primary, alternate], fingerprint } = placement;
        let mut tag_matches = self.match_tags(bytes, placement);
        let mut copies = SlotMatches::default();
        // One iteration is nearly always enough, so no branch depends on whether the item is present.
        loop {
            let bit = tag_matches.trailing_zeros() as usize;
            let slot =
                select_unpredictable(bit & 1 == 0, primary, alternate) * BUCKET_SIZE + bit / 8 % BUCKET_SIZE;
            let is_match =
                (tag_matches != 0) & (self.read_suffix(bytes, slot) == fingerprint & self.suffix_mask());
            copies = copies.add_if(is_match, slot);
            tag_matches &= tag_matches.wrapping_sub(1);
            if tag_matches == 0 {
                return copies;
            }
        }
    }

    #[inline(always)]
    fn find_unlikely_copies(self, bytes: &(impl ReadBytes + ?Sized), placement: Placement) -> SlotMatches {
        if self.match_tags(bytes, placement) == 0 {
            SlotMatches::default()
        } else {
            self.find_copies(bytes, placement)
        }
    }
}

impl NestedTable {
    /// Marks the slots that have the fingerprint's tag. Byte `i` of the result has its lowest bit set for slot `i` of
    /// the primary bucket, and its highest bit for slot `i` of the alternate bucket.
    #[inline(always)]
    fn match_tags(
        self,
        bytes: &(impl ReadBytes + ?Sized),
        Placement { buckets: [primary, alternate], fingerprint }: Placement,
    ) -> u64 {
        let repeated_tag = (fingerprint >> self.suffix_bits()) * BYTE_LOW_BITS;
        let primary_tags = bytes.read_word(self.get_tags_offset(primary));
        let alternate_tags = bytes.read_word(self.get_tags_offset(alternate));
        find_zero_bytes(primary_tags ^ repeated_tag) >> 7
            | select_unpredictable(primary == alternate, 0, find_zero_bytes(alternate_tags ^ repeated_tag))
    }

    #[inline(always)]
    fn suffix_bits(self) -> usize {
        self.fingerprint_bits() - usize::from(TAG_BITS)
    }

    #[inline(always)]
    fn suffix_mask(self) -> u64 {
        (1 << self.suffix_bits()) - 1
    }

    /// A field of `n` bits per slot occupies `n` bytes per bucket.
    #[inline(always)]
    fn get_tags_offset(self, bucket: usize) -> usize {
        bucket * self.fingerprint_bits() + self.suffix_bits()
    }

    /// The byte offset and the bit within that byte at which the suffix of `slot` begins.
    #[inline(always)]
    fn locate_suffix(self, slot: usize) -> (usize, usize) {
        let bit_offset = slot % BUCKET_SIZE * self.suffix_bits();
        (slot / BUCKET_SIZE * self.fingerprint_bits() + bit_offset / 8, bit_offset % 8)
    }

    #[inline(always)]
    fn read_suffix(self, bytes: &(impl ReadBytes + ?Sized), slot: usize) -> u64 {
        let (offset, shift) = self.locate_suffix(slot);
        bytes.read_word(offset) >> shift & self.suffix_mask()
    }
}

/// Sets the highest bit of each byte that is zero in `word`, and clears all other bits.
#[inline(always)]
fn find_zero_bytes(word: u64) -> u64 {
    const LOW_SEVEN_BITS: u64 = 0x7f * BYTE_LOW_BITS;
    !(((word & LOW_SEVEN_BITS) + LOW_SEVEN_BITS) | word | LOW_SEVEN_BITS)
}

/// RedisBloom's slots are one byte each.
impl Slots for ClassicTable {
    fn read_slot(self, bytes: &(impl ReadBytes + ?Sized), slot: usize) -> u64 {
        bytes.read_byte(slot).into()
    }

    fn write_slot(self, bytes: &mut (impl WriteBytes + ?Sized), slot: usize, fingerprint: u64) {
        bytes.write_byte(slot, fingerprint as u8);
    }

    #[inline(always)]
    fn find_vacancies(self, bytes: &(impl ReadBytes + ?Sized), bucket: usize) -> SlotMatches {
        self.search_bucket(bytes, bucket, 0, SlotMatches::default())
    }

    #[inline(always)]
    fn find_copies(
        self,
        bytes: &(impl ReadBytes + ?Sized),
        Placement { buckets: [primary, alternate], fingerprint }: Placement,
    ) -> SlotMatches {
        let copies = self.search_bucket(bytes, primary, fingerprint, SlotMatches::default());
        if primary == alternate { copies } else { self.search_bucket(bytes, alternate, fingerprint, copies) }
    }
}

impl ClassicTable {
    /// Adds the slots of `bucket` that hold `value` to `matches`.
    #[inline(always)]
    fn search_bucket(
        self,
        bytes: &(impl ReadBytes + ?Sized),
        bucket: usize,
        value: u64,
        matches: SlotMatches,
    ) -> SlotMatches {
        self.get_slot_range(bucket)
            .fold(matches, |matches, slot| matches.add_if(self.read_slot(bytes, slot) == value, slot))
    }
}
