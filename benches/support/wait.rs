//! The timeout of every blocking operation, and polling with that timeout.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// The maximum time to wait for one reply or condition.
pub(crate) const TIMEOUT: Duration = Duration::from_mins(5);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Polls `condition` until it returns true. `description` completes the timeout's error message.
pub(crate) fn wait_until(description: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !condition()? {
        ensure!(start.elapsed() < TIMEOUT, "timed out after {TIMEOUT:?} waiting until {description}");
        sleep(POLL_INTERVAL);
    }
    Ok(())
}
