//! Compares a directory with the set of hash prefixes that it represents.

use std::collections::HashSet;

use proptest::prelude::*;

use super::flat_block::MAX_MEAN_LOAD;
use super::{Directory, Geometry, POSITION_COUNT, QuotientLayout};
use crate::batch_mask::{BatchMask, CHUNK_LEN};
use crate::error::Error;
use crate::hash::{Hash, Hasher};
use crate::test_support::create_seeded_config;

struct TestLayer {
    directory: Directory,
    item_count: u64,
}

impl TestLayer {
    fn new(slot_bits: u8, segment_load: u8) -> Self {
        let geometry = Geometry { segment_bits: 0, block_count: 1 };
        let directory = Directory::allocate(QuotientLayout { slot_bits, segment_load }, geometry, 0).unwrap();
        Self { directory, item_count: 0 }
    }

    fn create_empty_copy(&self) -> Self {
        let directory = Directory::allocate(self.directory.layout, self.directory.geometry(), 0).unwrap();
        Self { directory, item_count: self.item_count }
    }

    fn insert(&mut self, hash: Hash) -> Result<bool, Error> {
        let insert =
            |layer: &mut Self| layer.directory.insert(hash, layer.directory.capacity() - layer.item_count);
        let is_new = if let Some(is_new) = insert(self) {
            is_new
        } else {
            let old_bytes = self.directory.byte_count();
            let estimated_bytes = self.directory.estimate_growth_bytes(hash, self.item_count)?;
            self.directory.grow(hash, self.item_count)?;
            assert!((old_bytes..=old_bytes + estimated_bytes).contains(&self.directory.byte_count()));
            insert(self).expect("one step of growth makes room")
        };
        self.item_count += u64::from(is_new);
        Ok(is_new)
    }

    /// The number of hash bits that an entry for `hash` would have now.
    fn count_prefix_bits(&self, hash: Hash) -> u32 {
        let geometry = self.directory.geometry();
        let node = geometry.block_count + u64::from(self.directory.locate(hash).block_index);
        5 + geometry.segment_bits + node.ilog2() + u32::from(self.directory.layout.slot_bits) - 1
    }

    fn encode(&self) -> Vec<u8> {
        self.directory.read_slice(0, POSITION_COUNT, usize::MAX).0
    }
}

fn create_hash(seed: u64, number: u64) -> Hash {
    Hasher::Xxh3Bits128(seed).hash(&number.to_le_bytes())
}

fn get_prefix(hash: Hash, bit_count: u32) -> (u32, u128) {
    (bit_count, (u128::from(hash.low) << 64 | u128::from(hash.high)) >> (128 - bit_count))
}

proptest! {
    #![proptest_config(create_seeded_config(12))]

    #[test]
    fn answers_equal_those_of_the_set_of_prefixes(
        slot_bits in prop_oneof![8..=16u8, 17..=63u8],
        segment_load in 16..=32u8,
        // These bits are cleared in a tenth of the hashes, which crowds some quotients, segments and blocks.
        skew_mask in prop::sample::select(&[0, 0xf8 << 56, 0x07f8 << 48, 0xffff << 48]),
        seed: u64,
    ) {
        let mut layer = TestLayer::new(slot_bits, segment_load);
        let mut prefixes = HashSet::new();
        let min_bits = u32::from(slot_bits) + 4;
        let has_prefix = |prefixes: &HashSet<_>, hash| (min_bits..min_bits + 13).any(|bits| prefixes.contains(&get_prefix(hash, bits)));
        let create_skewed_hash = |number| {
            let hash = create_hash(seed, number);
            Hash { low: if number % 10 == 0 { hash.low & !skew_mask } else { hash.low }, ..hash }
        };
        for hash in (0..30_000).map(create_skewed_hash) {
            let is_new = layer.insert(hash).unwrap();
            prop_assert_eq!(is_new, !has_prefix(&prefixes, hash));
            if is_new {
                prefixes.insert(get_prefix(hash, layer.count_prefix_bits(hash)));
            }
        }
        let hashes: Vec<_> = (0..50_000).map(create_skewed_hash).collect();
        for chunk in hashes.chunks(CHUNK_LEN) {
            let matches = layer.directory.contains_batch(chunk, BatchMask::from_len(chunk.len()));
            for (index, &hash) in chunk.iter().enumerate() {
                let expected = has_prefix(&prefixes, hash);
                prop_assert_eq!((matches.contains(index), layer.directory.contains(hash)), (expected, expected));
            }
        }
    }
}

#[test]
fn entries_without_fingerprint_bits_are_kept_and_cause_no_splits() {
    // The first entries lose their 7 bits long before the end.
    let mut layer = TestLayer::new(8, 16);
    let hashes = || (0..300_000).map(|number| create_hash(1, number));
    for hash in hashes() {
        layer.insert(hash).unwrap();
    }
    assert!(layer.directory.geometry().count_doublings() >= 14);
    assert!(hashes().all(|hash| layer.directory.contains(hash)));
    assert!(layer.directory.capacity() < layer.item_count + 16 * 256);
}

