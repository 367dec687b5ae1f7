//! The encoded changes of one transaction, which enter the journal together.

use std::num::NonZeroU64;
use std::ops::Range;

use super::change::Change;
use super::codec::{encode_create, encode_edit_prefix, shorten_first_edit};
use super::filter_state::FilterState;
use super::key::KeyRef;

/// A larger allocation is freed when the buffer is cleared.
const MAX_RETAINED_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct ChangeBuffer {
    bytes: Vec<u8>,
    relocates_cells: bool,
    has_global_change: bool,
    last_creation: Option<Creation>,
}

/// The location of a [`Change::Create`] in the buffer.
struct Creation {
    db: u8,
    name_range: Range<usize>,
    record_end: usize,
}

impl ChangeBuffer {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { bytes: Vec::with_capacity(capacity), ..Self::default() }
    }

    /// Moves the changes of `other` to the end. They are not copied if this buffer is empty.
    pub fn append(&mut self, other: Self) {
        if self.is_empty() {
            *self = other;
        } else {
            self.bytes.extend_from_slice(&other.bytes);
            self.relocates_cells |= other.relocates_cells;
            self.has_global_change |= other.has_global_change;
        }
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Whether a change [relocates cells](Change::relocates_cells). Only such changes affect an image that is being
    /// copied, so a subscription to all keys need not decode any other buffer.
    pub fn relocates_cells(&self) -> bool {
        self.relocates_cells
    }

    /// Whether a change has no key, so that its order among the changes of other stripes matters.
    pub fn has_global_change(&self) -> bool {
        self.has_global_change
    }

    pub fn push(&mut self, change: &Change) {
        self.record_properties(change);
        change.encode(&mut self.bytes);
    }

    /// Appends `record`, which is another server's encoding of `change`. The record before it must have been
    /// appended in the same way.
    pub fn push_record(&mut self, change: &Change, record: &[u8]) {
        self.record_properties(change);
        self.bytes.extend_from_slice(record);
    }

    /// Appends the [`Change::Create`] of an empty filter whose header is already encoded.
    #[inline]
    pub fn push_create(&mut self, key: KeyRef, expires_at: Option<NonZeroU64>, compact_header: &[u8]) {
        let name_range = encode_create(key, expires_at, FilterState::COMPLETE, &mut self.bytes, |out| {
            out.extend_from_slice(compact_header);
        });
        self.last_creation = Some(Creation { db: key.db, name_range, record_end: self.bytes.len() });
    }

    /// Appends a [`Change::Edit`] with the edits that `write_edits` produces, unless there are none. Returns the
    /// closure's result, and whether a change was appended.
    #[expect(clippy::inline_always, reason = "returning results through memory shows in profiles")]
    #[inline(always)]
    pub fn push_edit<R>(&mut self, key: KeyRef, write_edits: impl FnOnce(&mut Vec<u8>) -> R) -> (R, bool) {
        let change_start = self.bytes.len();
        encode_edit_prefix(key, &mut self.bytes);
        let edits_start = self.bytes.len();
        let result = write_edits(&mut self.bytes);
        let edits_len = (self.bytes.len() - edits_start) as u32;
        self.bytes[edits_start - size_of::<u32>()..edits_start].copy_from_slice(&edits_len.to_le_bytes());
        if edits_len == 0 {
            self.bytes.truncate(change_start);
        } else if let Some(creation) = &self.last_creation
            && creation.record_end == change_start
            && key == (KeyRef { db: creation.db, bytes: &self.bytes[creation.name_range.clone()] })
        {
            shorten_first_edit(change_start, edits_start, &mut self.bytes);
        }
        (result, edits_len > 0)
    }

    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.relocates_cells = false;
        self.has_global_change = false;
        self.last_creation = None;
        if self.bytes.capacity() > MAX_RETAINED_BYTES {
            self.bytes = Vec::new();
        }
    }

    fn record_properties(&mut self, change: &Change) {
        self.relocates_cells |= change.relocates_cells();
        self.has_global_change |= change.subject_key().is_none();
    }
}
