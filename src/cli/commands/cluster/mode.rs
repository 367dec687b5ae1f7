//! The arguments that select a cluster's mode, and `sepal cluster set-mode`.

use anyhow::ensure;
use clap::ValueEnum;

use super::progress::start_spinner;
use crate::cluster::{ClusterAdmin, ClusterMode, ClusterStatus, ServiceName};

#[derive(Clone, Copy, ValueEnum)]
pub(in crate::cli::commands) enum ModeArgument {
    /// Any number of shards, for Redis Cluster clients
    Cluster,
    /// One primary with replicas, for Sentinel clients and plain clients
    Sentinel,
}

impl ModeArgument {
    pub(super) fn to_mode(self, name: Option<ServiceName>) -> anyhow::Result<ClusterMode> {
        match self {
            Self::Cluster => {
                ensure!(name.is_none(), "--name applies only to the mode sentinel");
                Ok(ClusterMode::Cluster)
            }
            Self::Sentinel => Ok(ClusterMode::Sentinel { name: name.unwrap_or_default() }),
        }
    }

    /// Returns the number of shards for `sepal cluster init`, given the value of `--shards`.
    pub(super) fn resolve_shard_count(self, shard_count: Option<u16>) -> anyhow::Result<u16> {
        match (self, shard_count) {
            (Self::Cluster, Some(shard_count)) => Ok(shard_count),
            (Self::Cluster, None) => anyhow::bail!("pass either --shards N or --mode sentinel"),
            (Self::Sentinel, None | Some(1)) => Ok(1),
            (Self::Sentinel, Some(shard_count)) => {
                anyhow::bail!("--mode sentinel has exactly one shard, but --shards is {shard_count}")
            }
        }
    }
}

pub(super) async fn set_mode(
    admin: &mut ClusterAdmin,
    mode: ModeArgument,
    name: Option<ServiceName>,
) -> anyhow::Result<ClusterStatus> {
    let _spinner = start_spinner("Changing the mode");
    match mode.to_mode(name.clone())? {
        ClusterMode::Cluster => admin.set_cluster_mode().await,
        ClusterMode::Sentinel { .. } => admin.set_sentinel_mode(name).await,
    }
}
