//! Sizes layers so that a filter keeps its error rate, estimates how full they are, and validates loaded headers.
//!
//! The results determine stored layouts, so the order of floating-point operations here must not change.

mod blocked;
mod budget;
mod classic;
mod cuckoo;
mod estimate;
mod forecast;
mod generation;
mod growth;
mod model;
mod overflow;
mod quotient;
mod scaling;
mod textbook;
mod validation;

pub(crate) use classic::{compute_classic_bits_per_item, compute_classic_probe_count, create_classic_shape};
pub(crate) use cuckoo::{create_classic_table_shape, size_next_table};
pub use forecast::Forecast;
pub(crate) use growth::{size_idle_layer, size_next_layer};
pub(crate) use model::{estimate_items_from_pass_rate, estimate_items_from_zero_share};
pub(crate) use scaling::derive_scaling_options;
pub use textbook::TextbookFilter;
