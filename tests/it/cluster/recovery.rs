//! Recovery after etcd is restored from a backup or loses its data.

use rustix::process::Signal;

use crate::support::assertions::assert_contains;
use crate::support::cluster::etcd::Etcd;
use crate::support::cluster::node::Node;
use crate::support::cluster::operations::{create_sealed_filter, forget_node};
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::items::generate_items;
use crate::support::process::{Process, RunResult};
use crate::support::wait::wait_until;

/// Adds items that the stopped nodes do not receive, and returns them.
fn add_late_items(node: &Node, key: &str) -> Vec<String> {
    let late_items = generate_items("late-", 0..500);
    node.connect().add_items(key, &late_items);
    late_items
}

/// Asserts that the filter `key` is still sealed and contains all of `expected`.
#[track_caller]
fn assert_complete(node: &Node, key: &str, expected: &[String]) {
    let mut client = node.connect();
    assert_eq!(client.call(&format!("BF.GUARD {key} {}", expected.join(" "))).count_ones(), expected.len());
    client.assert_reply(&format!("BF.GUARD {key} never-added"), "*1\r\n:0\r\n");
    assert_eq!(client.get_info_field("possible_loss"), "0");
}

struct RestoredCluster {
    cluster: TestCluster,
    primary: usize,
    replica: usize,
    /// The items that only the primary has.
    late_items: Vec<String>,
}

/// Backs up etcd while both nodes are in sync, adds items without the replica, stops the primary and
/// restores etcd.
fn restore_with_stale_replica(stop_replica: fn(&mut Node)) -> RestoredCluster {
    let mut cluster = TestCluster::new(1, 1);
    let primary = cluster.wait_for_primary(0, None);
    let replica = cluster.get_replicas(0)[0];
    create_sealed_filter(&mut cluster.nodes[primary].connect(), "f");
    cluster.etcd.save_snapshot();
    stop_replica(&mut cluster.nodes[replica]);
    let late_items = add_late_items(&cluster.nodes[primary], "f");
    cluster.nodes[primary].server.take().unwrap().stop();
    cluster.etcd.restore_snapshot();
    RestoredCluster { cluster, primary, replica, late_items }
}

#[test]
#[ignore = "needs etcd"]
fn after_a_restore_a_stale_replica_waits_for_the_last_primary() {
    let RestoredCluster { mut cluster, primary, replica, late_items } =
        restore_with_stale_replica(Node::kill);
    cluster.nodes[replica].start();
    cluster.wait_until_blocked_on(primary);
    // The primary's registration outlasts any lease, so by then the replica could have attempted a failover.
    let RunResult { code, output } = forget_node(&cluster, primary, "");
    assert!(code == Some(1) && output.contains("--force"), "{output}");
    cluster.nodes[replica].connect().assert_error("BF.GUARD f late-1", "CLUSTERDOWN");

    cluster.nodes[primary].start();
    cluster.wait_until_in_sync();
    for node in &cluster.nodes {
        assert_complete(node, "f", &late_items);
    }
    // Failover works again afterwards.
    cluster.nodes[primary].kill();
    assert_complete(&cluster.nodes[cluster.wait_for_primary(0, Some(primary))], "f", &late_items);
}

#[test]
#[ignore = "needs etcd"]
fn after_a_restore_the_last_primary_does_not_wait_for_a_removed_replica() {
    let RestoredCluster { mut cluster, primary, late_items, .. } = restore_with_stale_replica(Node::kill);
    cluster.nodes[primary].start();
    assert_complete(&cluster.nodes[cluster.wait_for_primary(0, None)], "f", &late_items);
}

