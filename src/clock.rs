//! Monotonic time for code that runs once per command, where even reading the clock shows in profiles.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The maximum by which [`read_coarse_time`] lags behind [`read_precise_time`].
pub(crate) const COARSE_RESOLUTION: Duration = Duration::from_millis(10);

#[inline]
pub(crate) fn read_precise_time() -> Duration {
    read_clock(ClockId::Monotonic)
}

/// The time of the kernel's last tick.
#[inline]
pub(crate) fn read_coarse_time() -> Duration {
    #[cfg(target_os = "linux")]
    return read_clock(ClockId::MonotonicCoarse);
    #[cfg(not(target_os = "linux"))]
    read_precise_time()
}

#[inline]
fn read_clock(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}
