//! `sepal cluster init`: creates a cluster from the registered nodes.

use anyhow::{Context, bail, ensure};

use super::client::{ClusterAdmin, ClusterStatus, poll_until};
use crate::cluster::metadata::{
    ClusterConfig, ClusterMode, ClusterView, Layout, ModeHistory, ShardRecord, StandaloneContents,
};
use crate::config::Address;
use crate::record::SlotMap;

/// The records of all shards are written in one request, which etcd limits to 1.5 MiB by default.
pub(crate) const MAX_SHARDS: u16 = 1024;
const ALREADY_INITIALIZED_MESSAGE: &str = "the cluster is set up already";

pub(crate) struct InitOptions {
    pub shard_count: u16,
    pub replica_count: u16,
    pub mode: ClusterMode,
    /// The node that keeps the keys which it held as a standalone server.
    pub origin: Option<Address>,
}

impl ClusterAdmin {
    /// Assigns the running nodes to shards, and waits until all shards are serving and all members are in sync.
    pub async fn init_cluster(&mut self, options: InitOptions) -> anyhow::Result<ClusterStatus> {
        let InitOptions { shard_count, replica_count, mode, origin } = options;
        ensure!(
            origin.is_none() || shard_count == 1,
            "--from keeps the filters in place, so it creates one shard; run `sepal cluster add-shard` afterwards for \
             each further shard"
        );
        let required_node_count = usize::from(shard_count) * usize::from(replica_count + 1);
        let can_proceed = |view: &ClusterView| {
            let has_origin = origin.as_ref().is_none_or(|origin| view.nodes.contains_key(origin));
            view.config.is_some() || (has_origin && view.nodes.len() >= required_node_count)
        };
        let view = poll_until(async || self.read_view().await, can_proceed).await?;
        ensure!(view.config.is_none(), ALREADY_INITIALIZED_MESSAGE);
        if origin.is_some() || !mode.is_cluster() {
            view.check_all_nodes_upgraded()?;
        }
        let origin_seed = origin.as_ref().map(|origin| check_origin(&view, origin, &mode)).transpose()?;
        check_other_nodes_are_empty(&view, origin.as_ref())?;
        ensure!(
            view.nodes.len() >= required_node_count,
            "--shards {shard_count} with --replicas {replica_count} requires {required_node_count} nodes, but only {} \
             are running",
            view.nodes.len()
        );

        let mut records =
            vec![origin.as_ref().map_or_default(ShardRecord::new_with_origin); shard_count.into()];
        let addresses =
            origin.iter().chain(view.nodes.keys().filter(|&address| Some(address) != origin.as_ref()));
        // The addresses are sorted, so round-robin assignment puts the nodes of one host into different shards.
        for (address, shard) in addresses.take(required_node_count).zip((0..records.len()).cycle()) {
            records[shard].members.insert(address.clone());
        }
        let layout = Layout {
            // With the origin's seed, new filters can be combined with its old ones.
            seed: origin_seed.unwrap_or(getrandom::u64()?.max(1)),
            replica_count: replica_count.into(),
            slot_map: SlotMap::new(shard_count),
            mode,
            mode_history: ModeHistory::default(),
        };
        let config = ClusterConfig::new(getrandom::u64()?.max(1), layout)?;
        ensure!(self.store.create_cluster(&config, &records, &view).await?, ALREADY_INITIALIZED_MESSAGE);
        self.wait_until_initialized(origin.is_some().then_some(replica_count)).await
    }

    /// The replicas of an origin receive a full sync, which has no time limit.
    async fn wait_until_initialized(
        &mut self,
        origin_replica_count: Option<u16>,
    ) -> anyhow::Result<ClusterStatus> {
        if let Some(replica_count) = origin_replica_count {
            self.set_replica_count(replica_count.into(), |_, _| {}).await.context("the cluster is set up")?;
        }
        let is_ready = |status: &ClusterStatus| {
            status.are_all_shards_serving()
                && status.view.shards.iter().all(|record| record.in_sync == record.members)
        };
        let status = poll_until(async || self.fetch_status().await, is_ready)
            .await
            .context("the cluster is set up, but its status cannot be read")?;
        ensure!(is_ready(&status), "the cluster is set up, but not all nodes are in sync; see their logs");
        Ok(status)
    }
}

fn find_standalone_contents<'a>(view: &'a ClusterView, address: &Address) -> Option<&'a StandaloneContents> {
    view.registrations.get(address)?.inventory.as_ref()?.standalone.as_ref()
}

/// Returns the default hash seed of `origin`, if the cluster can serve all its keys.
fn check_origin(view: &ClusterView, origin: &Address, mode: &ClusterMode) -> anyhow::Result<u64> {
    ensure!(
        view.nodes.contains_key(origin),
        "no running node advertises {origin}; restart that server with --etcd and --advertise"
    );
    let contents = find_standalone_contents(view, origin).with_context(|| {
        format!("{origin} holds no single server's filters; check its 'dir', or omit --from")
    })?;
    ensure!(
        !(mode.is_cluster() && contents.has_keys_outside_database_0),
        "{origin} has keys outside database 0, which cluster mode cannot serve; pass --mode sentinel, then MOVE those \
         keys to database 0 and run `sepal cluster set-mode cluster`"
    );
    Ok(contents.seed)
}

fn check_other_nodes_are_empty(view: &ClusterView, origin: Option<&Address>) -> anyhow::Result<()> {
    if let Some((address, _)) = view.iter_directories().find(|(_, contents)| contents.slot_bounds.is_some()) {
        bail!(
            "{address} holds filters of a cluster that etcd has no records of; run `sepal cluster recover`, or give \
             that node an empty directory"
        );
    }
    let mut other_nodes = view.nodes.keys().filter(|&address| Some(address) != origin);
    match (other_nodes.find(|address| find_standalone_contents(view, address).is_some()), origin) {
        (None, _) => Ok(()),
        (Some(address), None) => bail!(
            "{address} holds a single server's filters; pass --from {address} to keep them, or give that node an \
             empty directory"
        ),
        (Some(address), Some(_)) => bail!(
            "{address} also holds a single server's filters; give that node an empty directory, and copy the filters \
             with `sepal migrate` afterwards"
        ),
    }
}
