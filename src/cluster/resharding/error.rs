//! The errors of a slot move. Before the source has released the slots, each of them cancels the move.

use crate::cluster::link::LinkError;
use crate::cluster::metadata::MetadataError;
use crate::commit::CommitError;
use crate::filter;
use crate::keyspace::{KeyspaceError, SubscriberOverflow};

#[derive(Debug, thiserror::Error)]
pub(super) enum MoveError {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error(transparent)]
    Commit(#[from] CommitError),
    #[error("the node is no longer a primary with a valid lease")]
    NotServing,
    #[error("shard {shard} has no primary")]
    NoPrimary { shard: u16 },
    #[error("etcd no longer lists the move")]
    NotListed,
    #[error("the target has begun this move before, or its slot map has another version")]
    ImportNotAllowed,
    #[error("the keys do not fit in the target's 'maxmemory' of {limit_bytes} bytes")]
    MemoryLimit { limit_bytes: u64 },
    #[error("the target has {in_sync_count} in-sync replicas, but 'min-replicas-to-write' is {min_count}")]
    NotEnoughReplicas { in_sync_count: usize, min_count: usize },
    #[error("the source was flushed")]
    SourceFlushed,
    #[error("the source sent a change to a key outside the slots of the move")]
    ForeignChange,
    #[error("the source sent an invalid change: {0}")]
    InvalidChange(#[from] filter::Error),
    #[error("the source sent an invalid slot map or move: {0}")]
    InvalidJson(#[from] serde_json::Error),
    #[error("cannot apply an imported change: {0}")]
    Apply(#[from] KeyspaceError),
    #[error("clients write to the slots faster than they can be copied: {0}")]
    Overflow(#[from] SubscriberOverflow),
    #[error("the target did not catch up during any of {attempt_count} pauses of the writers")]
    SwitchTimeout { attempt_count: u32 },
}