#[test]
fn colliding_items_are_rejected_when_their_block_is_full() {
    let mut layer = TestLayer::new(40, 32);
    let create_colliding_hash = |number| {
        let hash = create_hash(2, number);
        // The quotients and segments differ, but the next 10 bits select the same block.
        Hash { low: hash.low & !(0x3ff << 41), ..hash }
    };
    let rejected_number =
        (0..100_000).find(|&number| layer.insert(create_colliding_hash(number)).is_err()).unwrap();
    assert_eq!(layer.insert(create_colliding_hash(rejected_number)), Err(Error::Collisions));
    assert_eq!(layer.item_count, MAX_MEAN_LOAD as u64 * 256);
    assert!(layer.directory.byte_count() < layer.item_count * 6);
    assert!((0..rejected_number).all(|number| layer.directory.contains(create_colliding_hash(number))));
    assert_eq!(layer.insert(Hash { low: u64::MAX, high: 0 }), Ok(true));

    let mut copy = layer.create_empty_copy();
    copy.directory.write_slice(0, &layer.encode()).unwrap();
    assert!(copy.encode() == layer.encode());
}

#[test]
fn slices_and_replayed_insertions_give_an_equal_layer_despite_splits() {
    let mut layer = TestLayer::new(13, 29);
    let mut hashes = (0..).map(|number| create_hash(3, number));
    for hash in hashes.by_ref().take(50_000) {
        layer.insert(hash).unwrap();
    }
    let initial_doublings = layer.directory.geometry().count_doublings();
    let mut copy = layer.create_empty_copy();
    let mut position = 0;
    while position < POSITION_COUNT {
        let (slice, end) = layer.directory.read_slice(position, POSITION_COUNT, 1);
        copy.directory.write_slice(position, &slice).unwrap();
        position = end;
        for hash in hashes.by_ref().take(3000) {
            if layer.insert(hash).unwrap() {
                assert_eq!(copy.insert(hash), Ok(true));
            }
        }
    }
    assert!(layer.directory.geometry().count_doublings() > initial_doublings);
    assert!(copy.encode() == layer.encode());
    assert_eq!(copy.directory.byte_count(), layer.directory.byte_count());
}

#[test]
fn a_damaged_slice_is_rejected_or_gives_a_usable_layer() {
    let mut layer = TestLayer::new(9, 32);
    for number in 0..100 {
        layer.insert(create_hash(4, number)).unwrap();
    }
    let mut slice = layer.encode();
    for len in 0..slice.len() {
        assert!(layer.create_empty_copy().directory.write_slice(0, &slice[..len]).is_err(), "length {len}");
    }
    let mut rejected_count = 0;
    for bit in 0..slice.len() * 8 {
        slice[bit / 8] ^= 1 << (bit % 8);
        let mut copy = layer.create_empty_copy();
        rejected_count += usize::from(copy.directory.write_slice(0, &slice).is_err());
        for hash in (100..200).map(|number| create_hash(4, number)) {
            copy.insert(hash).unwrap();
            assert!(copy.directory.contains(hash), "bit {bit}");
        }
        slice[bit / 8] ^= 1 << (bit % 8);
    }
    // Only the slots have no redundancy.
    assert!(rejected_count >= slice.len() * 8 - 100 * 9 - 64, "{rejected_count} bits");
}

#[test]
fn a_zeroed_slot_is_rejected() {
    let mut layer = TestLayer::new(16, 32);
    layer.insert(create_hash(5, 0)).unwrap();
    let mut slice = layer.encode();
    // The slot follows the capacity, the end and the segment's entry count.
    slice[18..20].fill(0);
    let error = layer.directory.write_slice(0, &slice).unwrap_err();
    assert!(error.to_string().contains("empty slot"), "{error}");
    assert!(layer.directory.contains(create_hash(5, 0)));
}

/// One segment with 8-bit slots, whose first quotient has only void entries.
fn encode_void_slice(entry_count: usize) -> Vec<u8> {
    let mut slice = [32, POSITION_COUNT].map(u64::to_le_bytes).concat();
    slice.extend((entry_count as u16).to_le_bytes());
    let mut segment = [vec![0x80; entry_count], vec![0; entry_count / 8], vec![0xff; 4]].concat();
    segment.resize(segment.len().next_multiple_of(8), 0);
    [slice, segment].concat()
}

#[test]
fn no_accepted_slice_shrinks_the_layer_or_splits_into_an_invalid_one() {
    let mut layer = TestLayer::new(8, 32);
    assert!(layer.directory.write_slice(0, &encode_void_slice(MAX_MEAN_LOAD + 8)).is_err());
    layer.directory.write_slice(0, &encode_void_slice(MAX_MEAN_LOAD)).unwrap();
    let byte_count = layer.directory.byte_count();
    layer.directory.write_slice(0, &encode_void_slice(8)).unwrap();
    assert_eq!(layer.directory.byte_count(), byte_count);

    layer.directory.write_slice(0, &encode_void_slice(MAX_MEAN_LOAD)).unwrap();
    for _ in 0..12 {
        layer.directory.split_next_block().unwrap();
        layer.create_empty_copy().directory.write_slice(0, &layer.encode()).unwrap();
    }
}

#[test]
fn the_estimate_for_a_slice_covers_the_splits_that_it_demands() {
    let geometry = Geometry { segment_bits: 8, block_count: 1000 };
    let layout = QuotientLayout { slot_bits: 13, segment_load: 32 };
    let mut directory = Directory::allocate(layout, geometry, 0).unwrap();
    let doubled = Directory::allocate(layout, Geometry { block_count: 2000, ..geometry }, 0).unwrap();
    let (slice, _) = doubled.read_slice(0, POSITION_COUNT, 1);
    let expected_bytes = directory.byte_count() + directory.estimate_slice_growth(&slice);
    directory.write_slice(0, &slice).unwrap();
    assert!((doubled.byte_count()..=expected_bytes).contains(&directory.byte_count()));
}
