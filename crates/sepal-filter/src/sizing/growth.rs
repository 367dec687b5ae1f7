//! Selects the layout and size of a filter's first layer and of each later layer.
//!
//! A *chain* is a sequence of layers that share one error budget: a generation of a window, or else all the layers
//! of a filter that store items.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;

use super::blocked::{MemoryLimit, size_blocked_layer};
use super::classic::size_classic_layer;
use super::cuckoo::{
    size_first_classic_table, size_first_nested_table, size_first_repeats_layer, size_next_repeats_layer,
    size_next_table,
};
use super::generation::{
    Traffic, count_reduced_layers, extrapolate_item_count, size_generation, size_layer_after_reduced,
    subtract_reduced_shares,
};
use super::model::{compute_design_item_count, compute_full_error_rate};
use super::overflow::size_overflow_layer;
use super::quotient::size_quotient_layer;
use crate::error::Error;
use crate::header::FilterHeader;
use crate::kind::Structure;
use crate::layer::{
    BlockedLayout, Layer, LayerHeader, LayerMetadata, Shape, count_expired_layers, iter_generations,
};
use crate::limits::MAX_CAPACITY;
use crate::options::Options;
use crate::outcome::GrowthReason;

/// A cached chain occupies up to 14 KiB.
const MAX_CACHED_CHAINS: usize = 32;

/// The arguments and the result of one call of [`size_later_layer`].
struct CachedChain {
    options: Options,
    chain: Vec<LayerHeader>,
    next_layer: Result<LayerHeader, Error>,
}

thread_local! {
    /// Newest first.
    static CHAIN_CACHE: RefCell<VecDeque<CachedChain>> = const { RefCell::new(VecDeque::new()) };
}

impl Options {
    /// Validates the options and sizes an empty filter that is created at `now_ms`.
    #[doc(hidden)]
    pub fn create_header(&self, now_ms: u64) -> Result<FilterHeader, Error> {
        self.validate()?;
        let first_layer = size_first_layer(self, Traffic::default(), now_ms)?;
        let mut header =
            FilterHeader { options: Self { keeps_wide_hash: false, ..*self }, layers: vec![first_layer] };
        match self.kind.structure() {
            Structure::BlockedBloom(_) | Structure::ClassicBloom => {}
            Structure::NestedCuckoo => {
                header.layers.push(LayerHeader::new_empty(size_first_repeats_layer(self.capacity)));
            }
            Structure::ClassicCuckoo => header.options = self.normalize_for_classic_table(first_layer.shape),
        }
        Ok(header)
    }
}

impl FilterHeader {
    /// Makes a result of [`Options::create_header`] equal to the result for `now_ms`.
    pub fn set_creation_time(&mut self, now_ms: u64) {
        if let Some(window) = self.options.kind.window() {
            let expiry_ms = window.compute_expiry_ms(now_ms);
            self.layers[0].counters.metadata = LayerMetadata::from_expiry_ms(expiry_ms);
        }
    }
}

/// Sizes the layer to append to `layers` at `now_ms`. `open_range` selects the layers that accept insertions.
pub(crate) fn size_next_layer(
    options: &Options,
    layers: &[Layer],
    open_range: Range<usize>,
    reason: GrowthReason,
    now_ms: u64,
) -> Result<LayerHeader, Error> {
    let open_layers = &layers[open_range];
    let mut next_layer = match reason {
        GrowthReason::Block => return Err(Error::Malformed("the growth of a block needs no layer")),
        GrowthReason::Repeats => {
            let previous = open_layers.iter().rfind(|layer| !layer.layout.stores_items());
            LayerHeader::new_empty(size_next_repeats_layer(previous.map(Layer::shape)))
        }
        GrowthReason::Capacity if open_layers.is_empty() => {
            size_first_layer(options, Traffic::measure(layers, now_ms), now_ms)?
        }
        GrowthReason::MinimumCapacity if open_layers.is_empty() => {
            let smallest = size_first_layer(options, Traffic::default(), now_ms)?;
            match find_reusable_shape(options, layers, now_ms) {
                Some(shape) => LayerHeader::new_empty(shape).with_metadata(smallest.counters.metadata),
                None => smallest,
            }
        }
        GrowthReason::Capacity | GrowthReason::MinimumCapacity
            if let Some(layer) = follow_reduced_layers(options, open_layers, reason, now_ms) =>
        {
            layer
        }
        GrowthReason::Capacity | GrowthReason::MinimumCapacity => {
            let chain = open_layers.iter().filter(|layer| layer.layout.stores_items());
            let chain = chain.map(Layer::header);
            match options.kind.structure() {
                Structure::BlockedBloom(_) | Structure::NestedCuckoo => {
                    get_cached_later_layer(options, chain)?
                }
                // These need no error model, and their chains can be too long to cache.
                Structure::ClassicBloom | Structure::ClassicCuckoo => {
                    size_later_layer(options, &chain.collect::<Vec<_>>())?
                }
            }
        }
    };
    if let Some(layout) = next_layer.shape.layout.as_blocked()
        && let Some(previous) = layers.last().and_then(|layer| layer.layout.as_blocked())
    {
        next_layer.shape.layout = BlockedLayout { salt: previous.salt.wrapping_add(1), ..layout }.into();
    }
    Ok(next_layer)
}

