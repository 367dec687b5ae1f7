//! The filter's options and layers, and the operations that add and drop layers.

use std::ops::Range;
use std::sync::Arc;

use crate::bloom::InsertPrefetcher;
use crate::error::Error;
use crate::hash::Hasher;
use crate::header::FilterHeader;
use crate::kind::{Family, Kind};
use crate::layer::{LARGE_LAYER_BYTES, Layer, LayerHeader, Layout, Shape, count_expired_layers};
use crate::limits::MAX_LAYERS;
use crate::options::Options;

/// A filter of any [`Kind`]. It contains every inserted item that has been neither removed nor expired, and reports
/// an absent item as present at no more than the error rate with which it was created.
pub struct Filter {
    options: Arc<Options>,
    layers: Layers,
}

// A server may hold millions of filters.
const _: () = assert!(size_of::<Filter>() == 64);

/// Never empty. Most Bloom filters have one layer, which is stored without a separate allocation.
enum Layers {
    One(Layer),
    Many {
        layers: Vec<Layer>,
        /// See [`Filter::revision`]. It is not persisted, and occupies space that this variant would otherwise leave unused.
        revision: u64,
    },
}

impl Filter {
    /// A filter with the options and counters of `header`. `layers` must have the shapes of `header`.
    #[doc(hidden)]
    #[must_use]
    pub fn from_layers(header: &FilterHeader, mut layers: Vec<Layer>) -> Self {
        for (layer, layer_header) in layers.iter_mut().zip(&header.layers) {
            layer.counters = layer_header.counters;
        }
        let layers = if layers.len() == 1 && header.options.kind.family() == Family::Bloom {
            Layers::One(layers.remove(0))
        } else {
            Layers::Many { layers, revision: 0 }
        };
        Self { options: header.options.intern(), layers }
    }

    /// A filter with the options and counters of `header`, and with all cells zero.
    #[doc(hidden)]
    #[expect(clippy::inline_always, reason = "returning results through memory shows in profiles")]
    #[inline(always)]
    pub fn allocate(header: &FilterHeader) -> Result<Self, Error> {
        let allocate_layer = |header: &LayerHeader| {
            Layer::allocate(header.shape).map(|layer| layer.with_counters(header.counters))
        };
        let layers = if let [layer_header] = &*header.layers
            && header.options.kind.family() == Family::Bloom
        {
            Layers::One(allocate_layer(layer_header)?)
        } else {
            let mut layers = Vec::with_capacity(header.layers.len());
            for layer_header in &header.layers {
                layers.push(allocate_layer(layer_header)?);
            }
            Layers::Many { layers, revision: 0 }
        };
        Ok(Self { options: header.options.intern(), layers })
    }

    #[doc(hidden)]
    #[must_use]
    pub fn to_header(&self) -> FilterHeader {
        FilterHeader { options: *self.options, layers: self.layer_headers().collect() }
    }

    #[doc(hidden)]
    pub fn layer_headers(&self) -> impl ExactSizeIterator<Item = LayerHeader> {
        self.layers().iter().map(Layer::header)
    }

    /// The options with which the filter was created. Only [`enable_scaling`](Self::enable_scaling) changes them.
    ///
    /// ```
    /// # use sepal_filter::{Filter, Options};
    /// let mut filter = Filter::new(&Options::new(2, 0.001))?;
    /// filter.insert_many(["a", "b", "c"])?;
    /// assert_eq!((filter.options().capacity(), filter.options().error_rate()), (2, 0.001));
    /// # Ok::<(), sepal_filter::Error>(())
    /// ```
    #[inline]
    #[must_use]
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Replaces the options, which may come from an untrusted source, with ones that fit the stored items.
    #[doc(hidden)]
    pub fn set_options(&mut self, options: &Options) -> Result<(), Error> {
        options.validate()?;
        if options.kind != self.kind()
            || options.kind == Kind::ClassicCuckoo
            || options.hasher() != self.hasher()
        {
            return Err(Error::Malformed("the new options do not fit the filter's kind or hash function"));
        }
        self.options = options.intern();
        Ok(())
    }

    /// The kind of filter.
    #[must_use]
    #[inline]
    pub fn kind(&self) -> Kind {
        self.options.kind
    }

    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn hasher(&self) -> Hasher {
        self.options.hasher()
    }

    /// The `now_ms` argument for other methods. `clock` is called only if the filter depends on the time.
    #[doc(hidden)]
    #[inline]
    pub fn read_clock(&self, clock: impl FnOnce() -> u64) -> u64 {
        if self.kind().is_time_dependent() { clock() } else { 0 }
    }

    /// The layers, oldest first.
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn layers(&self) -> &[Layer] {
        match &self.layers {
            Layers::One(layer) => std::slice::from_ref(layer),
            Layers::Many { layers, .. } => layers,
        }
    }

