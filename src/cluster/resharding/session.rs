//! Lets the `resharding` thread write to the keyspace like a client: only as the primary, and with a wait for the commit.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::sleep;

use super::error::MoveError;
use crate::cluster::context::NodeContext;
use crate::cluster::metadata::{ClusterView, MetadataStore};
use crate::cluster::role::Primary;
use crate::commit::WakerRegistration;
use crate::keyspace::{Keyspace, Transaction, TransactionBuffers};
use crate::record::{SlotMap, SlotOwnership};

/// Bulk changes wait for their commit after this many bytes, so that the clients' writes never queue behind more.
const MAX_UNCOMMITTED_BYTES: u64 = 1 << 20;
const COMMAND_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Valid for one epoch.
pub(super) struct PrimarySession<'a> {
    pub context: &'a NodeContext,
    pub keyspace: &'a Arc<Keyspace>,
    primary: Arc<Primary>,
}

impl<'a> PrimarySession<'a> {
    pub fn open(context: &'a NodeContext) -> Result<Self, MoveError> {
        let primary = context.cluster.lock_role().primary().cloned().ok_or(MoveError::NotServing)?;
        let session = Self { context, keyspace: &context.cluster.keyspace, primary };
        session.check_serving().map(|()| session)
    }

    pub fn get_shard(&self) -> u16 {
        self.primary.shard_id.shard
    }

    /// Calls `write` while the node's role cannot change.
    pub fn write_keyspace<R>(&self, write: impl FnOnce() -> R) -> Result<R, MoveError> {
        let role = self.context.cluster.lock_role();
        let is_same_epoch = role.primary().is_some_and(|primary| Arc::ptr_eq(primary, &self.primary));
        // The guard reports no lease while a rollback of etcd has restored Sentinel mode, and publishing the shard's
        // map is what ends that state.
        let has_lease = self.primary.has_lease() && !role.cluster.is_stalled();
        // During a handover the replicas must catch up with a journal that no longer grows.
        if is_same_epoch && has_lease && !role.cluster.pause.is_active() {
            Ok(write())
        } else {
            Err(MoveError::NotServing)
        }
    }

    pub fn check_serving(&self) -> Result<(), MoveError> {
        self.write_keyspace(|| ())
    }

    /// Logs `map` as the shard's own, and starts its commit.
    pub fn adopt_map(&self, map: SlotMap) -> Result<(), MoveError> {
        let previous = self.keyspace.slots.get_ownership();
        self.set_ownership(SlotOwnership::adopt_map(previous.as_deref(), self.get_shard(), map))
    }

    /// Logs `ownership`, and starts its commit.
    pub fn set_ownership(&self, ownership: SlotOwnership) -> Result<(), MoveError> {
        self.write_keyspace(|| self.keyspace.set_slot_ownership(ownership))?;
        self.start_commit();
        Ok(())
    }

    /// The first count after a change of ownership scans the keys, which would otherwise delay an event loop.
    pub fn refresh_key_counts(&self) {
        Transaction::new(self.keyspace, &mut TransactionBuffers::default()).count_keys();
    }

    /// Waits until every node that can become the shard's primary has logged all changes so far.
    pub async fn commit_changes(&self) -> Result<(), MoveError> {
        let NodeContext { storage, commit_waiter, .. } = self.context;
        let position = self.keyspace.journal.end_position();
        self.start_commit();
        let mut registration = WakerRegistration::default();
        commit_waiter
            .wait_for_commit(&storage.log, Some(&self.primary.progress), position, &mut registration)
            .await?;
        Ok(())
    }

    /// Commits if the journal has grown much since `committed_position`, which is then updated. It then also waits
    /// while the journal is congested, because a commit does not wait for a snapshot or a full sync.
    pub async fn commit_if_due(&self, committed_position: &mut u64) -> Result<(), MoveError> {
        let position = self.keyspace.journal.end_position();
        if position - *committed_position >= MAX_UNCOMMITTED_BYTES {
            *committed_position = position;
            self.commit_changes().await?;
            tokio::select! {
                () = self.keyspace.journal.wait_for_capacity() => {}
                () = self.primary.wait_for_epoch_end() => return Err(MoveError::NotServing),
            }
        }
        Ok(())
    }

    /// Fails while fewer than `min-replicas-to-write` replicas are in sync.
    pub fn check_min_replicas(&self) -> Result<(), MoveError> {
        let in_sync_count = self.primary.get_in_sync_replica_count();
        let min_count = self.context.cluster.min_replicas_to_write.load(Relaxed);
        if in_sync_count < min_count {
            return Err(MoveError::NotEnoughReplicas { in_sync_count, min_count });
        }
        Ok(())
    }

    /// Waits until every running command was admitted under the current slot ownership and pause.
    pub async fn wait_for_outdated_commands(&self) {
        while self.keyspace.slots.has_outdated_commands() {
            sleep(COMMAND_POLL_INTERVAL).await;
        }
    }

    /// Reads the records. Returns `None` after a rollback of etcd that the controller has not dealt with yet.
    pub async fn read_current_view(
        &self,
        store: &mut MetadataStore,
    ) -> Result<Option<ClusterView>, MoveError> {
        let known_view = self.context.cluster.get_view();
        let view = store.read_view().await?;
        let is_same_history = !view.is_restored()
            && view.get_cluster_id() == known_view.get_cluster_id()
            && view.get_timeline_id() == known_view.get_timeline_id()
            && view.revision >= known_view.revision;
        Ok(is_same_history.then_some(view))
    }

    /// Commits the shard's `map`, and writes it to etcd unless a record has changed since `view` was read. Returns
    /// whether etcd has `map` now.
    ///
    /// The write therefore cannot follow the election of another primary, which may lack `map` after a possible loss.
    pub async fn publish_map(
        &self,
        map: &SlotMap,
        store: &mut MetadataStore,
        view: &ClusterView,
    ) -> Result<bool, MoveError> {
        let record = view.get_record(self.primary.shard_id);
        let is_primary =
            record.is_some_and(|record| record.primary.is_some() && record.epoch == self.primary.epoch);
        let Some(config) = view.config.as_ref().filter(|_| is_primary) else { return Ok(false) };
        if config.slot_map.version >= map.version {
            return Ok(config.slot_map == *map);
        }
        self.commit_changes().await?;
        let missing_records = view.create_missing_records(map);
        Ok(store.update_config_and_shards(&config.with_slot_map(map.clone()), &missing_records, view).await?)
    }

    fn start_commit(&self) {
        self.primary.progress.changes_appended.notify_waiters();
        self.context.storage.log.write_or_request_flush();
    }
}
