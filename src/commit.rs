//! Waits until writes may be acknowledged: until the log holds them and, on a primary, until the replicas' logs do.

use std::future::poll_fn;
use std::task::Waker;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::storage::{Log, LogFault};

/// The reply to a write that cannot be acknowledged. The write may or may not survive.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum CommitError {
    #[error("MISCONF writes are disabled until a log write succeeds: {0}")]
    Log(#[from] LogFault),
    #[error("CLUSTERDOWN The write may not have reached the replicas; send it again")]
    NotReplicated,
}

/// The commit waits of one event loop. [`relay_log_progress`](Self::relay_log_progress) must run on that loop.
///
/// The log's thread wakes the loop once per sync, and the loop then wakes only the tasks whose position that sync has
/// covered. With one sync running and the next group filling, that is about half of them.
#[derive(Default)]
pub(crate) struct CommitWaiter {
    /// Each waker stays until its position is committed.
    wakers: Mutex<Vec<(u64, Waker)>>,
}

/// The position for which a task last registered its waker. It makes cancelling and restarting a wait free.
#[derive(Default)]
pub(crate) struct WakerRegistration(Option<u64>);

impl CommitWaiter {
    /// Waits until the journal is committed up to `position`, and returns a committed position that is at least as
    /// high. The caller must have requested a flush of the log. This is cancellation safe.
    pub async fn wait_for_commit(
        &self,
        log: &Log,
        replication: Option<&ReplicationProgress>,
        position: u64,
        registration: &mut WakerRegistration,
    ) -> Result<u64, CommitError> {
        poll_fn(|cx| {
            // Checking under the lock keeps `wake_committed` from running between the check and the registration.
            let mut wakers = self.wakers.lock();
            let result = log.poll_commit(position);
            if result.is_pending() && registration.0.replace(position) != Some(position) {
                wakers.push((position, cx.waker().clone()));
            }
            result
        })
        .await?;
        match replication {
            Some(replication) => replication.wait_for_position(position).await.map(|()| position),
            None => Ok(log.committed_position()),
        }
    }

    /// Wakes the tasks whose wait is over. A thread that writes the log itself must call this afterwards.
    pub fn wake_committed(&self, log: &Log) {
        let mut wakers = self.wakers.lock();
        let committed_position = log.committed_position();
        for (_, waker) in wakers.extract_if(.., |(position, _)| *position <= committed_position) {
            waker.wake();
        }
        if log.fault().is_some() {
            for (_, waker) in wakers.iter() {
                waker.wake_by_ref();
            }
        }
    }

    /// Wakes this loop's tasks whenever another thread has written or synced the log.
    pub async fn relay_log_progress(&self, log: &Log) -> ! {
        let mut progress = log.subscribe_to_progress();
        loop {
            self.wake_committed(log);
            // The sender lives in `log`, so the channel cannot close.
            let _ = progress.changed().await;
        }
    }
}

/// How far the replicas of a primary have acknowledged its changes, during one epoch.
pub(crate) struct ReplicationProgress {
    /// The replication offset minus the journal position, with wrapping arithmetic.
    offset_delta: u64,
    status: watch::Sender<ReplicationStatus>,
    /// Tells the tasks that send to the replicas that the replication backlog has grown.
    pub changes_appended: Notify,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ReplicationStatus {
    /// Writes up to this replication offset may be acknowledged, even after the epoch has ended.
    pub committed_offset: u64,
    /// Whether the primary has been without a lease for so long that waiting writes fail.
    pub has_timed_out: bool,
    /// Whether the node is no longer the primary.
    pub has_epoch_ended: bool,
}

impl ReplicationProgress {
    pub fn new(offset_delta: u64) -> Self {
        Self { offset_delta, status: watch::Sender::default(), changes_appended: Notify::new() }
    }

    pub fn to_offset(&self, position: u64) -> u64 {
        position.wrapping_add(self.offset_delta)
    }

    pub fn status(&self) -> ReplicationStatus {
        *self.status.borrow()
    }

    /// Wakes the waiting writes if `status` differs from the previous one.
    pub fn publish(&self, status: ReplicationStatus) {
        self.status.send_if_modified(|current| std::mem::replace(current, status) != status);
    }

    /// Returns the first status that satisfies `condition`.
    pub async fn wait_until(&self, condition: impl FnMut(&ReplicationStatus) -> bool) -> ReplicationStatus {
        // The sender lives in `self`, so the channel cannot close.
        let mut receiver = self.status.subscribe();
        receiver.wait_for(condition).await.map_or_else(|_| self.status(), |status| *status)
    }

    async fn wait_for_position(&self, position: u64) -> Result<(), CommitError> {
        let offset = self.to_offset(position);
        let status = self
            .wait_until(|status| {
                status.committed_offset >= offset || status.has_timed_out || status.has_epoch_ended
            })
            .await;
        if status.committed_offset >= offset { Ok(()) } else { Err(CommitError::NotReplicated) }
    }
}
