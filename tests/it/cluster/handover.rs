//! Planned handovers, and replicas that leave the in-sync set when they stop.

use rustix::process::Signal;

use super::faults::workload::Workload;
use crate::support::assertions::assert_contains;
use crate::support::client::Client;
use crate::support::cluster::network::{Breakpoint, Direction, Link};
use crate::support::cluster::node::Node;
use crate::support::cluster::operations::create_sealed_filter;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::environment::create_seeded_rng;
use crate::support::items::generate_items;
use crate::support::process::{Process, run_expecting_code};
use crate::support::resp::{Reply, encode_arguments, encode_command};
use crate::support::wait::wait_until;

/// Starts the first handover of the only shard, and returns once `primary` has paused its clients. Its new record
/// reaches etcd only after the breakpoint is dropped.
fn start_handover(cluster: &TestCluster, primary: &Node) -> (Process, Breakpoint) {
    let breakpoint =
        cluster.network.set_breakpoint(primary.port, Link::Etcd, Direction::Request, r#""epoch":2"#);
    let tool = Process::spawn(&mut cluster.create_admin_command("failover"));
    wait_until("the primary to write its record", || breakpoint.is_reached());
    (tool, breakpoint)
}

#[test]
#[ignore = "needs etcd"]
fn planned_role_changes_fail_no_write_and_need_no_full_sync() {
    let mut cluster = TestCluster::new(1, 2);
    let workload = Workload::new(&cluster);
    let count_full_syncs = |cluster: &TestCluster| -> usize {
        cluster
            .nodes
            .iter()
            .map(|node| node.get_server().read_log().matches("starting a full sync").count())
            .sum()
    };
    workload.run_during(create_seeded_rng(), || {
        let first_primary = cluster.wait_for_primary(0, None);
        let full_sync_count = count_full_syncs(&cluster);
        for round in 1..=3 {
            workload.wait_for_writes(5);
            run_expecting_code(&mut cluster.create_admin_command("failover"), 0);
            assert_eq!(cluster.wait_for_primary(0, None) == first_primary, round == 3);
        }
        assert_eq!(count_full_syncs(&cluster), full_sync_count);

        cluster.nodes[first_primary].stop();
        let second_primary = cluster.wait_for_primary(0, None);
        let address = cluster.nodes[first_primary].get_address();
        cluster.nodes[second_primary]
            .get_server()
            .wait_for_log(&format!("{address} has left the in-sync set"));
        workload.wait_for_writes(5);

        let mut client = cluster.nodes[second_primary].connect();
        client.send(&encode_command("SHUTDOWN"));
        cluster.nodes[second_primary].server.take().unwrap().assert_clean_exit();
        workload.wait_for_writes(5);
    });
    // A successor that waited for a lease to expire would outlast the clients' pause.
    assert_eq!(workload.take_write_stats().cluster_down_count, 0);
    workload.assert_all_items_present();
}

#[test]
#[ignore = "needs etcd"]
fn a_command_during_a_handover_waits_and_is_then_sent_to_the_successor() {
    for mode in ["cluster", "sentinel"] {
        let cluster = TestCluster::new(1, 1);
        run_expecting_code(&mut cluster.create_admin_command(&format!("set-mode {mode}")), 0);
        let primary = &cluster.nodes[cluster.wait_for_primary(0, None)];
        let successor = &cluster.nodes[cluster.get_replicas(0)[0]];
        let mut client = primary.get_server().connect();
        client.assert_reply("BF.ADD f before", ":1\r\n");
        let (mut tool, breakpoint) = start_handover(&cluster, primary);
        client.send(&encode_command("BF.ADD f a"));
        drop(breakpoint);
        let error = client.try_receive().map(|reply| reply.to_error());
        if mode == "cluster" {
            assert_eq!(error, Some(format!("MOVED 3168 {}", successor.get_address())));
        } else {
            assert!(error.as_ref().is_none_or(|error| error.starts_with("READONLY")), "{error:?}");
            client.assert_closed();
        }
        successor.get_server().connect().assert_reply("BF.MADD f before a", "*2\r\n:0\r\n:1\r\n");
        assert_eq!(tool.wait_for_exit().code, Some(0));
    }
}

#[test]
#[ignore = "needs etcd"]
fn each_write_of_a_pipeline_is_either_acknowledged_and_kept_or_redirected() {
    const PIPELINE_LENGTH: usize = 500;
    let cluster = TestCluster::new(1, 1);
    let mut client = cluster.nodes[cluster.wait_for_primary(0, None)].connect();
    let successor = &cluster.nodes[cluster.get_replicas(0)[0]];
    client.assert_ok("BF.RESERVE f 1e-9 100000");
    let mut tool = Process::spawn(&mut cluster.create_admin_command("failover"));
    let mut acknowledged_count = 0;
    let send_pipeline = |client: &mut Client, index: usize| {
        let items = generate_items("", index * PIPELINE_LENGTH..(index + 1) * PIPELINE_LENGTH);
        client.send(
            &items.iter().flat_map(|item| encode_command(&format!("BF.ADD f {item}"))).collect::<Vec<_>>(),
        );
    };
    send_pipeline(&mut client, 0);
    let mut pipeline_count = 1;
    // One pipeline is always in flight, so the pause finds writes that wait for the replica.
    wait_until("a redirect", || {
        send_pipeline(&mut client, pipeline_count);
        pipeline_count += 1;
        let replies: Vec<_> = (0..PIPELINE_LENGTH).map(|_| client.receive()).collect();
        let errors: Vec<_> = replies.iter().filter(|reply| reply.has_error()).map(Reply::to_error).collect();
        assert!(errors.iter().all(|error| error.starts_with("MOVED")), "{errors:?}");
        acknowledged_count += PIPELINE_LENGTH - errors.len();
        !errors.is_empty()
    });
    assert_eq!(tool.wait_for_exit().code, Some(0));
    let mut client = successor.connect();
    client.assert_contains_all("f", &generate_items("", 0..acknowledged_count));
    assert_eq!(client.get_cardinality("f"), acknowledged_count);
}

#[test]
#[ignore = "needs etcd"]
fn a_long_script_makes_the_primary_abandon_the_handover() {
    let cluster = TestCluster::new(1, 1);
    let primary = &cluster.nodes[cluster.wait_for_primary(0, None)];
    let mut client = primary.connect();
    client.send(&encode_arguments(&["EVAL", "while true do end", "0"]));
    cluster.assert_admin_command_fails("failover", "a running command did not finish");
    assert!(client.receive().has_error());
    client.assert_reply("BF.ADD f a", ":1\r\n");
}

#[test]
#[ignore = "needs etcd"]
fn a_record_that_arrives_after_the_handover_was_abandoned_loses_no_write() {
    let cluster = TestCluster::new(1, 1);
    let primary = cluster.wait_for_primary(0, None);
    let successor = &cluster.nodes[cluster.get_replicas(0)[0]];
    let mut record = cluster.read_shard_record(0);
    let (mut tool, _breakpoint) = start_handover(&cluster, &cluster.nodes[primary]);
    assert_contains(&tool.wait_for_exit().output, "cannot use etcd");
    let mut client = cluster.nodes[primary].connect();
    let members = create_sealed_filter(&mut client, "f");

    // The record takes effect while the primary cannot read it, and so cannot return its lease.
    cluster.network.partition(cluster.nodes[primary].port, Link::Etcd);
    record["epoch"] = 2.into();
    record["primary"] = cluster.read_record(&format!("nodes/{}", successor.get_address()));
    cluster.etcd.run_etcdctl(&["put", "/sepal/shards/00000", &record.to_string()]);
    let mut successor_client = successor.connect();
    wait_until("the successor to accept a write", || !successor_client.call("BF.ADD f later").has_error());
    client.assert_error("BF.EXISTS f later", "CLUSTERDOWN");
    successor_client.assert_contains_all("f", &members);
}

#[test]
#[ignore = "needs etcd"]
fn a_successor_waits_for_the_read_lease_of_a_replica_that_it_cannot_reach() {
    let cluster = TestCluster::new(1, 2);
    let primary = &cluster.nodes[cluster.wait_for_primary(0, None)];
    let mut replicas: Vec<_> =
        cluster.get_replicas(0).into_iter().map(|index| &cluster.nodes[index]).collect();
    replicas.sort_by_key(|replica| (replica.port < primary.port, replica.port));
    create_sealed_filter(&mut primary.connect(), "f");
    let mut isolated_client = replicas[1].connect();
    let (_tool, breakpoint) = start_handover(&cluster, primary);
    for link in [Link::Etcd, Link::OtherNodes] {
        cluster.network.partition(replicas[1].port, link);
    }
    drop(breakpoint);
    let mut successor_client = replicas[0].connect();
    wait_until("the successor to accept a write", || !successor_client.call("BF.ADD f later").has_error());
    isolated_client.assert_error("BF.GUARD f later", "MOVED");
}

#[test]
#[ignore = "needs etcd"]
fn a_handover_that_cannot_succeed_is_refused_and_does_not_block_a_shutdown() {
    let mut cluster = TestCluster::new(2, 1);
    cluster.assert_admin_command_fails("failover", "the cluster has 2 shards; name one");
    cluster.assert_admin_command_fails("failover 2", "shard 2 does not exist");

    let primaries = [0, 1].map(|shard| cluster.wait_for_primary(shard, None));
    let replica = cluster.get_replicas(0)[0];
    cluster.nodes[replica].get_server().pause();
    cluster.assert_admin_command_fails("failover 0", "the handover of shard 0 failed");
    let key = cluster.create_key(0, "f");
    cluster.nodes[primaries[0]].connect().assert_reply(&format!("BF.ADD {key} a"), ":1\r\n");

    cluster.network.partition(cluster.nodes[primaries[1]].port, Link::Etcd);
    for (primary, reason) in primaries.into_iter().zip(["no replica is in sync", "the node cannot use etcd"])
    {
        let server = cluster.nodes[primary].server.take().unwrap();
        server.send_signal(Signal::TERM);
        server.wait_for_log(&format!("stopping without a handover, because {reason}"));
        server.assert_clean_exit();
    }
    cluster.wait_for_primary(1, Some(primaries[1]));
}
