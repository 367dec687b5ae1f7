//! `sepal cluster set-mode`: converts a running cluster between Sentinel mode and cluster mode.
//!
//! A conversion is recorded in etcd before it starts, so the tool can be interrupted or repeated at any point.

use anyhow::{Context, ensure};

use super::client::{ClusterAdmin, ClusterStatus, poll_until};
use crate::cluster::metadata::{ClusterConfig, ClusterMode, ClusterView, ServiceName};

impl ClusterAdmin {
    /// Without a `name`, the cluster keeps the name that it has or had. This also cancels a pending conversion.
    pub async fn set_sentinel_mode(&mut self, name: Option<ServiceName>) -> anyhow::Result<ClusterStatus> {
        self.change_config(|config, view| {
            let name = name.as_ref().or(config.get_service_name()).cloned().unwrap_or_default();
            let mode = ClusterMode::Sentinel { name };
            if config.mode.is_cluster() {
                check_can_enter_sentinel_mode(config, view)?;
            }
            Ok((config.mode != mode || config.is_converting).then(|| config.with_mode(mode)))
        })
        .await?;
        self.wait_for_mode(true).await
    }

    pub async fn set_cluster_mode(&mut self) -> anyhow::Result<ClusterStatus> {
        self.change_config(|config, _| {
            Ok((!config.mode.is_cluster() && !config.is_converting).then(|| config.with_conversion_request()))
        })
        .await?;
        let fetch_config =
            async || self.read_view().await?.config.context("etcd has lost the cluster's records");
        let config = poll_until(fetch_config, |config| !config.is_converting).await?;
        ensure!(
            !config.is_converting,
            "no primary is serving, so the conversion is pending until one does; `sepal cluster set-mode sentinel` \
             cancels it"
        );
        ensure!(
            config.mode.is_cluster(),
            "the mode is unchanged, because there are keys outside database 0, which `INFO keyspace` counts; MOVE or \
             delete them first"
        );
        self.wait_for_mode(false).await
    }

    /// Waits until every node that answers has adopted the mode.
    async fn wait_for_mode(&mut self, is_sentinel_mode: bool) -> anyhow::Result<ClusterStatus> {
        let find_outdated_node = |status: &ClusterStatus| {
            let mut reports = status.reports.iter();
            reports
                .find(|(_, report)| {
                    report.as_ref().is_ok_and(|report| report.is_sentinel_mode != is_sentinel_mode)
                })
                .map(|(address, _)| address.clone())
        };
        let status =
            poll_until(async || self.fetch_status().await, |status| find_outdated_node(status).is_none())
                .await?;
        match find_outdated_node(&status) {
            Some(address) => {
                anyhow::bail!("the mode is changed, but {address} has not read it from etcd yet")
            }
            None => Ok(status),
        }
    }
}

fn check_can_enter_sentinel_mode(config: &ClusterConfig, view: &ClusterView) -> anyhow::Result<()> {
    ensure!(
        config.find_only_shard().is_some(),
        "Sentinel mode has one shard; remove the others with `sepal cluster remove-shard` first"
    );
    // A running 0.1.0 node that cannot read the new config would continue to serve in cluster mode.
    view.check_all_nodes_upgraded()?;
    let mut members = view.shards.iter().flat_map(|record| &record.members);
    match members.find(|&member| !view.nodes.contains_key(member)) {
        Some(member) => anyhow::bail!("{member} is down or cannot reach etcd; start it or forget it first"),
        None => Ok(()),
    }
}
