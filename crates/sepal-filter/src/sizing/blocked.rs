//! Sizes a blocked Bloom layer, trading memory for fewer cache misses within a memory limit.

use std::cell::Cell;

use super::model::{compute_design_item_count, compute_full_error_rate, solve_load};
use super::textbook::compute_textbook_bits_per_item;
use crate::layer::{BlockedLayout, CellType, LINE_BITS, MAX_PROBES, MAX_STEPS, Shape};

/// A layer may be this many times as large as the textbook filter if that saves a cache miss per item.
const BIT_SIZE_FACTOR: f64 = 1.05;
/// The corresponding limits for counters and marked bits, as multiples of a plain layer's size.
const COUNTER_SIZE_FACTOR: f64 = 4.45;
const MARKED_BIT_SIZE_FACTOR: f64 = 1.39;
/// From this capacity, the memory limit includes the safety margin and [`OVERHEAD_BITS`].
const MIN_STRICT_LIMIT_CAPACITY: u64 = 10_000;
const OVERHEAD_BITS: f64 = 1024.0;
/// More steps than this above the minimum save less than 1% of memory.
const MAX_EXTRA_STEPS: u8 = 4;
const CACHE_LEN: usize = 64;

/// A direct-mapped cache of the results of a pure function, by the bits of its arguments.
struct ResultCache<T>([CacheEntry<T>; CACHE_LEN]);
type CacheEntry<T> = Cell<Option<([u64; 4], T)>>;

impl<T: Copy> ResultCache<T> {
    const fn new() -> Self {
        Self([const { Cell::new(None) }; CACHE_LEN])
    }

    fn get_or_compute(&self, key: [u64; 4], compute: impl FnOnce() -> T) -> T {
        let entry = &self.0[xxhash_rust::xxh3::xxh3_64(bytemuck::bytes_of(&key)) as usize % CACHE_LEN];
        let cached = entry.get().filter(|&(cached_key, _)| cached_key == key);
        let result = cached.map_or_else(compute, |(_, result)| result);
        entry.set(Some((key, result)));
        result
    }
}

/// The memory that a plain layer may use: `size_factor` times that of a textbook filter for `reference_rate`.
#[derive(Clone, Copy)]
pub(super) struct MemoryLimit {
    pub reference_rate: f64,
    pub size_factor: f64,
}

impl MemoryLimit {
    pub fn near_textbook(reference_rate: f64) -> Self {
        Self { reference_rate, size_factor: BIT_SIZE_FACTOR }
    }
}

/// Sizes a layer for `capacity` and `error_rate`. Sizing takes microseconds and servers create many identical
/// filters, so each thread caches recent results.
pub(super) fn size_blocked_layer(
    cell_type: CellType,
    capacity: u64,
    error_rate: f64,
    limit: MemoryLimit,
) -> Shape {
    thread_local!(static CACHE: ResultCache<Shape> = const { ResultCache::new() });
    let key = [cell_type as u64, capacity, error_rate.to_bits(), limit.reference_rate.to_bits()];
    CACHE.with(|cache| cache.get_or_compute(key, || compute_shape(cell_type, capacity, error_rate, limit)))
}

fn compute_shape(cell_type: CellType, capacity: u64, error_rate: f64, limit: MemoryLimit) -> Shape {
    let count_plain_bits =
        || size_blocked_layer(CellType::Bit, capacity, error_rate, limit).byte_count() as f64 * 8.0;
    let bits_per_item = limit.size_factor * compute_textbook_bits_per_item(limit.reference_rate);
    let max_bits = match cell_type {
        CellType::Counter => COUNTER_SIZE_FACTOR * count_plain_bits(),
        CellType::MarkedBit => MARKED_BIT_SIZE_FACTOR * count_plain_bits(),
        CellType::Bit if capacity >= MIN_STRICT_LIMIT_CAPACITY => {
            capacity as f64 * bits_per_item - OVERHEAD_BITS
        }
        CellType::Bit => compute_design_item_count(cell_type, capacity, error_rate) * bits_per_item,
    };
    find_best_shape(cell_type, capacity, error_rate, max_bits)
}

/// The shape with the fewest cache misses per item that keeps `error_rate` in at most `max_bits`, or the smallest
/// shape if none does.
pub(super) fn find_best_shape(cell_type: CellType, capacity: u64, error_rate: f64, max_bits: f64) -> Shape {
    let item_count = compute_design_item_count(cell_type, capacity, error_rate);
    let max_lines = max_bits as u64 / LINE_BITS;
    let ideal_probes = -error_rate.log2();
    let min_steps = ((ideal_probes / f64::from(MAX_PROBES + 1)).ceil() as u8).max(1);

    let mut best_layout = BlockedLayout { cell_type, step_count: 0, probe_count: 0, salt: 0 };
    let mut best_line_count = u64::MAX;
    for step_count in min_steps..=(min_steps + MAX_EXTRA_STEPS).min(MAX_STEPS) {
        let min_probes = ((ideal_probes / f64::from(step_count)) as u8).clamp(1, MAX_PROBES - 1);
        for probe_count in [min_probes, min_probes + 1] {
            let layout = BlockedLayout { cell_type, step_count, probe_count, salt: 0 };
            let line_count = count_required_lines(layout, item_count, error_rate);
            if line_count < best_line_count {
                best_layout = layout;
                best_line_count = line_count;
            }
        }
        if best_line_count <= max_lines {
            break;
        }
    }
    Shape { line_count: best_line_count, capacity, layout: best_layout.into() }
}

fn count_required_lines(layout: BlockedLayout, item_count: f64, error_rate: f64) -> u64 {
    // The load is the slowest part of sizing, and is the same for every capacity.
    thread_local!(static LOADS: ResultCache<f64> = const { ResultCache::new() });
    let key =
        [layout.cell_type as u64, layout.step_count.into(), layout.probe_count.into(), error_rate.to_bits()];
    let step_count = f64::from(layout.step_count);
    let load = LOADS
        .with(|cache| cache.get_or_compute(key, || solve_load(layout, error_rate.powf(1.0 / step_count))));
    let mut line_count = (item_count * step_count / load).ceil() as u64;
    while compute_full_error_rate(layout, line_count, item_count) > error_rate {
        line_count += 1 + line_count / 8192;
    }
    line_count
}
