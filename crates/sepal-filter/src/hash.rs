//! The hash functions. An item is hashed once, however many layers are probed.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128_with_seed};

/// The share of a filter's error rate that is reserved for hash collisions.
pub(crate) const COLLISION_SHARE: f64 = 0.01;
/// Down to this error rate, collisions among `MAX_CAPACITY` 64-bit hashes stay within [`COLLISION_SHARE`].
const MIN_64_BIT_ERROR_RATE: f64 = 1e-5;
const MURMUR_SEED: u64 = 0xc6a4_a793_5bd1_e995;
/// 2^64 divided by the golden ratio.
pub(crate) const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// Converts the bytes of a `SEED` option to a filter's seed.
#[must_use]
pub fn derive_seed(bytes: &[u8]) -> u64 {
    xxh3_64(bytes)
}

/// An item's hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hash {
    pub(crate) low: u64,
    /// 0 for a 64-bit hash.
    pub(crate) high: u64,
}

/// A hash function with its seed. Filters with equal hashers can share hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hasher {
    /// XXH3 with 64 bits, which halves the size of logged insertions.
    Xxh3Bits64(u64),
    /// XXH3 with 128 bits.
    Xxh3Bits128(u64),
    /// `MurmurHash64A`, as in RedisBloom's cuckoo filter.
    Murmur,
    /// Two rounds of `MurmurHash64A`, as in RedisBloom's Bloom filter.
    DoubleMurmur,
}

impl Hasher {
    /// The narrowest XXH3 variant that can guarantee `error_rate`.
    #[inline]
    pub(crate) fn for_error_rate(error_rate: f64, seed: u64) -> Self {
        if error_rate >= MIN_64_BIT_ERROR_RATE { Self::Xxh3Bits64(seed) } else { Self::Xxh3Bits128(seed) }
    }

    /// Whether hashes use `Hash::high`.
    #[inline]
    pub(crate) fn is_wide(self) -> bool {
        match self {
            Self::Xxh3Bits128(_) | Self::DoubleMurmur => true,
            Self::Xxh3Bits64(_) | Self::Murmur => false,
        }
    }

    /// The number of 64-bit words that an edit stores per hash.
    pub(crate) fn word_count(self) -> usize {
        1 + usize::from(self.is_wide())
    }

    /// The output width of one round of the hash function, which `BF.DEBUG` reports.
    #[must_use]
    pub fn bit_width(self) -> u32 {
        match self {
            Self::Xxh3Bits128(_) => 128,
            Self::Xxh3Bits64(_) | Self::Murmur | Self::DoubleMurmur => 64,
        }
    }

    /// Hashes one item.
    #[inline]
    #[must_use]
    pub fn hash(self, item: &[u8]) -> Hash {
        match self {
            Self::Xxh3Bits64(seed) => hash_xxh3_64(item, seed),
            Self::Xxh3Bits128(seed) => {
                let hash = xxh3_128_with_seed(item, seed);
                Hash { low: hash as u64, high: (hash >> 64) as u64 }
            }
            Self::Murmur => Hash { low: murmur2::murmur64a(item, 0), high: 0 },
            Self::DoubleMurmur => {
                let low = murmur2::murmur64a(item, MURMUR_SEED);
                Hash { low, high: murmur2::murmur64a(item, low) }
            }
        }
    }

    /// Replaces the contents of `hashes` with the hashes of `items`.
    pub fn hash_all<T: AsRef<[u8]>>(self, items: impl Iterator<Item = T>, hashes: &mut Vec<Hash>) {
        hashes.clear();
        if let Self::Xxh3Bits64(seed) = self {
            // The most common hash function has its own loop, so that it is inlined without the others.
            hashes.extend(items.map(|item| hash_xxh3_64(item.as_ref(), seed)));
        } else {
            hashes.extend(items.map(|item| self.hash(item.as_ref())));
        }
    }
}

#[inline]
fn hash_xxh3_64(item: &[u8], seed: u64) -> Hash {
    Hash { low: xxh3_64_with_seed(item, seed), high: 0 }
}

impl Hash {
    /// Derives 64 bits from all bits of the hash. Each `salt` and each odd `multiplier` gives an independent result.
    #[inline]
    pub(crate) fn remix(self, salt: u64, multiplier: u64) -> u64 {
        let product = u128::from(self.low ^ salt) * u128::from(self.high ^ multiplier);
        product as u64 ^ (product >> 64) as u64
    }
}

/// Maps a uniformly random `word` to `0..range` by its high bits.
#[inline]
pub(crate) fn map_to_range(word: u64, range: u64) -> u64 {
    ((u128::from(word) * u128::from(range)) >> 64) as u64
}

/// Pseudorandom odd constants: the outputs of `SplitMix64` from state 0, with the lowest bit set.
pub(crate) const fn generate_odd_constants<const LEN: usize>() -> [u64; LEN] {
    let mut constants = [0; LEN];
    let mut index = 0;
    while index < LEN {
        let mut state = GOLDEN_RATIO.wrapping_mul(index as u64 + 1);
        state = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        state = (state ^ (state >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        constants[index] = (state ^ (state >> 31)) | 1;
        index += 1;
    }
    constants
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::{MAX_CAPACITY, MIN_ERROR_RATE};

    #[test]
    fn collisions_stay_within_their_share_at_the_limits() {
        let item_count = MAX_CAPACITY as f64;
        assert!(item_count / 2f64.powi(64) <= COLLISION_SHARE * MIN_64_BIT_ERROR_RATE);
        assert!(item_count / 2f64.powi(128) <= COLLISION_SHARE * MIN_ERROR_RATE);
    }

    #[test]
    fn hashes_match_the_reference_implementation() {
        let expected: [(usize, u64, u128); 5] = [
            (0, 0xb029_411f_f43d_84d2, 0x16c2_0acd_33f7_af2f_3c1d_09e9_fe24_9164),
            (3, 0x534c_aa7a_e6cc_f938, 0x1f2e_6a40_65de_daca_534c_aa7a_e6cc_f938),
            (24, 0x18d7_7bee_ac08_e370, 0xc620_f07d_f916_60ed_9474_1103_d4f2_c9b9),
            (200, 0xe26e_dad0_681b_0b2d, 0x437d_8e10_a5a3_9a3a_bee5_c865_ad4e_a45b),
            (2000, 0x0595_4592_5bf7_c592, 0x02e3_8092_0d39_647a_0595_4592_5bf7_c592),
        ];
        for (len, hash_64, hash_128) in expected {
            let item: Vec<u8> = (0..len).map(|i| (i * 7 % 251) as u8).collect();
            assert_eq!(Hasher::Xxh3Bits64(42).hash(&item), Hash { low: hash_64, high: 0 });
            assert_eq!(
                Hasher::Xxh3Bits128(42).hash(&item),
                Hash { low: hash_128 as u64, high: (hash_128 >> 64) as u64 }
            );
        }
    }
}
