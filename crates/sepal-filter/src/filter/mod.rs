//! [`Filter`]: a chain of layers, and the operations across them.
//!
//! `api` and `stats` hold the public methods. The `#[doc(hidden)]` methods in the other files are the steps behind
//! them, for a caller that hashes outside its lock, supplies the time, accounts for memory and logs each change.

mod api;
mod chain;
mod classic_cuckoo;
mod dispatch;
mod expiry;
mod growth;
mod lookup;
mod open_layers;
mod quotient_layer;
mod replay;
mod scaling;
mod selection;
mod stats;
mod update;

pub use chain::Filter;
pub use growth::{GrowthTarget, RejectedItem, insert_with_growth};
pub(crate) use quotient_layer::replay_quotient_insertions;
pub use update::{InsertOptions, InsertStop};
