//! The states of spares, primaries and replicas in which slots must not move.

use super::{count_keys_by_shard, start_cluster_with_spares};
use crate::support::assertions::assert_contains;
use crate::support::cluster::network::Link;
use crate::support::cluster::slots::{MoveStep, RoutedClient};
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::process::{Process, RunResult, run_expecting_code, run_expecting_failure};
use crate::support::wait::wait_until;

#[track_caller]
fn wait_until_blocked(tool: &Process, reason: &str) {
    let expected = format!("Waiting, because {reason}.");
    wait_until(&expected, || tool.read_output().contains(&expected));
}

#[track_caller]
fn assert_succeeds(mut tool: Process) {
    let RunResult { code, output } = tool.wait_for_exit();
    assert_eq!(code, Some(0), "{output}");
}

#[test]
#[ignore = "needs etcd"]
fn a_spare_whose_keys_have_expired_does_not_count_as_empty() {
    let mut cluster = TestCluster::new(1, 1);
    let replica = cluster.get_replicas(0)[0];
    let mut client = cluster.nodes[cluster.wait_for_primary(0, None)].connect();
    client.assert_ok("BF.RESERVE daily 0.01 1000 EX 3");
    // The replica stops first, so that it cannot receive the deletion of the key.
    cluster.nodes[replica].stop();
    run_expecting_code(&mut cluster.create_admin_command("set-replicas 0"), 0);
    cluster.nodes[replica].start();
    cluster.wait_for_spare(replica);
    wait_until("the key to expire", || client.call("EXISTS daily").as_integer() == 0);
    assert_contains(
        &run_expecting_failure(&mut cluster.create_admin_command("add-shard")),
        "requires 1 spares without filters, but only 0 are running",
    );

    let empty_spare = cluster.add_node();
    cluster.wait_for_spare(empty_spare);
    cluster.reshard("add-shard");
    assert_eq!(cluster.wait_for_primary(1, None), empty_spare);
}

#[test]
#[ignore = "needs etcd"]
fn the_command_reports_a_source_that_cannot_reach_etcd() {
    let (cluster, keys) = start_cluster_with_spares(1, 0);
    let (tool, breakpoint) = cluster.suspend_move("add-shard", MoveStep::Copy, 0);
    cluster.network.partition(cluster.nodes[0].port, Link::Etcd);
    drop(breakpoint);
    wait_until_blocked(&tool, "shard 0 has a primary that cannot reach etcd");

    cluster.network.heal();
    assert_succeeds(tool);
    RoutedClient::connect(&cluster).assert_sealed_filters(&keys);
}

#[test]
#[ignore = "needs etcd"]
fn no_move_starts_to_a_shard_without_an_in_sync_replica() {
    let mut cluster = TestCluster::new(2, 1);
    let replica = cluster.get_replicas(0)[0];
    cluster.nodes[replica].stop();
    let config = cluster.read_record("cluster");
    let tool = Process::spawn(&mut cluster.create_admin_command("remove-shard 1"));
    wait_until_blocked(&tool, "shard 0 has no in-sync replica");
    assert_eq!(cluster.read_record("cluster"), config);

    cluster.nodes[replica].start();
    assert_succeeds(tool);
}

#[test]
#[ignore = "needs etcd"]
fn a_target_below_min_replicas_to_write_rejects_the_switch() {
    let (cluster, keys) = start_cluster_with_spares(1, 0);
    let mut target_client = cluster.nodes[1].connect();
    let (tool, breakpoint) = cluster.suspend_move("add-shard", MoveStep::Pause, 0);
    target_client.assert_ok("CONFIG SET min-replicas-to-write 1");
    drop(breakpoint);
    cluster.nodes[1].get_server().wait_for_log("has 0 in-sync replicas, but 'min-replicas-to-write' is 1");
    wait_until_blocked(&tool, "shard 1 has fewer in-sync replicas than 'min-replicas-to-write'");
    assert_eq!(count_keys_by_shard(&cluster), [keys.len()]);

    target_client.assert_ok("CONFIG SET min-replicas-to-write 0");
    assert_succeeds(tool);
    RoutedClient::connect(&cluster).assert_sealed_filters(&keys);
}
