//! Decides which change to a shard's record this node proposes, and writes it to etcd by compare-and-swap.

use std::time::Duration;

use super::state::{Controller, PendingRevision};
use crate::cluster::failover::election::Candidate;
use crate::cluster::metadata::{ClusterConfig, ClusterView, CopyReport, MetadataError, ShardRecord};
use crate::cluster::role::ReplicaSet;
use crate::cluster::state::Role;
use crate::cluster::timing::read_clock;
use crate::record::ShardId;

/// How long an in-sync candidate waits for other candidates, which may have a higher offset.
const ELECTION_GRACE_PERIOD: Duration = Duration::from_millis(300);

impl Controller {
    pub(super) async fn submit_proposal(&mut self, view: &ClusterView) -> Result<(), MetadataError> {
        let Some(config) = &view.config else { return Ok(()) };
        if self.restore_slot_map(view, config).await? {
            return Ok(());
        }
        let (shard, proposal) = if let Some(shard) = self.find_shard_in_recovery(view) {
            (shard, self.propose_recovery(view, config, shard))
        } else if let Some((shard, record)) = view.find_member_shard(&self.local_node.address) {
            let proposal = self
                .propose_for_role(config.get_shard_id(shard), record)
                .or_else(|| self.propose_state_revision(record));
            (
                shard,
                proposal.and_then(|proposal| self.remove_unsaved_in_sync_additions(view, record, proposal)),
            )
        } else {
            return self.join_shard(view, config).await;
        };
        let Some(proposal) = proposal else { return Ok(()) };
        self.is_view_stale = true;
        let is_written = self.store.compare_and_swap_shard(shard, &proposal).await?;
        if is_written && proposal.in_sync != view.shards[usize::from(shard)].in_sync {
            let in_sync: Vec<_> = proposal.in_sync.iter().map(ToString::to_string).collect();
            tracing::info!("in sync now: [{}]", in_sync.join(", "));
        }
        Ok(())
    }

    /// A primary maintains the in-sync set, and any other member starts an election once its deadline has passed. A
    /// faulty node demotes itself instead, if another node is in sync.
    fn propose_for_role(&self, shard_id: ShardId, record: &ShardRecord) -> Option<ShardRecord> {
        let cluster = &self.context.cluster;
        let address = &self.local_node.address;
        let is_faulty = self.context.storage.log.fault().is_some() || cluster.is_stalled();
        let should_step_down = is_faulty && record.in_sync.contains(address) && record.in_sync.len() > 1;
        let time_since_deadline = self.get_time_since_election_deadline();
        if let Role::Primary(primary) = cluster.get_role() {
            if should_step_down && primary.has_lease() {
                return Some(record.demote_node(address));
            }
            return primary.update_replica_set(ReplicaSet::propose_in_sync_set);
        }
        let is_already_elected = record.primary.as_ref() == Some(&self.local_node);
        if is_already_elected || cluster.is_stalled() {
            return None;
        }
        let time_since_deadline = time_since_deadline?;
        if should_step_down {
            return Some(record.demote_node(address));
        }
        let candidate = Candidate {
            node: &self.local_node,
            shard_id,
            replication_state: cluster.keyspace.replication_state(),
            offset: cluster.keyspace.replication_offset(),
            has_grace_period_elapsed: time_since_deadline > ELECTION_GRACE_PERIOD,
        };
        candidate.propose_record(record)
    }

    /// Returns `None` until both the election deadline and the election backoff have passed.
    fn get_time_since_election_deadline(&self) -> Option<Duration> {
        read_clock().checked_sub(self.context.election_deadline.get().max(self.election_backoff_until))
    }

    /// Returns `record` with the revision of this node's replication state, once that state is in the log.
    fn propose_state_revision(&mut self, record: &ShardRecord) -> Option<ShardRecord> {
        let keyspace = &self.context.cluster.keyspace;
        let log = &self.context.storage.log;
        let address = &self.local_node.address;
        let revision = keyspace.replication_state()?.revision;
        if !record.in_sync.contains(address) || record.min_state_revisions.get(address) >= Some(&revision) {
            return None;
        }
        if self.pending_revision.revision != revision {
            self.pending_revision =
                PendingRevision { revision, position: keyspace.read_end_position_locked() };
            log.write_or_request_flush();
        }
        if log.committed_position() < self.pending_revision.position {
            return None;
        }
        let mut next_record = record.clone();
        next_record.min_state_revisions.insert(address.clone(), revision);
        next_record.origin = None;
        Some(next_record)
    }