/// Selects the expired layer whose shape a window's next generation takes while memory is low. Any layer of a window is
/// within the error rate of a generation's first layer, and an exchange for the same shape needs no more memory.
///
/// Layers are dropped oldest first, so the exchange releases the memory of every layer before the selected one. The
/// oldest generation is therefore preferred, unless it is too small for the traffic or far smaller than another.
fn find_reusable_shape(options: &Options, layers: &[Layer], now_ms: u64) -> Option<Shape> {
    let find_largest_shape = |layers: &[Layer]| layers.iter().map(Layer::shape).max_by_key(Shape::byte_count);
    let expired_layers = &layers[..count_expired_layers(layers, now_ms)];
    let largest_bytes = find_largest_shape(expired_layers)?.byte_count();
    let planned_bytes = size_generation(options, Traffic::measure(layers, now_ms)).byte_count();
    let min_bytes = planned_bytes.clamp(largest_bytes / 2, largest_bytes);
    iter_generations(expired_layers)
        .filter_map(find_largest_shape)
        .find(|shape| shape.byte_count() >= min_bytes)
}

/// Sizes the next layer of a window's open generation, if that has only reduced layers.
fn follow_reduced_layers(
    options: &Options,
    open_layers: &[Layer],
    reason: GrowthReason,
    now_ms: u64,
) -> Option<LayerHeader> {
    let window = options.kind.window().filter(|_| options.is_scaling())?;
    let chain: Vec<_> = open_layers.iter().map(Layer::header).collect();
    if count_reduced_layers(options, &chain) < chain.len() {
        return None;
    }
    let expected_count =
        if reason == GrowthReason::Capacity { extrapolate_item_count(window, &chain, now_ms) } else { 0 };
    let shape = size_layer_after_reduced(options, &chain, expected_count);
    Some(LayerHeader::new_empty(shape).with_metadata(chain.last()?.counters.metadata))
}

/// Sizes the layer that a window keeps when all its generations have expired. Its expiry time is 0.
pub(crate) fn size_idle_layer(options: &Options) -> LayerHeader {
    LayerHeader::new_empty(size_generation(options, Traffic::default()))
}

/// Sizes the first layer of a filter, or of a window's generation that follows `traffic`.
pub(super) fn size_first_layer(
    options: &Options,
    traffic: Traffic,
    now_ms: u64,
) -> Result<LayerHeader, Error> {
    if let Some(window) = options.kind.window() {
        let metadata = LayerMetadata::from_expiry_ms(window.compute_expiry_ms(now_ms));
        return Ok(LayerHeader::new_empty(size_generation(options, traffic)).with_metadata(metadata));
    }
    let error_rate = options.compute_first_layer_rate();
    let capacity = options.capacity;
    let shape = match options.kind.structure() {
        Structure::BlockedBloom(cell_type) => {
            let limit = if options.is_scaling() {
                // This is the size of RedisBloom's first layer, so migrating to Sepal never needs more memory.
                MemoryLimit { reference_rate: options.design_rate() / 2.0, size_factor: 1.0 }
            } else {
                MemoryLimit::near_textbook(options.design_rate())
            };
            size_blocked_layer(cell_type, capacity, error_rate, limit)
        }
        Structure::ClassicBloom => size_classic_layer(capacity, options.compute_classic_layer_rate(0)),
        Structure::NestedCuckoo => size_first_nested_table(capacity, error_rate),
        Structure::ClassicCuckoo => size_first_classic_table(capacity, options.bucket_size)?,
    };
    Ok(LayerHeader::new_empty(shape))
}

