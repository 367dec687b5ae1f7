//! The keys and items that the benchmarks send.
//!
//! Every item and every numbered key is a function of one 32-bit item number. Items are added in ascending
//! order from zero. The upper half of the number range is never added, so it supplies the absent items.

const KEY_PREFIX: &str = "bench:";
const DEFAULT_ITEM_BYTES: usize = 24;
const FIRST_ABSENT_NUMBER: u64 = 1 << 31;
/// A prime larger than any item count, so stepping by it modulo the count visits every item once per cycle.
const STRIDE: u64 = 2_654_435_761;

/// How items are distributed over filters.
#[derive(Clone, Copy)]
pub(crate) enum KeyDistribution {
    /// All items are in one filter.
    Single,
    /// Each item has its own filter.
    PerItem,
    /// Each item is in a pseudo-random one of `key_count` filters.
    Random { key_count: u64 },
}

/// The key names of a set of filters, and the size of their items.
#[derive(Clone, Copy)]
pub(crate) struct Dataset {
    pub(crate) name: &'static str,
    pub(crate) keys: KeyDistribution,
    /// Must be at least 4, the size of an item number.
    pub(crate) item_bytes: usize,
}

impl Dataset {
    pub(crate) const fn new(name: &'static str, keys: KeyDistribution) -> Self {
        Self { name, keys, item_bytes: DEFAULT_ITEM_BYTES }
    }

    pub(crate) const fn with_single_key(name: &'static str) -> Self {
        Self::new(name, KeyDistribution::Single)
    }

    /// The key of a single filter, or the common prefix of numbered keys.
    pub(crate) fn key(&self) -> String {
        format!("{KEY_PREFIX}{}", self.name)
    }
}

/// An infinite sequence of item numbers `base + index`, where `index` advances by `step` modulo `modulus`.
#[derive(Clone, Copy)]
pub(crate) struct ItemSequence {
    base: u64,
    index: u64,
    step: u64,
    modulus: u64,
}

impl ItemSequence {
    pub(crate) fn ascending_from(first_number: u64) -> Self {
        Self { base: 0, index: first_number, step: 1, modulus: FIRST_ABSENT_NUMBER }
    }

    /// The numbers below `item_count`, permuted so that a short run reaches every layer of a grown filter.
    pub(crate) fn present(item_count: u64, skip_count: u64) -> Self {
        let step = STRIDE % item_count;
        Self { base: 0, index: skip_count % item_count * step % item_count, step, modulus: item_count }
    }

    /// Numbers that are never added.
    pub(crate) fn absent(skip_count: u64) -> Self {
        Self { base: FIRST_ABSENT_NUMBER, ..Self::ascending_from(skip_count % FIRST_ABSENT_NUMBER) }
    }

    pub(super) fn next_number(&mut self) -> u32 {
        let number = self.base + self.index;
        self.index += self.step;
        if self.index >= self.modulus {
            self.index -= self.modulus;
        }
        number as u32
    }
}

/// Returns pseudo-random bits that depend only on `number`.
pub(crate) fn hash_number(number: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&number.to_le_bytes())
}
