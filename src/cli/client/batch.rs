//! Batches of items and their results. Batching avoids an allocation, a lock and a request per item.

use std::ops::Range;

use super::encoding::write_bulk;
use super::error::ErrorReply;

const MAX_BATCH_ITEMS: usize = 1000;
/// The item that reaches this size is the last of its batch.
const TARGET_BATCH_BYTES: usize = 128 << 10;

/// Items that are stored as RESP bulk strings, so that sending them needs no further encoding.
#[derive(Default)]
pub struct Batch {
    encoded: Vec<u8>,
    spans: Vec<Range<u32>>,
}

impl Batch {
    #[inline]
    pub fn push(&mut self, item: &[u8]) {
        let offset = write_bulk(&mut self.encoded, item);
        self.spans.push(offset as u32..(offset + item.len()) as u32);
    }

    /// Moves the items out, and leaves an empty batch with the capacity for as many items.
    pub fn take(&mut self) -> Self {
        let empty = Self {
            encoded: Vec::with_capacity(self.encoded.len().next_power_of_two()),
            spans: Vec::with_capacity(self.len()),
        };
        std::mem::replace(self, empty)
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.len() >= MAX_BATCH_ITEMS || self.encoded.len() >= TARGET_BATCH_BYTES
    }

    pub fn items(&self) -> impl Iterator<Item = &[u8]> {
        self.spans.iter().map(|span| &self.encoded[span.start as usize..span.end as usize])
    }

    pub(super) fn encoded(&self) -> &[u8] {
        &self.encoded
    }
}

/// A filter's results for a batch.
pub struct BatchResults {
    /// For each item, whether it was new or was found. A rejected item has `false`. There are fewer values than
    /// items only if `first_rejection` is set.
    pub values: Vec<bool>,
    pub first_rejection: Option<ItemRejection>,
}

/// The reason why a server did not accept an item.
#[derive(Debug, thiserror::Error)]
pub enum ItemRejection {
    #[error("the filter is full")]
    FilterFull,
    #[error(transparent)]
    ErrorReply(ErrorReply),
}
