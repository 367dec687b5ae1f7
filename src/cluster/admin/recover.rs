//! `sepal cluster recover`: rebuilds the records that etcd has lost from the nodes' inventories.
//!
//! One transaction writes the cluster config and puts every shard into recovery, which the nodes then
//! complete by themselves. The tool can therefore be interrupted or repeated at any point.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio::time::{Instant, sleep};

use super::client::{ClusterAdmin, ClusterStatus, POLL_INTERVAL, poll_until};
use crate::cluster::metadata::{
    ClusterConfig, ClusterMode, ClusterView, DirectoryContents, Layout, ModeHistory, ShardRecord,
};
use crate::config::Address;
use crate::record::SlotMap;

/// Running nodes register within this time after etcd becomes available.
const REGISTRATION_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(crate) struct RecoverOptions {
    /// The `--shards` and `--replicas` arguments of `init`, for directories that do not record them.
    pub shards_and_replicas: Option<(u16, u16)>,
    /// Whether to abandon the copies of nodes that are down.
    pub force: bool,
}

impl ClusterAdmin {
    /// Returns once every shard is serving, however long the nodes that it needs stay down.
    pub async fn recover(
        &mut self,
        options: RecoverOptions,
        mut on_progress: impl FnMut(&ClusterStatus),
    ) -> anyhow::Result<ClusterStatus> {
        let view = self.wait_for_registrations().await?;
        if view.config.is_none() {
            let (config, shards) = rebuild_records(&view, options.shards_and_replicas)?;
            // If a concurrent run wins, its records are equivalent.
            self.store.create_cluster(&config, &shards, &view).await?;
        }
        if options.force {
            self.abandon_unregistered_nodes().await?;
        }
        loop {
            let status = self.fetch_status().await?;
            on_progress(&status);
            if status.are_all_shards_serving() {
                break;
            }
            sleep(POLL_INTERVAL).await;
        }
        let are_running_members_in_sync = |status: &ClusterStatus| {
            let mut out_of_sync_members =
                status.view.shards.iter().flat_map(|shard| shard.members.difference(&shard.in_sync));
            status.are_all_shards_serving()
                && out_of_sync_members.all(|member| status.get_report(member).is_none())
        };
        poll_until(async || self.fetch_status().await, are_running_members_in_sync).await
    }

    async fn wait_for_registrations(&mut self) -> anyhow::Result<ClusterView> {
        let registration_deadline = Instant::now() + REGISTRATION_DELAY;
        let is_complete = |view: &ClusterView| {
            let has_inventories = view.iter_directories().next().is_some()
                && view.registrations.values().all(|registration| registration.inventory.is_some());
            Instant::now() >= registration_deadline && (view.config.is_some() || has_inventories)
        };
        poll_until(async || self.read_view_for_update().await, is_complete).await
    }

    async fn abandon_unregistered_nodes(&mut self) -> anyhow::Result<()> {
        // The running nodes first report their copies, including the members that only they have recorded.
        sleep(REGISTRATION_DELAY).await;
        loop {
            let view = self.read_view_for_update().await?;
            let proposal = (0..).zip(&view.shards).find_map(|(shard, record)| {
                let unregistered_members: Vec<_> =
                    record.members.iter().filter(|&member| !view.nodes.contains_key(member)).collect();
                let (_, unknown_copy_count) = record.get_missing_copies();
                let is_blocked = !unregistered_members.is_empty() || unknown_copy_count > 0;
                (record.is_in_recovery() && is_blocked)
                    .then(|| (shard, record.abandon_copies(&unregistered_members, true)))
            });
            let Some((shard, record)) = proposal else { return Ok(()) };
            self.store.compare_and_swap_shard(shard, &record).await?;
        }
    }
}

