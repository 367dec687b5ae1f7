//! Cell-wise unions, intersections and differences of filters, and estimates of their cardinalities.
//!
//! The sources are read one slice at a time through a callback, so that a caller can hold each lock only briefly.

#![expect(
    clippy::inline_always,
    reason = "the merge loops must be compiled with their caller's target features"
)]

use crate::cpu::run_accelerated;
use crate::error::Error;
use crate::filter::Filter;
use crate::header::FilterHeader;
use crate::layer::{
    BloomLayout, COUNTER_MAX, CellType, FULL_WEIGHT, Layer, LayerCounters, LayerHeader, LayerMetadata,
    Layout, Line, Lines, Shape,
};
use crate::limits::MAX_CAPACITY;
use crate::sizing::{estimate_items_from_pass_rate, estimate_items_from_zero_share};

/// 64 KiB, so that a slice of the result stays in the cache while each source is merged into it.
const SLICE_LINES: usize = 1024;
const UNSUPPORTED_KIND: &str = "only plain, CLASSIC and COUNTING filters can be combined";

/// A set operation on filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// The items of any source. Counting filters sum their counts.
    Union = 1,
    /// The items of all sources, with slightly more false positives than a filter built from those items.
    Intersection = 2,
    /// The first counting filter minus the others, whose items must be a subset of the first filter's.
    Difference = 3,
}

/// Estimated cardinalities of two filters.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Overlap {
    /// The number of distinct items in the first filter.
    pub a: u64,
    /// The number of distinct items in the second filter.
    pub b: u64,
    /// The number of distinct items in either filter.
    pub union: u64,
    /// The number of distinct items in both filters.
    pub intersection: u64,
}

impl Overlap {
    /// The ratio of the intersection to the union, or 1 for two empty filters.
    #[must_use]
    pub fn jaccard(&self) -> f64 {
        if self.union == 0 { 1.0 } else { self.intersection as f64 / self.union as f64 }
    }
}

impl Filter {
    /// Creates a filter with the first source's options that contains every item in the result of `operation`.
    ///
    /// # Errors
    /// Unless all `sources` are plain, classic or counting filters with equal seeds and shapes that have not grown,
    /// or if the result would exceed its error rate.
    pub fn combine(operation: Operation, sources: &[&Self]) -> Result<Self, Error> {
        let mut combiner =
            Combiner::new(operation, sources.iter().map(|source| source.to_header()).collect())?;
        let mut layer = Layer::allocate(combiner.shape())?;
        combiner.merge_sources(Some(&mut layer), |index, merge| merge(sources[index]))?;
        Ok(Self::from_layers(&combiner.compute_result()?.header, vec![layer]))
    }

    /// Estimates the number of items in each of the two filters, in their union and in their intersection.
    ///
    /// # Errors
    /// If the filters cannot be [combined](Self::combine).
    pub fn compare(&self, other: &Self) -> Result<Overlap, Error> {
        let mut combiner = Combiner::new(Operation::Union, vec![self.to_header(), other.to_header()])?;
        combiner.merge_sources(None, |index, merge| merge([self, other][index]))?;
        Ok(combiner.estimate_overlap())
    }
}

/// The description of a set operation's result.
pub struct CombineResult {
    /// The header for the layer that [`Combiner::merge_sources`] has filled.
    pub header: FilterHeader,
    /// The estimated number of distinct items.
    pub item_count: u64,
}

/// The state of one set operation.
pub struct Combiner {
    operation: Operation,
    sources: Vec<FilterHeader>,
    /// The number of nonzero cells in each source, followed by the number in the result.
    nonzero_counts: Vec<u64>,
    /// The sum of the weights of the result's lines.
    result_weight: i64,
    /// Whether a counter to subtract was greater than the counter that it was subtracted from.
    has_underflow: bool,
    /// Whether a counter to subtract was saturated, and therefore skipped.
    has_skipped_saturated: bool,
}