    #[doc(hidden)]
    #[inline]
    pub fn layers_mut(&mut self) -> &mut [Layer] {
        match &mut self.layers {
            Layers::One(layer) => std::slice::from_mut(layer),
            Layers::Many { layers, .. } => layers,
        }
    }

    /// The layers that answer lookups.
    #[inline]
    pub(super) fn get_unexpired_layers(&self, now_ms: u64) -> &[Layer] {
        &self.layers()[self.count_expired_layers(now_ms)..]
    }

    /// The number of expired layers, which are always the oldest.
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn count_expired_layers(&self, now_ms: u64) -> usize {
        if self.kind().is_time_dependent() { count_expired_layers(self.layers(), now_ms) } else { 0 }
    }

    /// The indexes of the layers that accept insertions.
    #[inline]
    pub(super) fn find_open_layers(&self, now_ms: u64) -> Range<usize> {
        match self.kind().window() {
            Some(window) => window.find_open_layers(self.layers(), now_ms),
            None => 0..self.layers().len(),
        }
    }

    /// Starts loading the newest layer into the cache if it has only a few lines.
    #[doc(hidden)]
    pub fn prefetch_if_small(&self) {
        if let Some(layer) = self.layers().last() {
            layer.prefetch_if_small();
        }
    }

    /// Returns `None` unless new items go to a large Bloom layer. A small one stays in the cache by itself.
    #[doc(hidden)]
    #[must_use]
    pub fn create_insert_prefetcher(&self, now_ms: u64) -> Option<InsertPrefetcher> {
        let layer = self.layers()[self.find_open_layers(now_ms)]
            .iter()
            .find(|layer| layer.has_remaining_capacity())?;
        let Layout::Bloom(layout) = layer.layout else { return None };
        (size_of_val(&*layer.lines) as u64 >= LARGE_LAYER_BYTES)
            .then(|| InsertPrefetcher::new(layout, &layer.lines))
    }

    /// Appends a zeroed `layer` with the counters of `header`. `layer` must have the shape of `header`.
    #[doc(hidden)]
    pub fn push_layer(&mut self, layer: Layer, header: &LayerHeader) {
        let layer = layer.with_counters(header.counters);
        let placeholder = Layers::Many { layers: Vec::new(), revision: 0 };
        self.layers = match std::mem::replace(&mut self.layers, placeholder) {
            Layers::One(first) => Layers::Many { layers: vec![first, layer], revision: 0 },
            Layers::Many { mut layers, revision } => {
                // A server may hold millions of small windows, in which spare elements would outweigh the cells.
                if self.options.kind.is_time_dependent() {
                    layers.reserve_exact(1);
                }
                layers.push(layer);
                Layers::Many { layers, revision }
            }
        };
    }

    /// The number of changes that the counters may not reveal: layers that were dropped, and operations that changed
    /// a classic cuckoo filter, whose compaction resets its removal count.
    pub(crate) fn revision(&self) -> u64 {
        if let Layers::Many { revision, .. } = self.layers { revision } else { 0 }
    }

    /// Advances the [`revision`](Self::revision) of a classic cuckoo filter.
    #[inline]
    pub(super) fn record_slot_change(&mut self) {
        if self.options.kind == Kind::ClassicCuckoo
            && let Layers::Many { revision, .. } = &mut self.layers
        {
            *revision += 1;
        }
    }

    /// The shape of all layers, if the filter is a cuckoo filter with more than [`MAX_LAYERS`]. Validation ensures that
    /// they are equal, so that their sums and offsets need no loop.
    #[inline]
    pub(crate) fn get_uniform_shape(&self) -> Option<Shape> {
        let layers = self.layers();
        (layers.len() > MAX_LAYERS && self.kind().family() == Family::Cuckoo).then(|| layers[0].shape())
    }

    /// The index of an expired layer that can be dropped.
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn find_expired_layer(&self, now_ms: u64) -> Option<usize> {
        (self.count_expired_layers(now_ms) > 0 && self.layers().len() > 1).then_some(0)
    }

    /// The index of the newest cuckoo table, if it is empty and can be dropped.
    #[doc(hidden)]
    #[must_use]
    pub fn find_empty_table(&self) -> Option<usize> {
        let index = self.layers().iter().rposition(|layer| layer.shape().bucket_count() > 0)?;
        (index > 0 && self.layers()[index].counters.item_count == 0).then_some(index)
    }

    /// Removes the layer at `index`, unless it is the only layer or a cuckoo filter's first table.
    #[doc(hidden)]
    pub fn drop_layer(&mut self, index: usize) -> Result<Layer, Error> {
        self.kind().check_layer_drop(index, self.layers().len())?;
        let Layers::Many { layers, revision } = &mut self.layers else {
            unreachable!("a filter's only layer cannot be dropped")
        };
        *revision += 1;
        let layer = layers.remove(index);
        if layers.len() == 1 {
            layers.shrink_to_fit();
        }
        Ok(layer)
    }
}
