//! Code that the benchmarks share: a server process, a blocking client, a load
//! generator, common flags and result tables.
//!
//! The benchmarks know a peer only by its address. Every key starts with `bench:` and is deleted by name, so
//! the peer's other keys are never modified.

pub(crate) mod bulk;
pub(crate) mod client;
pub(crate) mod dataset;
pub(crate) mod generator;
pub(crate) mod options;
pub(crate) mod process;
pub(crate) mod replies;
pub(crate) mod request;
pub(crate) mod runner;
pub(crate) mod stats;
pub(crate) mod table;
pub(crate) mod wait;
