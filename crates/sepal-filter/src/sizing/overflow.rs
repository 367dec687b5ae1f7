//! Overflow layers, which let a non-scaling counting or deletable filter hold its capacity.
//!
//! Such a filter's layer is full when its cells reach its error rate. That point is about three standard deviations
//! past the capacity, so up to 1 filter in 1,000 reaches it a few items early. Inserting those items anyway would
//! exceed the rate, and a larger first layer could not be combined with stored filters. They go to a small extra
//! layer instead.
//!
//! The error rate remains an upper bound. The first layer uses at most 99% of it, and hash collisions among
//! `MAX_CAPACITY` items at most 0.6% (2^40 / 2^64 of 1e-5). Overflow layer `n` gets `1 / (n * (n + 1))` of another
//! 0.3%, and those fractions sum to less than 1.

use super::blocked::find_best_shape;
use crate::layer::{CellType, LayerHeader};
use crate::options::Options;

/// The share of the error rate for all of a filter's overflow layers.
const OVERFLOW_SHARE: f64 = 0.003;
/// The largest shortfall that gets a layer, in square roots of the capacity. The standard deviation is about a third
/// of a square root, so a larger shortfall is not random: the cells hold items that the counters do not include.
const MAX_SHORTFALL_SQRT_FACTOR: f64 = 8.0;

/// The layer for the rest of the capacity, if every layer in `chain` became full before the capacity was reached.
pub(super) fn size_overflow_layer(options: &Options, chain: &[LayerHeader]) -> Option<LayerHeader> {
    let cell_type = chain.first()?.shape.layout.as_weighted()?.cell_type;
    let mut shortfall = options.capacity;
    for LayerHeader { counters, .. } in chain {
        if counters.remaining_capacity > 0 {
            return None;
        }
        shortfall = shortfall.saturating_sub(counters.item_count);
        // Removals leave most of a deletable filter's cells set, so they free no capacity.
        if cell_type == CellType::MarkedBit {
            shortfall = shortfall.saturating_sub(counters.metadata.removal_count());
        }
    }
    if shortfall == 0 || shortfall as f64 > MAX_SHORTFALL_SQRT_FACTOR * (options.capacity as f64).sqrt() {
        return None;
    }
    let error_rate = options.design_rate() * OVERFLOW_SHARE / (chain.len() * (chain.len() + 1)) as f64;
    Some(LayerHeader::new_empty(find_best_shape(cell_type, shortfall, error_rate, 0.0)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kind::Kind;
    use crate::layer::LayerCounters;
    use crate::limits::{MAX_CAPACITY, MAX_LAYERS, MIN_ERROR_RATE};

    fn mark_full(layer: LayerHeader, item_count: u64) -> LayerHeader {
        LayerHeader { counters: LayerCounters { item_count, ..LayerCounters::default() }, ..layer }
    }

    #[test]
    fn overflow_layers_and_hash_collisions_stay_within_the_error_rate() {
        for kind in [Kind::Counting, Kind::Deletable] {
            for error_rate in [0.2, 0.01, 1e-5, 1e-12, MIN_ERROR_RATE] {
                let options = Options::new(1000, error_rate).kind(kind).expansion(0);
                let mut chain = vec![mark_full(options.create_header(0).unwrap().layers[0], 990)];
                while chain.len() < MAX_LAYERS {
                    let layer = size_overflow_layer(&options, &chain).unwrap();
                    assert_eq!(layer.validate(kind), Ok(()));
                    chain.push(mark_full(layer, 0));
                }
                let collision_rate = MAX_CAPACITY as f64 / f64::exp2(options.hasher().bit_width().into());
                let total_rate =
                    chain.iter().map(LayerHeader::estimate_error_rate).sum::<f64>() + collision_rate;
                assert!(total_rate <= error_rate, "{kind:?} at {error_rate:e} reaches {total_rate:e}");
            }
        }
    }
}
