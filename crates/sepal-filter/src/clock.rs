//! Wall-clock time, which only window filters use.

use std::time::{SystemTime, UNIX_EPOCH};

/// The current Unix time in milliseconds.
#[must_use]
pub fn now_ms() -> u64 {
    to_unix_ms(SystemTime::now())
}

/// Returns 0 for a `time` before 1970.
pub(crate) fn to_unix_ms(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as u64)
}
