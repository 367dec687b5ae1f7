//! The planned changes of a node's role: a primary hands over to a replica, or a replica leaves.
//!
//! A handover has these steps:
//!
//! 1. While it still serves, the primary waits until each replica has acknowledged a recent heartbeat, and
//!    recalls the leases of its mirrors.
//! 2. It pauses its clients, and waits until the replicas have acknowledged every change.
//! 3. It writes a record with the next epoch and a replica as the primary. It remains in the in-sync set itself.
//! 4. It reads that record, ends its epoch and connects to its successor as a replica. That request returns the lease.
//! 5. The successor becomes primary without waiting for its election deadline.
//!
//! The record of step 3 is safe whenever it takes effect, because without step 4 the successor honours its election
//! deadline. The primary can therefore resume serving after any failure, even if the outcome of its write is unknown.

use std::time::Duration;

use tokio::time::timeout;

use super::state::{Controller, PendingRoleChange};
use crate::cluster::inbox::{ROLE_CHANGE_TIMEOUT, RoleChangeError};
use crate::cluster::link::RoleChange;
use crate::cluster::metadata::{ClusterView, MetadataError, ShardRecord};
use crate::cluster::role::Primary;
use crate::cluster::state::Role;
use crate::cluster::timing::{HEARTBEAT_INTERVAL, read_clock};

/// How long a paused primary waits for its running commands, and then for its replicas.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(400);
/// How long a primary waits for its mirrors to release their leases. The successor waits out those that remain.
const MIRROR_RECALL_TIMEOUT: Duration = Duration::from_millis(100);
/// How long a stopping replica waits for its primary to remove it from the in-sync set.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

/// The next step of a role change that has not failed.
enum Step {
    Wait,
    WriteRecord { shard: u16, record: Box<ShardRecord> },
}

impl Controller {
    /// Starts the next requested role change, unless one is in progress.
    pub(super) fn accept_role_change(&mut self) {
        if self.pending_role_change.is_none()
            && let Some(request) = self.context.cluster.inbox.take_request()
        {
            self.pending_role_change = Some(PendingRoleChange { request, started_at: read_clock() });
            // No client is paused unless etcd has just answered.
            self.next_refresh_at = Duration::ZERO;
        }
    }

    /// Takes the next step of the pending role change. After a conflict in etcd, a later call repeats the step.
    pub(super) async fn advance_role_change(&mut self, view: &ClusterView) -> Result<(), MetadataError> {
        let Some(PendingRoleChange { request, started_at }) = &self.pending_role_change else {
            return Ok(());
        };
        let (change, started_at) = (request.change, *started_at);
        let step = match change {
            _ if read_clock() > started_at + ROLE_CHANGE_TIMEOUT => Err(RoleChangeError::Timeout),
            RoleChange::HandOver { epoch } => self.prepare_handover(view, epoch, started_at).await,
            RoleChange::LeaveShard => self.prepare_to_leave_shard(view),
        };
        match step {
            Ok(Step::Wait) => {}
            Ok(Step::WriteRecord { shard, record }) => {
                self.is_view_stale = true;
                let result = self.store.compare_and_swap_shard(shard, &record).await;
                if matches!(result, Ok(true)) {
                    self.finish_role_change(Ok(())).await;
                } else {
                    self.context.cluster.pause.cancel();
                    result?;
                }
            }
            Err(error) => self.finish_role_change(Err(error)).await,
        }
        Ok(())
    }

    /// Replies to the pending request, if there is one.
    pub(super) async fn finish_role_change(&mut self, result: Result<(), RoleChangeError>) {
        let Some(PendingRoleChange { request, .. }) = self.pending_role_change.take() else { return };
        if matches!(self.context.cluster.get_role(), Role::Replica(replica) if replica.is_leaving()) {
            // If the node is still a member, the next iteration makes it an ordinary replica again.
            let _ = self.clear_role().await;
        }
        let _ = request.reply_sender.send(result);
    }

