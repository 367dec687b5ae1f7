//! Finds the primaries behind the address of a standalone server, a Sentinel-mode node or a cluster node.

use anyhow::{Context, ensure};
use redis_protocol::redis_keyslot;

use crate::cli::client::{Client, Endpoint, ServerInfo, ShardMap};

pub struct Topology {
    pub(super) primaries: Vec<Endpoint>,
    /// Its shards are in the order of `primaries`. `None` for a server that has no slots.
    shard_map: Option<ShardMap>,
}

impl Topology {
    pub fn fetch(endpoint: &Endpoint) -> anyhow::Result<Self> {
        ensure!(endpoint.database == 0, "the URL must name no database, because a backup has all of them");
        let mut client = Client::connect_to_primary(endpoint.clone())?;
        let info = ServerInfo::fetch(&mut client, "default")?;
        ensure!(info.is_sepal(), "the server is not Sepal; use sepal migrate instead");
        if !info.is_cluster_node() {
            return Ok(Self { primaries: vec![client.endpoint().clone()], shard_map: None });
        }
        let shard_map = ShardMap::fetch(&mut client).context("the cluster")?;
        let primaries = shard_map.shards.iter().map(|shard| shard.primary.clone()).collect();
        Ok(Self { primaries, shard_map: Some(shard_map) })
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.shard_map.is_some()
    }

    /// Returns the index in `primaries` of the node that owns `key`.
    pub(super) fn find_owner(&self, key: &[u8]) -> usize {
        self.shard_map.as_ref().map_or(0, |map| map.get_shard_index(redis_keyslot(key)))
    }
}
