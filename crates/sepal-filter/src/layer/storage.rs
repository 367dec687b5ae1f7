//! A layer in memory, and its header.

use super::counters::LayerCounters;
use super::lines::{LINE_BYTES, Lines};
use super::shape::{Layout, Shape};
use crate::cpu::prefetch;
use crate::error::Error;
use crate::quotient::Directory;

/// The size up to which a layer is prefetched entirely. It covers a filter with the server's default options.
const MAX_PREFETCHED_LINES: usize = 4;

/// The cells of one layer in a filter's chain.
pub struct Layer {
    pub(crate) lines: Lines,
    capacity: u64,
    pub(crate) layout: Layout,
    pub(crate) counters: LayerCounters,
}

/// The description of a layer without its cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LayerHeader {
    /// The size and layout.
    pub shape: Shape,
    /// The part that insertions and removals update.
    pub counters: LayerCounters,
}

impl LayerHeader {
    /// A quotient layer splits as its item count rises, so that count must fit its size and stay within the limit.
    pub(crate) fn check_quotient_counters(&self) -> Result<(), Error> {
        let Layout::Quotient(layout) = self.shape.layout else { return Ok(()) };
        let LayerCounters { item_count, remaining_capacity, .. } = self.counters;
        let final_count = item_count.saturating_add_signed(remaining_capacity);
        if item_count > self.shape.capacity || final_count > layout.compute_max_item_count() {
            return Err(Error::Malformed("a quotient layer's counters do not fit its capacity"));
        }
        Ok(())
    }
}

impl Layer {
    /// Allocates a zeroed layer. Its remaining capacity is 0 until a filter takes it and sets its counters.
    ///
    /// # Errors
    /// If the allocation fails.
    #[inline]
    pub fn allocate(shape: Shape) -> Result<Self, Error> {
        let Shape { line_count, capacity, layout } = shape;
        let lines = match shape.find_quotient_geometry() {
            Some((layout, geometry)) => {
                Lines::from_directory(Directory::allocate(layout, geometry, shape.byte_count())?)
            }
            None => Lines::allocate_zeroed(line_count)?,
        };
        Ok(Self { lines, capacity, layout, counters: LayerCounters::default() })
    }

    #[inline]
    pub(crate) fn with_counters(self, counters: LayerCounters) -> Self {
        Self { counters, ..self }
    }

    /// The layer's size and layout.
    #[inline]
    #[must_use]
    pub fn shape(&self) -> Shape {
        let (line_count, capacity) = match self.lines.as_directory() {
            Some(directory) => (directory.byte_count().div_ceil(LINE_BYTES), directory.capacity()),
            None => (self.lines.len() as u64, self.capacity),
        };
        Shape { line_count, capacity, layout: self.layout }
    }

    /// The layer's shape and current counters.
    #[inline]
    #[must_use]
    pub fn header(&self) -> LayerHeader {
        LayerHeader { shape: self.shape(), counters: self.counters }
    }

    /// The layer's lines. A quotient layer has none.
    #[inline]
    #[must_use]
    pub fn as_bytes(&self) -> &[u8] {
        self.lines.as_bytes()
    }

    /// Replaces the counters with ones from an untrusted source.
    pub(crate) fn set_counters(&mut self, counters: LayerCounters) -> Result<(), Error> {
        LayerHeader { shape: self.shape(), counters }.check_quotient_counters()?;
        self.counters = counters;
        Ok(())
    }

    /// Makes the layer's memory resident. This takes about one second per few gigabytes.
    pub fn prefault_pages(&mut self) {
        self.lines.prefault_pages();
    }

    #[inline]
    pub(crate) fn has_remaining_capacity(&self) -> bool {
        self.counters.remaining_capacity > 0
    }

    pub(crate) fn prefetch_if_small(&self) {
        if self.lines.len() <= MAX_PREFETCHED_LINES {
            for line_index in 0..self.lines.len() {
                prefetch(&self.lines, line_index);
            }
        }
    }
}
