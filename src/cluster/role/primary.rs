//! The state of a shard's primary during one epoch.
//!
//! Every change to the [`ReplicaSet`] happens under its lock, and publishes the resulting lease and committed offset
//! before that lock is released. Commands read those two values without the lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::replica_set::{LinkId, ReplicaSet, ReplicaState, StaleLinkError};
use crate::cluster::link::{Ack, ReplicaReport, ReturnedLease};
use crate::cluster::metadata::ShardRecord;
use crate::cluster::timing::{AtomicDeadline, read_clock};
use crate::commit::{ReplicationProgress, ReplicationStatus};
use crate::config::Address;
use crate::keyspace::{Keyspace, ReplicationBacklog};
use crate::record::ShardId;

/// Writes that wait for replicas fail this long after the primary's lease has expired.
const PENDING_WRITE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Primary {
    pub keyspace: Arc<Keyspace>,
    pub shard_id: ShardId,
    pub epoch: u64,
    pub progress: Arc<ReplicationProgress>,
    /// Notified when a replica that is waiting for a full sync may have stopped blocking commits.
    pub full_sync_unblocked: Notify,
    replica_set: Mutex<ReplicaSet>,
    lease_expiry: AtomicDeadline,
    in_sync_replica_count: AtomicUsize,
}

impl Primary {
    /// `keyspace` must have entered the epoch of `record`.
    pub fn new(keyspace: Arc<Keyspace>, shard_id: ShardId, address: Address, record: &ShardRecord) -> Self {
        let offset_delta = keyspace.replication_state().map_or(0, |state| state.offset_delta);
        let primary = Self {
            keyspace,
            shard_id,
            epoch: record.epoch,
            progress: Arc::new(ReplicationProgress::new(offset_delta)),
            full_sync_unblocked: Notify::new(),
            replica_set: Mutex::new(ReplicaSet::new(address, record, read_clock())),
            lease_expiry: AtomicDeadline::default(),
            in_sync_replica_count: AtomicUsize::new(0),
        };
        primary.publish_status(&primary.replica_set.lock(), read_clock());
        primary
    }

    #[inline]
    pub fn has_lease(&self) -> bool {
        self.lease_expiry.is_in_future()
    }

    pub fn get_remaining_lease(&self) -> Duration {
        self.lease_expiry.get().saturating_sub(read_clock())
    }

    /// Returns the number of in-sync replicas that are still responding.
    pub fn get_in_sync_replica_count(&self) -> usize {
        self.in_sync_replica_count.load(Relaxed)
    }

    /// Whether the epoch has ended, or the lease expired so long ago that pending writes have failed. That includes a
    /// new primary whose replicas have not yet given it a lease.
    pub fn has_timed_out_or_ended(&self) -> bool {
        let status = self.progress.status();
        status.has_timed_out || status.has_epoch_ended
    }

    /// Calls `update` with the replica set and the current time, and publishes the resulting status.
    pub fn update_replica_set<R>(&self, update: impl FnOnce(&mut ReplicaSet, Duration) -> R) -> R {
        let mut replica_set = self.replica_set.lock();
        let now = read_clock();
        let result = update(&mut replica_set, now);
        self.publish_status(&replica_set, now);
        result
    }

    /// Like [`update_replica_set`](Self::update_replica_set), for the replica that is connected through `link_id`.
    pub fn update_replica<R>(
        &self,
        link_id: LinkId,
        update: impl FnOnce(&mut ReplicaState, Duration) -> R,
    ) -> Result<R, StaleLinkError> {
        self.update_replica_set(|replica_set, now| Ok(update(replica_set.find_replica(link_id)?, now)))
    }

    /// Applies the latest record of the shard, which must still name this node as the primary of this epoch.
    pub fn apply_record(&self, record: &ShardRecord) {
        self.update_membership(|replica_set, now| replica_set.apply_record(record, now));
    }

    pub fn check_replica_timeouts(&self) {
        self.update_membership(ReplicaSet::check_timeouts);
    }

