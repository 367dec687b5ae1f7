//! Slot ownership after a restart, after a loss of etcd's records, and in a data directory from before a move.

use super::{count_keys_by_shard, start_cluster_with_spares};
use crate::support::cluster::slots::RoutedClient;
use crate::support::filters::has_possible_loss;
use crate::support::wait::wait_until;

#[test]
#[ignore = "needs etcd"]
fn the_slot_map_survives_a_restore_and_a_loss_of_etcd() {
    let (mut cluster, keys) = start_cluster_with_spares(2, 0);
    cluster.etcd.save_snapshot();
    cluster.reshard("add-shard");
    cluster.reshard("remove-shard 0");
    cluster.reshard("remove-shard 1");
    cluster.reshard("add-shard");
    let slots = cluster.read_record("cluster")["slots"].clone();

    // The backup has only the removed shards, and lists a node of shard 3 in one of them.
    cluster.kill_all_nodes();
    cluster.etcd.restore_snapshot();
    cluster.start_all_nodes();
    RoutedClient::connect(&cluster).assert_sealed_filters(&keys);
    assert_eq!(cluster.read_record("cluster")["slots"], slots);

    cluster.etcd.wipe();
    cluster.recover("");
    assert_eq!(cluster.read_record("cluster")["slots"], slots);
    cluster.reshard("add-shard");
    assert_eq!(cluster.list_shards(), [2, 3, 4]);
    RoutedClient::connect(&cluster).assert_sealed_filters(&keys);
}

#[test]
#[ignore = "needs etcd"]
fn shards_that_continue_from_older_copies_follow_the_published_map() {
    let (mut cluster, keys) = start_cluster_with_spares(1, 0);
    let [source, target] = [0, 1];
    let old_source_directory = cluster.nodes[source].copy_data_directory(0);
    cluster.reshard("add-shard");
    let key_counts = count_keys_by_shard(&cluster);
    let mut source_client = cluster.nodes[source].connect();
    let (kept_keys, moved_keys): (Vec<_>, Vec<_>) =
        keys.into_iter().partition(|key| !source_client.call(&format!("EXISTS {key}")).has_error());
    let moved_key = &moved_keys[0];
    RoutedClient::connect(&cluster).call(&format!("BF.ADD {moved_key} later"));
    let old_target_directory = cluster.nodes[target].copy_data_directory(0);

    // This copy has the moved keys without their later adds, and no record of the move.
    cluster.nodes[source].kill();
    cluster.nodes[source].dir = old_source_directory;
    cluster.nodes[source].start();
    let mut source_client = cluster.nodes[source].connect();
    wait_until("the source to serve", || {
        assert!(source_client.call(&format!("BF.EXISTS {moved_key} later")).has_error());
        !source_client.call(&format!("EXISTS {}", kept_keys[0])).has_error()
    });
    assert!(has_possible_loss(&mut source_client, &kept_keys[0]));
    wait_until("the stale keys to be deleted", || {
        source_client.get_info_number("possible_loss_filters") == kept_keys.len()
    });
    assert_eq!(count_keys_by_shard(&cluster), key_counts);
    RoutedClient::connect(&cluster).assert_sealed_filters(&moved_keys);

    // This copy has never received the keys of shard 0.
    cluster.reshard("remove-shard 0");
    cluster.nodes[target].kill();
    cluster.nodes[target].dir = old_target_directory;
    cluster.nodes[target].start();
    let mut client = RoutedClient::connect(&cluster);
    client
        .route_to_key(&kept_keys[0])
        .assert_reply(&format!("BF.GUARD {} item", kept_keys[0]), "*1\r\n:-1\r\n");
    assert!(has_possible_loss(client.route_to_key(moved_key), moved_key));
}

#[test]
#[ignore = "needs etcd"]
fn a_node_that_was_down_during_its_shards_removal_returns_as_a_spare() {
    let (mut cluster, keys) = start_cluster_with_spares(1, 1);
    cluster.reshard("add-shard");
    let replica = cluster.get_replicas(1)[0];
    cluster.nodes[replica].kill();
    cluster.reshard("remove-shard 1");
    cluster.nodes[replica].start();
    cluster.nodes[replica].get_server().wait_for_log("shard 1 was removed");
    cluster.reshard("add-shard");
    assert!(cluster.get_members(2).iter().any(|member| member.index == replica));
    RoutedClient::connect(&cluster).assert_sealed_filters(&keys);
}
