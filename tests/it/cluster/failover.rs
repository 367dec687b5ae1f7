//! Primaries that fail over, and nodes that must not become the primary.

use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;

use rustix::process::{Resource, Rlimit, Signal, prlimit};

use crate::support::assertions::assert_contains;
use crate::support::cluster::network::Link;
use crate::support::cluster::node::Node;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::process::wrap_in_shell;
use crate::support::server::Server;
use crate::support::wait::wait_until;

/// Restarts `node` with `SIGXFSZ` ignored, so that a file size limit fails its writes instead of terminating
/// it.
fn prepare_disk_fault(node: &mut Node) {
    node.kill();
    let mut command =
        wrap_in_shell(Command::new("sh"), "trap '' XFSZ", &node.create_command(node.dir.path()));
    node.server = Some(Server::spawn(&mut command).wait_until_loaded());
}

fn fail_disk(node: &Node) {
    prlimit(Some(node.get_server().pid()), Resource::Fsize, Rlimit { current: Some(1), maximum: None })
        .unwrap();
}

#[test]
#[ignore = "needs etcd"]
fn a_replica_with_a_failed_disk_acknowledges_nothing() {
    let mut cluster = TestCluster::new(1, 1);
    let primary = cluster.wait_for_primary(0, None);
    let replica = cluster.get_replicas(0)[0];
    prepare_disk_fault(&mut cluster.nodes[replica]);
    cluster.wait_until_in_sync();
    cluster.etcd.kill();
    fail_disk(&cluster.nodes[replica]);
    cluster.nodes[primary].connect().assert_error("BF.ADD f a", "CLUSTERDOWN");
}

#[test]
#[ignore = "needs etcd"]
fn a_primary_with_a_failed_disk_fails_over() {
    let mut cluster = TestCluster::new(1, 1);
    for node in &mut cluster.nodes {
        prepare_disk_fault(node);
    }
    cluster.wait_until_in_sync();
    let old_primary = cluster.wait_for_primary(0, None);
    cluster.nodes[old_primary].connect().assert_reply("BF.ADD f a", ":1\r\n");
    fail_disk(&cluster.nodes[old_primary]);
    cluster.nodes[old_primary].connect().assert_error("BF.ADD f b", "MISCONF");
    cluster.nodes[cluster.wait_for_primary(0, Some(old_primary))]
        .connect()
        .assert_reply("BF.MADD f a c", "*2\r\n:0\r\n:1\r\n");
}

#[test]
#[ignore = "needs etcd"]
fn a_primary_that_loses_etcd_and_one_replica_fails_over_to_the_other_replica() {
    let mut cluster = TestCluster::new(1, 2);
    let old_primary = cluster.wait_for_primary(0, None);
    let replicas = cluster.get_replicas(0);
    cluster.network.partition(cluster.nodes[old_primary].port, Link::Etcd);
    cluster.nodes[replicas[0]].kill();
    assert_eq!(cluster.wait_for_primary(0, Some(old_primary)), replicas[1]);
}

#[test]
#[ignore = "needs etcd"]
fn a_primary_that_is_only_partitioned_from_etcd_cannot_be_forgotten() {
    let cluster = TestCluster::new(1, 0);
    cluster.network.partition(cluster.nodes[0].port, Link::Etcd);
    wait_until("the node's registration to expire", || {
        cluster.etcd.run_etcdctl(&["get", "--prefix", "--keys-only", "/sepal/nodes/"]).is_empty()
    });
    assert_contains(
        &cluster.run_admin(&format!("forget --force {}", cluster.nodes[0].get_address())).output,
        "is running",
    );
}

#[test]
#[ignore = "needs etcd"]
fn a_node_restored_from_a_clean_backup_does_not_become_primary() {
    let mut cluster = TestCluster::new(1, 1);
    let restored = cluster.wait_for_primary(0, None);
    let other = cluster.get_replicas(0)[0];
    cluster.nodes[restored].server.take().unwrap().stop();
    let copy = cluster.nodes[restored].copy_data_directory(0);
    cluster.nodes[restored].start();
    cluster.wait_until_in_sync();
    cluster.nodes[cluster.wait_for_primary(0, None)].connect().assert_reply("BF.ADD f later", ":1\r\n");
    wait_until("the shard record to show that the node rejoined", || {
        cluster.read_shard_record(0)["entered"].get(cluster.nodes[restored].get_address()).is_some()
    });
    // Pause both nodes first, so that neither removes the other from the in-sync set.
    for node in &cluster.nodes {
        node.get_server().pause();
    }
    cluster.kill_all_nodes();
    cluster.nodes[restored].dir = copy;
    cluster.nodes[restored].start();
    cluster.nodes[restored]
        .get_server()
        .wait_for_log(&format!("in sync now: [{}]", cluster.nodes[other].get_address()));
    cluster.nodes[restored].connect().assert_error("SCAN 0", "CLUSTERDOWN");
    cluster.nodes[other].start();
    cluster.wait_until_in_sync();
    for node in &cluster.nodes {
        node.connect().assert_reply("BF.EXISTS f later", ":1\r\n");
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_rebuild_ends_with_its_epoch_and_idle_bus_connections_do_not_block_a_replica() {
    let mut cluster = TestCluster::new(1, 1);
    let first_primary = cluster.wait_for_primary(0, None);
    let mut client = cluster.nodes[first_primary].connect();
    let token = client.call("BF.REBUILD f BEGIN").to_text();
    cluster.nodes[first_primary].get_server().pause();
    let second_primary = cluster.wait_for_primary(0, Some(first_primary));
    cluster.nodes[second_primary].connect().call("BF.REBUILD f BEGIN").to_text();
    let bus_port = cluster.nodes[second_primary].get_server().get_port("other nodes");
    let _idle_connections: Vec<_> =
        (0..100).map(|_| TcpStream::connect((Ipv4Addr::LOCALHOST, bus_port)).unwrap()).collect();
    cluster.nodes[first_primary].get_server().send_signal(Signal::CONT);
    cluster.wait_until_in_sync();
    cluster.nodes[second_primary].kill();
    assert_eq!(cluster.wait_for_primary(0, None), first_primary);
    client.assert_error(&format!("BF.REBUILD f COMMIT {token}"), "no rebuild has this token");
}
