//! What clients see while a move is suspended at one of its steps.

use super::{count_keys, count_keys_by_shard, start_cluster_with_spares};
use crate::support::assertions::assert_contains;
use crate::support::cluster::slots::{MoveStep, RoutedClient};
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::http::{fetch_metrics, fetch_until_contains};
use crate::support::wait::wait_until;

/// Returns the keys of shard 0 and of shard 1.
fn partition_keys(cluster: &TestCluster, keys: &[String]) -> (Vec<String>, Vec<String>) {
    let mut client = cluster.nodes[cluster.wait_for_primary(0, None)].connect();
    keys.iter().cloned().partition(|key| !client.call(&format!("EXISTS {key}")).has_error())
}

#[test]
#[ignore = "needs etcd"]
fn released_keys_are_hidden_on_every_node_and_reach_the_target_without_the_tool() {
    let (cluster, keys) = start_cluster_with_spares(1, 1);
    cluster.reshard("add-shard");
    let (target_keys, moved_keys) = partition_keys(&cluster, &keys);
    let [target, source] = [0, 1].map(|shard| cluster.wait_for_primary(shard, None));
    let target_replica = cluster.get_replicas(0)[0];
    let (tool, breakpoint) = cluster.suspend_move("remove-shard 1", MoveStep::Publish, 1);
    drop(tool);

    let status = cluster.run_admin("status").output;
    assert_contains(&status, "slots from shard 1 to shard 0");
    assert_contains(&status, "`sepal cluster remove-shard 1` has not finished");
    assert!(!fetch_metrics(cluster.nodes[target].get_server()).contains("sepal_cluster_slots_moving 0"));
    let search_path = format!("/?q={}", moved_keys[0]);
    let page =
        fetch_until_contains(cluster.nodes[target].get_server(), &search_path, "", "Matching filters: 0.");
    assert_contains(&page, "slots from shard 1 to shard 0");
    assert_contains(&page, "“sepal cluster remove-shard 1” has not finished");
    for node in &cluster.nodes {
        assert!(node.connect().call(&format!("BF.EXISTS {0} {0}", moved_keys[0])).has_error());
    }
    assert_eq!(count_keys(&cluster, source), 0);
    for node in [target, target_replica] {
        let mut client = cluster.nodes[node].connect();
        assert_eq!(count_keys(&cluster, node), target_keys.len());
        assert_eq!(client.call("KEYS *").to_array().len(), target_keys.len());
        assert_eq!(client.call("SCAN 0 COUNT 1000").to_array()[1].to_array().len(), target_keys.len());
        assert!((0..50).all(|_| target_keys.contains(&client.call("RANDOMKEY").to_text())));
    }
    for node in [target, source] {
        cluster.nodes[node].connect().assert_ok("FLUSHALL");
        assert_eq!(count_keys(&cluster, node), 0);
    }

    drop(breakpoint);
    cluster.wait_for_move_end();
    RoutedClient::connect(&cluster).assert_sealed_filters(&moved_keys);
    wait_until("the replica to show the keys", || count_keys(&cluster, target_replica) == moved_keys.len());

    // The opposite command undoes the unfinished one.
    assert_contains(&cluster.reshard("add-shard"), "Shard 1 is serving");
    RoutedClient::connect(&cluster).assert_sealed_filters(&moved_keys);
    assert!(count_keys_by_shard(&cluster).iter().all(|&key_count| key_count >= moved_keys.len() / 2 - 1));
}

#[test]
#[ignore = "needs etcd"]
fn changes_during_the_copy_reach_the_target() {
    let (cluster, keys) = start_cluster_with_spares(2, 0);
    let (target_keys, moved_keys) = partition_keys(&cluster, &keys);
    let mut source = cluster.nodes[cluster.wait_for_primary(1, None)].connect();
    let [added, deleted, renamed, rebuilt] = [0, 1, 2, 3].map(|index| &moved_keys[index]);
    let token = source.call(&format!("BF.REBUILD {rebuilt} BEGIN")).to_text();
    let (mut tool, breakpoint) = cluster.suspend_move("remove-shard 1", MoveStep::Copy, 1);
    for command in [
        format!("BF.ADD {added} later"),
        format!("DEL {deleted}"),
        format!("RENAME {renamed} {{{renamed}}}new"),
        format!("BF.REBUILD {rebuilt} ADD {token} later"),
        format!("BF.REBUILD {rebuilt} COMMIT {token}"),
    ] {
        assert!(!source.call(&command).has_error(), "{command}");
    }
    drop(breakpoint);
    assert_eq!(tool.wait_for_exit().code, Some(0));
    let mut client = RoutedClient::connect(&cluster);
    let target = client.route_to_key(added);
    target.assert_reply(&format!("BF.MEXISTS {added} {added} later"), "*2\r\n:1\r\n:1\r\n");
    target.assert_reply(&format!("BF.GUARD {rebuilt} {rebuilt} later"), "*2\r\n:0\r\n:1\r\n");
    target.assert_reply(&format!("BF.EXISTS {{{renamed}}}new {renamed}"), ":1\r\n");
    assert_eq!(count_keys_by_shard(&cluster), [target_keys.len() + moved_keys.len() - 1]);

    // A flush of the source must not leave the keys that were already copied.
    let (mut tool, breakpoint) = cluster.suspend_move("add-shard", MoveStep::Copy, 0);
    target.assert_ok("FLUSHALL");
    drop(breakpoint);
    let result = tool.wait_for_exit();
    assert_eq!(result.code, Some(0), "{}", result.output);
    assert_eq!(count_keys_by_shard(&cluster), [0, 0]);
}
