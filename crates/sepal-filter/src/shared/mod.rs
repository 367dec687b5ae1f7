//! A copy of a filter that one thread updates in place while any number of threads look items up.
//!
//! A [`SharedFilter`] applies changes, and a [`FilterView`] is an immutable list of its layers. A view sees every later
//! change to those layers' cells, and keeps them allocated. A lookup never misses an item that is in the filter
//! throughout the lookup:
//!
//! - In a Bloom layer, that item's cells are nonzero in every value that their words take.
//! - In a cuckoo table, a sequence lock detects a fingerprint that moves (see `cuckoo::shared`).
//! - A quotient layer moves its entries, so it has a reader-writer lock, of which each thread locks its own shard.
//! - The sequence locks also hide the middle of a transaction that removes an item and inserts it again.
//!
//! On Linux, the large layers read as zeros in a forked child, which must not use an inherited view.

mod quotient;
mod transaction;
mod view;
mod writer;

pub use view::FilterView;
pub use writer::SharedFilter;