#[test]
#[ignore = "needs etcd"]
fn after_a_restore_a_paused_replica_is_promoted_only_by_force_and_is_unsealed() {
    let RestoredCluster { cluster, primary, replica, .. } =
        restore_with_stale_replica(|node| node.get_server().pause());
    cluster.nodes[replica].get_server().send_signal(Signal::CONT);
    cluster.wait_until_blocked_on(primary);
    assert_eq!(forget_node(&cluster, primary, " --force").code, Some(0));
    assert_eq!(cluster.wait_for_primary(0, None), replica);
    cluster.nodes[replica].connect().assert_reply("BF.GUARD f late-1", "*1\r\n:-1\r\n");
}

#[test]
#[ignore = "needs etcd"]
fn a_running_primary_rewrites_its_record_after_a_snapshot_or_directory_rollback() {
    for is_snapshot in [true, false] {
        let mut cluster = TestCluster::new(1, 1);
        let old_primary = cluster.wait_for_primary(0, None);
        let new_primary = cluster.get_replicas(0)[0];
        create_sealed_filter(&mut cluster.nodes[old_primary].connect(), "f");
        cluster.etcd.save_snapshot();
        let directories = cluster.etcd.copy_directories();
        // The backup has an old epoch, names the wrong primary, and registers an earlier process of the
        // current primary.
        cluster.nodes[new_primary].kill();
        cluster.nodes[new_primary].start();
        cluster.wait_until_in_sync();
        cluster.nodes[old_primary].kill();
        let late_items = add_late_items(&cluster.nodes[cluster.wait_for_primary(0, Some(old_primary))], "f");
        if is_snapshot {
            cluster.etcd.restore_snapshot();
        } else {
            cluster.etcd.restore_directories(directories);
        }
        assert_eq!(cluster.wait_for_primary(0, None), new_primary);
        let record = cluster.read_shard_record(0);
        assert_eq!(record["in_sync"], serde_json::json!([cluster.nodes[new_primary].get_address()]));
        assert_eq!(record["epoch"], 2);

        cluster.nodes[old_primary].start();
        cluster.wait_until_in_sync();
        for node in &cluster.nodes {
            assert_complete(node, "f", &late_items);
        }
    }
}

#[test]
#[ignore = "needs etcd"]
fn restarts_elections_and_compactions_of_etcd_are_not_rollbacks() {
    let mut cluster = TestCluster::with_etcd(Etcd::new(3, Vec::new()), 1, 1);
    let primary = cluster.wait_for_primary(0, None);
    let replica = cluster.get_replicas(0)[0];
    let members = create_sealed_filter(&mut cluster.nodes[primary].connect(), "f");
    let timeline_id = cluster.read_record("timeline")["id"].clone();
    cluster.etcd.kill_leader();
    let response: serde_json::Value = serde_json::from_str(
        cluster.etcd.run_etcdctl(&["put", "other", "1", "-w", "json"]).lines().last().unwrap(),
    )
    .unwrap();
    cluster.etcd.run_etcdctl(&["compact", &response["header"]["revision"].to_string()]);
    cluster.etcd.start();
    cluster.etcd.run_etcdctl(&["defrag"]);
    cluster.etcd.kill();
    cluster.kill_all_nodes();
    cluster.etcd.start();
    cluster.nodes[replica].start();
    assert_eq!(cluster.wait_for_primary(0, None), replica);
    assert_complete(&cluster.nodes[replica], "f", &members);
    assert_eq!(cluster.read_record("timeline")["id"], timeline_id);
}