impl Combiner {
    /// Prepares `operation` on the filters that have the headers `sources`.
    ///
    /// # Errors
    /// If the filters are incompatible with each other or with `operation`.
    pub fn new(operation: Operation, sources: Vec<FilterHeader>) -> Result<Self, Error> {
        let first = sources.first().ok_or(Error::Incompatible("there is no source"))?;
        for (index, source) in sources.iter().enumerate() {
            check_compatibility(operation, first, source, index)?;
        }
        Ok(Self {
            operation,
            nonzero_counts: vec![0; sources.len() + 1],
            sources,
            result_weight: 0,
            has_underflow: false,
            has_skipped_saturated: false,
        })
    }

    /// The shape of each source's layer, and of the result's.
    #[must_use]
    pub fn shape(&self) -> Shape {
        self.sources[0].layers[0].shape
    }

    /// Merges the sources into `result`, or only counts their cells if `result` is `None`.
    /// `with_source(index, merge)` must call `merge` with the source at `index`.
    ///
    /// # Errors
    /// If `with_source` fails, or a source's shape has changed.
    pub fn merge_sources<E: From<Error>>(
        &mut self,
        mut result: Option<&mut Layer>,
        mut with_source: impl FnMut(usize, &mut dyn FnMut(&Filter) -> Result<(), Error>) -> Result<(), E>,
    ) -> Result<(), E> {
        let shape = self.shape();
        let (cell_type, probe_count) = match shape.layout {
            Layout::Bloom(BloomLayout::Blocked(layout)) => (layout.cell_type, layout.probe_count),
            Layout::Bloom(BloomLayout::Classic { .. }) => (CellType::Bit, 1),
            Layout::Cuckoo(_) | Layout::Repeats | Layout::Quotient(_) => {
                return Err(Error::Incompatible(UNSUPPORTED_KIND).into());
            }
        };
        let scratch_lines = if result.is_some() { 0 } else { shape.line_count.min(SLICE_LINES as u64) };
        let mut scratch = Lines::allocate_zeroed(scratch_lines)?;
        for start in (0..shape.line_count as usize).step_by(SLICE_LINES) {
            let range = start..(start + SLICE_LINES).min(shape.line_count as usize);
            let output = match &mut result {
                Some(layer) => &mut layer.lines[range.clone()],
                None => &mut scratch[..range.len()],
            };
            for index in 0..self.sources.len() {
                with_source(index, &mut |source| {
                    let layer = &source.layers()[0];
                    if layer.shape() != shape {
                        return Err(Error::Changed);
                    }
                    let input = &layer.lines[range.clone()];
                    // Each arm passes a constant, so that the loops are specialized for the cell type.
                    run_accelerated(
                        #[inline(always)]
                        || match cell_type {
                            CellType::Bit => {
                                self.merge_slice(index, input, output, CellType::Bit, probe_count);
                            }
                            CellType::Counter => {
                                self.merge_slice(index, input, output, CellType::Counter, probe_count);
                            }
                            CellType::MarkedBit => unreachable!("`Combiner::new` rejects deletable filters"),
                        },
                    );
                    Ok(())
                })?;
            }
        }
        Ok(())
    }

    /// Merges `input`, a slice of the source at `index`, into `output`, and counts the nonzero cells.
    #[inline(always)]
    fn merge_slice(
        &mut self,
        index: usize,
        input: &[Line],
        output: &mut [Line],
        cell_type: CellType,
        probe_count: u8,
    ) {
        match (self.operation, cell_type == CellType::Counter) {
            _ if index == 0 => output.copy_from_slice(input),
            (Operation::Union, true) => merge_counters(output, input, |a, b| COUNTER_MAX.min(a + b)),
            (Operation::Union, false) => merge_bytes(output, input, |a, b| a | b),
            (Operation::Intersection, true) => merge_counters(output, input, u8::min),
            (Operation::Intersection, false) => merge_bytes(output, input, |a, b| a & b),
            (Operation::Difference, _) => self.subtract_counters(output, input),
        }
        for line in input {
            self.nonzero_counts[index] += cell_type.count_nonzero_cells(line) as u64;
        }
        if index + 1 == self.sources.len() {
            let mut slice_count = 0;
            let mut slice_weight = 0;
            for line in output {
                let nonzero_count = cell_type.count_nonzero_cells(line);
                slice_count += nonzero_count as u64;
                slice_weight += cell_type.get_weight(nonzero_count, probe_count);
            }
            self.nonzero_counts[index + 1] += slice_count;
            self.result_weight += slice_weight;
        }
    }

