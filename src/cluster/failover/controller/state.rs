//! The controller's state, and the part of it that is saved in `cluster.json`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;

use crate::cluster::context::NodeContext;
use crate::cluster::inbox::RoleChangeRequest;
use crate::cluster::metadata::{
    ClusterView, LocalRegistration, MetadataStore, NodeRecord, PrimaryEpoch, SavedState, StateFile,
};
use crate::cluster::state::Role;
use crate::cluster::timing::{LEASE_DURATION, read_clock};

/// Limits the memory for errors whose text keeps changing.
const MAX_LOGGED_ERRORS: usize = 64;

pub(in crate::cluster) struct Controller {
    pub(super) context: Arc<NodeContext>,
    pub(super) store: MetadataStore,
    pub(super) local_node: NodeRecord,
    pub(super) registration: LocalRegistration,
    pub(super) state_file: StateFile,
    pub(super) next_refresh_at: Duration,
    /// Whether the records may have changed since they were read.
    pub(super) is_view_stale: bool,
    /// The errors that have been logged since etcd was last usable.
    pub(super) logged_errors: BTreeSet<String>,
    /// Receives the replication stream while this node is a replica.
    pub(super) replication_task: Option<JoinHandle<()>>,
    /// Delays elections, so that a new primary has time to send its first heartbeat, and so that a node that has just
    /// started starts its election after the other nodes.
    pub(super) election_backoff_until: Duration,
    pub(super) pending_revision: PendingRevision,
    pub(super) pending_role_change: Option<PendingRoleChange>,
}

pub(super) struct PendingRoleChange {
    pub request: RoleChangeRequest,
    pub started_at: Duration,
}

/// A revision of the node's replication state, which must be in the log before it is written to etcd.
#[derive(Default)]
pub(super) struct PendingRevision {
    pub revision: u64,
    /// A journal position after the change that recorded `revision`.
    pub position: u64,
}

impl Controller {
    pub fn new(
        context: Arc<NodeContext>,
        store: MetadataStore,
        local_node: NodeRecord,
        registration: LocalRegistration,
        state_file: StateFile,
    ) -> Self {
        // Leases that depend on this node's previous process may still be valid.
        context.election_deadline.set(read_clock() + LEASE_DURATION);
        Self {
            context,
            store,
            local_node,
            registration,
            state_file,
            next_refresh_at: Duration::ZERO,
            is_view_stale: true,
            logged_errors: BTreeSet::new(),
            replication_task: None,
            election_backoff_until: read_clock() + LEASE_DURATION + LEASE_DURATION / 4,
            pending_revision: PendingRevision::default(),
            pending_role_change: None,
        }
    }

    /// Starts saving what a recovery would need, if that has changed. Returns whether the current state is durable.
    pub(super) fn save_state(&mut self, view: &ClusterView) -> bool {
        let address = &self.local_node.address;
        let saved_state = view.config.as_ref().and_then(|config| self.state_file.get_state(config.id));
        if let Some(config) = &view.config
            && let Some(timeline_id) = view.get_timeline_id()
            && let Some((shard, record)) = view.find_member_shard(address)
            && !record.is_in_recovery()
        {
            let last_primary_epoch = match self.context.cluster.get_role() {
                Role::Primary(primary) => Some(PrimaryEpoch {
                    epoch: primary.epoch,
                    successors: primary
                        .update_replica_set(|replica_set, _| replica_set.get_effective_record().in_sync),
                }),
                _ => saved_state
                    .filter(|state| state.shard == shard)
                    .and_then(|state| state.last_primary_epoch.clone()),
            };
            self.state_file.set_state(SavedState {
                cluster_id: config.id,
                layout: config.get_layout(),
                shard,
                members: record.members.clone(),
                timeline_id,
                revision: record.revision,
                last_primary_epoch,
            });
        } else if let Some(state) = saved_state
            && let Some(record) = view.shards.get(usize::from(state.shard))
            && !record.is_in_recovery()
            && !record.members.contains(address)
        {
            // The shard continued without this node, so its successors no longer prove that its epoch was the last.
            self.state_file.set_state(SavedState { last_primary_epoch: None, ..state.clone() });
        }
        self.state_file.poll_flush()
    }

    pub(super) fn log_error_once(&mut self, message: String) {
        if !self.logged_errors.contains(&message) {
            tracing::warn!("{message}");
            if self.logged_errors.len() == MAX_LOGGED_ERRORS {
                self.logged_errors.clear();
            }
            self.logged_errors.insert(message);
        }
    }
}
