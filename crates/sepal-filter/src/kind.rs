//! The kinds of filter and their properties.
//!
//! [`Kind::properties`] defines how the kinds differ. Other modules match on a property, without a wildcard arm,
//! so that the compiler reports every place that a new value affects.

use crate::error::Error;
use crate::layer::{CellType, Window};
use crate::limits::{
    MAX_CLASSIC_LAYERS, MAX_CLASSIC_TABLES, MAX_LAYERS, MIN_CUCKOO_ERROR_RATE, MIN_ERROR_RATE,
};

/// What a filter stores for an item, which determines the operations that it supports besides insert and lookup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A Bloom filter with an item's bits in a few cache lines. It is the smallest and fastest at common error rates.
    #[default]
    Plain,
    /// The textbook Bloom filter, bit for bit the same as RedisBloom's. It is slower, ignores the seed, and can
    /// exceed its error rate when it is small or has grown.
    Classic,
    /// A multiset with 4-bit counters instead of bits. Each insertion counts, and each removal undoes one.
    Counting,
    /// Bits, and a map of the positions where items collided. Most items that were inserted once can be removed.
    Deletable,
    /// An item expires between 1 and 1.25 window lengths after its last insertion.
    Window {
        /// The window's length. The capacity is per window.
        seconds: u32,
    },
    /// A table of fingerprints. It is a multiset from which every item can be removed.
    Cuckoo,
    /// RedisBloom's cuckoo filter, byte for byte. It ignores the seed and the configured error rate, and its error
    /// rate rises with every additional table.
    ClassicCuckoo,
}

/// A group of kinds that share an insertion algorithm, and a set of commands in the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// The filters of the `BF.*` commands.
    Bloom,
    /// The filters of the `CF.*` commands.
    Cuckoo,
}

/// The data structure of a kind's layers, which determines how they are sized and which layouts are valid.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Structure {
    BlockedBloom(CellType),
    ClassicBloom,
    NestedCuckoo,
    ClassicCuckoo,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HashFunction {
    /// The only function that uses the filter's seed.
    Xxh3,
    Murmur,
    DoubleMurmur,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DumpFormat {
    Sepal,
    RedisBloom,
    /// Dumps are written in RedisBloom's format if that can represent the filter. Both formats are loaded.
    SepalOrRedisBloom,
}

/// What a kind records about an item's insertions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Multiplicity {
    /// Only that there was one. Items cannot be removed.
    InsertOnly,
    /// Enough to remove items, but not to count them.
    Removable,
    /// Their number. Items can be removed and counted.
    Counted,
}

#[derive(Clone, Copy)]
pub(crate) struct KindProperties {
    pub name: &'static str,
    pub structure: Structure,
    pub hash_function: HashFunction,
    pub min_error_rate: f64,
    pub max_layer_count: usize,
    pub multiplicity: Multiplicity,
    pub window: Option<Window>,
    pub supports_set_operations: bool,
    pub dump_format: DumpFormat,
    /// Whether a dump stays valid if items are inserted between its chunks.
    pub allows_inserts_during_dump: bool,
}

