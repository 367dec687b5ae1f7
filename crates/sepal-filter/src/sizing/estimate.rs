//! The capacity, fill and error rate of a layer of any layout, computed from its header.

use super::cuckoo::compute_table_error_rate;
use super::model::{
    MAX_PASS_RATE, compute_error_rate, compute_expected_weight, compute_weighted_item_limit,
    estimate_items_from_pass_rate,
};
use super::quotient::estimate_quotient_rate;
use super::textbook::compute_textbook_error_rate;
use crate::cuckoo::{TAG_BITS, count_buckets};
use crate::layer::{
    BloomLayout, FULL_WEIGHT, LayerCounters, LayerHeader, LayerMetadata, Layout, Shape, TableLayout,
};

impl Shape {
    /// The number of buckets in a cuckoo table, and 0 for any other layer.
    #[must_use]
    pub fn bucket_count(&self) -> u64 {
        match self.layout {
            Layout::Cuckoo(layout) => count_buckets(layout, self.line_count),
            Layout::Bloom(_) | Layout::Repeats | Layout::Quotient(_) => 0,
        }
    }

    /// The expected error rate with `item_count` distinct items.
    #[must_use]
    pub fn estimate_error_rate(&self, item_count: f64) -> f64 {
        match self.layout {
            Layout::Bloom(BloomLayout::Blocked(layout)) => {
                compute_error_rate(layout, self.line_count, item_count)
            }
            Layout::Bloom(BloomLayout::Classic { probe_count, .. }) => {
                compute_textbook_error_rate(self.dump_byte_count() * 8, probe_count, item_count)
            }
            Layout::Cuckoo(TableLayout::Nested(layout)) => {
                compute_table_error_rate(self.bucket_count(), layout.fingerprint_bits, item_count)
            }
            Layout::Cuckoo(TableLayout::Classic { .. }) => {
                compute_table_error_rate(self.bucket_count(), TAG_BITS, item_count)
            }
            Layout::Repeats => 0.0,
            Layout::Quotient(layout) => estimate_quotient_rate(layout, item_count),
        }
    }

    /// The `remaining_capacity` of an empty layer.
    pub(crate) fn compute_capacity_units(&self) -> i64 {
        let Some(layout) = self.layout.as_weighted() else { return self.capacity as i64 };
        let item_limit = compute_weighted_item_limit(self.capacity);
        (compute_expected_weight(layout, self.line_count, item_limit) * FULL_WEIGHT as f64) as i64
    }
}

impl LayerHeader {
    pub(crate) fn new_empty(shape: Shape) -> Self {
        let remaining_capacity = shape.compute_capacity_units();
        Self { shape, counters: LayerCounters { remaining_capacity, ..LayerCounters::default() } }
    }

    pub(crate) fn with_metadata(self, metadata: LayerMetadata) -> Self {
        Self { counters: LayerCounters { metadata, ..self.counters }, ..self }
    }

    /// The number of distinct items that would fill the layer to its current level.
    pub(crate) fn estimate_load(&self) -> f64 {
        if let Some(layout) = self.shape.layout.as_weighted() {
            return estimate_items_from_pass_rate(
                layout,
                self.shape.line_count,
                self.compute_mean_pass_rate(),
            );
        }
        match self.shape.layout {
            Layout::Bloom(_) => self.compute_used_capacity().max(0) as f64,
            Layout::Cuckoo(_) | Layout::Quotient(_) => self.counters.item_count as f64,
            Layout::Repeats => 0.0,
        }
    }

    /// The expected error rate with the current contents.
    pub(crate) fn estimate_error_rate(&self) -> f64 {
        match self.shape.layout.as_weighted() {
            Some(layout) => self.compute_mean_pass_rate().powi(layout.step_count.into()),
            None => self.shape.estimate_error_rate(self.estimate_load()),
        }
    }

    /// The approximate number of additional items that the layer accepts. If the layer certainly accepts
    /// `required_count` items, the result is only a lower bound of at least that value, which is faster to compute.
    pub(crate) fn estimate_remaining_items(&self, required_count: u64) -> u64 {
        let remaining_capacity = self.counters.remaining_capacity.max(0) as u64;
        let Some(layout) = self.shape.layout.as_weighted() else { return remaining_capacity };
        let lower_bound = remaining_capacity / FULL_WEIGHT as u64 / u64::from(layout.step_count);
        if remaining_capacity == 0 || lower_bound >= required_count {
            return lower_bound;
        }
        (compute_weighted_item_limit(self.shape.capacity) - self.estimate_load()) as u64
    }

    fn compute_used_capacity(&self) -> i64 {
        self.shape.compute_capacity_units() - self.counters.remaining_capacity
    }

    /// The mean pass rate of a weighted layer's lines.
    fn compute_mean_pass_rate(&self) -> f64 {
        let weight = self.compute_used_capacity() as f64;
        (weight / FULL_WEIGHT as f64 / self.shape.line_count as f64).clamp(0.0, MAX_PASS_RATE)
    }
}
