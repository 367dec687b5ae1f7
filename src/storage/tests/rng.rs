//! Reproducible randomness.

use fastrand::Rng;

/// Prints the seed, so that it is in the output of a failing test. `SEPAL_SEED` offsets all seeds.
pub fn create_rng(seed: u64) -> Rng {
    let seed_offset: u64 = std::env::var("SEPAL_SEED").map_or(0, |value| value.parse().unwrap());
    println!("seed {seed}, SEPAL_SEED={seed_offset}");
    Rng::with_seed(seed.wrapping_add(seed_offset << 32))
}
