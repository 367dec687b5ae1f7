//! The state that the `controller`, `links` and `resharding` threads share.

use std::sync::Arc;

use bytes::BytesMut;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc};

use super::link::{Link, ReturnedLease};
use super::state::Cluster;
use super::timing::AtomicDeadline;
use crate::commit::CommitWaiter;
use crate::config::Address;
use crate::keyspace::{Transaction, TransactionBuffers};
use crate::record::ShardId;
use crate::storage::Storage;

pub(super) struct NodeContext {
    pub cluster: Arc<Cluster>,
    pub storage: Arc<Storage>,
    /// Random for each start of the process.
    pub instance_id: u64,
    /// This node must not become primary before this time, because another primary's lease may depend on that. Each
    /// heartbeat postpones the deadline.
    pub election_deadline: AtomicDeadline,
    /// The latest lease that a former primary has returned, which releases this node from `election_deadline`.
    pub returned_lease: Mutex<Option<ReturnedLease>>,
    /// The event loop of the `links` thread.
    pub links_runtime: Handle,
    /// For tasks on `links_runtime`.
    pub commit_waiter: CommitWaiter,
    /// Wakes the `resharding` thread after the controller has published a view.
    pub view_changed: Notify,
    pub import_sender: mpsc::Sender<ImportRequest>,
}

/// A link from the source of a move, which the `links` thread passes to the `resharding` thread.
pub(super) struct ImportRequest {
    pub link: Link,
    pub source: Address,
    pub move_json: BytesMut,
}

impl NodeContext {
    /// Records in the replication state that this node's data belongs to `epoch` from `offset` on.
    pub fn enter_epoch(&self, shard_id: ShardId, epoch: u64, offset: u64) {
        let Cluster { keyspace, address, .. } = &*self.cluster;
        let view = self.cluster.get_view();
        // etcd's revision decreases after a data loss or a restore, but the replication state's must always increase.
        let recorded_revision =
            view.get_record(shard_id).and_then(|record| record.min_state_revisions.get(address).copied());
        let previous_revision =
            recorded_revision.max(keyspace.replication_state().map(|state| state.revision));
        let revision = (view.revision as u64).max(previous_revision.map_or(0, |revision| revision + 1));
        keyspace.enter_epoch(shard_id, epoch, offset, revision, address.digest());
    }

    /// Also true if the node may have hidden keys.
    pub fn has_keys(&self) -> bool {
        let key_counts =
            Transaction::new(&self.cluster.keyspace, &mut TransactionBuffers::default()).count_keys();
        key_counts.iter().any(|counts| counts.total > 0) || self.cluster.keyspace.slots.has_hidden_keys()
    }

    /// Returns the shard whose filters this node stores, or `None` if it stores no filters.
    pub fn find_stored_shard(&self) -> Option<u16> {
        let replication_state = self.cluster.keyspace.replication_state()?;
        self.has_keys().then_some(replication_state.shard_id.shard)
    }
}