/// Sizes the layer that follows `chain`.
pub(super) fn size_later_layer(options: &Options, chain: &[LayerHeader]) -> Result<LayerHeader, Error> {
    if !options.is_scaling() {
        return size_overflow_layer(options, chain).ok_or(Error::Full);
    }
    let previous = chain.last().ok_or(Error::Full)?;
    if previous.shape.is_quotient() {
        return Err(Error::Capacity);
    }
    if chain.len() >= options.kind.max_layer_count() / options.chain_count() {
        return Err(Error::TooManyLayers);
    }
    let reduced_count = count_reduced_layers(options, chain);
    if reduced_count == chain.len() {
        let shape = size_layer_after_reduced(options, chain, MAX_CAPACITY);
        return Ok(LayerHeader::new_empty(shape).with_metadata(previous.counters.metadata));
    }
    let options = &if reduced_count > 0 { subtract_reduced_shares(options, reduced_count) } else { *options };
    let chain = &chain[reduced_count..];
    let used_capacity = chain.iter().map(|layer| layer.shape.capacity).sum();
    let compute_used_rate = || chain.iter().map(|layer| compute_max_error_rate(options, layer)).sum();
    if options.prefers_quotient_layer()
        && let Some(layer) = size_quotient_layer(
            options.compute_remaining_rate(chain.len(), compute_used_rate()),
            used_capacity,
        )
    {
        return if layer.counters.remaining_capacity > 0 { Ok(layer) } else { Err(Error::Capacity) };
    }
    // The previous layer is the largest, unless it is an overflow layer from before the filter was a scaling one.
    let capacity = previous.shape.capacity.max(chain[0].shape.capacity) * u64::from(options.expansion);
    if used_capacity + capacity > MAX_CAPACITY {
        return Err(Error::Capacity);
    }
    let compute_error_rate = || options.compute_later_layer_rate(chain.len(), compute_used_rate());
    let shape = match options.kind.structure() {
        Structure::BlockedBloom(cell_type) => {
            let error_rate = compute_error_rate();
            size_blocked_layer(cell_type, capacity, error_rate, MemoryLimit::near_textbook(error_rate))
        }
        Structure::ClassicBloom => {
            size_classic_layer(capacity, options.compute_classic_layer_rate(chain.len()))
        }
        Structure::NestedCuckoo => size_next_table(previous.shape, options.expansion, compute_error_rate())?,
        Structure::ClassicCuckoo => size_next_table(previous.shape, options.expansion, 0.0)?,
    };
    let layer = LayerHeader::new_empty(shape);
    // The layers of one generation have the same expiry time.
    Ok(if options.kind.is_time_dependent() { layer.with_metadata(previous.counters.metadata) } else { layer })
}

/// Calls [`size_later_layer`] through a per-thread cache. That function evaluates the error model for every layer
/// in `chain`, and every insertion calls it again for as long as the growth is rejected.
fn get_cached_later_layer(
    options: &Options,
    chain: impl Iterator<Item = LayerHeader> + Clone,
) -> Result<LayerHeader, Error> {
    CHAIN_CACHE.with_borrow_mut(|cache| {
        let is_hit =
            |entry: &&CachedChain| entry.options == *options && chain.clone().eq(entry.chain.iter().copied());
        if let Some(entry) = cache.iter().find(is_hit) {
            return entry.next_layer;
        }
        let chain: Vec<_> = chain.collect();
        let next_layer = size_later_layer(options, &chain);
        cache.truncate(MAX_CACHED_CHAINS - 1);
        cache.push_front(CachedChain { options: *options, chain, next_layer });
        next_layer
    })
}

