//! Counts the copies of a fingerprint beyond those that its table stores, so that repeated insertions of one item
//! do not fill its buckets.
//!
//! An entry belongs to one fingerprint in one pair of buckets of one table. That table keeps its own copies until
//! the entry is removed, so lookups never read a repeats layer.

use super::geometry::{MAX_FINGERPRINT_BITS, Placement};
use crate::field_reader::FieldReader;
use crate::hash::{GOLDEN_RATIO, Hash, map_to_range};
use crate::layer::{EditWriter, Layer, Layout};

/// The number of copies of a fingerprint that a table stores in one pair of buckets. Further copies are only counted.
pub(super) const MAX_STORED_COPIES: usize = 2;
const ENTRY_BYTES: usize = 16;
/// The size of an entry's slot index in an edit.
const SLOT_INDEX_BYTES: usize = 8;
const ENTRIES_PER_LINE: usize = 4;
const BUCKET_BITS: u32 = 40;
const COUNT_BITS: u32 = 23;
/// A count saturates at this value and is never decremented again. It is also the mask of an entry's count.
const COUNT_MAX: u128 = (1 << COUNT_BITS) - 1;

/// An entry with a count of 0. From the highest bit: the table's layer index in 8 bits, the lower bucket in 40 and
/// the fingerprint in 57.
#[derive(Clone, Copy)]
pub(super) struct RepeatKey(u128);

/// A stored entry and its location. A `value` of 0 is vacant.
#[derive(Clone, Copy)]
struct Entry {
    layer_index: usize,
    slot: usize,
    value: u128,
}

impl RepeatKey {
    pub fn new(
        table_index: usize,
        Placement { buckets: [primary, alternate], fingerprint }: Placement,
    ) -> Self {
        let location = (table_index as u128) << BUCKET_BITS | primary.min(alternate) as u128;
        Self((location << MAX_FINGERPRINT_BITS | u128::from(fingerprint)) << COUNT_BITS)
    }

    /// The entries in which the key may be stored: those of two lines in each repeats layer.
    fn iter_candidates(self, layers: &[Layer]) -> impl Iterator<Item = Entry> {
        let hash = Hash { low: (self.0 >> COUNT_BITS) as u64, high: (self.0 >> 64) as u64 & !1 };
        let mixed_hash = hash.remix(GOLDEN_RATIO, GOLDEN_RATIO).wrapping_mul(GOLDEN_RATIO);
        let repeats_layers = layers.iter().enumerate().filter(|(_, layer)| layer.layout == Layout::Repeats);
        repeats_layers.flat_map(move |(layer_index, layer)| {
            let (entries, _) = layer.as_bytes().as_chunks::<ENTRY_BYTES>();
            let line_indexes = [mixed_hash, mixed_hash.rotate_left(32)]
                .map(|word| map_to_range(word, layer.lines.len() as u64) as usize);
            let slots = (0..ENTRIES_PER_LINE).flat_map(move |column| {
                line_indexes.map(|line_index| line_index * ENTRIES_PER_LINE + column)
            });
            slots.map(move |slot| Entry { layer_index, slot, value: u128::from_le_bytes(entries[slot]) })
        })
    }

    fn find_entry(self, layers: &[Layer]) -> Option<Entry> {
        self.iter_candidates(layers).find(|entry| entry.value & !COUNT_MAX == self.0)
    }

    pub fn get_count(self, layers: &[Layer]) -> u64 {
        self.find_entry(layers).map_or(0, |entry| (entry.value & COUNT_MAX) as u64)
    }

    /// Returns `false` if the key has no entry and no candidate is vacant, so that another layer is needed.
    pub fn increment_count(self, layers: &mut [Layer], edits: &mut EditWriter) -> bool {
        let entry =
            self.find_entry(layers).or_else(|| self.iter_candidates(layers).find(|entry| entry.value == 0));
        let Some(entry) = entry else { return false };
        layers[entry.layer_index].counters.record_insertions(1, 0);
        let value = self.0 | COUNT_MAX.min((entry.value & COUNT_MAX) + 1);
        write_entry(layers, Entry { value, ..entry }, edits);
        true
    }

    /// Returns `false` if the key has no entry.
    pub fn decrement_count(self, layers: &mut [Layer], edits: &mut EditWriter) -> bool {
        let Some(entry) = self.find_entry(layers) else { return false };
        layers[entry.layer_index].counters.record_removal(0);
        let value = match entry.value & COUNT_MAX {
            0 | 1 => 0,
            COUNT_MAX => entry.value,
            _ => entry.value - 1,
        };
        write_entry(layers, Entry { value, ..entry }, edits);
        true
    }
}

/// A decoded entry, which counts `count` copies of `fingerprint` for `bucket` of the table at `layer_index`.
pub(super) struct RepeatEntry {
    pub layer_index: usize,
    pub bucket: u64,
    pub fingerprint: u64,
    pub count: u32,
}

/// The entries of the repeats layers among `layers`. Their fields are not validated.
pub(super) fn iter_repeat_entries(layers: &[Layer]) -> impl Iterator<Item = RepeatEntry> {
    let repeats_layers = layers.iter().filter(|layer| layer.layout == Layout::Repeats);
    let entries = repeats_layers.flat_map(|layer| layer.as_bytes().as_chunks::<ENTRY_BYTES>().0);
    entries.map(|&bytes| u128::from_le_bytes(bytes)).filter(|&value| value != 0).map(|value| {
        let key = value >> COUNT_BITS;
        let location = (key >> MAX_FINGERPRINT_BITS) as u64;
        RepeatEntry {
            layer_index: (location >> BUCKET_BITS) as usize,
            bucket: location % (1 << BUCKET_BITS),
            fingerprint: key as u64 % (1 << MAX_FINGERPRINT_BITS),
            count: (value & COUNT_MAX) as u32,
        }
    })
}

fn write_entry(layers: &mut [Layer], Entry { layer_index, slot, value }: Entry, edits: &mut EditWriter) {
    layers[layer_index].lines.as_bytes_mut().as_chunks_mut().0[slot] = value.to_le_bytes();
    edits.write_slot(layer_index, slot as u128, SLOT_INDEX_BYTES);
    edits.write_slot(layer_index, value, ENTRY_BYTES);
    edits.mark_counters_dirty(layer_index);
}

/// Applies the `payload` of a slots edit to a repeats layer. Returns `None` if `payload` is invalid for the layer.
pub(crate) fn apply_repeats_edit(layer: &mut Layer, payload: &[u8]) -> Option<()> {
    let mut reader = FieldReader::new(payload);
    while !reader.is_empty() {
        let offset = reader.read_u64().ok()?.checked_mul(ENTRY_BYTES as u64)?;
        layer.write_bytes(offset, reader.read_bytes(ENTRY_BYTES).ok()?).ok()?;
    }
    Some(())
}
