//! Makes a node's clients wait while its shard changes to a new primary, so that they get no error.
//!
//! A pause is never needed for safety, which rests on the leases alone. It therefore always ends after
//! [`MAX_PAUSE_DURATION`], whatever has become of the handover.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::timing::{AtomicDeadline, read_clock};

const MAX_PAUSE_DURATION: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct RequestPause {
    /// Zero unless a pause has begun and not ended. It changes only under the lock of `awaited_epoch`.
    deadline: AtomicDeadline,
    /// The pause ends once the node has a lease in this epoch or a later one.
    awaited_epoch: Mutex<u64>,
    begun: Notify,
    ended: Notify,
}

impl RequestPause {
    #[inline]
    pub fn is_active(&self) -> bool {
        !self.deadline.get().is_zero() && self.deadline.is_in_future()
    }

    pub async fn wait_until_ended(&self) {
        loop {
            // Created before the check, so that no notification is missed.
            let ended = self.ended.notified();
            let Some(remaining_time) = self.deadline.get().checked_sub(read_clock()) else { return };
            let _ = timeout(remaining_time, ended).await;
        }
    }

    pub(super) fn begin(&self, epoch: u64) {
        let mut awaited_epoch = self.awaited_epoch.lock();
        *awaited_epoch = epoch;
        self.deadline.set(read_clock() + MAX_PAUSE_DURATION);
        self.begun.notify_one();
    }

    /// Completes if a pause has begun since the previous call completed. Only one task may wait.
    pub(super) async fn wait_until_begun(&self) {
        self.begun.notified().await;
    }

    pub(super) fn cancel(&self) {
        self.end_if_due(Some(u64::MAX));
    }

    /// Ends the pause if it has timed out, or awaits at most `leased_epoch`. Returns whether the pause has ended.
    pub(super) fn end_if_due(&self, leased_epoch: Option<u64>) -> bool {
        let awaited_epoch = self.awaited_epoch.lock();
        let is_due = leased_epoch >= Some(*awaited_epoch) || !self.is_active();
        if is_due {
            self.deadline.set(Duration::ZERO);
            self.ended.notify_waiters();
        }
        is_due
    }
}
