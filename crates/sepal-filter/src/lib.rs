//! Bloom and cuckoo filters whose error rate is an upper bound, at any size and after any growth.
//!
//! ```
//! use sepal_filter::{Filter, Kind, Options, Removal};
//!
//! let mut visited = Filter::new(&Options::new(1_000_000, 0.001))?;
//! assert!(visited.insert("https://example.com/")?);
//! assert!(!visited.insert("https://example.com/")?);
//!
//! // Batches overlap their cache misses, which makes them several times faster on large filters.
//! visited.insert_many(["a", "b"])?;
//! assert_eq!(visited.contains_many(["a", "b", "c"]), [true, true, false]);
//!
//! // Other kinds remove items or expire them.
//! let mut blocked = Filter::new(&Options::new(1000, 0.001).kind(Kind::Cuckoo))?;
//! blocked.insert("mallory")?;
//! assert_eq!(blocked.remove("mallory")?, Removal::Removed);
//! # Ok::<(), sepal_filter::Error>(())
//! ```
//!
//! This crate takes no locks, and opens files only with the `fs` feature. Hashes and cell positions are part of the
//! stored format: they are the same on every CPU and in every version.

// Each module imports only modules in the rows below it:
//
//   shared                   a copy of a filter that one thread updates while others read it
//   format, set_operations   dumps, files and encoded headers; unions, intersections and differences
//   filter                   a chain of layers, and the operations across them
//   sizing                   the error model, the size of each layer, and validation
//   bloom, cuckoo            the operations on the layers of each family
//   header, options, kind    the description of a filter
//   layer                    the memory, layout and counters of one layer
//   quotient                 the contents of the layer that a plain filter grows into
//   the other modules        errors, hashes, limits and utilities

mod batch_mask;
mod bloom;
mod clock;
#[expect(unsafe_code, reason = "prefetch instructions and target features")]
mod cpu;
mod cuckoo;
mod error;
mod field_reader;
mod filter;
mod format;
mod hash;
mod header;
pub mod internal;
mod kind;
mod layer;
mod limits;
mod options;
mod outcome;
mod quotient;
mod set_operations;
mod shared;
mod sizing;
mod tag_locks;
#[cfg(test)]
mod test_support;
mod varint;

pub use error::Error;
pub use filter::Filter;
pub use format::FileError;
pub use kind::Kind;
pub use limits::{
    MAX_CAPACITY, MAX_CLASSIC_LAYERS, MAX_CLASSIC_TABLES, MAX_EXPANSION, MAX_LAYERS, MIN_CUCKOO_ERROR_RATE,
    MIN_ERROR_RATE,
};
pub use options::Options;
pub use outcome::Removal;
pub use set_operations::{Operation, Overlap};
pub use sizing::Forecast;

#[cfg(not(target_pointer_width = "64"))]
compile_error!("Sepal needs a 64-bit target");

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct ReadmeExamples;
