//! A filter's size, fill and error rate.

use std::fmt;

use super::chain::Filter;
use crate::clock;
use crate::kind::Structure;
use crate::layer::{Layer, LayerHeader, Shape};
use crate::options::Options;

impl Filter {
    /// The number of recorded insertions: those of new items, or in a kind that supports removal, all insertions
    /// minus the removals. A window filter counts an item once for each quarter window in which it was inserted.
    #[must_use]
    pub fn len(&self) -> u64 {
        self.iter_unexpired_headers().map(|layer| layer.counters.item_count).sum()
    }

    /// Whether [`len`](Self::len) is 0.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of items at which the filter next grows, or is full.
    #[must_use]
    pub fn capacity(&self) -> u64 {
        let options = self.options();
        // An overflow layer compensates for a shortfall of the first layer, and adds no capacity.
        if !options.is_scaling() && self.layers()[0].layout.is_weighted() {
            return options.capacity;
        }
        options.capacity.max(self.iter_unexpired_headers().map(|layer| layer.shape.capacity).sum())
    }

    /// The share of the capacity that is in use, including cells that removals have left set.
    #[must_use]
    pub fn fill(&self) -> f64 {
        self.iter_unexpired_headers().fold(0.0, |load, layer| load + layer.estimate_load())
            / self.capacity() as f64
    }

    /// The number of layers that a lookup may have to probe.
    #[must_use]
    pub fn layer_count(&self) -> usize {
        if self.get_uniform_shape().is_some() {
            return self.layers().len();
        }
        self.layers().iter().filter(|layer| layer.layout.stores_items()).count()
    }

    /// The memory that the filter occupies, in bytes.
    #[must_use]
    pub fn memory(&self) -> u64 {
        let overhead_bytes = size_of::<Self>() + (self.layers().len() - 1) * size_of::<Layer>();
        overhead_bytes as u64 + self.sum_layer_sizes(Shape::byte_count)
    }

    #[inline]
    pub(crate) fn sum_layer_sizes(&self, get_size: impl Fn(&Shape) -> u64) -> u64 {
        match self.get_uniform_shape() {
            Some(shape) => get_size(&shape) * self.layers().len() as u64,
            None => self.layers().iter().map(|layer| get_size(&layer.shape())).sum(),
        }
    }

    /// The configured error rate.
    #[must_use]
    pub fn error_rate(&self) -> f64 {
        self.options().error_rate
    }

    /// The expected error rate with the current contents.
    #[must_use]
    pub fn estimated_error_rate(&self) -> f64 {
        let layer_rates = self.iter_unexpired_headers().map(|layer| layer.estimate_error_rate());
        layer_rates.fold(0.0, |total_rate, layer_rate| total_rate + layer_rate * (1.0 - total_rate))
    }

    /// The number of removals from the current layers since any compaction, which `CF.INFO` reports.
    #[doc(hidden)]
    pub fn removal_count(&self) -> u64 {
        if !self.kind().removes() {
            return 0;
        }
        self.layer_headers().map(|layer| layer.counters.metadata.removal_count()).fold(0, u64::saturating_add)
    }

    /// The options of a similar filter that holds this filter's capacity without growing. The replacement gets
    /// `default_seed` if this filter's kind has no seed to keep.
    #[doc(hidden)]
    pub fn derive_replacement_options(&self, default_seed: u64) -> Options {
        let mut options = *self.options();
        // A window's capacity is per window length, not a sum over its layers.
        if !self.kind().is_time_dependent() {
            options.capacity = self.capacity();
        }
        match self.kind().structure() {
            Structure::BlockedBloom(_) | Structure::NestedCuckoo => options,
            Structure::ClassicBloom => options.seed(default_seed),
            // RedisBloom's cuckoo filter has no configured error rate to keep.
            Structure::ClassicCuckoo => Options::new_cuckoo(options.capacity).seed(default_seed),
        }
    }

    fn iter_unexpired_headers(&self) -> impl Iterator<Item = LayerHeader> {
        self.get_unexpired_layers(self.read_clock(clock::now_ms)).iter().map(Layer::header)
    }
}

/// Omits the seed, which may be a secret.
impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filter")
            .field("kind", &self.kind())
            .field("error_rate", &self.error_rate())
            .field("len", &self.len())
            .field("capacity", &self.capacity())
            .finish_non_exhaustive()
    }
}
