//! The lease clock, and the protocol's intervals and timeouts.
//!
//! There are two kinds of lease:
//!
//! - The *primary lease*. After each heartbeat, a replica starts no election for [`LEASE_DURATION`]. The primary
//!   serves only while that holds for every other in-sync node.
//! - A *read lease*. The primary allows each in-sync replica to serve reads, for no longer than the primary lease
//!   lasts. Until that read lease expires, the primary acknowledges no write that the replica lacks.
//!
//! The holder of a lease measures it from a time before it was issued, and [shortens it](subtract_clock_drift).

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

pub(super) const LEASE_DURATION: Duration = Duration::from_secs(2);
pub(super) const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);
/// A primary removes a replica from the in-sync set when the latest acknowledged heartbeat is this old. The timeout is
/// shorter than [`LEASE_DURATION`], so that the primary can serve reads without interruption.
pub(super) const HEARTBEAT_ACK_TIMEOUT: Duration = Duration::from_secs(1);
/// How often a node checks its leases and compares its role with the shard's record.
pub(super) const LEASE_CHECK_INTERVAL: Duration = Duration::from_millis(25);
/// How often a node checks whether it can serve again while clients wait for a handover, and how often the new primary
/// then sends heartbeats.
pub(super) const HANDOVER_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// How often a node renews its registration in etcd, and checks that etcd has not been restored.
pub(super) const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// A link is closed when a connection attempt, a read or a write makes no progress for this long.
pub(super) const LINK_TIMEOUT: Duration = Duration::from_secs(3);
/// After a request has taken this long, a node tries the next etcd endpoint.
pub(super) const ETCD_TIMEOUT: Duration = Duration::from_secs(1);

/// Returns the monotonic time since a point before the process started. It is not comparable between machines.
pub(super) fn read_clock() -> Duration {
    // Unlike the clock of `Instant` on Linux, this clock advances while the machine is suspended.
    #[cfg(target_os = "linux")]
    const CLOCK: ClockId = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    const CLOCK: ClockId = ClockId::Monotonic;
    clock_gettime(CLOCK).try_into().unwrap_or_default()
}

/// Limits `lease_duration` to [`LEASE_DURATION`] and shortens it, to allow for clock rates that differ by 5%.
pub(super) fn subtract_clock_drift(lease_duration: Duration) -> Duration {
    lease_duration.min(LEASE_DURATION).mul_f64(0.95)
}

/// A time from [`read_clock`] that threads can share.
#[derive(Default)]
pub(super) struct AtomicDeadline(AtomicU64);

impl AtomicDeadline {
    pub fn set(&self, time: Duration) {
        self.0.store(time.as_micros().try_into().unwrap_or(u64::MAX), SeqCst);
    }

    #[inline]
    pub fn get(&self) -> Duration {
        Duration::from_micros(self.0.load(SeqCst))
    }

    #[inline]
    pub fn is_in_future(&self) -> bool {
        read_clock() < self.get()
    }
}