fn rebuild_records(
    view: &ClusterView,
    shards_and_replicas: Option<(u16, u16)>,
) -> anyhow::Result<(ClusterConfig, Vec<ShardRecord>)> {
    view.check_all_nodes_upgraded().context("a node cannot take part in the recovery")?;
    let cluster_id = identify_cluster(view)?;
    let directories: Vec<_> =
        view.iter_directories().filter(|(_, contents)| contents.cluster_id == cluster_id).collect();
    let layout = determine_layout(&directories, shards_and_replicas)?;
    let shard_count = layout.slot_map.count_shard_indexes() as u16;
    let shards = (0..shard_count).map(|shard| {
        let copies = directories.iter().filter(|(_, contents)| contents.shard == shard);
        let epoch = copies.clone().map(|(_, contents)| contents.epoch).max().unwrap_or(0);
        let members = copies.map(|&(address, _)| address.clone()).collect();
        ShardRecord::new_in_recovery(epoch, members, layout.replica_count + 1)
    });
    let shards = shards.collect();
    Ok((ClusterConfig::new(cluster_id, layout)?, shards))
}

/// Returns the id of the cluster that the nodes belong to. Directories with keys take precedence over empty ones.
fn identify_cluster(view: &ClusterView) -> anyhow::Result<u64> {
    let any_has_keys = view.iter_directories().any(|(_, contents)| contents.slot_bounds.is_some());
    let mut directories =
        view.iter_directories().filter(|(_, contents)| contents.slot_bounds.is_some() == any_has_keys);
    let (first_address, first) = directories
        .next()
        .context("no running node has a data directory of a cluster; start the nodes first")?;
    if let Some((address, _)) = directories.find(|(_, contents)| contents.cluster_id != first.cluster_id) {
        bail!("{first_address} and {address} belong to different clusters; stop the nodes of one of them");
    }
    Ok(first.cluster_id)
}

fn determine_layout(
    directories: &[(&Address, &DirectoryContents)],
    shards_and_replicas: Option<(u16, u16)>,
) -> anyhow::Result<Layout> {
    // A node that was down during a change of the mode or the slot map has an outdated layout.
    let layouts = directories.iter().filter_map(|(_, contents)| contents.layout.as_ref());
    if let Some(layout) =
        layouts.max_by_key(|layout| (layout.slot_map.version, layout.mode_history.change_count))
    {
        return Ok(layout.clone());
    }
    // A node that is down is not registered, so neither count can be derived from the nodes that are running.
    let Some((shard_count, replica_count)) = shards_and_replicas else {
        let shards: BTreeSet<_> = directories.iter().map(|(_, contents)| contents.shard).collect();
        bail!(
            "Sepal 0.1.0 did not record the cluster's size in these directories; pass --shards and --replicas as \
             they were given to `sepal cluster init` (running nodes: {}, shards among them: {})",
            directories.len(),
            shards.len()
        );
    };
    let slot_map = SlotMap::new(shard_count);
    for (address, contents) in directories {
        let matches_slot_range = slot_map.ranges.get(usize::from(contents.shard)).is_some_and(|range| {
            contents.slot_bounds.is_none_or(|(min, max)| range.first <= min && max <= range.last)
        });
        ensure!(
            matches_slot_range,
            "--shards {shard_count} does not match the keys of shard {} on {address}",
            contents.shard
        );
        let copy_count = directories.iter().filter(|(_, other)| other.shard == contents.shard).count();
        ensure!(
            copy_count <= usize::from(replica_count) + 1,
            "--replicas {replica_count} does not match the {copy_count} running nodes of shard {}; correct it, or stop \
             the nodes that were forgotten",
            contents.shard
        );
    }
    let latest_directory = directories.iter().max_by_key(|(_, contents)| contents.epoch);
    Ok(Layout {
        seed: latest_directory.map_or(1, |(_, contents)| contents.seed),
        replica_count: replica_count.into(),
        slot_map,
        mode: ClusterMode::Cluster,
        mode_history: ModeHistory::default(),
    })
}
