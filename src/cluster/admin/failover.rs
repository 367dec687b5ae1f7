//! `sepal cluster failover`: asks a shard's primary to hand over to a replica.
//!
//! The primary performs the whole handover, so the tool can be interrupted at any point.

use anyhow::{Context, bail, ensure};
use tokio::time::timeout;

use super::client::{ClusterAdmin, ClusterStatus, poll_until};
use crate::cluster::inbox::ROLE_CHANGE_REPLY_TIMEOUT;
use crate::cluster::link::{LinkError, Message, RoleChange, connect_to_node};
use crate::cluster::metadata::{ClusterView, NodeRecord};
use crate::cluster::timing::LINK_TIMEOUT;

impl ClusterAdmin {
    /// Returns once the successor is serving. `shard` may be `None` if the cluster has only one shard.
    pub async fn hand_over_shard(&mut self, shard: Option<u16>) -> anyhow::Result<ClusterStatus> {
        let view = self.read_view_for_update().await?;
        let only_shard = view.require_config()?.find_only_shard();
        let Some(shard) = shard.or(only_shard).map(usize::from) else {
            let shard_count = view.iter_shards().count();
            bail!("the cluster has {shard_count} shards; name one, as in `sepal cluster failover 0`")
        };
        let record = view.shards.get(shard).with_context(|| {
            format!("shard {shard} does not exist; the last shard is {}", view.shards.len() - 1)
        })?;
        ensure!(!record.is_removed, "shard {shard} was removed");
        let primary = record.primary.as_ref().with_context(|| format!("shard {shard} has no primary"))?;
        let address = &primary.address;
        ensure!(
            view.is_node_upgraded(address) || !view.nodes.contains_key(address),
            "{address} runs Sepal 0.1.0, which cannot hand over; stop it, and a replica becomes primary after 2 s"
        );
        self.request_role_change(&view, primary, RoleChange::HandOver { epoch: record.epoch })
            .await
            .with_context(|| format!("the handover of shard {shard} failed"))?;

        let is_done = |status: &ClusterStatus| {
            status
                .view
                .shards
                .get(shard)
                .is_some_and(|current| current.epoch > record.epoch && status.is_serving(current))
        };
        let status = poll_until(async || self.fetch_status().await, is_done).await?;
        ensure!(
            is_done(&status),
            "{address} has handed over, but shard {shard} is not serving; see the nodes' logs"
        );
        ensure!(
            !status.view.shards[shard].is_primary_address(address),
            "the successor did not become primary, so {address} is the primary of shard {shard} again"
        );
        Ok(status)
    }

    pub(super) async fn request_role_change(
        &self,
        view: &ClusterView,
        node: &NodeRecord,
        change: RoleChange,
    ) -> anyhow::Result<()> {
        let mut link = connect_to_node(node, view.require_config()?, &self.tls_files).await?;
        link.writer.send_message(&Message::ChangeRole(change)).await?;
        let reply_timeout = ROLE_CHANGE_REPLY_TIMEOUT + LINK_TIMEOUT;
        let frame =
            timeout(reply_timeout, link.reader.receive_frame_without_timeout()).await.map_err(|_| {
                LinkError::ReadTimeout { peer: node.address.to_string(), timeout: reply_timeout }
            })??;
        match frame.message {
            Message::RoleChanged => Ok(()),
            message => Err(link.reader.create_unexpected_message_error(message).into()),
        }
    }
}
