//! `sepal cluster add-shard` and `remove-shard`. The failures of single nodes are in the fault test.

mod clients;
mod commands;
mod hidden_keys;
mod lost_data;
mod preconditions;

use crate::support::cluster::slots::{RoutedClient, generate_spread_keys};
use crate::support::cluster::test_cluster::TestCluster;

/// Returns a cluster with enough spares for one more shard, and the keys of its sealed filters.
fn start_cluster_with_spares(shard_count: usize, replica_count: usize) -> (TestCluster, Vec<String>) {
    let mut cluster = TestCluster::new(shard_count, replica_count);
    for _ in 0..=replica_count {
        let spare = cluster.add_node();
        cluster.wait_for_spare(spare);
    }
    let keys = generate_spread_keys(60);
    RoutedClient::connect(&cluster).create_sealed_filters(&keys);
    (cluster, keys)
}

fn count_keys(cluster: &TestCluster, node: usize) -> usize {
    cluster.nodes[node].connect().call("DBSIZE").as_integer()
}

/// Returns the number of keys on the primary of each shard that has slots.
fn count_keys_by_shard(cluster: &TestCluster) -> Vec<usize> {
    cluster
        .list_shards()
        .into_iter()
        .map(|shard| count_keys(cluster, cluster.wait_for_primary(shard, None)))
        .collect()
}
