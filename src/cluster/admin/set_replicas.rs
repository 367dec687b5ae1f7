//! `sepal cluster set-replicas`: changes the number of replicas of every shard.
//!
//! The tool writes the number into the cluster config. Spares then join the shards that lack members by themselves,
//! and the tool removes the surplus members one by one. It can be interrupted, and continues when it is run again.

use anyhow::{Context, ensure};
use tokio::time::{Instant, sleep};

use super::client::{ClusterAdmin, ClusterStatus, POLL_INTERVAL, POLL_TIMEOUT};
use crate::cluster::link::RoleChange;
use crate::cluster::metadata::{ClusterView, ShardRecord};

impl ClusterAdmin {
    /// Returns once every shard has `replica_count` replicas in sync. `on_progress` receives the number of shards that
    /// do, and the number of all shards.
    pub async fn set_replica_count(
        &mut self,
        replica_count: usize,
        mut on_progress: impl FnMut(usize, usize),
    ) -> anyhow::Result<ClusterStatus> {
        self.change_config(|config, view| {
            view.check_all_nodes_upgraded()?;
            check_spare_count(view, replica_count)?;
            Ok((config.replica_count != replica_count).then(|| config.with_replica_count(replica_count)))
        })
        .await?;
        let mut unblocked_at = Instant::now();
        loop {
            let view = self.read_view_for_update().await?;
            ensure!(
                view.require_config()?.replica_count == replica_count,
                "another command has changed the number of replicas"
            );
            let is_finished = |record: &&ShardRecord| {
                record.members.len() == replica_count + 1 && record.in_sync == record.members
            };
            let shard_count = view.iter_shards().count();
            let finished_count = view.iter_shards().map(|(_, record)| record).filter(is_finished).count();
            on_progress(finished_count, shard_count);
            if finished_count == shard_count {
                return self.fetch_status().await;
            }
            match self.adjust_shards(&view, replica_count).await {
                Ok(()) => unblocked_at = Instant::now(),
                Err(error) if unblocked_at.elapsed() > POLL_TIMEOUT => {
                    return Err(error.context(format!(
                        "the number of replicas is set to {replica_count}, but not every shard has reached it"
                    )));
                }
                Err(_) => {}
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Removes one surplus member from each shard. Fails if some shard cannot make progress, and no other can either.
    async fn adjust_shards(&mut self, view: &ClusterView, replica_count: usize) -> anyhow::Result<()> {
        let mut first_error = None;
        let mut has_progress = false;
        for (shard, record) in view.iter_shards() {
            let result = if record.members.len() > replica_count + 1 {
                self.remove_surplus_member(view, shard, record).await.map(|()| true)
            } else {
                check_shard_can_grow(view, shard, record, replica_count)
                    .map(|()| record.in_sync != record.members)
            };
            match result {
                Ok(is_changing) => has_progress |= is_changing,
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        first_error.filter(|_| !has_progress).map_or(Ok(()), Err)
    }

    /// Prefers a member that is down, and then one that is out of sync.
    async fn remove_surplus_member(
        &mut self,
        view: &ClusterView,
        shard: u16,
        record: &ShardRecord,
    ) -> anyhow::Result<()> {
        // The primary must be able to continue, because the member that leaves may have the only other copy.
        let primary = record.primary.as_ref().filter(|primary| view.nodes.contains_key(&primary.address));
        let primary = primary.with_context(|| format!("shard {shard} has no running primary"))?;
        let replicas = record.members.iter().rev().filter(|&member| *member != primary.address);
        let address = replicas
            .min_by_key(|&member| (view.nodes.contains_key(member), record.in_sync.contains(member)))
            .with_context(|| format!("shard {shard} has no replica"))?;
        if let Some(node) = view.nodes.get(address) {
            let result = self.request_role_change(view, node, RoleChange::LeaveShard).await;
            return result.with_context(|| format!("{address} cannot leave shard {shard}"));
        }
        self.store.compare_and_swap_shard(shard, &record.remove_member(address)).await?;
        Ok(())
    }
}

/// Fails if the cluster has too few spares to give every shard `replica_count` replicas.
fn check_spare_count(view: &ClusterView, replica_count: usize) -> anyhow::Result<()> {
    let missing_count: usize =
        view.iter_shards().map(|(_, record)| (replica_count + 1).saturating_sub(record.members.len())).sum();
    let spare_count = view.nodes.keys().filter(|address| view.find_member_shard(address).is_none()).count();
    ensure!(
        spare_count >= missing_count,
        "the shards need {missing_count} more nodes, but only {spare_count} spares are running; start more nodes with \
         empty directories"
    );
    Ok(())
}

/// Succeeds if the shard has all its members, and those that are out of sync can catch up.
fn check_shard_can_grow(
    view: &ClusterView,
    shard: u16,
    record: &ShardRecord,
    replica_count: usize,
) -> anyhow::Result<()> {
    ensure!(
        record.members.len() > replica_count,
        "no spare has joined shard {shard}; a spare that holds filters joins only the shard that they belong to"
    );
    if let Some(member) = record.members.iter().find(|&member| !view.nodes.contains_key(member)) {
        anyhow::bail!("{member} of shard {shard} is down; start it, or forget it and start a spare");
    }
    Ok(())
}