#[test]
#[ignore = "needs etcd"]
fn recover_recreates_lost_records_despite_stopped_nodes_and_an_interruption() {
    let mut cluster = TestCluster::new(2, 1);
    let keys = [0, 1].map(|shard| cluster.create_key(shard, "f"));
    let primaries = [0, 1].map(|shard| cluster.wait_for_primary(shard, None));
    let replicas = [0, 1].map(|shard| cluster.get_replicas(shard)[0]);
    let mut late_items = Vec::new();
    for shard in 0..2 {
        create_sealed_filter(&mut cluster.nodes[primaries[shard]].connect(), &keys[shard]);
        cluster.nodes[replicas[shard]].kill();
        late_items = add_late_items(&cluster.nodes[primaries[shard]], &keys[shard]);
        cluster.nodes[primaries[shard]].kill();
    }
    cluster.etcd.wipe();

    // Only a stale replica of the first shard is running.
    cluster.nodes[replicas[0]].start();
    cluster.nodes[replicas[0]].wait_for_error("BF.EXISTS f a", "run sepal cluster recover");
    assert_contains(&cluster.run_admin("init --shards 1 --replicas 0").output, "run `sepal cluster recover`");
    let interrupted = Process::spawn(&mut cluster.create_admin_command("recover"));
    let expected_message = format!("Shard 0 is waiting for {}", cluster.nodes[primaries[0]].get_address());
    wait_until("recover to name the missing node", || interrupted.read_output().contains(&expected_message));
    assert_contains(&interrupted.read_output(), "Shard 1 is waiting for 2 more");
    drop(interrupted);

    cluster.nodes[replicas[1]].start();
    cluster.wait_until_blocked_on(primaries[1]);
    for primary in primaries {
        cluster.nodes[primary].start();
    }
    cluster.recover("");
    cluster.wait_until_in_sync();
    let epochs = [0, 1].map(|shard| cluster.read_shard_record(shard)["epoch"].clone());
    cluster.recover("");
    for shard in 0..2 {
        assert_eq!(cluster.read_shard_record(shard)["epoch"], epochs[shard]);
        for node in [primaries[shard], replicas[shard]] {
            assert_complete(&cluster.nodes[node], &keys[shard], &late_items);
        }
    }
}

#[test]
#[ignore = "needs etcd"]
fn forced_recovery_serves_the_remaining_data_unsealed() {
    let mut cluster = TestCluster::new(2, 1);
    let key = cluster.create_key(0, "f");
    let survivor = cluster.get_replicas(0)[0];
    let members = create_sealed_filter(&mut cluster.nodes[cluster.wait_for_primary(0, None)].connect(), &key);
    cluster.etcd.kill();
    cluster.kill_all_nodes();
    cluster.etcd.wipe();
    cluster.nodes[survivor].start();
    // The second shard has lost all its nodes, so it needs one of the spares.
    for _ in 0..2 {
        cluster.add_node();
    }
    cluster.recover(" --force");
    let mut client = cluster.nodes[survivor].connect();
    client.assert_contains_all(&key, &members);
    client.assert_reply(&format!("BF.GUARD {key} never-added"), "*1\r\n:-1\r\n");
}

#[test]
#[ignore = "needs etcd"]
fn recover_requires_the_cluster_size_if_the_directories_do_not_record_it() {
    let mut cluster = TestCluster::new(2, 1);
    let key = cluster.create_key(1, "f");
    let primary = cluster.wait_for_primary(1, None);
    let replica = cluster.get_replicas(1)[0];
    create_sealed_filter(&mut cluster.nodes[primary].connect(), &key);
    cluster.nodes[replica].kill();
    let late_items = add_late_items(&cluster.nodes[primary], &key);
    for node in &mut cluster.nodes {
        node.server = None;
        std::fs::remove_file(node.dir.path().join("cluster.json")).unwrap();
    }
    cluster.etcd.wipe();
    for index in (0..4).filter(|&index| index != primary) {
        cluster.nodes[index].start();
    }
    assert_contains(
        &cluster.run_admin("recover --shards 1 --replicas 1").output,
        "--shards 1 does not match",
    );
    let recover = Process::spawn(&mut cluster.create_admin_command("recover --shards 2 --replicas 1"));
    wait_until("recover to wait", || recover.read_output().contains("Shard 1 is waiting for 1 more"));
    cluster.wait_for_primary(0, None);
    cluster.nodes[replica].connect().assert_error(&format!("BF.EXISTS {key} a"), "CLUSTERDOWN");
    cluster.nodes[primary].start();
    cluster.wait_until_in_sync();
    assert_complete(&cluster.nodes[replica], &key, &late_items);
}
