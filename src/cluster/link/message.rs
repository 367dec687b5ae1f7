//! The messages on a link. Their serialized names must not change, because Sepal 0.1.0 uses them.
//!
//! After the handshake, the connecting side sends one request, such as `Replicate` or `GetReport`.

use std::ops::Not;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::report::NodeReport;
use crate::config::Address;

/// The format of the changes that this build sends. It can also apply changes of all earlier formats.
pub(crate) const CHANGE_FORMAT: u32 = 2;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    /// The first message from each side. The body is a random challenge.
    #[serde(rename = "Greeting")]
    Handshake {
        #[serde(rename = "cluster")]
        cluster_id: u64,
    },
    /// The body is an HMAC of both challenges.
    #[serde(rename = "Proof")]
    ChallengeResponse,
    #[serde(rename = "Follow")]
    Replicate(ReplicationRequest),
    #[serde(rename = "Describe")]
    GetReport,
    Report(NodeReport),
    /// The reply is `RoleChanged` or a `Rejection`. Sepal 0.1.0 closes the link instead.
    ChangeRole(RoleChange),
    RoleChanged,
    /// The text of a [`RejectionReason`].
    #[serde(rename = "Refusal")]
    Rejection(String),
    /// The replication stream continues from the replica's offset.
    Resume,
    /// `FullSyncImage` and `FullSyncLive` messages follow, and then `EndFullSync`.
    #[serde(rename = "BeginCopy")]
    BeginFullSync,
    /// The body is a part of the image of the keyspace.
    #[serde(rename = "Image")]
    FullSyncImage,
    /// The body holds changes that were made during the full sync.
    #[serde(rename = "Live")]
    FullSyncLive,
    /// The replication stream starts at `offset`.
    #[serde(rename = "EndCopy")]
    EndFullSync {
        offset: u64,
    },
    /// The body holds the next changes of the replication stream.
    #[serde(rename = "Feed")]
    Changes,
    #[serde(rename = "Beat")]
    Heartbeat(Heartbeat),
    Ack(Ack),
    MeasureSlots,
    /// The body has the memory of each slot's keys in bytes, as a little-endian `u64`.
    SlotSizes,
    /// From the source of a move, which is in the body as JSON. The target answers with `ImportAck`.
    BeginImport {
        source: Address,
    },
    /// The body is a part of the image of the moving slots.
    ImportImage,
    /// The body holds changes that were made to the moving slots.
    ImportLive,
    /// The target answers with `ImportAck` once it has committed everything that it has received.
    CommitImport,
    /// A `CommitImport` during which the slots' writers wait, and after which the source may release the slots.
    PrepareSwitch,
    /// The body is the published slot map as JSON. The target answers with `ImportAck` once it serves the slots.
    FinishImport,
    ImportAck,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum RoleChange {
    /// The primary of `epoch` passes its role to an in-sync replica.
    HandOver { epoch: u64 },
    /// A replica of a shard that has too many members becomes a spare.
    LeaveShard,
}

/// A former primary's statement that it has ended its epoch, and will never again serve or grant a read lease in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ReturnedLease {
    pub shard: u16,
    pub epoch: u64,
    /// Every node that may still hold a read lease. The next primary's writes must wait for them.
    pub read_lease_holders: Vec<Address>,
}

/// A replica's request for the replication stream.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ReplicationRequest {
    /// The replica's address.
    pub address: Address,
    /// The epoch of the primary that the replica expects.
    #[serde(rename = "epoch")]
    pub primary_epoch: u64,
    /// The epoch of the replica's data. 0 requests a full sync.
    #[serde(rename = "term")]
    pub data_epoch: u64,
    pub offset: u64,
    /// The newest change format that the replica can apply. Sepal 0.1.0 does not send this field.
    #[serde(default)]
    pub change_format: u32,
    /// Identifies the replica's process. Sepal 0.1.0 does not send this field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_id: Option<u64>,
    /// Present if the replica was the primary of the previous epoch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub returned_lease: Option<ReturnedLease>,
}

/// Sent by a primary to postpone the replica's election deadline and to extend its read lease.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    /// On the primary's clock.
    pub sent_at: Duration,
    /// The `sent_at` of the latest [`Ack`], on the replica's clock.
    #[serde(rename = "echo")]
    pub last_ack_sent_at: Duration,
    /// Measured from `last_ack_sent_at`.
    #[serde(rename = "grant")]
    pub read_lease_duration: Duration,
    /// Whether the primary cannot serve, and cannot reach etcd to regain its lease or to step down.
    #[serde(rename = "stranded")]
    pub requests_failover: bool,
}

/// Sent by a replica to acknowledge changes and heartbeats.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Ack {
    /// On the replica's clock.
    pub sent_at: Duration,
    /// The `sent_at` of the latest [`Heartbeat`] that postponed the replica's election deadline, or zero.
    #[serde(rename = "echo")]
    pub last_heartbeat_sent_at: Duration,
    /// The replica's log holds all changes up to this replication offset.
    pub offset: u64,
    /// Whether the replica has given up its read lease, and asks to be removed from the in-sync set.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_leaving: bool,
    /// Whether the replica is stopping, is stalled or cannot use etcd.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub declines_handover: bool,
}

/// Why a node rejects a request. The peer receives only the text.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RejectionReason {
    #[error(
        "the primary runs Sepal {version} and sends change format {CHANGE_FORMAT}, which this node cannot apply; \
         upgrade this node",
        version = env!("CARGO_PKG_VERSION")
    )]
    UnsupportedChangeFormat,
    #[error("the node is not the primary of epoch {epoch}")]
    NotPrimary { epoch: u64 },
    #[error("the primary's record of shard {shard} does not list {address} as a member yet")]
    NotMember { address: Address, shard: u16 },
    #[error("the first message after the handshake is not a request")]
    NotARequest,
    #[error("another import of slots is waiting to begin")]
    ImportQueueFull,
}

impl From<RejectionReason> for Message {
    fn from(reason: RejectionReason) -> Self {
        Self::Rejection(reason.to_string())
    }
}