    #[inline(always)]
    fn subtract_counters(&mut self, output: &mut [Line], input: &[Line]) {
        // The flags are bytes so that the loop is vectorized.
        let mut underflow_flag = 0;
        let mut saturated_flag = 0;
        merge_counters(output, input, |a, b| {
            // A saturated counter's true value is unknown, so it is neither decremented nor subtracted.
            let subtrahend = if a == COUNTER_MAX || b == COUNTER_MAX { 0 } else { b };
            underflow_flag |= u8::from(subtrahend > a);
            saturated_flag |= u8::from(b == COUNTER_MAX && a != COUNTER_MAX);
            a.saturating_sub(subtrahend)
        });
        self.has_underflow |= underflow_flag != 0;
        self.has_skipped_saturated |= saturated_flag != 0;
    }

    /// Describes the result. Call it after [`merge_sources`](Self::merge_sources).
    ///
    /// # Errors
    /// If a subtracted filter is not a subset of the first, or the result would exceed its error rate.
    pub fn compute_result(&self) -> Result<CombineResult, Error> {
        if self.has_underflow {
            return Err(Error::Incompatible("the filter to subtract has items that the first lacks"));
        }
        let options = self.sources[0].options;
        let shape = self.shape();
        let max_error_rate = options.compute_first_layer_rate();
        let estimated_count = self.estimate_item_count(self.compute_zero_share(self.sources.len()));
        let (load, exceeds_rate) = if let Some(layout) = shape.layout.as_blocked() {
            // The cells determine the error rate exactly. If they fill the lines unevenly, that rate is above the
            // mean rate for `estimated_count` items, and the result gets less remaining capacity.
            let pass_rate = self.result_weight as f64 / FULL_WEIGHT as f64 / shape.line_count as f64;
            let load = estimate_items_from_pass_rate(layout, shape.line_count, pass_rate) as u64;
            (load.max(estimated_count), pass_rate.powi(layout.step_count.into()) > max_error_rate)
        } else {
            // A classic filter may exceed its error rate within its capacity, and so may a combination.
            let error_rate = shape.estimate_error_rate(estimated_count as f64);
            (estimated_count, estimated_count > shape.capacity && error_rate > max_error_rate)
        };
        if exceeds_rate {
            let required_capacity = load.max(shape.capacity);
            return Err(Error::Overfull { capacity: required_capacity + required_capacity / 50 + 1 });
        }
        let item_count = match self.operation {
            Operation::Intersection => self.estimate_common_items(),
            Operation::Union | Operation::Difference => estimated_count,
        };
        let counters = if shape.layout.is_weighted() {
            self.compute_counting_counters(item_count)
        } else {
            let remaining_capacity = shape.compute_capacity_units() - load as i64;
            LayerCounters { item_count, remaining_capacity, metadata: LayerMetadata::default() }
        };
        Ok(CombineResult {
            header: FilterHeader { options, layers: vec![LayerHeader { shape, counters }] },
            item_count,
        })
    }

    /// The layer counters of a counting filter's result. Only an intersection uses `estimated_count`.
    fn compute_counting_counters(&self, estimated_count: u64) -> LayerCounters {
        let mut source_counters = self.sources.iter().map(|source| source.layers[0].counters);
        let first_count = self.sources[0].layers[0].counters.item_count;
        let others_count: u64 = source_counters.clone().skip(1).map(|counters| counters.item_count).sum();
        let (item_count, is_inexact) = match self.operation {
            Operation::Union => (MAX_CAPACITY.min(first_count + others_count), false),
            Operation::Intersection => (estimated_count, true),
            Operation::Difference => (first_count.saturating_sub(others_count), self.has_skipped_saturated),
        };
        let is_inexact = is_inexact || source_counters.any(|counters| counters.metadata.is_inexact());
        LayerCounters {
            item_count,
            remaining_capacity: self.shape().compute_capacity_units() - self.result_weight,
            metadata: if is_inexact { LayerMetadata::INEXACT } else { LayerMetadata::default() },
        }
    }

