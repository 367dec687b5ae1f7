//! The `sepal cluster` commands, which run outside the nodes. Their errors are only printed.

mod client;
mod failover;
mod forget;
mod init;
mod recover;
mod reshard;
mod set_mode;
mod set_replicas;

pub(crate) use client::{ClusterAdmin, ClusterStatus};
pub(crate) use init::{InitOptions, MAX_SHARDS};
pub(crate) use recover::RecoverOptions;
pub(crate) use reshard::{ReshardProgress, ReshardRequest};
