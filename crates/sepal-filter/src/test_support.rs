//! Helpers for unit tests.

use proptest::test_runner::{Config, RngSeed};

/// A property-test configuration that runs the same `cases` every time.
pub(crate) fn create_seeded_config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
