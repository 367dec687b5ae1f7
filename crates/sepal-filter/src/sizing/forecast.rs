//! Predicts a filter's memory and error rate with the code that sizes real filters, without allocating any layer.

use super::generation::Traffic;
use super::growth::{size_first_layer, size_later_layer};
use super::quotient::forecast_quotient_shape;
use crate::error::Error;
use crate::layer::{LayerHeader, Layout};
use crate::limits::{MAX_CAPACITY, MAX_GENERATIONS, MIN_ERROR_RATE};
use crate::options::Options;

/// The expected state of a filter that holds a given number of distinct items.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Forecast {
    /// The memory of the filter's cells. `Filter::memory` adds some tens of bytes per layer.
    pub bytes: u64,
    /// The number of layers that a lookup may have to probe.
    pub layers: usize,
    /// The number of cells that an item uses in the first layer, or of buckets that it may be in.
    pub probes: u32,
    /// The share of absent items that appear present.
    pub error_rate: f64,
}

impl Options {
    /// The state of a filter with these options after `items` distinct insertions, including any growth. A window
    /// filter is assumed to receive `items` per window length at a constant rate.
    ///
    /// ```
    /// use sepal_filter::Options;
    ///
    /// let forecast = Options::new(500_000_000, 0.001).forecast(500_000_000)?;
    /// assert!(forecast.bytes < 1 << 30 && forecast.error_rate <= 0.001);
    /// # Ok::<(), sepal_filter::Error>(())
    /// ```
    ///
    /// # Errors
    /// If an option is out of range, or the filter could not hold `items`.
    pub fn forecast(&self, items: u64) -> Result<Forecast, Error> {
        let (mut chain, repeats_layers): (Vec<LayerHeader>, Vec<_>) =
            self.create_header(0)?.layers.into_iter().partition(|layer| layer.shape.layout.stores_items());
        let chain_count = self.chain_count();
        let mut remaining_count = items;
        if self.kind.is_time_dependent() {
            remaining_count = items.div_ceil(MAX_GENERATIONS as u64 - 1);
            chain = vec![size_first_layer(self, Traffic::from_steady_count(remaining_count), 0)?];
        }
        let mut error_rate = 0.0;
        while let Some(&LayerHeader { shape, .. }) = chain.last() {
            let item_count = remaining_count.min(shape.capacity);
            for _ in 0..chain_count {
                error_rate += shape.estimate_error_rate(item_count as f64) * (1.0 - error_rate);
            }
            remaining_count -= item_count;
            if remaining_count == 0 {
                break;
            }
            let mut layer = size_later_layer(self, &chain)?;
            if let Layout::Quotient(layout) = layer.shape.layout {
                if remaining_count > layer.counters.remaining_capacity as u64 {
                    return Err(Error::Capacity);
                }
                layer.shape = forecast_quotient_shape(layout, remaining_count);
            }
            chain.push(layer);
        }
        let chain_bytes: u64 =
            chain.iter().chain(&repeats_layers).map(|layer| layer.shape.byte_count()).sum();
        Ok(Forecast {
            bytes: chain_bytes * chain_count as u64,
            layers: chain.len() * chain_count,
            probes: chain[0].shape.probe_count(),
            error_rate,
        })
    }

    /// These options with the highest capacity that fits in `bytes`, or `None` if a capacity of 1 does not fit.
    #[must_use]
    pub fn with_most_capacity(self, bytes: u64) -> Option<Self> {
        let mut max_fitting = 0;
        let mut min_exceeding = MAX_CAPACITY + 1;
        while min_exceeding - max_fitting > 1 {
            let capacity = max_fitting.midpoint(min_exceeding);
            if (Self { capacity, ..self }).fits_in(bytes) {
                max_fitting = capacity;
            } else {
                min_exceeding = capacity;
            }
        }
        (max_fitting > 0).then_some(Self { capacity: max_fitting, ..self })
    }

    /// These options with the lowest error rate of two significant digits that fits in `bytes`, or `None` if no
    /// error rate fits.
    #[must_use]
    pub fn with_lowest_error_rate(self, bytes: u64) -> Option<Self> {
        // The size is not monotonic in the error rate, because the layout changes, so every rate is tried.
        (MIN_ERROR_RATE.log10().round() as i32 - 1..-1)
            .flat_map(|exponent| {
                (10..100).filter_map(move |digits| format!("{digits}e{exponent}").parse().ok())
            })
            .map(|error_rate| Self { error_rate, ..self })
            .find(|options| options.fits_in(bytes))
    }

    fn fits_in(&self, max_bytes: u64) -> bool {
        self.forecast(self.capacity).is_ok_and(|forecast| forecast.bytes <= max_bytes)
    }
}
