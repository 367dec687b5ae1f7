//! A node's description of its own state, for `INFO`, the metrics and `sepal cluster status`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::Address;

#[derive(Debug, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent fields of a link message")]
pub(crate) struct NodeReport {
    #[serde(rename = "duty")]
    pub role: ReportedRole,
    /// Whether the node may serve reads now.
    #[serde(rename = "leased")]
    pub has_lease: bool,
    #[serde(rename = "reaches_etcd")]
    pub is_etcd_usable: bool,
    /// Whether commands have been blocked for too long. Sepal 0.1.0 does not send this field.
    #[serde(default)]
    pub is_stalled: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sentinel_mode: bool,
    /// Whether the node is a primary with fewer in-sync replicas than `min-replicas-to-write`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_below_min_replicas: bool,
    /// Whether the node stores any keys, including expired and hidden ones. Counting them locks every stripe, so only a
    /// spare reports this, and only over a link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub has_keys: Option<bool>,
    /// The replication offset.
    pub offset: u64,
    #[serde(rename = "memory")]
    pub used_memory_bytes: u64,
    #[serde(rename = "max_memory")]
    pub max_memory_bytes: u64,
    /// Sepal 0.1.0 does not send this field.
    #[serde(default, skip_serializing_if = "SlotReport::is_default")]
    pub slots: SlotReport,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SlotReport {
    /// The version of the slot map that the node stores with its filters.
    pub map_version: u64,
    pub has_hidden_keys: bool,
    /// The size of the image that the node has sent as the source of its latest move.
    pub copied_bytes: u64,
    /// How long the writers waited for the switch of the latest move that the node completed.
    pub last_pause: Duration,
    /// Why the node cancelled its latest move, if it did.
    pub last_error: Option<String>,
}

impl SlotReport {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ReportedRole {
    /// A spare, or a member of a shard that has no primary.
    Waiting,
    Primary {
        replicas: Vec<ReplicaReport>,
    },
    Replica {
        primary: Address,
        /// Whether the replica is receiving the replication stream.
        #[serde(rename = "linked")]
        is_streaming: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ReplicaReport {
    pub address: Address,
    #[serde(rename = "in_sync")]
    pub is_in_sync: bool,
    /// The size in bytes of the changes that the replica has not acknowledged.
    #[serde(rename = "lag")]
    pub lag_bytes: u64,
}
