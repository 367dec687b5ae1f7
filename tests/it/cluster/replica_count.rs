//! `sepal cluster set-replicas` and `min-replicas-to-write`.

use super::faults::workload::Workload;
use crate::support::assertions::assert_contains;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::environment::create_seeded_rng;
use crate::support::process::{run_expecting_code, run_expecting_failure};
use crate::support::server::Server;
use crate::support::wait::wait_until;

const NO_REPLICAS: &str = "NOREPLICAS Not enough good replicas to write.";

fn set_replica_count(cluster: &TestCluster, replica_count: usize) {
    run_expecting_code(&mut cluster.create_admin_command(&format!("set-replicas {replica_count}")), 0);
    for shard in 0..cluster.shard_count {
        let record = cluster.read_shard_record(shard);
        assert_eq!(record["members"].as_array().unwrap().len(), replica_count + 1, "{record}");
        assert_eq!(record["in_sync"], record["members"]);
    }
}

#[test]
#[ignore = "needs etcd"]
fn set_replicas_adds_and_removes_replicas_under_traffic() {
    let mut cluster = TestCluster::new(2, 0);
    assert_contains(
        &run_expecting_failure(&mut cluster.create_admin_command("set-replicas 2")),
        "the shards need 4 more nodes, but only 0 spares are running",
    );
    assert_eq!(cluster.read_record("cluster")["replicas"], 0);
    for _ in 0..4 {
        cluster.add_node();
    }
    let workload = Workload::new(&cluster);
    workload.run_during(create_seeded_rng(), || {
        // The last step reuses the former replicas, which still hold their shards' filters.
        for replica_count in [2, 0, 1] {
            workload.wait_for_writes(5);
            set_replica_count(&cluster, replica_count);
        }
        let primary = cluster.wait_for_primary(0, None);
        run_expecting_code(&mut cluster.create_admin_command("failover 0"), 0);
        assert_eq!(cluster.get_replicas(0), [primary]);
    });
    assert_eq!(workload.take_write_stats().cluster_down_count, 0);
    workload.assert_all_items_present();
}

#[test]
#[ignore = "needs etcd"]
fn set_replicas_removes_a_stopped_member_first() {
    let mut cluster = TestCluster::new(1, 2);
    let replicas = cluster.get_replicas(0);
    cluster.nodes[replicas[0]].stop();
    set_replica_count(&cluster, 1);
    assert_eq!(cluster.get_replicas(0), replicas[1..]);
}

#[test]
#[ignore = "needs etcd"]
fn writes_are_rejected_while_too_few_replicas_are_in_sync() {
    let mut cluster = TestCluster::new(1, 1);
    let replica = cluster.get_replicas(0)[0];
    let mut client = cluster.nodes[cluster.wait_for_primary(0, None)].connect();
    client.assert_ok("CONFIG SET min-replicas-to-write 1");
    client.assert_reply("BF.ADD f a", ":1\r\n");

    cluster.nodes[replica].stop();
    client.assert_error("BF.ADD f b", NO_REPLICAS);
    client.assert_reply("BF.MEXISTS f a b", "*2\r\n:1\r\n:0\r\n");
    cluster.nodes[replica].start();
    wait_until("the replica to be in sync", || !client.call("BF.ADD f b").has_error());
}

#[test]
fn a_standalone_server_has_no_replicas_for_any_kind_of_write() {
    let server = Server::start_empty(&["--min-replicas-to-write", "1"]);
    let mut client = server.connect();
    client.assert_error("BF.ADD f a", NO_REPLICAS);
    client.assert_error("EVAL redis.call('BF.ADD','f','a') 0", NO_REPLICAS);
    client.assert_ok("MULTI");
    client.call("BF.ADD f a");
    client.assert_error("EXEC", NO_REPLICAS);
    client.assert_reply("EXISTS f", ":0\r\n");
    client.assert_error("CONFIG SET min-replicas-to-write 9", "min-replicas-to-write");
    client.assert_ok("CONFIG SET min-replicas-to-write 0");
    client.assert_reply("BF.ADD f a", ":1\r\n");
}
