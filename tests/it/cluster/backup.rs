//! `sepal backup` and `sepal restore` with clusters.

use std::fs;

use crate::support::assertions::assert_contains;
use crate::support::backup::{KeyspaceDescription, create_backup, describe_keyspace, run_backup_tool};
use crate::support::cli::{CliProcess, format_url};
use crate::support::cluster::etcd::Etcd;
use crate::support::cluster::node::Node;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::files::{create_temp_dir, list_files};
use crate::support::filters::{ALL_KINDS, FilterKey};
use crate::support::items::generate_items;
use crate::support::process::{RunResult, create_sepal_command, run_command, run_expecting_code};
use crate::support::server::start_server_without_log;
use crate::support::wait::wait_until;

fn describe_cluster(cluster: &TestCluster, shard_count: usize) -> KeyspaceDescription {
    let primaries = (0..shard_count).map(|shard| &cluster.nodes[cluster.wait_for_primary(shard, None)]);
    primaries.flat_map(|primary| describe_keyspace(&mut primary.connect(), 1)).collect()
}

#[test]
#[ignore = "needs etcd"]
fn a_backup_is_restored_onto_another_number_of_shards_and_onto_a_single_server() {
    let source = start_server_without_log();
    let mut client = source.connect();
    for index in 0..60 {
        let capacity = if index < 6 { 300_000 } else { 20 };
        FilterKey::reserve(&mut client, &format!("filter-{index}"), ALL_KINDS[index % 6], 0.01, capacity)
            .add_items(&mut client, &generate_items("member-", 0..100));
        client.assert_ok(&format!("SET ready-{index} {index} EX 9000"));
    }
    client.assert_ok("BF.SEAL filter-1");
    client.assert_ok("BF.UNSEAL filter-7 POSSIBLE-LOSS");
    let expected = describe_keyspace(&mut client, 1);
    let mut backup = create_backup(source.port);

    client.assert_ok("SELECT 3");
    client.assert_ok("SET other-database 1");
    for (shard_count, replica_count) in [(2, 1), (3, 0)] {
        let cluster = TestCluster::new(shard_count, replica_count);
        let [first_port, last_port] = [0, cluster.nodes.len() - 1].map(|node| cluster.nodes[node].port);
        let output = run_backup_tool("restore", first_port, create_backup(source.port).path(), 1);
        assert_contains(&output, "\"other-database\" in database 3, and a cluster has only database 0");
        run_backup_tool("restore --keep-seals", first_port, backup.path(), 0);
        assert_eq!(describe_cluster(&cluster, shard_count), expected);
        backup = create_backup(last_port);
    }

    let target = start_server_without_log();
    let [shard_path, moved_path] = ["shard-0001", "moved"].map(|name| backup.path().join(name));
    fs::rename(&shard_path, &moved_path).unwrap();
    assert_contains(&run_backup_tool("restore", target.port, backup.path(), 1), "shard-0001");
    fs::copy(backup.path().join("shard-0002"), &shard_path).unwrap();
    assert_contains(
        &run_backup_tool("restore", target.port, backup.path(), 1),
        "another backup or another shard",
    );
    fs::rename(moved_path, shard_path).unwrap();
    run_backup_tool("restore --keep-seals", target.port, backup.path(), 0);
    assert_eq!(describe_keyspace(&mut target.connect(), 1), expected);
}

#[test]
#[ignore = "needs etcd"]
fn a_sentinel_mode_set_is_backed_up_and_restored_through_a_replica() {
    let mut cluster = TestCluster::new_uninitialized(Etcd::new(1, Vec::new()), 1);
    for _ in 0..2 {
        cluster.add_node_with_flags("--sentinel-port auto");
    }
    run_expecting_code(&mut cluster.create_admin_command("init --mode sentinel --replicas 1"), 0);
    let has_lease = |node: &Node| !node.get_server().connect().call("EXISTS f").has_error();
    wait_until("both nodes to serve reads", || cluster.nodes.iter().all(has_lease));
    let mut client = cluster.nodes[cluster.wait_for_primary(0, None)].get_server().connect();
    let replica = &cluster.nodes[cluster.get_replicas(0)[0]];
    for command in ["BF.ADD f a", "SELECT 2", "CF.ADD f b", "BF.SEAL f", "SET ready yes"] {
        assert!(!client.call(command).has_error(), "{command}");
    }
    let expected = describe_keyspace(&mut client, 3);
    replica.get_server().connect().assert_error("BACKUP BEGIN", "READONLY");

    let backup = create_backup(replica.port);
    client.assert_ok("FLUSHALL");
    run_backup_tool("restore --keep-seals", replica.port, backup.path(), 0);
    assert_eq!(describe_keyspace(&mut client, 3), expected);
    assert_eq!(describe_keyspace(&mut replica.get_server().connect(), 3), expected);
}

#[test]
#[ignore = "needs etcd"]
fn a_backup_while_slots_move_has_every_key_once_or_fails() {
    let mut cluster = TestCluster::new(1, 0);
    let port = cluster.nodes[0].port;
    let mut client = cluster.nodes[0].connect();
    for key in generate_items("filter-", 0..100) {
        client.call(&format!("BF.ADD {key} a"));
    }
    let expected = describe_keyspace(&mut client, 1);
    client.call("BACKUP BEGIN").to_array();
    cluster.add_node();

    let target = start_server_without_log();
    let mut add_shard = CliProcess::start(&mut cluster.create_admin_command("add-shard"));
    let mut has_finished = false;
    while !has_finished {
        has_finished = add_shard.child.try_wait().unwrap().is_some();
        let backup = create_temp_dir();
        let RunResult { code, output } = run_command(
            create_sepal_command().args(["backup", "--url", &format_url(port)]).arg(backup.path()),
        );
        if code == Some(0) {
            target.connect().assert_ok("FLUSHALL");
            run_backup_tool("restore --keep-seals", target.port, backup.path(), 0);
            assert_eq!(describe_keyspace(&mut target.connect(), 1), expected);
        } else {
            assert!(!has_finished && list_files(backup.path()).is_empty(), "{output}");
        }
    }
    add_shard.finish().assert_success("Shard 1");
    client.assert_error("BACKUP NEXT", "TRYAGAIN");
}
