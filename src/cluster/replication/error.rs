//! The errors that end a replication link. The replica reconnects after each of them.

use tokio::task::JoinError;

use crate::cluster::link::LinkError;
use crate::cluster::role::StaleLinkError;
use crate::commit::CommitError;
use crate::keyspace::{KeyspaceError, SubscriberOverflow};

#[derive(Debug, thiserror::Error)]
pub(super) enum ReplicationError {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error(transparent)]
    StaleLink(#[from] StaleLinkError),
    #[error(transparent)]
    Commit(#[from] CommitError),
    #[error("this node has not read a cluster config from etcd")]
    MissingConfig,
    #[error("the replication backlog no longer contains offset {offset}")]
    BacklogOverrun { offset: u64 },
    #[error("cannot apply a replicated change: {0}")]
    Apply(KeyspaceError),
    #[error("the link closed during the full sync")]
    FullSyncCancelled,
    #[error("the full sync failed: {0}")]
    FullSyncOverflow(#[from] SubscriberOverflow),
    #[error("the full sync task failed: {0}")]
    FullSyncTask(#[from] JoinError),
}
