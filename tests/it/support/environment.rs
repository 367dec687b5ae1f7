//! Environment variables, random seeds and resource limits of the test process.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Parses the environment variable `name`, or returns `default` if it is unset.
pub fn read_env_number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// Prints the seed, so that a failure can be reproduced with `TEST_SEED`.
pub fn create_seeded_rng() -> fastrand::Rng {
    let seed = read_env_number("TEST_SEED", 1);
    println!("TEST_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

/// Raises this process's limit on open files to the hard limit.
pub fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}

pub const MIB: usize = 1 << 20;