    /// Lets the primary continue without this replica at once, instead of after its read lease has expired.
    pub(super) async fn leave_in_sync_set(&mut self) {
        let Role::Replica(replica) = self.context.cluster.get_role() else { return };
        if replica.is_streaming()
            && self.context.cluster.get_view().is_node_upgraded(&replica.primary.address)
            && let Some(task) = &mut self.replication_task
        {
            replica.begin_leaving();
            if timeout(LEAVE_TIMEOUT, task).await.is_ok() {
                self.replication_task = None;
            } else {
                tracing::warn!("the primary did not release this replica within {LEAVE_TIMEOUT:?}");
            }
        }
    }

    /// Leaves the clients paused if it returns a record to write.
    async fn prepare_handover(
        &self,
        view: &ClusterView,
        epoch: u64,
        started_at: Duration,
    ) -> Result<Step, RoleChangeError> {
        let cluster = &self.context.cluster;
        let Role::Primary(primary) = cluster.get_role() else {
            return Err(RoleChangeError::NotPrimary { epoch });
        };
        let record = view
            .get_record(primary.shard_id)
            .filter(|record| record.epoch == epoch && record.primary.as_ref() == Some(&self.local_node))
            .ok_or(RoleChangeError::NotPrimary { epoch })?;
        let (are_replicas_responsive, successor) = primary.update_replica_set(|replica_set, now| {
            let min_heartbeat_time = started_at.max(now.saturating_sub(3 * HEARTBEAT_INTERVAL));
            (
                replica_set.have_replicas_answered(min_heartbeat_time, now),
                replica_set.choose_successor(&view.nodes),
            )
        });
        if !are_replicas_responsive {
            return Ok(Step::Wait);
        }
        let successor = successor.ok_or(RoleChangeError::NoSuccessor)?;
        tracing::info!("handing over to {}", successor.address);
        // The recall lasts until the pause, which also denies leases. Clients are still served meanwhile.
        let lease_recall = cluster.keyspace.mirrors.recall_leases(None);
        if timeout(MIRROR_RECALL_TIMEOUT, lease_recall.wait_until_ended()).await.is_ok() {
            cluster.keyspace.clear_unused_mirror_lease(Duration::ZERO);
        }
        cluster.pause.begin(epoch + 1);
        self.drain_writes(&primary).await.inspect_err(|_| cluster.pause.cancel())?;
        let record = ShardRecord { epoch: epoch + 1, primary: Some(successor.clone()), ..record.clone() };
        Ok(Step::WriteRecord { shard: primary.shard_id.shard, record: Box::new(record) })
    }

    /// Waits until the replicas have every change of the paused `primary`. No write then fails when its epoch ends, and
    /// all members can resume from the successor's replication backlog.
    async fn drain_writes(&self, primary: &Primary) -> Result<(), RoleChangeError> {
        // The write lock waits for the commands that started before the pause.
        if self.context.cluster.role.try_write_for(DRAIN_TIMEOUT).is_none() {
            return Err(RoleChangeError::CommandTimeout(DRAIN_TIMEOUT));
        }
        let end_offset = primary.get_end_offset();
        // The deletions of the expiry sweep are otherwise sent only with the next heartbeat.
        primary.progress.changes_appended.notify_waiters();
        timeout(DRAIN_TIMEOUT, primary.progress.wait_until(|status| status.committed_offset >= end_offset))
            .await
            .map(drop)
            .map_err(|_| RoleChangeError::CatchUpTimeout(DRAIN_TIMEOUT))
    }

    /// Leaves the in-sync set first, so that the primary's writes do not wait for this node's read lease.
    fn prepare_to_leave_shard(&self, view: &ClusterView) -> Result<Step, RoleChangeError> {
        let address = &self.local_node.address;
        let Role::Replica(replica) = self.context.cluster.get_role() else {
            return Err(RoleChangeError::NotSurplusReplica);
        };
        let replica_count = view.config.as_ref().map_or(0, |config| config.replica_count);
        let record = view
            .get_record(replica.shard_id)
            .filter(|record| record.primary.is_some() && record.members.len() > replica_count + 1)
            .ok_or(RoleChangeError::NotSurplusReplica)?;
        replica.begin_leaving();
        if replica.is_streaming() {
            return Ok(Step::Wait);
        }
        let record = record.remove_member(address);
        Ok(Step::WriteRecord { shard: replica.shard_id.shard, record: Box::new(record) })
    }
}
