//! The token bucket that paces a source's barriers. All its filters share it, so a new load allows no further burst.

use std::time::Duration;

use tokio::time::Instant;

/// With a burst, fewer than 200 barriers fit in any second.
pub(super) const MIN_BARRIER_INTERVAL: Duration = Duration::from_millis(10);
const BURST_BARRIER_COUNT: u32 = 90;

#[derive(Default)]
pub(super) struct RateLimiter {
    /// The time at which the bucket has [`BURST_BARRIER_COUNT`] tokens again.
    full_at: Option<Instant>,
}

impl RateLimiter {
    /// Takes a token that needs `interval` to be replaced. Returns the time at which it may be used, unless that is `now`.
    pub fn reserve_token(&mut self, interval: Duration, now: Instant) -> Option<Instant> {
        let full_at = self.full_at.map_or(now, |full_at| full_at.max(now)) + interval;
        self.full_at = Some(full_at);
        let delay = (full_at - now).saturating_sub(interval * BURST_BARRIER_COUNT);
        (!delay.is_zero()).then(|| now + delay)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_period_allows_one_burst_and_then_the_steady_rate() {
        let (mut limiter, mut now) = (RateLimiter::default(), Instant::now());
        for _ in 0..2 {
            let start_time = now;
            for _ in 0..BURST_BARRIER_COUNT {
                assert_eq!(limiter.reserve_token(MIN_BARRIER_INTERVAL, now), None);
            }
            for _ in BURST_BARRIER_COUNT..200 {
                now = limiter.reserve_token(MIN_BARRIER_INTERVAL, now).unwrap();
            }
            assert!(now - start_time > Duration::from_secs(1));
            now += Duration::from_mins(1);
        }
    }
}
