//! Maps a hash to its fingerprint and its two buckets in a cuckoo table.
//!
//! A filter's tables *nest*: two hashes with equal fingerprints and buckets in one table also have equal ones in
//! every earlier table. This makes removal safe after growth. A later table therefore only appends bits, both to
//! the fingerprint and to the bucket index.

#![expect(clippy::inline_always, reason = "the batch loops must be free of calls")]

use std::ops::Range;

use crate::hash::{GOLDEN_RATIO, Hash, generate_odd_constants, map_to_range};
use crate::layer::{LINE_BYTES, Layout, NestedLayout, TableLayout};

/// The number of slots in a bucket of a [`NestedTable`].
pub(crate) const BUCKET_SIZE: usize = 8;
/// A fingerprint begins with a nonzero *tag* of this many bits. The tag alone determines the alternate bucket.
pub(crate) const TAG_BITS: u8 = 8;
pub(crate) const TAG_COUNT: u64 = (1 << TAG_BITS) - 1;
/// A fingerprint must fit in an entry of a repeats layer, together with its layer index and its bucket.
pub(crate) const MAX_FINGERPRINT_BITS: u8 = 57;
const CLASSIC_MULTIPLIER: u64 = 0x5bd1_e995;

static TAG_HASHES: [u64; 1 << TAG_BITS] = generate_odd_constants();

/// Evaluates `$body` with `$table` bound to the geometry of a table with `$layout` and `$line_count` lines.
macro_rules! with_geometry {
    ($layout:expr, $line_count:expr, |$table:ident| $body:expr) => {
        match $layout {
            $crate::layer::TableLayout::Nested(layout) => $crate::cpu::run_accelerated(
                #[inline(always)]
                || {
                    let $table = super::geometry::NestedTable::new($line_count as u64, layout);
                    $body
                },
            ),
            $crate::layer::TableLayout::Classic { bucket_size, shift } => {
                let $table = super::geometry::ClassicTable { bucket_size, shift };
                $body
            }
        }
    };
}
pub(super) use with_geometry;

/// The two buckets of a hash, which may be equal, and its fingerprint, which is nonzero.
#[derive(Clone, Copy, Default)]
pub(crate) struct Placement {
    pub buckets: [usize; 2],
    pub fingerprint: u64,
}

pub(crate) trait Geometry: Copy {
    /// The number of slots per bucket.
    fn bucket_size(self) -> usize;
    fn bucket_count(self) -> u64;
    fn fingerprint_bits(self) -> usize;
    /// The primary bucket and the fingerprint of `hash`.
    fn split_hash(self, hash: Hash) -> (usize, u64);
    /// The other bucket in which a `fingerprint` from `bucket` may be stored.
    fn get_alternate_bucket(self, bucket: usize, fingerprint: u64) -> usize;

    #[inline(always)]
    fn slot_count(self) -> usize {
        self.bucket_count() as usize * self.bucket_size()
    }

    #[inline(always)]
    fn get_slot_range(self, bucket: usize) -> Range<usize> {
        bucket * self.bucket_size()..(bucket + 1) * self.bucket_size()
    }

    #[inline(always)]
    fn locate(self, hash: Hash) -> Placement {
        let (bucket, fingerprint) = self.split_hash(hash);
        Placement { buckets: [bucket, self.get_alternate_bucket(bucket, fingerprint)], fingerprint }
    }
}

pub(crate) fn count_buckets(layout: TableLayout, line_count: u64) -> u64 {
    match layout {
        TableLayout::Nested(layout) => NestedTable::new(line_count, layout).bucket_count(),
        TableLayout::Classic { bucket_size, shift } => ClassicTable { bucket_size, shift }.bucket_count(),
    }
}

/// Sepal's table: any number of buckets, and fingerprints as long as the error rate requires.
#[derive(Clone, Copy)]
pub(crate) struct NestedTable {
    /// The number of buckets in the filter's first table.
    pub base_bucket_count: u64,
    pub shift: u8,
    pub fingerprint_bits: u8,
}

impl NestedTable {
    #[inline]
    pub fn new(
        line_count: u64,
        NestedLayout { fingerprint_bits, shift, padding_buckets }: NestedLayout,
    ) -> Self {
        let bucket_count =
            Self::count_fitting_buckets(line_count, fingerprint_bits) - u64::from(padding_buckets);
        Self { base_bucket_count: bucket_count >> shift, shift, fingerprint_bits }
    }

