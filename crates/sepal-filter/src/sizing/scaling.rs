//! The options with which a non-scaling filter becomes a scaling one.
//!
//! The new error rate must be so high that the existing layers use no more of it than the first layer of a new scaling
//! filter would. The growth code then keeps that rate without any knowledge of the filter's history.

use super::growth::compute_max_error_rate;
use crate::error::Error;
use crate::kind::{Kind, Structure};
use crate::layer::{Layer, iter_generations};
use crate::options::Options;

/// The options that let the non-scaling filter with `options` and `layers` grow within `error_rate`.
pub(crate) fn derive_scaling_options(
    options: &Options,
    layers: &[Layer],
    error_rate: f64,
    expansion: Option<u16>,
) -> Result<Options, Error> {
    if options.is_scaling() {
        return Err(Error::CannotEnableScaling("it is not NONSCALING, so it already grows when it is full"));
    }
    if expansion == Some(0) {
        return Err(Error::CannotEnableScaling("the expansion must be at least 1"));
    }
    let required_rate = match options.kind.structure() {
        Structure::BlockedBloom(_) | Structure::NestedCuckoo => {
            options.invert_first_layer_rate(compute_used_rate(options, layers))
        }
        Structure::ClassicBloom => 2.0 * compute_used_classic_rate(options, layers),
        Structure::ClassicCuckoo => {
            return Err(Error::CannotEnableScaling(
                "a CLASSIC cuckoo filter has 8-bit fingerprints, so its error rate would rise with every new table",
            ));
        }
    };
    // A rate below the old one could need a wider hash than the stored items had.
    let required_rate = required_rate.max(options.error_rate);
    let defaults = Options { error_rate, expansion: Options::new(1, error_rate).expansion, ..*options };
    let mut scaling_options = expansion.map_or(defaults, |factor| defaults.expansion(factor));
    scaling_options.validate()?;
    let lowest = round_up_to_three_digits(required_rate);
    if error_rate < lowest {
        return Err(Error::ScalingErrorRate { lowest });
    }
    if options.kind == Kind::Classic {
        // RedisBloom's dumps have no field for the filter's rate, which is always twice that of its first layer.
        scaling_options.error_rate = required_rate;
    }
    scaling_options.keeps_wide_hash = scaling_options.hasher() != options.hasher();
    Ok(scaling_options)
}

/// The highest error rate that the layers of one chain can reach together.
fn compute_used_rate(options: &Options, layers: &[Layer]) -> f64 {
    // The margin for uncounted insertions then equals the one with which the layers were sized.
    let layer_options = Options { error_rate: options.compute_first_layer_rate(), ..*options };
    let sum_rates = |chain: &[Layer]| {
        chain.iter().map(|layer| compute_max_error_rate(&layer_options, &layer.header())).sum()
    };
    if options.kind.is_time_dependent() {
        iter_generations(layers).map(sum_rates).fold(0.0, f64::max)
    } else {
        sum_rates(layers)
    }
}

/// A classic layer counts with its nominal rate, as in RedisBloom, unless a union has filled it beyond its capacity.
fn compute_used_classic_rate(options: &Options, layers: &[Layer]) -> f64 {
    let compute_rate = |layer: &Layer| {
        let is_overfull = layer.counters.remaining_capacity < 0;
        options.design_rate().max(if is_overfull { layer.header().estimate_error_rate() } else { 0.0 })
    };
    layers.iter().map(compute_rate).sum()
}

/// Rounds in decimal, so that an error message shows the result exactly and a user can copy it.
fn round_up_to_three_digits(rate: f64) -> f64 {
    let round_to_nearest = |value: f64| format!("{value:.2e}").parse().unwrap_or(value);
    let nearest = round_to_nearest(rate);
    if nearest >= rate { nearest } else { round_to_nearest(nearest + 10f64.powf(rate.log10().floor() - 2.0)) }
}