/// The highest error rate that `layer` will reach. A union can fill a layer beyond its capacity.
pub(super) fn compute_max_error_rate(options: &Options, layer: &LayerHeader) -> f64 {
    let Shape { line_count, capacity, layout } = layer.shape;
    let full_rate = if let Some(layout) = layout.as_blocked() {
        let item_count = compute_design_item_count(layout.cell_type, capacity, options.design_rate());
        compute_full_error_rate(layout, line_count, item_count)
    } else {
        layer.shape.estimate_error_rate(capacity as f64)
    };
    full_rate.max(layer.estimate_error_rate())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::textbook::compute_textbook_bits_per_item;
    use super::*;
    use crate::kind::Kind;
    use crate::test_support::create_seeded_config;

    /// The kinds whose error rate is an upper bound.
    const BOUNDED_KINDS: [Kind; 5] =
        [Kind::Plain, Kind::Counting, Kind::Deletable, Kind::Window { seconds: 1 }, Kind::Cuckoo];

    fn compute_bits_per_item(options: Options) -> f64 {
        options.create_header(0).unwrap().byte_count() as f64 * 8.0 / options.capacity as f64
    }

    proptest! {
        #![proptest_config(create_seeded_config(1000))]

        #[test]
        fn valid_options_give_a_valid_shape_within_the_error_rate(
            kind in prop::sample::select(&BOUNDED_KINDS),
            log_rate in -24.0..-0.001f64,
            log_capacity in 0.0..40.0f64,
            expansion in 0..3u16,
        ) {
            let error_rate = 10f64.powf(if kind == Kind::Cuckoo { log_rate * 9.0 / 24.0 } else { log_rate });
            let options = Options::new(log_capacity.exp2() as u64, error_rate).expansion(expansion).kind(kind);
            let header = options.create_header(0).unwrap();
            prop_assert_eq!(header.validate(), Ok(()));
            let shape = header.layers[0].shape;
            prop_assert!(shape.estimate_error_rate(shape.capacity as f64) <= error_rate);
        }

        #[test]
        fn new_filters_stay_within_the_memory_targets(log_rate in -6.0..=-2.0f64, log_capacity in 4.0..10.0f64) {
            let error_rate = 10f64.powf(log_rate);
            let scaling = Options::new(10f64.powf(log_capacity) as u64, error_rate);
            let non_scaling = scaling.expansion(0);
            prop_assert!(compute_bits_per_item(scaling) <= compute_textbook_bits_per_item(error_rate / 2.0));
            prop_assert!(compute_bits_per_item(non_scaling) <= 1.05 * compute_textbook_bits_per_item(error_rate));
            for plain in [scaling, non_scaling] {
                prop_assert!(compute_bits_per_item(plain.kind(Kind::Counting)) <= 4.5 * compute_bits_per_item(plain));
                let plain = Options { error_rate: 0.01, ..plain };
                prop_assert!(compute_bits_per_item(plain.kind(Kind::Deletable)) <= 1.4 * compute_bits_per_item(plain));
                let cuckoo = Options { error_rate: 1e-4, ..plain }.kind(Kind::Cuckoo);
                prop_assert!(compute_bits_per_item(cuckoo) < compute_textbook_bits_per_item(1e-4));
            }
        }
    }

    #[test]
    fn repeated_requests_for_the_next_layer_are_computed_once_per_state() {
        let options = Options::new(4, 0.01).expansion(1);
        let mut chain = options.create_header(0).unwrap().layers;
        for layer_count in [100, 200] {
            while chain.len() < layer_count {
                chain.push(size_later_layer(&options, &chain).unwrap());
            }
            let allocate_layer =
                |header: &LayerHeader| Layer::allocate(header.shape).unwrap().with_counters(header.counters);
            let layers: Vec<_> = chain.iter().map(allocate_layer).collect();
            CHAIN_CACHE.take();
            let expected = size_later_layer(&options, &chain).unwrap().shape;
            for reason in [GrowthReason::Capacity, GrowthReason::MinimumCapacity].repeat(10) {
                let shape = size_next_layer(&options, &layers, 0..layer_count, reason, 0).unwrap().shape;
                assert_eq!(
                    (shape.line_count, shape.probe_count()),
                    (expected.line_count, expected.probe_count())
                );
            }
            assert_eq!(CHAIN_CACHE.with_borrow(VecDeque::len), 1, "each cache miss adds an entry");
        }
    }

    #[test]
    fn layer_error_rates_sum_to_less_than_the_configured_rate() {
        for kind in BOUNDED_KINDS {
            for (capacity, error_rate, expansion) in
                [(1, 0.01, 1), (100, 0.01, 2), (5000, 1e-9, 1), (7, 0.9, 3)]
            {
                let options = Options::new(capacity, error_rate).expansion(expansion).kind(kind);
                let mut chain = vec![size_first_layer(&options, Traffic::default(), 0).unwrap()];
                while let Ok(next_layer) = size_later_layer(&options, &chain) {
                    assert_eq!(next_layer.validate(kind), Ok(()));
                    chain.push(next_layer);
                }
                let rates =
                    chain.iter().map(|layer| layer.shape.estimate_error_rate(layer.shape.capacity as f64));
                let total_rate = rates.sum::<f64>() * options.chain_count() as f64;
                assert!(
                    chain.len() > 10 && total_rate < error_rate,
                    "{} {kind:?} layers sum to {total_rate}",
                    chain.len()
                );
            }
        }
    }
}
