//! Tests of the copy and its lookups, without a server. `tests/it/mirror_client/` in the repository has the others.

mod concurrency;
mod recorder;
mod validation;

/// Prints the seed, so that a failure can be reproduced with `TEST_SEED`.
fn create_seeded_rng() -> fastrand::Rng {
    let seed = std::env::var("TEST_SEED").map_or(1, |text| text.parse().expect("TEST_SEED must be a number"));
    println!("TEST_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}
