//! The wait for mirrors before a write is acknowledged.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tokio::time::{sleep_until, timeout_at};

use super::feed::{Feed, FeedCounters};

#[derive(Clone)]
pub(crate) struct MirrorWait {
    /// The key's feed, and the sequence that its leased mirrors must acknowledge. `None` if the leases are those of an
    /// earlier process or primary, which can only expire.
    target: Option<(Arc<Feed>, u64)>,
    /// Every lease that can miss the write has expired by this time.
    deadline: Instant,
    started_at: Instant,
}

impl MirrorWait {
    /// Returns `None` if every leased mirror has applied all transactions of `feed`.
    pub(super) fn for_feed(feed: Arc<Feed>, now: Instant) -> Option<Self> {
        let (sequence, deadline) = feed.find_unacked_end(now)?;
        Some(Self { target: Some((feed, sequence)), deadline, started_at: now })
    }

    pub(super) fn for_inherited_leases(deadline: Instant, now: Instant) -> Self {
        Self { target: None, deadline, started_at: now }
    }

    /// Appends this wait to `waits`, or replaces the last one if it concerns the same leases.
    pub fn append_to(self, waits: &mut Vec<Self>) {
        let get_feed = |wait: &Self| wait.target.as_ref().map(|(feed, _)| Arc::as_ptr(feed));
        let earlier_wait = waits.iter_mut().rev().take(2).find(|wait| get_feed(wait) == get_feed(&self));
        match earlier_wait {
            // The later sequence and deadline cover every lease that still blocks the earlier write.
            Some(earlier_wait) => *earlier_wait = Self { started_at: earlier_wait.started_at, ..self },
            None => waits.push(self),
        }
    }

    /// Completes when no mirror can answer without the write. This is cancellation safe.
    pub async fn wait_until_applied(&self) {
        let Some((feed, sequence)) = &self.target else { return sleep_until(self.deadline.into()).await };
        loop {
            // Created before the check, so that no notification is missed.
            let unblocked = feed.writers_unblocked.notified();
            let now = Instant::now();
            let Some(expiry) = feed.find_blocking_expiry(*sequence, now).filter(|_| now < self.deadline)
            else {
                return;
            };
            let _ = timeout_at(expiry.min(self.deadline).into(), unblocked).await;
        }
    }

    /// Adds the time since the write to the statistics.
    pub fn record_duration(&self, counters: &FeedCounters) {
        counters.writer_wait_count.fetch_add(1, Relaxed);
        counters.writer_wait_micros.fetch_add(self.started_at.elapsed().as_micros() as u64, Relaxed);
    }
}
