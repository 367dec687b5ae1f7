//! Sharding, replication and failover. `docs/cluster-protocol.md` explains why they lose no acknowledged write.
//!
//! etcd stores each shard's record: its epoch, primary, members and in-sync set. The primary streams its changes to
//! the replicas, and acknowledges a write once every in-sync node has logged it. Whether a node may serve depends
//! only on the leases between the nodes (see [`timing`]), never on whether it can reach etcd.
//!
//! Each module imports only modules below it:
//!
//! | Module | Purpose |
//! |---|---|
//! | [`service`] | Starts and stops the `controller`, `links` and `resharding` threads |
//! | [`admin`] | The `sepal cluster` commands |
//! | [`failover`] | The controller, which applies and updates the shard's record; elections; the stall watchdog |
//! | [`resharding`] | Both ends of a slot move, on the `resharding` thread |
//! | [`replication`] | Both ends of the replication stream, on the `links` thread |
//! | [`handover`] | Requests a planned handover, and ends the pause of the clients after it |
//! | [`context`] | The state that those threads share |
//! | [`sentinel`] | The replica set and its changes, as Sentinel clients see them |
//! | [`routing`] | Decides whether a command runs here, is redirected, or fails |
//! | [`state`] | The node's current role and view of the records |
//! | [`inbox`] | The requests for a planned role change, on their way to the controller |
//! | [`pause`] | Makes clients wait while the shard changes to a new primary |
//! | [`role`] | The state of a primary and of a replica: leases, acknowledged offsets and the in-sync set |
//! | [`link`] | Authenticated connections between nodes, and their messages |
//! | [`metadata`] | The records in etcd and in `cluster.json` |
//! | [`timing`] | The lease clock, and the protocol's intervals and timeouts |
//!
//! # One failover, step by step
//!
//! 1. The primary sends its last heartbeat: `send_heartbeat_if_due` in `replication/sender.rs`.
//! 2. The replica sets its `election_deadline` to 2 s from now: `handle_heartbeat` in `replication/receiver.rs`. Its
//!    `Ack` extends the primary's lease to just before that deadline: `record_ack` in `role/replica_set.rs`.
//! 3. No more heartbeats arrive, so the primary's lease expires. If the primary is still running, it rejects commands
//!    from then on: `check_route` in `routing.rs`.
//! 4. The `election_deadline` passes, and the replica's controller starts an election: `propose_for_role` in
//!    `failover/controller/proposals.rs`. Each in-sync replica adds its epoch and offset to the record, and the highest
//!    wins. After `ELECTION_GRACE_PERIOD`, the first to write the record wins instead: `propose_record` in
//!    `failover/election.rs`.
//! 5. The winner writes a record with the next epoch and itself as the primary: `compare_and_swap_shard` in
//!    `metadata/store.rs`.
//! 6. Every controller reads that record: `refresh_view` in `failover/controller/refresh.rs`. The winner runs
//!    `become_primary` and the other members run `become_replica`, both in `failover/controller/transitions.rs`.
//! 7. The other in-sync replicas connect (`replication/listener.rs`) and acknowledge a heartbeat, which gives the new
//!    primary its lease: `get_lease_expiry` in `role/replica_set.rs`. If there are none, it has the lease at once.
//!    A replica that is unresponsive, or ahead of the new primary, must first leave the in-sync set in etcd.
//! 8. `check_route` admits the first write. The client gets its reply once the committed offset covers that write:
//!    `publish_status` in `role/primary.rs`, and `wait_for_commit` in `src/commit.rs`.

mod admin;
mod context;
mod failover;
mod handover;
mod inbox;
mod link;
mod metadata;
mod pause;
mod replication;
mod resharding;
mod role;
mod routing;
mod sentinel;
mod service;
mod state;
#[cfg(test)]
mod tests;
mod timing;

pub(crate) use admin::{
    ClusterAdmin, ClusterStatus, InitOptions, MAX_SHARDS, RecoverOptions, ReshardProgress, ReshardRequest,
};
pub(crate) use failover::{ProgressWatchdog, record_loop_progress};
pub(crate) use link::{ReplicaReport, ReportedRole};
pub(crate) use metadata::{ClusterMode, ServiceName, ShardRecord};
pub(crate) use routing::{RoleGuard, RoutingError};
pub(crate) use sentinel::{SentinelEvent, SentinelTopology, SentinelUnavailable};
pub(crate) use service::{ClusterService, ClusterSetup};
pub(crate) use state::Cluster;

pub(crate) use crate::record::SLOT_COUNT;
