//! The `cluster` and `nodes/ADDRESS` records in etcd, which are stored as JSON.
//!
//! Sepal 0.1.0 ignores keys and fields that it does not know, and drops such fields when it rewrites a record.

use serde::{Deserialize, Serialize};

use super::mode::{ClusterMode, ModeHistory};
use crate::config::Address;
use crate::record::{ShardId, SlotMap, SlotMove};

/// The latest version of the records that this build reads. Sepal 0.1.0 rejects a config that has it.
pub(super) const RECORD_FORMAT: u32 = 2;
/// The version of a config that Sepal 0.1.0 can serve.
const COMPATIBLE_RECORD_FORMAT: u32 = 1;

/// The `cluster` record, which `sepal cluster init` writes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ClusterConfig {
    pub(super) format: u32,
    pub id: u64,
    /// The default hash seed of every shard.
    pub seed: u64,
    /// The key with which nodes authenticate each other.
    pub(in crate::cluster) secret: [u8; 32],
    /// The number of replicas that each shard should have.
    #[serde(rename = "replicas")]
    pub replica_count: usize,
    #[serde(flatten)]
    pub slot_map: SlotMap,
    /// The move that is running. Only its source ends it, by publishing the next version of `slot_map`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot_move: Option<SlotMove>,
    #[serde(default, skip_serializing_if = "ClusterMode::is_cluster")]
    pub mode: ClusterMode,
    #[serde(default, skip_serializing_if = "ModeHistory::is_empty")]
    pub mode_history: ModeHistory,
    /// Whether the primary is asked to convert the cluster from Sentinel mode to cluster mode.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_converting: bool,
}

/// The part of a [`ClusterConfig`] that `sepal cluster recover` needs from the nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub seed: u64,
    #[serde(rename = "replicas")]
    pub replica_count: usize,
    #[serde(flatten)]
    pub slot_map: SlotMap,
    #[serde(default, skip_serializing_if = "ClusterMode::is_cluster")]
    pub mode: ClusterMode,
    #[serde(default, skip_serializing_if = "ModeHistory::is_empty")]
    pub mode_history: ModeHistory,
}

/// The `nodes/ADDRESS` record, which exists for as long as the node renews its etcd lease.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeRecord {
    pub address: Address,
    /// The port of the cluster bus, on which the node accepts links.
    #[serde(rename = "bus_port")]
    pub cluster_port: u16,
    #[serde(rename = "bus_tls")]
    pub cluster_tls: bool,
    /// Random for each start of the node's process.
    #[serde(rename = "run")]
    pub instance_id: u64,
}

/// The rest of `nodes/ADDRESS`, besides the [`NodeRecord`].
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Registration {
    /// The node's version of Sepal. Sepal 0.1.0 does not write this field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The port at which clients reach the node as a Sentinel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sentinel_port: Option<u16>,
    /// From `~inventories/ADDRESS`, which only the tools read. It is present while etcd has no cluster config, unless
    /// the node runs Sepal 0.1.0.
    #[serde(skip)]
    pub inventory: Option<Inventory>,
    #[serde(skip)]
    pub etcd_lease_id: i64,
    /// The etcd revision that last changed the record.
    #[serde(skip)]
    pub revision: i64,
}

/// A node's description of its data directory.
#[derive(Serialize, Deserialize)]
pub(crate) struct Inventory {
    /// `None` if the data directory has never been part of a shard.
    pub contents: Option<DirectoryContents>,
    /// Present if the data directory holds the keys of a standalone server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standalone: Option<StandaloneContents>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StandaloneContents {
    /// The server's default hash seed.
    pub seed: u64,
    pub has_keys_outside_database_0: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct DirectoryContents {
    #[serde(rename = "cluster")]
    pub cluster_id: u64,
    pub shard: u16,
    #[serde(rename = "term")]
    pub epoch: u64,
    pub seed: u64,
    /// The lowest and the highest slot in a sample of the keys. `None` if there are no keys.
    pub slot_bounds: Option<(u16, u16)>,
    /// `None` for a directory that only Sepal 0.1.0 has served.
    pub layout: Option<Layout>,
}

impl ClusterConfig {
    /// Generates a new secret.
    pub fn new(id: u64, layout: Layout) -> Result<Self, getrandom::Error> {
        let Layout { seed, replica_count, slot_map, mode, mode_history } = layout;
        // Sepal 0.1.0 ignores `mode`, and would otherwise serve a Sentinel-mode set as a cluster.
        let format =
            if slot_map.version == 0 && mode.is_cluster() { COMPATIBLE_RECORD_FORMAT } else { RECORD_FORMAT };
        let mut secret = [0; 32];
        getrandom::fill(&mut secret)?;
        Ok(Self {
            format,
            id,
            seed,
            secret,
            replica_count,
            slot_map,
            slot_move: None,
            mode,
            mode_history,
            is_converting: false,
        })
    }

    pub fn get_layout(&self) -> Layout {
        Layout {
            seed: self.seed,
            replica_count: self.replica_count,
            slot_map: self.slot_map.clone(),
            mode: self.mode.clone(),
            mode_history: self.mode_history.clone(),
        }
    }

    pub fn get_shard_id(&self, shard: u16) -> ShardId {
        ShardId { cluster: self.id, shard }
    }
}
