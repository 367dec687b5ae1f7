//! The state of one I/O thread, and the group commit of its connections' writes.
//!
//! Each I/O thread runs its own event loop, and writes the log between iterations of that loop. All connections that
//! were ready in one iteration therefore share one `write` call, with no handoff to another thread. With
//! `appendfsync always`, the log's own thread writes and syncs instead.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use tokio::runtime::Runtime;
use tokio::sync::Notify;

use super::stripe_queues::StripeQueues;
use crate::commit::{CommitError, CommitWaiter, ReplicationProgress, WakerRegistration};
use crate::keyspace::MirrorWait;
use crate::state::{ServerState, WorkerStats};
use crate::storage::Durability;

/// How long a shutdown waits for clients to read their last replies.
const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_secs(5);

/// The state that the connections of one event loop share.
pub(super) struct Worker {
    pub server: Arc<ServerState>,
    pub stats: Arc<CachePadded<WorkerStats>>,
    pub stripe_queues: Arc<StripeQueues>,
    /// Incremented before and after each log write, so it is odd during a write.
    pub log_write_sequence: AtomicU64,
    flush_requested: Notify,
    commit_waiter: CommitWaiter,
    connection_closed: Notify,
}

impl Worker {
    pub fn new(
        server: Arc<ServerState>,
        stats: Arc<CachePadded<WorkerStats>>,
        stripe_queues: Arc<StripeQueues>,
    ) -> Self {
        Self {
            server,
            stats,
            stripe_queues,
            log_write_sequence: AtomicU64::new(0),
            flush_requested: Notify::new(),
            commit_waiter: CommitWaiter::default(),
            connection_closed: Notify::new(),
        }
    }

    /// Starts replicating the journal up to `position`, and schedules a log write for the end of this iteration of the
    /// loop.
    pub fn start_commit(&self, position: Option<u64>, replication: Option<&ReplicationProgress>) {
        if let Some(replication) = replication {
            replication.changes_appended.notify_waiters();
        }
        if let Some(storage) = self.server.storage.get()
            && let Some(position) = position
            && storage.log.committed_position() < position
        {
            self.flush_requested.notify_one();
        }
    }

    /// [`CommitWaiter::wait_for_commit`] on this event loop, after [`start_commit`](Self::start_commit).
    pub async fn wait_for_commit(
        &self,
        position: u64,
        replication: Option<&ReplicationProgress>,
        registration: &mut WakerRegistration,
    ) -> Result<u64, CommitError> {
        let log = &self.server.storage.wait().await.log;
        self.commit_waiter.wait_for_commit(log, replication, position, registration).await
    }

    /// Completes when any `mirror_wait` has ended, and counts its duration.
    pub async fn wait_for_mirrors(&self, mirror_wait: Option<&MirrorWait>) {
        let Some(mirror_wait) = mirror_wait else { return };
        // Boxed, so that it does not enlarge the state of every connection.
        Box::pin(mirror_wait.wait_until_applied()).await;
        mirror_wait.record_duration(&self.server.keyspace.mirrors.counters);
    }

    /// Completes when the journal is no longer congested, or when the log fails and writes must be rejected instead.
    pub async fn wait_for_journal_capacity(&self) {
        let log = &self.server.storage.wait().await.log;
        self.flush_requested.notify_one();
        tokio::select! {
            () = self.server.keyspace.journal.wait_for_capacity() => {}
            () = log.wait_for_fault() => {}
        }
    }

    /// Completes once the node's clients are not paused for a handover.
    pub async fn wait_for_handover(&self) {
        if let Some(cluster) = &self.server.cluster {
            cluster.pause.wait_until_ended().await;
        }
    }

    pub fn record_connection_opened(&self) {
        self.stats.accepted_connections.fetch_add(1, Relaxed);
        self.stats.open_connections.fetch_add(1, Relaxed);
    }

    pub fn record_connection_closed(&self) {
        self.stats.open_connections.fetch_sub(1, Relaxed);
        self.connection_closed.notify_one();
    }

    /// Completes when this thread must write the log. A flush that needs a sync is passed to the log's thread instead.
    async fn wait_for_flush_request(&self) {
        loop {
            self.flush_requested.notified().await;
            match self.server.storage.get() {
                Some(storage) if storage.log.durability() == Durability::Synced => {
                    storage.log.request_flush();
                }
                _ => return,
            }
        }
    }

    /// Completes during a shutdown, when this worker's connections have closed or the grace period has ended.
    async fn wait_until_drained(&self) {
        self.server.wait_for_shutdown().await;
        let _ = tokio::time::timeout(SHUTDOWN_GRACE_PERIOD, async {
            while self.stats.open_connections.load(Relaxed) > 0 {
                self.connection_closed.notified().await;
            }
        })
        .await;
    }
}

/// A worker and the single-threaded runtime on which its connections run.
#[derive(Clone)]
pub(super) struct EventLoop {
    pub worker: Arc<Worker>,
    pub runtime: Arc<Runtime>,
}

impl EventLoop {
    /// The body of an I/O thread: alternates between serving connections and writing the log, until the shutdown.
    pub fn run(&self, on_write_started: impl Fn()) {
        let Self { worker, runtime } = self;
        let relay_worker = Arc::clone(worker);
        runtime.spawn(async move {
            let log = &relay_worker.server.storage.wait().await.log;
            relay_worker.commit_waiter.relay_log_progress(log).await
        });
        let mut drained = pin!(worker.wait_until_drained());
        loop {
            let is_drained = runtime.block_on(async {
                if let Some(storage) = worker.server.storage.get() {
                    worker.commit_waiter.wake_committed(&storage.log);
                }
                tokio::select! {
                    biased;
                    () = worker.wait_for_flush_request() => false,
                    () = &mut drained => true,
                }
            });
            if is_drained {
                return;
            }
            if let Some(storage) = worker.server.storage.get() {
                worker.log_write_sequence.fetch_add(1, SeqCst);
                on_write_started();
                // Writes the journal to the log file on this thread.
                storage.log.write_or_request_flush();
                worker.log_write_sequence.fetch_add(1, SeqCst);
            }
        }
    }
}
