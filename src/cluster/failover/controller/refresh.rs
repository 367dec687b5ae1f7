//! Reads the records from etcd, and checks them against the node's own data.
//!
//! The node never acts on records that were rolled back: it puts every shard into recovery and reads again.

use std::sync::Arc;

use super::error::{FatalError, RefreshError, TransientError};
use super::state::Controller;
use crate::cluster::metadata::{ClusterView, MetadataError, create_inventory};
use crate::cluster::timing::{REFRESH_INTERVAL, read_clock};

/// Why a view must be older than records that etcd has served before.
#[derive(Debug, thiserror::Error)]
enum RollbackEvidence {
    #[error("its Raft log has restarted")]
    RaftLogRestarted,
    #[error("its revision has decreased")]
    RevisionDecreased,
    #[error("this node has entered a later epoch of shard {shard}")]
    LaterLocalEpoch { shard: u16 },
    #[error("this node has read a later record of shard {shard}")]
    LaterSavedRecord { shard: u16 },
}

impl Controller {
    /// Updates the node's view and its registration.
    pub(super) async fn refresh_view(&mut self) -> Result<(), RefreshError> {
        let is_periodic = read_clock() >= self.next_refresh_at;
        let view = Arc::new(self.read_checked_view(is_periodic).await?);
        if self.registration.is_overwritten(&self.local_node, &view) {
            return Err(FatalError::DuplicateAddress { address: self.local_node.address.clone() }.into());
        }
        let known_cluster_id = self.context.cluster.get_view().get_cluster_id();
        let is_own_cluster = known_cluster_id.is_none() || known_cluster_id == view.get_cluster_id();
        if is_own_cluster {
            // This precedes the writes below, because reads also work when writes fail, as when etcd is over its quota.
            self.publish_view(&view)?;
        }
        let describe_directory = || create_inventory(&self.context.cluster.keyspace, &self.state_file);
        self.registration
            .renew_or_register(&mut self.store, &self.local_node, &view, is_periodic, describe_directory)
            .await?;
        self.is_view_stale = false;
        if is_periodic {
            self.next_refresh_at = read_clock() + REFRESH_INTERVAL;
        }
        match (&view.config, is_own_cluster) {
            (None, true) => Ok(()),
            (Some(_), true) => Ok(self.store.update_timeline(&view).await?),
            (None, false) => Err(TransientError::RecordsLost.into()),
            (Some(_), false) => Err(TransientError::OtherClusterRecords.into()),
        }
    }

    async fn read_checked_view(&mut self, checks_timeline: bool) -> Result<ClusterView, MetadataError> {
        loop {
            let view = self.store.read_watched_view(checks_timeline).await?;
            let Some(evidence) = self.detect_rollback(&view) else { return Ok(view) };
            self.log_error_once(format!("etcd was rolled back ({evidence}), so all shards go into recovery"));
            self.store.begin_recovery(&view, self.context.cluster.keyspace.replication_state()).await?;
        }
    }

    fn detect_rollback(&self, view: &ClusterView) -> Option<RollbackEvidence> {
        let cluster_id = view.get_cluster_id()?;
        if view.is_restored() {
            return Some(RollbackEvidence::RaftLogRestarted);
        }
        // A copy of etcd's data directories keeps the Raft log, so only a node that has read later records can detect it.
        let previous_view = self.context.cluster.get_view();
        let is_same_timeline = previous_view.get_cluster_id() == Some(cluster_id)
            && previous_view.get_timeline_id() == view.get_timeline_id();
        if is_same_timeline && view.revision < previous_view.revision {
            return Some(RollbackEvidence::RevisionDecreased);
        }
        if let Some(state) = self.context.cluster.keyspace.replication_state()
            && let Some(record) = view.get_record(state.shard_id)
            && record.epoch < state.epoch
            && !record.is_in_recovery()
        {
            return Some(RollbackEvidence::LaterLocalEpoch { shard: state.shard_id.shard });
        }
        let saved_state = self.state_file.get_state(cluster_id)?;
        let record = view.shards.get(usize::from(saved_state.shard))?;
        let is_record_older = view
            .get_timeline_id()
            .is_none_or(|id| id == saved_state.timeline_id && record.revision < saved_state.revision);
        is_record_older.then_some(RollbackEvidence::LaterSavedRecord { shard: saved_state.shard })
    }

    /// If the data directory holds a standalone server's keys, makes them the first epoch of the shard that waits for
    /// them. Fails if there is no such shard.
    fn adopt_standalone_data(&self, view: &ClusterView) -> Result<(), FatalError> {
        if self.context.cluster.keyspace.replication_state().is_some() || !self.context.has_keys() {
            return Ok(());
        }
        let address = &self.local_node.address;
        let (config, (shard, _)) = view
            .config
            .as_ref()
            .zip(view.find_member_shard(address).filter(|(_, record)| record.is_waiting_for_origin(address)))
            .ok_or(FatalError::StandaloneData)?;
        tracing::info!("the single server's filters now belong to shard {shard}");
        self.context.enter_epoch(config.get_shard_id(shard), 1, 0);
        Ok(())
    }

    /// Makes `view` the node's current view. Fails if that could overwrite filters of another cluster or shard.
    fn publish_view(&self, view: &Arc<ClusterView>) -> Result<(), FatalError> {
        let cluster = &self.context.cluster;
        let address = &self.local_node.address;
        let previous_view = cluster.get_view();
        let is_first_config = previous_view.config.is_none() && view.config.is_some();
        if is_first_config {
            self.adopt_standalone_data(view)?;
        }
        let replication_state = cluster.keyspace.replication_state();
        if is_first_config
            && replication_state.map(|state| state.shard_id.cluster) != view.get_cluster_id()
            && self.context.has_keys()
        {
            return Err(FatalError::OtherClusterData);
        }

        // A record in recovery may predate this node's move to another shard.
        let is_own_directory =
            replication_state.is_some_and(|state| state.address_digest == address.digest());
        let find_assigned_shard = |view: &ClusterView| {
            let (shard, record) = view.find_member_shard(address)?;
            if record.is_in_recovery() && is_own_directory { None } else { Some(shard) }
        };
        if let Some(member_shard) = find_assigned_shard(view)
            && find_assigned_shard(&previous_view) != Some(member_shard)
            && let Some(stored_shard) = self.context.find_stored_shard()
            && stored_shard != member_shard
        {
            return Err(FatalError::OtherShardData { address: address.clone(), stored_shard, member_shard });
        }

        if is_first_config && view.raft_position.index.is_none() {
            tracing::warn!(
                "the etcd user may not read etcd's status, so a restore of etcd can go undetected"
            );
        }
        if let Some((shard, record)) = view.find_member_shard(address)
            && record.primary.is_some()
            && record.in_sync.contains(address)
            && previous_view
                .shards
                .get(usize::from(shard))
                .is_some_and(|previous| previous.epoch < record.epoch)
        {
            // The node can neither serve nor redirect a request until the new primary has its lease.
            cluster.pause.begin(record.epoch);
        }
        cluster.view.store(Arc::clone(view));
        self.context.view_changed.notify_one();
        Ok(())
    }
}
