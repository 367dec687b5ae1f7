//! A read-only view of a classic cuckoo filter as RedisBloom stores it.
//!
//! Sepal 0.1.0 counted further copies of a fingerprint in repeats layers, which RedisBloom lacks. Without those
//! copies, a delete in RedisBloom could remove another item. The view therefore stores them in vacant slots, and
//! appends tables if it must.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use super::geometry::{ClassicTable, Geometry};
use super::repeats::{RepeatEntry, iter_repeat_entries};
use crate::layer::Layer;
use crate::limits::{MAX_LAYERS, MAX_PORTABLE_TABLE_SLOTS};
use crate::options::Options;

/// The number of slots that storing all counted copies may examine, which bounds its time.
const MAX_TOTAL_SEARCHED_SLOTS: usize = 1 << 20;
/// The number of slots after which the search for one copy's vacancy ends.
const MAX_SEARCHED_SLOTS: usize = 1024;
/// Tables are appended up to this count, which is the most with which RedisBloom accepts adds by default.
const MAX_EXTENDED_TABLE_COUNT: usize = 31;
/// An appended table has at most 2 to the power of this times as many buckets as the newest stored table.
const MAX_APPENDED_SHIFT: u32 = 4;

/// The new values of slots, by table index and slot.
type SlotOverrides = BTreeMap<(usize, usize), u8>;

pub(crate) struct ExportedTables<'a> {
    layers: &'a [Layer],
    first_table: ClassicTable,
    /// The base-2 logarithm of the ratio between the sizes of two consecutive tables.
    expansion_shift: u32,
    table_count: usize,
    overrides: SlotOverrides,
    /// The number of fingerprints that `overrides` adds.
    added_count: u64,
    searched_slot_count: usize,
}

/// A node of a breadth-first search. The fingerprint in the slot of the node at `parent_index` can move to `slot`.
#[derive(Clone, Copy)]
struct SearchNode {
    slot: usize,
    parent_index: Option<usize>,
}

impl<'a> ExportedTables<'a> {
    /// Returns `None` if RedisBloom cannot represent the filter.
    pub fn new(options: &Options, layers: &'a [Layer]) -> Option<Self> {
        let mut tables = Self {
            layers,
            first_table: ClassicTable::from_layout(layers[0].layout)?,
            expansion_shift: options.expansion.next_power_of_two().ilog2(),
            table_count: 0,
            overrides: SlotOverrides::new(),
            added_count: 0,
            searched_slot_count: 0,
        };
        // Validation ensures that any further layers are tables with the same shape as these.
        let (first_layers, further_layers) = layers.split_at(layers.len().min(MAX_LAYERS));
        for layer in first_layers.iter().filter(|layer| layer.layout.stores_items()) {
            if ClassicTable::from_layout(layer.layout)? != tables.get_geometry(tables.table_count)? {
                return None;
            }
            tables.table_count += 1;
        }
        tables.table_count += further_layers.len();
        if !options.is_scaling() && tables.table_count > 1 {
            return None;
        }
        tables.store_counted_copies(first_layers, options.is_scaling())?;
        Some(tables)
    }

    pub fn table_count(&self) -> usize {
        self.table_count
    }

    pub fn bucket_size(&self) -> u8 {
        self.first_table.bucket_size
    }

    pub fn count_items(&self) -> u64 {
        let tables = self.layers.iter().filter(|layer| layer.layout.stores_items());
        tables.map(|layer| layer.counters.item_count).sum::<u64>() + self.added_count
    }

    pub fn count_buckets(&self, table_index: usize) -> u64 {
        self.first_table.bucket_count() << (self.expansion_shift as usize * table_index)
    }

    pub fn count_slots(&self, table_index: usize) -> u64 {
        self.count_buckets(table_index) * u64::from(self.bucket_size())
    }

    /// The table index and the slot of the byte at `offset` in the concatenation of all tables.
    pub fn locate_byte(&self, mut offset: u64) -> Option<(usize, u64)> {
        if self.expansion_shift == 0 {
            let table_index = (offset / self.count_slots(0)) as usize;
            return (table_index < self.table_count).then_some((table_index, offset % self.count_slots(0)));
        }
        for table_index in 0..self.table_count {
            match offset.checked_sub(self.count_slots(table_index)) {
                Some(remaining_bytes) => offset = remaining_bytes,
                None => return Some((table_index, offset)),
            }
        }
        None
    }

