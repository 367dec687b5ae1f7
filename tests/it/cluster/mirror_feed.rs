//! Mirrors through failovers, handovers and slot moves.

use std::assert_matches;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use sepal_filter::internal::{FeedMessage, MirrorRequest};

use crate::support::cluster::network::Link;
use crate::support::cluster::operations::create_sealed_filter;
use crate::support::cluster::slots::RoutedClient;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::mirrors::connect_ready_mirror;
use crate::support::mirrors::fault_workload::FaultWorkload;
use crate::support::mirrors::raw_mirror::RawMirror;
use crate::support::resp::encode_command;
use crate::support::wait::{TIMEOUT, wait_until};

const KEY: &str = "{users}";

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillPrimary,
    PausePrimary,
    /// The mirrors can still reach it.
    IsolatePrimary,
    HandOverWithPausedMirror,
    MoveSlotWithKilledMirror,
    RebuildAndRename,
}

fn start_cluster_with_spares() -> TestCluster {
    let mut cluster = TestCluster::new(1, 1);
    cluster.add_node();
    cluster.add_node();
    cluster
}

fn find_primary(cluster: &TestCluster) -> usize {
    cluster.wait_for_primary(cluster.find_key_shard(KEY), None)
}

/// Moves all slots to a new shard, after which the old shard's nodes are spares.
fn move_to_new_shard(cluster: &TestCluster) {
    let old_shard = cluster.find_key_shard(KEY);
    wait_until("a new shard", || cluster.run_admin("add-shard").code == Some(0));
    cluster.reshard(&format!("remove-shard {old_shard}"));
    assert_ne!(cluster.find_key_shard(KEY), old_shard);
}

#[test]
#[ignore = "needs etcd"]
fn no_mirror_misses_an_acknowledged_add_during_cluster_faults() {
    use Fault::{
        HandOverWithPausedMirror, IsolatePrimary, KillPrimary, MoveSlotWithKilledMirror, PausePrimary,
        RebuildAndRename,
    };

    let mut cluster = start_cluster_with_spares();
    let ports: Vec<_> = cluster.nodes.iter().map(|node| node.port).collect();
    let mut client = cluster.nodes[find_primary(&cluster)].connect();
    let workload = FaultWorkload::new(&mut client, KEY, ports.clone(), ports[..3].to_vec());
    let faults = [
        KillPrimary,
        PausePrimary,
        IsolatePrimary,
        HandOverWithPausedMirror,
        MoveSlotWithKilledMirror,
        RebuildAndRename,
    ];
    workload.run_with_faults(&faults, |fault, reader_index| {
        cluster.wait_until_members_in_sync();
        let primary = find_primary(&cluster);
        match fault {
            KillPrimary => {
                cluster.nodes[primary].kill();
                workload.wait_for_writes(20);
                cluster.nodes[primary].start();
            }
            PausePrimary => {
                cluster.nodes[primary].get_server().pause();
                workload.wait_for_writes(20);
                cluster.nodes[primary].get_server().send_signal(Signal::CONT);
            }
            IsolatePrimary => {
                cluster.network.partition(ports[primary], Link::Etcd);
                cluster.network.partition(ports[primary], Link::OtherNodes);
                workload.wait_for_writes(20);
                cluster.network.heal();
            }
            HandOverWithPausedMirror => {
                std::thread::scope(|scope| {
                    scope.spawn(|| workload.pause_reader(reader_index));
                    cluster.reshard("failover");
                });
            }
            MoveSlotWithKilledMirror => {
                workload.replace_reader(reader_index);
                move_to_new_shard(&cluster);
            }
            RebuildAndRename => {
                workload.rebuild_filter(&mut cluster.nodes[primary].connect());
                workload.rename_filter(&mut cluster.nodes[primary].connect());
            }
        }
    });
}

#[test]
#[ignore = "needs etcd"]
fn the_next_node_waits_only_for_leases_that_were_not_released() {
    const LEASE: Duration = Duration::from_millis(1200);
    let cluster = start_cluster_with_spares();
    for node in &cluster.nodes {
        node.connect().assert_ok(&format!("CONFIG SET mirror-lease-ms {}", LEASE.as_millis()));
    }
    let mut client = RoutedClient::connect(&cluster);
    create_sealed_filter(client.route_to_key(KEY), KEY);
    let get_primary_port = || cluster.nodes[find_primary(&cluster)].port;
    cluster.nodes[cluster.get_replicas(0)[0]]
        .connect()
        .assert_error(&format!("BF.MIRROR {KEY} 1 LEASED 1"), "MOVED");

    // The mirror releases its lease, and connects to the successor only after the write.
    let mut mirror = RawMirror::connect_with_lease(get_primary_port(), KEY, 1);
    std::thread::scope(|scope| {
        scope.spawn(|| cluster.reshard("failover"));
        assert_eq!(mirror.receive_message(), FeedMessage::Revoke);
        mirror.send_request(MirrorRequest::Release);
    });
    client.call(&format!("BF.ADD {KEY} first"));
    assert_eq!(client.route_to_key(KEY).get_info_number("mirror_writer_waits"), 0);
    assert_matches!(mirror.request_lease(), FeedMessage::Close { error } if error.starts_with("MOVED"));

    let live_mirror = connect_ready_mirror(get_primary_port(), KEY, None);
    let hand_over = |cluster: &TestCluster| drop(cluster.reshard("failover"));
    for (index, change_primary) in [hand_over, move_to_new_shard].into_iter().enumerate() {
        cluster.wait_until_members_in_sync();
        let port = get_primary_port();
        let request_time = Instant::now();
        let _silent_mirror = RawMirror::connect_with_lease(port, KEY, 2 + index as u64);
        change_primary(&cluster);
        client.call(&format!("BF.ADD {KEY} item-{index}"));
        assert!(request_time.elapsed() >= LEASE);
        assert!(live_mirror.might_contain(format!("item-{index}").as_bytes()));
        live_mirror.wait_until_ready(TIMEOUT).unwrap();
    }
}

#[test]
#[ignore = "needs etcd"]
fn an_isolated_primary_sends_no_uncommitted_delete_and_no_lease_beyond_its_own() {
    let cluster = TestCluster::new(1, 1);
    let primary = &cluster.nodes[find_primary(&cluster)];
    let mut client = primary.connect();
    client.assert_ok("CONFIG SET mirror-lease-ms 10000");
    client.assert_ok(&format!("BF.RESERVE {KEY} 0.001 1000 COUNTING"));
    client.assert_reply(&format!("BF.ADD {KEY} old"), ":1\r\n");
    client.assert_ok(&format!("BF.SEAL {KEY}"));
    let mut mirror = RawMirror::connect(primary.port, KEY, "LEASED 1");
    assert_matches!(mirror.request_lease(), FeedMessage::Grant { lease_us: 1..2_000_000, .. });

    cluster.network.partition(primary.port, Link::Etcd);
    cluster.network.partition(primary.port, Link::OtherNodes);
    client.send(&encode_command(&format!("BF.ADD {KEY} new")));
    assert_matches!(mirror.receive_message(), FeedMessage::Changes { .. });
    primary.connect().assert_error(&format!("BF.DEL {KEY} old"), "may not have reached the replicas");
    assert_eq!(mirror.try_receive_message(), None);
}
