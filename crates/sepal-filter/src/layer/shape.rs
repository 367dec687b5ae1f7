//! The size and layout of one layer. Only the size of a quotient layer ever changes.
//!
//! Each layer has its own [`Layout`], and operations dispatch on it per layer. Matches on a layout have no wildcard
//! arm, so that the compiler reports every place that a new layout affects.

use super::cell::CellType;
use super::lines::LINE_BYTES;
use crate::quotient::{Geometry, QuotientLayout};

/// The maximum number of lines that one item uses in a blocked layer.
pub(crate) const MAX_STEPS: u8 = 16;

/// How a layer maps an item to its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    Bloom(BloomLayout),
    Cuckoo(TableLayout),
    /// The counts of fingerprints that were inserted more often than a cuckoo table stores them.
    Repeats,
    Quotient(QuotientLayout),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BloomLayout {
    Blocked(BlockedLayout),
    /// An item uses `probe_count` bits anywhere except in the last `padding_words` 64-bit words of the last line.
    Classic {
        probe_count: u16,
        padding_words: u8,
    },
}

/// An item uses `probe_count` cells in each of `step_count` lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BlockedLayout {
    pub cell_type: CellType,
    pub step_count: u8,
    pub probe_count: u8,
    /// Layers with different salts probe independently.
    pub salt: u8,
}

/// An item has a fingerprint in one of two buckets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TableLayout {
    Nested(NestedLayout),
    /// RedisBloom's `2^shift` buckets of `bucket_size` one-byte fingerprints.
    Classic {
        bucket_size: u8,
        shift: u8,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NestedLayout {
    pub fingerprint_bits: u8,
    /// The table has `2^shift` times as many buckets as the filter's first table.
    pub shift: u8,
    /// The number of unused buckets that would fit in the layer's lines.
    pub padding_buckets: u8,
}

impl BloomLayout {
    /// Whether the layer measures its remaining capacity in weight rather than in items. See the `cell` module.
    #[inline]
    pub fn is_weighted(self) -> bool {
        match self {
            Self::Blocked(blocked) => blocked.cell_type.is_weighted(),
            Self::Classic { .. } => false,
        }
    }
}

impl Layout {
    #[inline]
    pub fn as_blocked(self) -> Option<BlockedLayout> {
        if let Self::Bloom(BloomLayout::Blocked(blocked)) = self { Some(blocked) } else { None }
    }

    /// The blocked layout, if the layer [is weighted](Self::is_weighted).
    #[inline]
    pub fn as_weighted(self) -> Option<BlockedLayout> {
        self.as_blocked().filter(|blocked| blocked.cell_type.is_weighted())
    }

    /// See [`BloomLayout::is_weighted`].
    #[inline]
    pub fn is_weighted(self) -> bool {
        match self {
            Self::Bloom(layout) => layout.is_weighted(),
            Self::Cuckoo(_) | Self::Repeats | Self::Quotient(_) => false,
        }
    }

    #[inline]
    pub fn is_quotient(self) -> bool {
        matches!(self, Self::Quotient(_))
    }

    /// Whether the layer stores items and answers lookups, as opposed to holding auxiliary data.
    #[inline]
    pub fn stores_items(self) -> bool {
        match self {
            Self::Bloom(_) | Self::Cuckoo(_) | Self::Quotient(_) => true,
            Self::Repeats => false,
        }
    }
}

impl From<BlockedLayout> for Layout {
    fn from(blocked: BlockedLayout) -> Self {
        Self::Bloom(BloomLayout::Blocked(blocked))
    }
}

/// A layer's size and layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The layer's memory, in 64-byte lines.
    pub line_count: u64,
    /// The number of items for which the layer is sized.
    pub capacity: u64,
    pub(crate) layout: Layout,
}

impl Shape {
    /// The memory that the layer's cells occupy.
    #[inline]
    #[must_use]
    pub fn byte_count(&self) -> u64 {
        self.line_count * LINE_BYTES
    }

    /// The number of cell bytes in a dump. RedisBloom's layouts omit their padding.
    #[must_use]
    pub fn dump_byte_count(&self) -> u64 {
        match self.layout {
            Layout::Bloom(BloomLayout::Classic { padding_words, .. }) => {
                self.byte_count() - u64::from(padding_words) * 8
            }
            Layout::Cuckoo(TableLayout::Classic { bucket_size, shift }) => u64::from(bucket_size) << shift,
            Layout::Bloom(BloomLayout::Blocked(_))
            | Layout::Cuckoo(TableLayout::Nested(_))
            | Layout::Repeats
            | Layout::Quotient(_) => self.byte_count(),
        }
    }

    /// Whether this is a quotient layer, whose memory grows with its items.
    #[inline]
    #[must_use]
    pub fn is_quotient(&self) -> bool {
        self.layout.is_quotient()
    }

    /// The number of cells that one item uses, or of buckets that it may be in.
    #[must_use]
    pub fn probe_count(&self) -> u32 {
        match self.layout {
            Layout::Bloom(BloomLayout::Blocked(blocked)) => {
                u32::from(blocked.step_count) * u32::from(blocked.probe_count)
            }
            Layout::Bloom(BloomLayout::Classic { probe_count, .. }) => probe_count.into(),
            Layout::Cuckoo(_) | Layout::Repeats => 2,
            Layout::Quotient(_) => 1,
        }
    }

    /// Returns `None` unless this is a valid shape of a quotient layer.
    pub(crate) fn find_quotient_geometry(&self) -> Option<(QuotientLayout, Geometry)> {
        let Layout::Quotient(layout) = self.layout else { return None };
        Some((layout, layout.find_geometry(self.capacity)?))
    }
}
