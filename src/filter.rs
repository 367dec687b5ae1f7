//! Bloom and cuckoo filters whose error rate is an upper bound, at any size and after any growth.
//!
//! This module re-exports the public API of [`sepal_filter`]. Depend on that crate to use the filters without
//! compiling the server.

pub use sepal_filter::{
    Error, FileError, Filter, Forecast, Kind, MAX_CAPACITY, MAX_CLASSIC_LAYERS, MAX_CLASSIC_TABLES,
    MAX_EXPANSION, MAX_LAYERS, MIN_CUCKOO_ERROR_RATE, MIN_ERROR_RATE, Operation, Options, Overlap, Removal,
};