    /// Estimates the cardinalities after [`merge_sources`](Self::merge_sources) for a union of two sources.
    #[must_use]
    pub fn estimate_overlap(&self) -> Overlap {
        let [a, b, union] = [0, 1, 2].map(|index| self.estimate_item_count(self.compute_zero_share(index)));
        Overlap { a, b, union, intersection: (a + b).saturating_sub(union).min(a).min(b) }
    }

    /// Bisects for the share of cells that the common items alone leave at zero, assuming that every other item is
    /// in only one source.
    fn estimate_common_items(&self) -> u64 {
        let source_shares = (0..self.sources.len()).map(|index| self.compute_zero_share(index));
        let result_share = self.compute_zero_share(self.sources.len());
        let mut low = source_shares.clone().fold(0.0, f64::max);
        let mut high = 1.0;
        for _ in 0..60 {
            let common_share = f64::midpoint(low, high);
            let coincidence_rate: f64 =
                source_shares.clone().map(|share| 1.0 - share / common_share).product();
            if common_share * (1.0 - coincidence_rate) < result_share {
                low = common_share;
            } else {
                high = common_share;
            }
        }
        self.estimate_item_count(high)
    }

    /// The share of zero cells for `nonzero_counts[index]`. It is always positive, so that estimates stay finite.
    fn compute_zero_share(&self, index: usize) -> f64 {
        let cell_count = self.count_cells();
        (cell_count - self.nonzero_counts[index] as f64).max(0.5) / cell_count
    }

    fn count_cells(&self) -> f64 {
        let cells_per_byte = if self.shape().layout.is_weighted() { 2 } else { 8 };
        (self.shape().dump_byte_count() * cells_per_byte) as f64
    }

    fn estimate_item_count(&self, zero_share: f64) -> u64 {
        let shape = self.shape();
        let item_count = match shape.layout.as_blocked() {
            Some(layout) => estimate_items_from_zero_share(layout, shape.line_count, zero_share),
            None => -zero_share.ln() * self.count_cells() / f64::from(shape.probe_count()),
        };
        MAX_CAPACITY.min(item_count.round() as u64)
    }
}

/// Checks the `source` at `index` against the `first` source.
fn check_compatibility(
    operation: Operation,
    first: &FilterHeader,
    source: &FilterHeader,
    index: usize,
) -> Result<(), Error> {
    let kind = source.options.kind;
    let layer = source.layers[0];
    let is_difference = operation == Operation::Difference;
    let reason = if !kind.properties().supports_set_operations {
        UNSUPPORTED_KIND
    } else if kind != first.options.kind {
        "their kinds differ"
    } else if is_difference && !kind.supports_count() {
        "only COUNTING filters can be subtracted, because clearing bits would lose other items"
    } else if source.layers.len() > 1 {
        "one has grown, and combining layers would lose items; refill it at a larger capacity with BF.REBUILD"
    } else if kind.uses_seed() && source.options.seed != first.options.seed {
        "their seeds differ"
    } else if layer.shape.capacity != first.layers[0].shape.capacity {
        "their capacities differ"
    } else if layer.shape != first.layers[0].shape || source.options.hasher() != first.options.hasher() {
        if source.options.is_scaling() != first.options.is_scaling() {
            "only one is NONSCALING"
        } else if source.options.error_rate.to_bits() == first.options.error_rate.to_bits() {
            "their layouts differ, as they do if one was created NONSCALING"
        } else {
            "their error rates differ"
        }
    } else if is_difference && index > 0 && layer.counters.metadata.is_inexact() {
        "the filter to subtract has counts that are only upper bounds, as an intersection's are"
    } else {
        return Ok(());
    };
    Err(Error::Incompatible(reason))
}

#[inline(always)]
fn merge_bytes(output: &mut [Line], input: &[Line], mut merge: impl FnMut(u8, u8) -> u8) {
    for (a, &b) in bytemuck::cast_slice_mut(output).iter_mut().zip(bytemuck::cast_slice(input)) {
        *a = merge(*a, b);
    }
}

#[inline(always)]
fn merge_counters(output: &mut [Line], input: &[Line], mut merge: impl FnMut(u8, u8) -> u8) {
    merge_bytes(output, input, |a, b| merge(a & COUNTER_MAX, b & COUNTER_MAX) | merge(a >> 4, b >> 4) << 4);
}
