//! Sepal is a Bloom-filter server that speaks the Redis protocol. [`filter`] holds its data structures,
//! which can be used without the server.

#[doc(hidden)]
pub mod allocator;
mod auth;
#[doc(hidden)]
pub mod cli;
mod clock;
mod cluster;
mod command;
mod commit;
mod config;
pub mod filter;
#[cfg(fuzzing)]
pub mod fuzzing;
mod glob;
mod keyspace;
mod logging;
mod net;
mod process;
mod rdb;
mod record;
mod resp;
mod script;
mod server;
mod source;
mod state;
mod storage;
mod sync;

#[doc(hidden)]
pub use server::InProcessServer;

/// A configuration with a fixed seed, so that a property test runs the same cases every time.
#[cfg(test)]
fn seeded_cases(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
