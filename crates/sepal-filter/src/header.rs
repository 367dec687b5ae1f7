//! The description of a filter without its cells.

use crate::layer::{LayerHeader, Shape};
use crate::options::Options;

/// A filter's options and the header of each layer.
#[derive(Clone, Debug, PartialEq)]
pub struct FilterHeader {
    /// The options with which the filter was created.
    pub options: Options,
    /// The layers, oldest first.
    pub layers: Vec<LayerHeader>,
}

impl FilterHeader {
    /// The memory that the filter's cells occupy.
    #[must_use]
    pub fn byte_count(&self) -> u64 {
        self.layers.iter().map(|layer| layer.shape.byte_count()).sum()
    }

    /// The shape of each layer, oldest first.
    #[must_use]
    pub fn collect_shapes(&self) -> Vec<Shape> {
        self.layers.iter().map(|layer| layer.shape).collect()
    }
}