    /// Removes the nodes that a primary's `proposal` adds to the in-sync set, unless its state file already lists them.
    fn remove_unsaved_in_sync_additions(
        &mut self,
        view: &ClusterView,
        record: &ShardRecord,
        mut proposal: ShardRecord,
    ) -> Option<ShardRecord> {
        let adds_successors = proposal.epoch == record.epoch && !proposal.in_sync.is_subset(&record.in_sync);
        if !adds_successors || self.save_state(view) {
            return Some(proposal);
        }
        proposal.in_sync.retain(|address| record.in_sync.contains(address));
        (proposal != *record).then_some(proposal)
    }

    /// Returns a shard in recovery that needs this node: one that wrongly lists it as a member, or else its own shard.
    fn find_shard_in_recovery(&self, view: &ClusterView) -> Option<u16> {
        let address = &self.local_node.address;
        let mut recovering_shards = (0..).zip(&view.shards).filter(|(_, record)| record.is_in_recovery());
        let own_shard = self.find_own_shard(view);
        // A rolled-back record can list a node that has since moved to another shard. That is corrected first.
        recovering_shards
            .clone()
            .find(|&(shard, record)| Some(shard) != own_shard && record.members.contains(address))
            .or_else(|| recovering_shards.find(|&(shard, _)| Some(shard) == own_shard))
            .map(|(shard, _)| shard)
    }

    /// Returns this node's shard according to the records that are not in recovery, or else to its role or its data.
    fn find_own_shard(&self, view: &ClusterView) -> Option<u16> {
        let cluster = &self.context.cluster;
        let is_member = |record: &ShardRecord| {
            !record.is_in_recovery() && record.members.contains(&self.local_node.address)
        };
        if let Some(shard) = view.shards.iter().position(is_member) {
            return Some(shard as u16);
        }
        let shard_id = cluster
            .get_role()
            .get_shard_id()
            .or_else(|| Some(cluster.keyspace.replication_state()?.shard_id))?;
        view.get_record(shard_id).is_some().then_some(shard_id.shard)
    }

    fn propose_recovery(
        &self,
        view: &ClusterView,
        config: &ClusterConfig,
        shard: u16,
    ) -> Option<ShardRecord> {
        let record = &view.shards[usize::from(shard)];
        if self.find_own_shard(view).is_some_and(|own_shard| own_shard != shard) {
            return Some(record.abandon_copies(&[&self.local_node.address], false));
        }
        match self.context.cluster.get_role() {
            // A valid lease proves that none of the possible successors has become primary.
            Role::Primary(primary) => primary.update_replica_set(|replica_set, now| {
                let has_lease = now < replica_set.get_lease_expiry();
                has_lease
                    .then(|| ShardRecord { revision: record.revision, ..replica_set.get_effective_record() })
            }),
            Role::Replica(_) => None,
            Role::None => {
                let may_become_primary = self.get_time_since_election_deadline().is_some();
                let report = self.create_copy_report(config.get_shard_id(shard), record);
                record.propose_recovery_step(&self.local_node, report, may_become_primary)
            }
        }
    }

    fn create_copy_report(&self, shard_id: ShardId, record: &ShardRecord) -> CopyReport {
        let keyspace = &self.context.cluster.keyspace;
        let Some(state) =
            keyspace.replication_state().filter(|state| state.shard_id == shard_id && state.epoch > 0)
        else {
            return CopyReport::default();
        };
        let saved_state =
            self.state_file.get_state(shard_id.cluster).filter(|saved| saved.shard == shard_id.shard);
        let primary_epoch = saved_state.and_then(|saved| saved.last_primary_epoch.clone());
        CopyReport {
            epoch: state.epoch,
            offset: keyspace.replication_offset(),
            is_intact: record.is_copy_intact(&self.local_node.address, &state),
            successors: primary_epoch
                .filter(|saved| saved.epoch == state.epoch)
                .map(|saved| saved.successors),
            members: saved_state.map_or_default(|saved| saved.members.clone()),
        }
    }

    /// Adds this spare to the shard that lacks the most members. A spare that stores filters joins only their shard.
    async fn join_shard(&mut self, view: &ClusterView, config: &ClusterConfig) -> Result<(), MetadataError> {
        if !self.prepare_spare(config) {
            return Ok(());
        }
        let stored_shard = self.context.find_stored_shard();
        let under_replicated_shards = view.iter_shards().filter(|&(shard, record)| {
            !record.is_in_recovery()
                && record.members.len() <= config.replica_count
                && stored_shard.is_none_or(|stored_shard| stored_shard == shard)
        });
        if let Some((shard, record)) = under_replicated_shards.min_by_key(|(_, record)| record.members.len())
        {
            let mut next_record = record.clone();
            next_record.members.insert(self.local_node.address.clone());
            self.is_view_stale = true;
            if self.store.put_shard_if_all_unchanged(shard, &next_record, view).await? {
                tracing::info!("joined shard {shard}");
            }
        }
        Ok(())
    }
}
