//! Encodes the effects of insertions and removals as *edits*, which `Filter::apply_edits` replays.
//!
//! An edit is a kind byte, a layer index, a 32-bit payload length and the payload. It depends only on the cells
//! that it changes: a Bloom layer's edits list hashes, and a cuckoo table's edits list slots with their new values.
//! If the layer's counters cannot be derived from an edit, they follow in a separate edit. Edits therefore also
//! apply to a partially loaded filter.

#![expect(clippy::inline_always, reason = "the insertion loops must be free of calls")]

use super::counters::LayerCounters;
use super::storage::Layer;
use crate::batch_mask::{BatchMask, CHUNK_LEN};
use crate::hash::Hash;

/// Set in the kind byte of an edit whose layer index has two bytes instead of one.
pub(super) const WIDE_INDEX_FLAG: u8 = 0x80;

/// The discriminants are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EditKind {
    /// Hashes to insert.
    Insert = 1,
    /// Hashes to remove.
    Remove = 2,
    /// The new values of cuckoo slots, each with its index.
    Slots = 3,
    /// The layer's new counters.
    Counters = 4,
}

impl EditKind {
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Insert, Self::Remove, Self::Slots, Self::Counters].into_iter().find(|&kind| kind as u8 == byte)
    }
}

/// Appends edits to a buffer.
pub struct EditWriter<'a> {
    output: Option<&'a mut Vec<u8>>,
    /// The last edit, which the next write extends if it has the same kind and layer.
    current_edit: Option<CurrentEdit>,
    /// The indexes of the layers whose counters `finish` must write.
    dirty_counters: BatchMask,
}

#[derive(Clone, Copy)]
struct CurrentEdit {
    kind: EditKind,
    layer_index: usize,
    payload_offset: usize,
}

impl<'a> EditWriter<'a> {
    /// A writer that appends to `output`.
    #[inline]
    pub fn new(output: &'a mut Vec<u8>) -> Self {
        Self { output: Some(output), ..Self::disabled() }
    }

    /// A writer that discards every edit.
    #[inline]
    #[must_use]
    pub fn disabled() -> Self {
        Self { output: None, current_edit: None, dirty_counters: BatchMask::default() }
    }

    /// Appends `hashes`, which must not be empty, to an edit of `kind`.
    #[inline(always)]
    pub(crate) fn write_hashes(
        &mut self,
        kind: EditKind,
        layer_index: usize,
        has_wide_hashes: bool,
        hashes: impl Iterator<Item = Hash>,
    ) {
        let Some(output) = self.open_edit(kind, layer_index) else { return };
        if has_wide_hashes {
            for hash in hashes {
                output.extend_from_slice([hash.low, hash.high].map(u64::to_le_bytes).as_flattened());
            }
        } else {
            for hash in hashes {
                output.extend_from_slice(&hash.low.to_le_bytes());
            }
        }
    }

    /// Appends the low `byte_count` bytes of `value` to a slots edit.
    #[inline(always)]
    pub(crate) fn write_slot(&mut self, layer_index: usize, value: u128, byte_count: usize) {
        if let Some(output) = self.open_edit(EditKind::Slots, layer_index) {
            // A fixed-size copy followed by a truncation is much faster than a variable-size copy.
            let end = output.len() + byte_count;
            output.extend_from_slice(&value.to_le_bytes());
            output.truncate(end);
        }
    }

    #[inline]
    pub(crate) fn mark_counters_dirty(&mut self, layer_index: usize) {
        self.dirty_counters.insert(layer_index);
    }

    /// Like [`mark_counters_dirty`](Self::mark_counters_dirty), but for any `layer_index`. `counters` are the layer's.
    #[inline]
    pub(crate) fn record_counters(&mut self, layer_index: usize, counters: LayerCounters) {
        if layer_index < CHUNK_LEN {
            self.mark_counters_dirty(layer_index);
        } else {
            self.write_counters(layer_index, counters);
        }
    }

    /// The length of the buffer, or 0 if edits are discarded.
    pub(crate) fn buffer_len(&self) -> usize {
        self.output.as_ref().map_or(0, |output| output.len())
    }

    /// Completes the pending edits. The buffer is not valid until this has been called.
    #[inline]
    pub(crate) fn finish(&mut self, layers: &[Layer]) {
        if !self.dirty_counters.is_empty() {
            self.write_dirty_counters(layers);
        }
        self.update_payload_length();
    }

    fn write_dirty_counters(&mut self, layers: &[Layer]) {
        for layer_index in std::mem::take(&mut self.dirty_counters).iter() {
            self.write_counters(layer_index, layers[layer_index].counters);
        }
    }

    fn write_counters(&mut self, layer_index: usize, counters: LayerCounters) {
        self.begin_edit(EditKind::Counters, layer_index);
        if let Some(output) = &mut self.output {
            counters.encode(output);
        }
    }

    /// Returns the buffer, which ends with an edit of `kind` for `layer_index`.
    #[inline]
    fn open_edit(&mut self, kind: EditKind, layer_index: usize) -> Option<&mut Vec<u8>> {
        if self.output.is_some()
            && self.current_edit.is_none_or(|edit| edit.kind != kind || edit.layer_index != layer_index)
        {
            self.begin_edit(kind, layer_index);
        }
        self.output.as_deref_mut()
    }

    #[inline]
    fn begin_edit(&mut self, kind: EditKind, layer_index: usize) {
        self.update_payload_length();
        if let Some(output) = &mut self.output {
            match (layer_index as u16).to_le_bytes() {
                [low, 0] => output.extend_from_slice(&[kind as u8, low, 0, 0, 0, 0]),
                [low, high] => {
                    output.extend_from_slice(&[kind as u8 | WIDE_INDEX_FLAG, low, high, 0, 0, 0, 0]);
                }
            }
            self.current_edit = Some(CurrentEdit { kind, layer_index, payload_offset: output.len() });
        }
    }

    #[inline]
    fn update_payload_length(&mut self) {
        if let Some(output) = &mut self.output
            && let Some(CurrentEdit { payload_offset, .. }) = self.current_edit
        {
            let payload_len = (output.len() - payload_offset) as u32;
            output[payload_offset - 4..payload_offset].copy_from_slice(&payload_len.to_le_bytes());
        }
    }
}

/// Encodes one edit that sets the counters of the layer at `layer_index`.
pub(crate) fn encode_counters_edit(layer_index: usize, counters: LayerCounters) -> Vec<u8> {
    let mut output = Vec::new();
    let mut writer = EditWriter::new(&mut output);
    writer.write_counters(layer_index, counters);
    writer.update_payload_length();
    output
}
