//! The errors of the controller.

use crate::cluster::metadata::MetadataError;
use crate::config::Address;

/// Stops the node, because the operator must intervene. Joining a shard starts with a full sync, which would overwrite
/// any filters that belong elsewhere.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FatalError {
    #[error("another node advertises {address}")]
    DuplicateAddress { address: Address },
    #[error(
        "the data directory holds a single server's filters, and the cluster was not set up from them; give this node \
         an empty directory, and copy the filters with `sepal migrate`"
    )]
    StandaloneData,
    #[error(
        "the data directory holds another cluster's filters; give this node an empty directory, and copy the filters \
         with `sepal migrate`"
    )]
    OtherClusterData,
    #[error(
        "the data directory holds filters of shard {stored_shard}, but {address} is a member of shard {member_shard}; \
         check 'advertise', or give this node an empty directory"
    )]
    OtherShardData { address: Address, stored_shard: u16, member_shard: u16 },
}

/// Prevents failover while it lasts. The node keeps its last view, and the controller retries.
#[derive(Debug, thiserror::Error)]
pub(super) enum TransientError {
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error("etcd has lost the cluster's records; run `sepal cluster recover`")]
    RecordsLost,
    #[error("etcd holds the records of another cluster, so they are ignored")]
    OtherClusterRecords,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum RefreshError {
    #[error(transparent)]
    Fatal(#[from] FatalError),
    #[error(transparent)]
    Transient(#[from] TransientError),
}

impl From<MetadataError> for RefreshError {
    fn from(error: MetadataError) -> Self {
        Self::Transient(error.into())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the node cannot change its role while commands are blocked")]
pub(super) struct StalledError;
