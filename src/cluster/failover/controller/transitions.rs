//! Changes the node's role to the one that its shard's record specifies.

use std::sync::Arc;

use super::error::StalledError;
use super::state::Controller;
use crate::cluster::link::ReturnedLease;
use crate::cluster::metadata::{ClusterConfig, ClusterView, ShardRecord};
use crate::cluster::replication::replicate_from_primary;
use crate::cluster::role::{Primary, Replica};
use crate::cluster::state::Role;
use crate::cluster::timing::{LEASE_DURATION, read_clock};
use crate::config::Address;
use crate::record::{Change, LossCause, ShardId};

impl Controller {
    pub(super) async fn update_role(&mut self, view: &ClusterView) -> Result<(), StalledError> {
        let role = self.context.cluster.get_role();
        // A record in recovery names no primary, and the nodes of a healthy shard keep their roles meanwhile.
        if let Some(record) = role.get_shard_id().and_then(|shard_id| view.get_record(shard_id))
            && record.is_in_recovery()
        {
            return match role {
                Role::Primary(primary)
                    if primary.epoch >= record.epoch && !primary.has_timed_out_or_ended() =>
                {
                    Ok(())
                }
                Role::Replica(_) if self.context.election_deadline.is_in_future() => Ok(()),
                _ => self.clear_role().await,
            };
        }
        let membership = view.config.as_ref().zip(view.find_member_shard(&self.local_node.address));
        let Some((config, (shard, record))) = membership else { return self.clear_role().await };
        let shard_id = config.get_shard_id(shard);
        match (&record.primary, role) {
            (Some(node), Role::Primary(primary))
                if *node == self.local_node && primary.epoch == record.epoch =>
            {
                primary.apply_record(record);
            }
            (Some(node), _) if *node == self.local_node => {
                self.clear_role().await?;
                // The deadline is in the future after a handover, or if a heartbeat followed this node's own proposal.
                if !self.context.election_deadline.is_in_future() {
                    self.become_primary(config, shard_id, record, &[]);
                } else if let Some(lease) = self.take_returned_lease(shard_id, record) {
                    self.become_primary(config, shard_id, record, &lease.read_lease_holders);
                }
            }
            (Some(_), Role::Replica(replica))
                if replica.shard_id == shard_id && replica.epoch == record.epoch => {}
            (Some(node), role) if node.address != self.local_node.address => {
                self.clear_role().await?;
                let returned_lease = match role {
                    Role::Primary(primary) if primary.shard_id == shard_id => Some(primary.return_lease()),
                    _ => None,
                };
                self.become_replica(Replica::new(shard_id, record.epoch, node.clone(), returned_lease));
            }
            // The record names no primary, or an earlier process at this node's address.
            _ => self.clear_role().await?,
        }
        Ok(())
    }

    /// After a success, neither commands nor replication change the keyspace. A primary's epoch ends even on failure.
    pub(super) async fn clear_role(&mut self) -> Result<(), StalledError> {
        let cluster = &self.context.cluster;
        let role = cluster.get_role();
        if let Role::Primary(primary) = &role {
            primary.end_epoch();
        }
        // A blocked command holds the role's read lock, and waiting for the write lock would block all other readers.
        if cluster.is_stalled() {
            return Err(StalledError);
        }
        if let Some(task) = self.replication_task.take() {
            task.abort();
            let _ = task.await;
        }
        if role.get_shard_id().is_some() {
            cluster.set_role(Role::None);
        }
        Ok(())
    }

    /// Returns the lease of the primary that this node replaces in `record`, if that primary has returned it.
    fn take_returned_lease(&self, shard_id: ShardId, record: &ShardRecord) -> Option<ReturnedLease> {
        let state = self.context.cluster.keyspace.replication_state()?;
        self.context.returned_lease.lock().take_if(|lease| {
            state.shard_id == shard_id
                && lease.shard == shard_id.shard
                && lease.epoch == state.epoch
                && record.epoch.checked_sub(1) == Some(lease.epoch)
        })
    }

    fn become_primary(
        &self,
        config: &ClusterConfig,
        shard_id: ShardId,
        record: &ShardRecord,
        read_lease_holders: &[Address],
    ) {
        let keyspace = &self.context.cluster.keyspace;
        if keyspace.replication_state().is_none_or(|state| state.shard_id != shard_id || state.epoch == 0) {
            // The keyspace is empty, belongs to another shard, or holds an incomplete full sync.
            keyspace.reset_for_full_sync(shard_id);
        }
        if keyspace.replication_state().is_some_and(|state| state.epoch < record.possible_loss_epoch) {
            tracing::error!(
                "no copy of shard {} was known to be complete, so its filters are unsealed",
                shard_id.shard
            );
            keyspace.mark_possible_loss(LossCause::LostReplicas);
        }
        self.context.enter_epoch(shard_id, record.epoch, keyspace.replication_offset());
        if keyspace.default_seed() != config.seed {
            keyspace.apply_global_change(&Change::SetDefaultSeed(config.seed));
        }
        keyspace.inherit_mirror_leases();
        let primary = Primary::new(Arc::clone(keyspace), shard_id, self.local_node.address.clone(), record);
        primary
            .update_replica_set(|replica_set, now| replica_set.inherit_read_leases(read_lease_holders, now));
        self.context.cluster.set_role(Role::Primary(Arc::new(primary)));
        tracing::info!(shard = shard_id.shard, epoch = record.epoch, "now the primary");
    }

    fn become_replica(&mut self, replica: Replica) {
        if replica.returned_lease.is_some() {
            // The read leases that this node has granted must expire before it can become primary again.
            self.context.election_deadline.set(read_clock() + LEASE_DURATION);
        }
        let replica = Arc::new(replica);
        self.context.cluster.set_role(Role::Replica(Arc::clone(&replica)));
        let replication = replicate_from_primary(Arc::clone(&self.context), replica);
        self.replication_task = Some(self.context.links_runtime.spawn(replication));
        self.election_backoff_until = self.election_backoff_until.max(read_clock() + LEASE_DURATION);
    }
}