    /// A bucket has eight slots, so it occupies `fingerprint_bits` bytes.
    #[inline]
    pub fn count_fitting_buckets(line_count: u64, fingerprint_bits: u8) -> u64 {
        line_count * LINE_BYTES / u64::from(fingerprint_bits)
    }
}

impl Geometry for NestedTable {
    fn bucket_size(self) -> usize {
        BUCKET_SIZE
    }

    fn bucket_count(self) -> u64 {
        self.base_bucket_count << self.shift
    }

    fn fingerprint_bits(self) -> usize {
        self.fingerprint_bits.into()
    }

    #[inline(always)]
    fn split_hash(self, hash: Hash) -> (usize, u64) {
        let suffix_bits = self.fingerprint_bits - TAG_BITS;
        let bucket = map_to_range(hash.low, self.bucket_count()) as usize;
        let fingerprint =
            map_to_range(hash.remix(0, TAG_HASHES[0]), TAG_COUNT << suffix_bits) + (1 << suffix_bits);
        (bucket, fingerprint)
    }

    /// Reflects the part of the bucket index that the first table has, and flips some of the appended bits.
    #[inline(always)]
    fn get_alternate_bucket(self, bucket: usize, fingerprint: u64) -> usize {
        let tag_hash = TAG_HASHES[usize::from((fingerprint >> (self.fingerprint_bits - TAG_BITS)) as u8)];
        let base_bucket = bucket as u64 >> self.shift;
        let appended_bits = bucket as u64 & ((1 << self.shift) - 1);
        let reflected = map_to_range(tag_hash, self.base_bucket_count).wrapping_sub(base_bucket);
        let flip_mask = tag_hash.wrapping_mul(GOLDEN_RATIO) >> 1 >> (63 - self.shift);
        let alternate_base = reflected.min(reflected.wrapping_add(self.base_bucket_count));
        (alternate_base << self.shift | appended_bits ^ flip_mask) as usize
    }
}

/// RedisBloom's table: `2^shift` buckets, and one byte per fingerprint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ClassicTable {
    pub bucket_size: u8,
    pub shift: u8,
}

impl ClassicTable {
    /// Returns `None` if `layout` is not that of a classic table.
    #[inline]
    pub fn from_layout(layout: Layout) -> Option<Self> {
        let Layout::Cuckoo(TableLayout::Classic { bucket_size, shift }) = layout else { return None };
        Some(Self { bucket_size, shift })
    }
}

impl Geometry for ClassicTable {
    fn bucket_size(self) -> usize {
        self.bucket_size.into()
    }

    fn bucket_count(self) -> u64 {
        1 << self.shift
    }

    fn fingerprint_bits(self) -> usize {
        TAG_BITS.into()
    }

    #[inline(always)]
    fn split_hash(self, hash: Hash) -> (usize, u64) {
        (hash.low as usize & ((1 << self.shift) - 1), hash.low % TAG_COUNT + 1)
    }

    #[inline(always)]
    fn get_alternate_bucket(self, bucket: usize, fingerprint: u64) -> usize {
        (bucket ^ (fingerprint * CLASSIC_MULTIPLIER) as usize) & ((1 << self.shift) - 1)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::test_support::create_seeded_config;

    proptest! {
        #![proptest_config(create_seeded_config(2000))]

        #[test]
        fn alternate_buckets_are_symmetric_and_tables_nest(
            (low, high) in any::<(u64, u64)>(),
            (base_bucket_count, shift, fingerprint_bits) in (1..5000u64, 0..12u8, TAG_BITS..40),
            (extra_shift, extra_bits) in (0..12u8, 0..18u8),
        ) {
            let older_table = NestedTable { base_bucket_count, shift, fingerprint_bits };
            let newer_bits = fingerprint_bits + extra_bits;
            let newer_table = NestedTable { shift: shift + extra_shift, fingerprint_bits: newer_bits, ..older_table };
            let older = older_table.locate(Hash { low, high });
            let newer = newer_table.locate(Hash { low, high });
            prop_assert_eq!(newer_table.get_alternate_bucket(newer.buckets[1], newer.fingerprint), newer.buckets[0]);
            prop_assert!(newer.buckets.iter().all(|&bucket| (bucket as u64) < newer_table.bucket_count()));
            prop_assert!((1 << (newer_bits - TAG_BITS)..1 << newer_bits).contains(&newer.fingerprint));
            prop_assert_eq!(newer.buckets.map(|bucket| bucket >> extra_shift), older.buckets);
            prop_assert_eq!(newer.fingerprint >> extra_bits, older.fingerprint);
        }
    }
}
