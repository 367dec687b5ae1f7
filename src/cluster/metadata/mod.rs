//! The cluster's records: their types, their storage in etcd, and each node's copy in `cluster.json`.

mod cache;
mod error;
mod etcd;
mod mode;
mod mode_change;
mod records;
mod registration;
mod shard_record;
mod slot_change;
mod state_file;
mod store;
mod timeline;
mod version;
mod view;

pub(super) use error::MetadataError;
pub(super) use mode::ModeHistory;
pub(crate) use mode::{ClusterMode, ServiceName};
pub(super) use records::{ClusterConfig, DirectoryContents, Layout, NodeRecord, StandaloneContents};
#[cfg(test)]
pub(super) use records::{Inventory, Registration};
pub(super) use registration::{LocalRegistration, create_inventory};
pub(crate) use shard_record::ShardRecord;
pub(super) use shard_record::{CopyReport, EpochOffset, Recovery};
pub(super) use state_file::{PrimaryEpoch, SavedState, StateFile};
pub(super) use store::MetadataStore;
#[cfg(test)]
pub(super) use timeline::Timeline;
pub(super) use view::ClusterView;
