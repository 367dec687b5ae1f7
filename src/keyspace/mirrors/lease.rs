//! The lease of one mirror's connection, and the backoff of a mirror that lets writers wait until its lease expires.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The delay before the next lease after a first miss. Each further miss doubles it.
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_mins(1);
/// A mirror's misses are forgotten this long after its latest backoff has ended.
const MISS_RETENTION: Duration = Duration::from_mins(1);

/// Shared by the connections of one mirror, so that reconnecting does not end it.
#[derive(Default)]
pub(super) struct Backoff {
    delay: Duration,
    ends_at: Option<Instant>,
}

impl Backoff {
    pub fn has_recent_miss(&self, now: Instant) -> bool {
        self.ends_at.is_some_and(|ends_at| now < ends_at + MISS_RETENTION)
    }

    /// The time until the mirror may have its next lease, if it must wait.
    pub fn get_remaining_time(&self, now: Instant) -> Option<Duration> {
        self.ends_at.filter(|&ends_at| now < ends_at).map(|ends_at| ends_at - now)
    }

    fn record_miss(&mut self, now: Instant) {
        self.delay =
            if self.has_recent_miss(now) { MAX_BACKOFF.min(2 * self.delay) } else { INITIAL_BACKOFF };
        self.ends_at = Some(now + self.delay);
    }
}

/// Outlives its connection until it expires, because the mirror may not know that the connection has ended.
pub(super) struct Lease {
    /// `None` while the mirror holds no lease.
    pub expires_at: Option<Instant>,
    pub acked_sequence: u64,
    /// The mirror must acknowledge this sequence before it gets another grant. It therefore cannot keep a lease
    /// while it applies nothing.
    pub required_sequence: u64,
    /// Whether the connection has yet to send a `Revoke`.
    pub must_revoke: bool,
    pub backoff: Arc<Mutex<Backoff>>,
}

impl Lease {
    pub fn new(backoff: Arc<Mutex<Backoff>>) -> Self {
        Self { expires_at: None, acked_sequence: 0, required_sequence: 0, must_revoke: false, backoff }
    }

    /// Returns the expiry if the lease is valid and its mirror has not acknowledged `sequence`.
    pub fn get_blocking_expiry(&self, sequence: u64, now: Instant) -> Option<Instant> {
        self.expires_at.filter(|&expires_at| self.acked_sequence < sequence && now < expires_at)
    }

    /// Ends the lease if it has expired, and returns whether its mirror then lacked a change. It must be called before
    /// `end_sequence` or the acknowledged sequence changes.
    pub fn expire_if_due(&mut self, end_sequence: u64, now: Instant) -> bool {
        let Some(expired_at) = self.expires_at.take_if(|expires_at| *expires_at <= now) else { return false };
        let is_missed = self.acked_sequence < end_sequence;
        if is_missed {
            self.backoff.lock().record_miss(expired_at);
        }
        is_missed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backoff_doubles_up_to_its_limit_and_starts_again_after_a_minute_without_a_miss() {
        let mut backoff = Backoff::default();
        let mut now = Instant::now();
        for expected_ms in [500, 1000, 2000, 4000, 8000, 16_000, 32_000, 60_000, 60_000] {
            backoff.record_miss(now);
            assert_eq!(backoff.get_remaining_time(now), Some(Duration::from_millis(expected_ms)));
            now += Duration::from_millis(expected_ms);
            assert_eq!(backoff.get_remaining_time(now), None);
        }
        now += MISS_RETENTION;
        backoff.record_miss(now);
        assert_eq!(backoff.get_remaining_time(now), Some(INITIAL_BACKOFF));
    }
}
