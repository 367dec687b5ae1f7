//! Tracks the requests for snapshots and the result of the latest one.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use sepal_filter::internal::now_ms;
use tokio::sync::oneshot;

use crate::storage::error::StorageError;
use crate::storage::notifier::Notifier;

pub(crate) type SnapshotResult = Result<(), Arc<StorageError>>;

type ResultSender = oneshot::Sender<SnapshotResult>;

pub(crate) struct SnapshotTracker {
    /// Locked before `status`.
    requests: Mutex<Vec<ResultSender>>,
    status: Mutex<SnapshotStatus>,
    /// A snapshot is taken this often if the keyspace has changed. 0 disables periodic snapshots.
    pub interval_seconds: AtomicU64,
    /// Makes a running snapshot fail with [`StorageError::Cancelled`].
    pub(in crate::storage) is_cancelled: AtomicBool,
    /// Wakes the snapshot thread.
    pub(in crate::storage) notifier: Notifier,
}

#[derive(Clone, Default)]
pub(crate) struct SnapshotStatus {
    pub is_running: bool,
    /// The journal position at which the latest snapshot ends.
    pub position: u64,
    /// The journal's `replay_cell_bytes` when the latest snapshot ended.
    pub replay_cell_bytes: u64,
    /// When the latest snapshot ended, or else when the server started, as Unix time in milliseconds.
    pub saved_at_ms: u64,
    pub duration: Option<Duration>,
    /// The number of successful snapshots since the server started.
    pub success_count: u64,
    /// The error of the latest attempt, if it failed.
    pub error: Option<Arc<StorageError>>,
}

impl SnapshotTracker {
    /// `position` is where the snapshot on the disk ends.
    pub(in crate::storage) fn new(position: u64) -> Self {
        Self {
            requests: Mutex::default(),
            status: Mutex::new(SnapshotStatus {
                position,
                saved_at_ms: now_ms(),
                ..SnapshotStatus::default()
            }),
            interval_seconds: AtomicU64::new(0),
            is_cancelled: AtomicBool::new(false),
            notifier: Notifier::default(),
        }
    }

    /// A snapshot that has been requested counts as running.
    pub fn status(&self) -> SnapshotStatus {
        let requests = self.requests.lock();
        let status = self.status.lock().clone();
        SnapshotStatus { is_running: status.is_running || !requests.is_empty(), ..status }
    }

    /// Requests a snapshot that begins after this call.
    pub fn request_snapshot(&self) -> oneshot::Receiver<SnapshotResult> {
        let (sender, receiver) = oneshot::channel();
        let mut requests = self.requests.lock();
        requests.retain(|sender| !sender.is_closed());
        requests.push(sender);
        self.notifier.notify();
        receiver
    }

    pub(in crate::storage) fn has_requests(&self) -> bool {
        !self.requests.lock().is_empty()
    }

    /// Returns the requests that the starting snapshot satisfies.
    pub(in crate::storage) fn record_start(&self) -> Vec<ResultSender> {
        let mut requests = self.requests.lock();
        self.status.lock().is_running = true;
        mem::take(&mut requests)
    }

    pub(in crate::storage) fn record_success(
        &self,
        position: u64,
        replay_cell_bytes: u64,
        duration: Duration,
    ) {
        let mut status = self.status.lock();
        *status = SnapshotStatus {
            is_running: false,
            position,
            replay_cell_bytes,
            saved_at_ms: now_ms(),
            duration: Some(duration),
            success_count: status.success_count + 1,
            error: None,
        };
    }

    pub(in crate::storage) fn record_failure(&self, error: Arc<StorageError>) {
        let mut status = self.status.lock();
        status.is_running = false;
        status.error = Some(error);
    }
}