    /// The values of `slots`, which must be within the table at `table_index`.
    pub fn read_slots(&self, table_index: usize, slots: Range<usize>) -> Cow<'a, [u8]> {
        let mut values = match self.get_stored_bytes(table_index) {
            [] => Cow::Owned(vec![0; slots.len()]),
            bytes => Cow::Borrowed(&bytes[slots.clone()]),
        };
        for (&(_, slot), &value) in self.overrides.range((table_index, slots.start)..(table_index, slots.end))
        {
            values.to_mut()[slot - slots.start] = value;
        }
        values
    }

    /// Returns `None` if the table is too large for RedisBloom.
    fn get_geometry(&self, table_index: usize) -> Option<ClassicTable> {
        let shift = usize::from(self.first_table.shift) + self.expansion_shift as usize * table_index;
        let table = ClassicTable { shift: u8::try_from(shift).ok()?, ..self.first_table };
        (shift <= 32 && table.slot_count() as u64 <= MAX_PORTABLE_TABLE_SLOTS).then_some(table)
    }

    fn get_stored_bytes(&self, table_index: usize) -> &'a [u8] {
        let layer = if self.layers.len() > MAX_LAYERS {
            self.layers.get(table_index)
        } else {
            self.layers.iter().filter(|layer| layer.layout.stores_items()).nth(table_index)
        };
        layer.map_or(&[], Layer::as_bytes)
    }

    /// Returns `None` if the copies that `layers` count do not all fit.
    fn store_counted_copies(&mut self, layers: &[Layer], is_scaling: bool) -> Option<()> {
        let stored_table_count = self.table_count;
        let max_appended_count = MAX_APPENDED_SHIFT.checked_div(self.expansion_shift).unwrap_or(u32::MAX);
        let mut max_table_count = stored_table_count;
        if is_scaling && stored_table_count < MAX_EXTENDED_TABLE_COUNT {
            max_table_count = MAX_EXTENDED_TABLE_COUNT.min(stored_table_count + max_appended_count as usize);
        }
        for RepeatEntry { layer_index, bucket, fingerprint, count } in iter_repeat_entries(layers) {
            let source = ClassicTable::from_layout(layers.get(layer_index)?.layout)?;
            if bucket >= source.bucket_count() || !(1..=u8::MAX.into()).contains(&fingerprint) {
                return None;
            }
            let mut table_index =
                layers[..layer_index].iter().filter(|layer| layer.layout.stores_items()).count();
            let mut remaining_count = count;
            while remaining_count > 0 {
                let table = self.get_geometry(table_index).filter(|_| table_index < max_table_count)?;
                // The item's bucket in a larger table is unknown, so each bucket that nests in `bucket` gets a copy.
                let mut buckets = (bucket..table.bucket_count()).step_by(source.bucket_count() as usize);
                if buckets.all(|bucket| self.insert_copy(table_index, table, bucket as usize, fingerprint)) {
                    remaining_count -= 1;
                } else {
                    table_index += 1;
                }
            }
        }
        Some(())
    }

    /// Moves as few fingerprints as possible to make a slot vacant. Returns `false` if the search finds no vacancy.
    fn insert_copy(
        &mut self,
        table_index: usize,
        table: ClassicTable,
        bucket: usize,
        fingerprint: u64,
    ) -> bool {
        let bytes = self.get_stored_bytes(table_index);
        let read_slot = |overrides: &SlotOverrides, slot| {
            overrides.get(&(table_index, slot)).or(bytes.get(slot)).copied().unwrap_or(0)
        };
        let create_nodes = |bucket, parent_index| {
            table.get_slot_range(bucket).map(move |slot| SearchNode { slot, parent_index })
        };
        let buckets = [bucket, table.get_alternate_bucket(bucket, fingerprint)];
        let mut nodes: Vec<_> = buckets.into_iter().flat_map(|bucket| create_nodes(bucket, None)).collect();
        let mut node_index = 0;
        let mut node = loop {
            let Some(&node) = nodes.get(node_index) else { return false };
            self.searched_slot_count += 1;
            if self.searched_slot_count > MAX_TOTAL_SEARCHED_SLOTS {
                return false;
            }
            match read_slot(&self.overrides, node.slot) {
                0 => break node,
                occupant if nodes.len() < MAX_SEARCHED_SLOTS => {
                    let alternate =
                        table.get_alternate_bucket(node.slot / table.bucket_size(), occupant.into());
                    nodes.extend(create_nodes(alternate, Some(node_index)));
                }
                _ => {}
            }
            node_index += 1;
        };
        while let Some(parent_index) = node.parent_index {
            let parent = nodes[parent_index];
            self.overrides.insert((table_index, node.slot), read_slot(&self.overrides, parent.slot));
            node = parent;
        }
        self.overrides.insert((table_index, node.slot), fingerprint as u8);
        self.table_count = self.table_count.max(table_index + 1);
        self.added_count += 1;
        true
    }
}
