//! Sizes the generations of a scaling window from its recent traffic.
//!
//! A *regular* layer holds at least a quarter of the window's capacity. A generation that expects much less begins
//! with up to [`MAX_REDUCED_LAYERS`] *reduced* layers, and continues with regular ones if those fill. Each reduced
//! layer takes [`REDUCED_LAYER_SHARE`] of the generation's unused error budget, and the regular layers divide the
//! rest as if it were the entire budget. The traffic therefore determines only capacities, never the error rate.
//!
//! No flag is stored: a layer is reduced if its capacity is below the regular one, and Sepal 0.1.0 wrote no such layer.

use super::blocked::{MemoryLimit, size_blocked_layer};
use crate::layer::{CellType, Layer, LayerHeader, Shape, Window, count_expired_layers, iter_generations};
use crate::limits::MAX_CAPACITY;
use crate::options::Options;

/// Each layer adds a probe to every lookup, so a generation reaches the regular size in few steps.
const MAX_REDUCED_LAYERS: usize = 2;
/// A higher share would make reduced layers smaller, and the regular layers after them larger.
const REDUCED_LAYER_SHARE: f64 = 0.25;
/// This fills two lines at common error rates. A smaller layer would save little, given the size of its header.
const MIN_REDUCED_CAPACITY: u64 = 40;

/// The item counts of a window's unexpired generations.
#[derive(Clone, Copy, Default)]
pub(super) struct Traffic {
    newest_count: u64,
    mean_count: u64,
}

impl Traffic {
    pub fn measure(layers: &[Layer], now_ms: u64) -> Self {
        let mut newest_count = 0;
        let mut total_count = 0;
        let mut generation_count = 0;
        for generation in iter_generations(&layers[count_expired_layers(layers, now_ms)..]) {
            newest_count = generation.iter().map(|layer| layer.counters.item_count).sum();
            total_count += newest_count;
            generation_count += 1;
        }
        Self { newest_count, mean_count: total_count / generation_count.max(1) }
    }

    /// The traffic of a window whose every generation receives `item_count` items.
    pub fn from_steady_count(item_count: u64) -> Self {
        Self { newest_count: item_count, mean_count: item_count }
    }
}

/// Sizes the first layer of a generation.
pub(super) fn size_generation(options: &Options, traffic: Traffic) -> Shape {
    if !options.is_scaling() {
        // A generation that cannot grow must hold an entire window's items.
        return size_layer(options.capacity, options.compute_first_layer_rate());
    }
    size_reduced_layer(options, 0, traffic.newest_count.max(traffic.mean_count))
        .unwrap_or_else(|| size_regular_layer(options, traffic.newest_count))
}

/// Sizes the layer that follows a full `chain` of only reduced layers. `expected_count` is the number of items that
/// the generation is expected to receive.
pub(super) fn size_layer_after_reduced(
    options: &Options,
    chain: &[LayerHeader],
    expected_count: u64,
) -> Shape {
    size_reduced_layer(options, chain.len(), expected_count)
        .unwrap_or_else(|| size_regular_layer(&subtract_reduced_shares(options, chain.len()), 0))
}

/// The number of items that the open generation `chain` receives, given that it fills at `now_ms` and items keep
/// arriving as fast. The result is a power of two, so that it rarely changes while a server allocates the layer.
pub(super) fn extrapolate_item_count(window: Window, chain: &[LayerHeader], now_ms: u64) -> u64 {
    let capacity: u64 = chain.iter().map(|layer| layer.shape.capacity).sum();
    let expiry_ms = chain.first().map_or(0, |layer| layer.counters.window_expiry_ms());
    let item_count = (capacity as f64 / window.compute_elapsed_share(expiry_ms, now_ms)) as u64;
    item_count.min(MAX_CAPACITY).next_power_of_two()
}

/// The number of reduced layers at the start of `chain`, which is 0 unless the filter is a scaling window.
pub(super) fn count_reduced_layers(options: &Options, chain: &[LayerHeader]) -> usize {
    if !options.kind.is_time_dependent() {
        return 0;
    }
    let regular_capacity = compute_regular_capacity(options, 0);
    chain.iter().take(MAX_REDUCED_LAYERS).take_while(|layer| layer.shape.capacity < regular_capacity).count()
}

/// `options` with the part of the error rate that `reduced_count` reduced layers leave.
pub(super) fn subtract_reduced_shares(options: &Options, reduced_count: usize) -> Options {
    let error_rate = options.design_rate() * (1.0 - REDUCED_LAYER_SHARE).powi(reduced_count as i32);
    Options { error_rate, ..*options }
}

/// Returns `None` if the generation has its limit of reduced layers, or a regular layer is hardly larger.
fn size_reduced_layer(options: &Options, reduced_count: usize, expected_count: u64) -> Option<Shape> {
    let expected_count = expected_count.min(MAX_CAPACITY);
    // The margin covers a rising trend, and the random variation of a small count.
    let capacity = MIN_REDUCED_CAPACITY.max(expected_count + expected_count / 4 + 3 * expected_count.isqrt());
    let is_worthwhile = capacity < compute_regular_capacity(options, 0) * 3 / 4;
    (is_worthwhile && reduced_count < MAX_REDUCED_LAYERS).then(|| {
        let budget = subtract_reduced_shares(options, reduced_count).compute_chain_budget();
        size_layer(capacity, budget * REDUCED_LAYER_SHARE)
    })
}

fn size_regular_layer(options: &Options, previous_count: u64) -> Shape {
    size_layer(compute_regular_capacity(options, previous_count), options.compute_first_layer_rate())
}

/// A margin of an eighth keeps a steady stream from growing every second generation.
fn compute_regular_capacity(options: &Options, previous_count: u64) -> u64 {
    let expected_count = options.capacity.div_ceil(4).max(previous_count);
    MAX_CAPACITY.min(expected_count + expected_count / 8)
}

fn size_layer(capacity: u64, error_rate: f64) -> Shape {
    size_blocked_layer(CellType::Bit, capacity, error_rate, MemoryLimit::near_textbook(error_rate))
}

impl Options {
    /// An upper estimate of the size of a scaling window's first regular layer, and 0 for any other filter. A window
    /// can need that layer however small it is now. The estimate is cheap enough for every insertion.
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn estimate_regular_layer_bytes(&self) -> u64 {
        if !self.kind.is_time_dependent() || !self.is_scaling() {
            return 0;
        }
        // The layer holds 0.28 of the capacity at no less than 1/12 of the error rate, and an item takes under 0.2
        // bytes per halving of the layer's rate.
        let halving_count = 1023u64.saturating_sub(self.error_rate.to_bits() >> 52).max(2) + 4;
        self.capacity * halving_count / 16
    }
}
