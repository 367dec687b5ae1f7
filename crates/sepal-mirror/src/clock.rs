//! A monotonic clock that runs during suspend, so that a lease expires while the machine sleeps.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

#[cfg(any(target_os = "linux", target_os = "android"))]
const CLOCK: ClockId = ClockId::Boottime;
/// Unlike the clock behind `Instant`, this one includes sleep on Apple's systems.
#[cfg(target_vendor = "apple")]
const CLOCK: ClockId = ClockId::Monotonic;
#[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple")))]
compile_error!("sepal-mirror needs a clock that runs during suspend, and knows one only for Linux and macOS");

const NANOS_PER_MILLI: u64 = 1_000_000;

/// Nanoseconds since the machine started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub u64);

impl Time {
    #[inline]
    pub fn now() -> Self {
        let time = clock_gettime(CLOCK);
        Self(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    pub fn saturating_add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX)))
    }

    /// Zero if this time has passed.
    pub fn compute_remaining(self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(Self::now().0))
    }
}

/// The server's Unix time minus the local time, in milliseconds. The estimate is never ahead of the server.
#[derive(Clone, Copy, Default)]
pub(crate) struct ServerClock(pub i64);

impl ServerClock {
    /// The server read `server_time_ms` no later than `arrival`.
    pub fn estimate(server_time_ms: u64, arrival: Time) -> Self {
        Self(server_time_ms.wrapping_sub(arrival.0.div_ceil(NANOS_PER_MILLI)).cast_signed())
    }

    #[inline]
    pub fn to_server_ms(self, time: Time) -> u64 {
        (time.0 / NANOS_PER_MILLI).saturating_add_signed(self.0)
    }

    pub fn to_local_time(self, server_ms: u64) -> Time {
        Time(server_ms.saturating_sub_signed(self.0).saturating_mul(NANOS_PER_MILLI))
    }
}
