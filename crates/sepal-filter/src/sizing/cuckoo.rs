//! Sizes cuckoo tables and repeats layers.

use crate::cuckoo::{BUCKET_SIZE, Geometry, MAX_FINGERPRINT_BITS, NestedTable, TAG_BITS, TAG_COUNT};
use crate::error::Error;
use crate::layer::{LINE_BYTES, Layout, NestedLayout, Shape, TableLayout};
use crate::limits::MAX_CAPACITY;
use crate::options::Options;

/// Insertions begin to fail at a load factor of about 0.99, and slow down long before that.
const MAX_LOAD_FACTOR: f64 = 0.95;
/// Small tables fail earlier by chance, so a table keeps this many square roots of its slot count vacant.
const MARGIN_SQRT_FACTOR: f64 = 4.0;
/// For bucket sizes of 1, 2, and 3 or more. Insertions into smaller buckets fail earlier.
const CLASSIC_LOAD_FACTORS: [f64; 3] = [0.45, 0.8, 0.9];
/// The first repeats layer has one line per this many items, because distinct items can have the same fingerprint
/// and buckets.
const ITEMS_PER_REPEATS_LINE: u64 = 1 << 15;
const REPEATS_EXPANSION: u64 = 3;

/// A lookup compares an absent item with the fingerprints in two buckets.
pub(super) fn compute_table_error_rate(bucket_count: u64, fingerprint_bits: u8, item_count: f64) -> f64 {
    -(-2.0 * item_count / bucket_count as f64 / (TAG_COUNT << (fingerprint_bits - TAG_BITS)) as f64).exp_m1()
}

pub(super) fn size_first_nested_table(capacity: u64, error_rate: f64) -> Shape {
    let item_count = capacity as f64;
    let margin = MARGIN_SQRT_FACTOR / 2.0;
    let min_slots = (margin + (margin * margin + item_count).sqrt()).powi(2);
    find_smallest_table(TAG_BITS, error_rate, |fingerprint_bits| {
        let slot_count = min_slots.max(item_count / compute_load_factor(fingerprint_bits));
        let base_bucket_count = (slot_count / BUCKET_SIZE as f64).ceil() as u64;
        (NestedTable { base_bucket_count, shift: 0, fingerprint_bits }, capacity)
    })
}

/// Rounds as RedisBloom does, so the table can have slightly fewer slots than `capacity`.
pub(super) fn size_first_classic_table(capacity: u64, bucket_size: u8) -> Result<Shape, Error> {
    let bucket_count = (capacity / u64::from(bucket_size)).next_power_of_two();
    create_classic_table_shape(bucket_size, bucket_count.ilog2() as u8)
}

/// Sizes the table that nests in `previous`. A classic table ignores `error_rate`.
pub(crate) fn size_next_table(previous: Shape, expansion: u16, error_rate: f64) -> Result<Shape, Error> {
    let Layout::Cuckoo(layout) = previous.layout else { return Err(Error::Capacity) };
    let extra_shift = expansion.next_power_of_two().ilog2() as u8;
    match layout {
        TableLayout::Classic { bucket_size, shift } => {
            create_classic_table_shape(bucket_size, shift + extra_shift)
        }
        TableLayout::Nested(layout) => {
            let previous_table = NestedTable::new(previous.line_count, layout);
            if previous_table.bucket_count() > (MAX_CAPACITY / BUCKET_SIZE as u64) >> extra_shift {
                return Err(Error::Capacity);
            }
            Ok(find_smallest_table(layout.fingerprint_bits, error_rate, |fingerprint_bits| {
                let table =
                    NestedTable { shift: layout.shift + extra_shift, fingerprint_bits, ..previous_table };
                (table, compute_table_capacity(table).max(previous.capacity))
            }))
        }
    }
}

pub(crate) fn create_classic_table_shape(bucket_size: u8, shift: u8) -> Result<Shape, Error> {
    let slot_count = u128::from(bucket_size).unbounded_shl(shift.min(64).into());
    if !(1..=MAX_CAPACITY.into()).contains(&slot_count) {
        return Err(Error::Capacity);
    }
    let load_factor = CLASSIC_LOAD_FACTORS[usize::from(bucket_size).min(CLASSIC_LOAD_FACTORS.len()) - 1];
    Ok(Shape {
        line_count: (slot_count as u64).div_ceil(LINE_BYTES),
        capacity: (slot_count as f64 * load_factor).ceil() as u64,
        layout: Layout::Cuckoo(TableLayout::Classic { bucket_size, shift }),
    })
}

impl Options {
    /// Replaces the values that a classic cuckoo filter derives from its `first_table` or ignores, so that the options
    /// are the same after a dump in RedisBloom's format has been loaded.
    pub(crate) fn normalize_for_classic_table(self, first_table: Shape) -> Self {
        let capacity = first_table.dump_byte_count();
        let error_rate =
            compute_table_error_rate(capacity / u64::from(self.bucket_size), TAG_BITS, capacity as f64);
        let expansion = if self.is_scaling() { self.expansion.next_power_of_two() } else { 0 };
        Self { capacity, error_rate, expansion, seed: 0, ..self }
    }
}

pub(super) fn size_first_repeats_layer(filter_capacity: u64) -> Shape {
    Shape { line_count: 1 + filter_capacity / ITEMS_PER_REPEATS_LINE, capacity: 0, layout: Layout::Repeats }
}

pub(super) fn size_next_repeats_layer(previous: Option<Shape>) -> Shape {
    match previous {
        Some(previous) => Shape { line_count: previous.line_count * REPEATS_EXPANSION, ..previous },
        None => size_first_repeats_layer(0),
    }
}

/// The share of its slots that a table fills. The vacant slots cost about one bit per item.
fn compute_load_factor(fingerprint_bits: u8) -> f64 {
    MAX_LOAD_FACTOR.min(1.0 - 1.0 / f64::from(fingerprint_bits))
}

fn compute_table_capacity(table: NestedTable) -> u64 {
    let slot_count = table.slot_count() as f64;
    let load_limit = slot_count * compute_load_factor(table.fingerprint_bits);
    load_limit.min(slot_count - MARGIN_SQRT_FACTOR * slot_count.sqrt()) as u64
}

/// Finds the shortest fingerprint of at least `min_bits` that keeps `error_rate`. `create_table` returns the table
/// and its capacity for a fingerprint length.
fn find_smallest_table(
    min_bits: u8,
    error_rate: f64,
    create_table: impl Fn(u8) -> (NestedTable, u64),
) -> Shape {
    let keeps_error_rate = |(table, capacity): &(NestedTable, u64)| {
        compute_table_error_rate(table.bucket_count(), table.fingerprint_bits, *capacity as f64) <= error_rate
    };
    let mut candidates = (min_bits..MAX_FINGERPRINT_BITS).map(&create_table);
    let (table, capacity) =
        candidates.find(keeps_error_rate).unwrap_or_else(|| create_table(MAX_FINGERPRINT_BITS));
    let NestedTable { fingerprint_bits, shift, .. } = table;
    let line_count = (table.bucket_count() * u64::from(fingerprint_bits)).div_ceil(LINE_BYTES);
    let padding_buckets =
        (NestedTable::count_fitting_buckets(line_count, fingerprint_bits) - table.bucket_count()) as u8;
    let layout = TableLayout::Nested(NestedLayout { fingerprint_bits, shift, padding_buckets });
    Shape { line_count, capacity, layout: Layout::Cuckoo(layout) }
}
