//! The limits on a filter's options and layers.

/// The maximum number of items in one filter, over all its layers.
pub const MAX_CAPACITY: u64 = 1 << 40;
/// The maximum ratio between the capacities of two consecutive layers.
pub const MAX_EXPANSION: u16 = 32_768;
/// The maximum number of layers in a filter that is not of a classic kind. A lookup of an absent item probes every
/// layer.
pub const MAX_LAYERS: usize = 256;
/// The maximum number of layers in a classic Bloom filter. RedisBloom halves the error rate with each layer, and stops
/// growing when that rate underflows, after at most 1,074 layers.
pub const MAX_CLASSIC_LAYERS: usize = 4096;
/// The maximum number of tables in a classic cuckoo filter, which is also RedisBloom's.
pub const MAX_CLASSIC_TABLES: usize = 65_535;
/// The size of the largest classic table that is exchanged with RedisBloom. Its lookups truncate a slot's index to 32
/// bits, so in a larger table it would miss Sepal's items, and Sepal would miss its items.
pub(crate) const MAX_PORTABLE_TABLE_SLOTS: u64 = 1 << 32;
/// The lowest error rate that a 128-bit hash can guarantee for [`MAX_CAPACITY`] items.
pub const MIN_ERROR_RATE: f64 = 1e-24;
/// The lowest error rate at which a cuckoo filter's fingerprints fit in a word after any growth.
pub const MIN_CUCKOO_ERROR_RATE: f64 = 1e-9;
/// The maximum number of unexpired generations in a window filter.
pub(crate) const MAX_GENERATIONS: usize = 5;
/// The maximum number of layers in one generation of a window filter.
pub const MAX_GENERATION_LAYERS: usize = MAX_LAYERS / MAX_GENERATIONS;