    pub fn record_ack(&self, link_id: LinkId, ack: Ack) -> Result<(), StaleLinkError> {
        let mut replica_set = self.replica_set.lock();
        let now = read_clock();
        let started_joining = replica_set.find_replica(link_id)?.record_ack(ack, self.get_end_offset(), now);
        self.publish_status(&replica_set, now);
        if started_joining {
            // The end offset is read again, so that every write beyond it sees the status that was just published.
            replica_set.find_replica(link_id)?.set_catch_up_offset(self.get_end_offset());
        }
        Ok(())
    }

    /// Returns the replication offset after the latest change.
    pub fn get_end_offset(&self) -> u64 {
        self.with_backlog(|backlog| backlog.end_offset()).unwrap_or(u64::MAX)
    }

    pub fn with_backlog<R>(&self, access: impl FnOnce(&mut ReplicationBacklog) -> R) -> Option<R> {
        self.keyspace.journal.with_backlog(access)
    }

    pub fn create_replica_reports(&self) -> Vec<ReplicaReport> {
        self.update_replica_set(|replica_set, _| {
            let reports = replica_set.iter_replicas().map(|(address, replica)| ReplicaReport {
                address: address.clone(),
                is_in_sync: replica.is_in_sync(),
                lag_bytes: self.get_end_offset().saturating_sub(replica.acked_offset),
            });
            reports.collect()
        })
    }

    /// Revokes the lease, fails the writes that are not committed, and makes the links to the replicas close.
    pub fn end_epoch(&self) {
        let _replica_set = self.replica_set.lock();
        let status = self.progress.status();
        if !status.has_epoch_ended {
            // Without replicas the committed offset is unlimited, but later changes belong to no epoch.
            let end_offset = self.with_backlog(|backlog| backlog.end_offset()).unwrap_or(0);
            let committed_offset = status.committed_offset.min(end_offset);
            self.progress.publish(ReplicationStatus { committed_offset, has_epoch_ended: true, ..status });
            tracing::warn!(epoch = self.epoch, "no longer the primary");
        }
        self.lease_expiry.set(Duration::ZERO);
        self.with_backlog(|backlog| backlog.retain_from(u64::MAX));
    }

    /// Ends the epoch, and returns the statement that lets the next primary start without waiting for this lease.
    pub fn return_lease(&self) -> ReturnedLease {
        self.end_epoch();
        let read_lease_holders = self.replica_set.lock().list_read_lease_holders(read_clock());
        ReturnedLease { shard: self.shard_id.shard, epoch: self.epoch, read_lease_holders }
    }

    pub async fn wait_for_epoch_end(&self) {
        self.progress.wait_until(|status| status.has_epoch_ended).await;
    }

    /// For the updates after which a replica may stop blocking commits: a new record, and the passage of time.
    fn update_membership(&self, update: impl FnOnce(&mut ReplicaSet, Duration)) {
        let can_start_full_sync = self.update_replica_set(|replica_set, now| {
            update(replica_set, now);
            replica_set.has_replica_ready_for_full_sync(now)
        });
        if can_start_full_sync {
            self.full_sync_unblocked.notify_waiters();
        }
    }

    fn publish_status(&self, replica_set: &ReplicaSet, now: Duration) {
        if self.progress.status().has_epoch_ended {
            return;
        }
        let lease_expiry = replica_set.get_lease_expiry();
        let committed_offset = replica_set.get_committed_offset(now);
        self.with_backlog(|backlog| backlog.retain_from(replica_set.get_retention_offset(now)));
        self.progress.publish(ReplicationStatus {
            committed_offset,
            has_timed_out: now.saturating_sub(lease_expiry) > PENDING_WRITE_TIMEOUT,
            has_epoch_ended: false,
        });
        self.in_sync_replica_count.store(replica_set.count_healthy_in_sync_replicas(now), Relaxed);
        // The lease comes last, so that a write which it admits cannot see the previous `has_timed_out`.
        self.lease_expiry.set(lease_expiry);
    }
}
