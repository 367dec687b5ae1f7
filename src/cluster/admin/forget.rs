//! `sepal cluster forget`: removes a node that is down from its shard, so that a spare can replace it.

use anyhow::{Context, ensure};

use super::client::{ClusterAdmin, fetch_report};
use crate::cluster::metadata::{ClusterView, ShardRecord};
use crate::config::Address;

impl ClusterAdmin {
    /// Returns the shard from which `address` was removed.
    pub async fn forget_node(&mut self, address: &Address, force: bool) -> anyhow::Result<u16> {
        loop {
            let view = self.read_view_for_update().await?;
            let (shard, record) =
                view.find_member_shard(address).with_context(|| format!("{address} is in no shard"))?;
            ensure!(
                !self.is_node_running(address, &view, record).await,
                "{address} is running; stop it first"
            );
            ensure!(
                force || !record.is_in_recovery(),
                "shard {shard} is in recovery, and {address} may have its only complete copy. Restart that node if \
                 you can. Otherwise --force continues from the longest other copy, which may lack acknowledged adds"
            );
            let mut next_record = record.demote_node(address).abandon_copies(&[address], false);
            ensure!(
                force || record.in_sync.is_empty() || !next_record.in_sync.is_empty(),
                "{address} has the only in-sync copy of shard {shard}. Restart that node if you can. Otherwise \
                 --force continues from the longest other copy, which may lack acknowledged adds"
            );
            next_record.members.remove(address);
            if self.store.compare_and_swap_shard(shard, &next_record).await? {
                return Ok(shard);
            }
        }
    }

    async fn is_node_running(&self, address: &Address, view: &ClusterView, record: &ShardRecord) -> bool {
        if view.nodes.contains_key(address) {
            return true;
        }
        // A primary that cannot reach etcd is not registered, but may still be serving.
        let Some((primary, config)) = record.primary.as_ref().zip(view.config.as_ref()) else { return false };
        primary.address == *address && fetch_report(primary, config, &self.tls_files).await.is_ok()
    }
}