impl Kind {
    #[expect(clippy::inline_always, reason = "each caller must be reduced to the one field that it reads")]
    #[inline(always)]
    pub(crate) fn properties(self) -> KindProperties {
        let defaults = KindProperties {
            name: "plain",
            structure: Structure::BlockedBloom(CellType::Bit),
            hash_function: HashFunction::Xxh3,
            min_error_rate: MIN_ERROR_RATE,
            max_layer_count: MAX_LAYERS,
            multiplicity: Multiplicity::InsertOnly,
            window: None,
            supports_set_operations: false,
            dump_format: DumpFormat::Sepal,
            allows_inserts_during_dump: false,
        };
        match self {
            Self::Plain => {
                KindProperties { supports_set_operations: true, allows_inserts_during_dump: true, ..defaults }
            }
            Self::Classic => KindProperties {
                name: "classic",
                structure: Structure::ClassicBloom,
                hash_function: HashFunction::DoubleMurmur,
                min_error_rate: f64::MIN_POSITIVE,
                max_layer_count: MAX_CLASSIC_LAYERS,
                supports_set_operations: true,
                dump_format: DumpFormat::RedisBloom,
                ..defaults
            },
            Self::Counting => KindProperties {
                name: "counting",
                structure: Structure::BlockedBloom(CellType::Counter),
                multiplicity: Multiplicity::Counted,
                supports_set_operations: true,
                ..defaults
            },
            Self::Deletable => KindProperties {
                name: "deletable",
                structure: Structure::BlockedBloom(CellType::MarkedBit),
                multiplicity: Multiplicity::Removable,
                ..defaults
            },
            Self::Window { seconds } => KindProperties {
                name: "window",
                window: Some(Window::from_seconds(seconds)),
                allows_inserts_during_dump: true,
                ..defaults
            },
            Self::Cuckoo => KindProperties {
                name: "cuckoo",
                structure: Structure::NestedCuckoo,
                min_error_rate: MIN_CUCKOO_ERROR_RATE,
                multiplicity: Multiplicity::Counted,
                ..defaults
            },
            Self::ClassicCuckoo => KindProperties {
                name: "classic-cuckoo",
                structure: Structure::ClassicCuckoo,
                hash_function: HashFunction::Murmur,
                max_layer_count: MAX_CLASSIC_TABLES,
                multiplicity: Multiplicity::Counted,
                dump_format: DumpFormat::SepalOrRedisBloom,
                ..defaults
            },
        }
    }

    /// The kind's name, as `BF.STATS` reports it.
    #[must_use]
    pub fn name(self) -> &'static str {
        self.properties().name
    }

    /// Whether items can be removed. Such a filter records every insertion, even of an item that appears present.
    #[must_use]
    #[inline]
    pub fn removes(self) -> bool {
        match self.properties().multiplicity {
            Multiplicity::InsertOnly => false,
            Multiplicity::Removable | Multiplicity::Counted => true,
        }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn max_layer_count(self) -> usize {
        self.properties().max_layer_count
    }

    /// Fails unless the layer at `index` exists, and is neither the only layer nor a cuckoo filter's first table.
    pub(crate) fn check_layer_drop(self, index: usize, layer_count: usize) -> Result<(), Error> {
        let min_index = match self.family() {
            Family::Bloom => 0,
            Family::Cuckoo => 1,
        };
        if layer_count > 1 && (min_index..layer_count).contains(&index) {
            return Ok(());
        }
        Err(Error::Malformed("the layer cannot be dropped"))
    }

    pub(crate) fn supports_count(self) -> bool {
        match self.properties().multiplicity {
            Multiplicity::InsertOnly | Multiplicity::Removable => false,
            Multiplicity::Counted => true,
        }
    }

    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn family(self) -> Family {
        match self.structure() {
            Structure::BlockedBloom(_) | Structure::ClassicBloom => Family::Bloom,
            Structure::NestedCuckoo | Structure::ClassicCuckoo => Family::Cuckoo,
        }
    }

    /// Whether the seed affects the hash. A `SEED` option is meaningless otherwise.
    #[doc(hidden)]
    #[must_use]
    pub fn uses_seed(self) -> bool {
        match self.properties().hash_function {
            HashFunction::Xxh3 => true,
            HashFunction::Murmur | HashFunction::DoubleMurmur => false,
        }
    }

    /// Whether operations, and the header of a new filter, depend on the current time.
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn is_time_dependent(self) -> bool {
        self.window().is_some()
    }

    #[inline]
    pub(crate) fn structure(self) -> Structure {
        self.properties().structure
    }

    #[inline]
    pub(crate) fn window(self) -> Option<Window> {
        self.properties().window
    }
}
