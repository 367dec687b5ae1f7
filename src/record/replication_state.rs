//! The identity of a cluster node's data: its shard, and its position in that shard's history.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ShardId {
    pub cluster: u64,
    pub shard: u16,
}

/// Stored with the node's filters, and never replicated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ReplicationState {
    pub shard_id: ShardId,
    /// The epoch of the primary that the latest changes came from, or 0 during a full sync.
    pub epoch: u64,
    /// The replication offset minus the journal position, with wrapping arithmetic.
    pub offset_delta: u64,
    /// At least etcd's revision when the node entered `epoch`. It always increases, which distinguishes a data
    /// directory from an older copy of itself.
    pub revision: u64,
    /// The digest of the node's address at that time, which distinguishes its data directory from another node's.
    pub address_digest: u64,
    /// Whether the node holds every change that it has acknowledged to its primary, and no other change.
    pub is_intact: bool,
}
