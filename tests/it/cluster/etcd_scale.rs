//! The load that nodes put on etcd, and the largest number of shards.

use std::fmt::Write;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;

use serde_json::json;

use crate::support::assertions::assert_contains;
use crate::support::cluster::etcd::Etcd;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::files::create_temp_dir;
use crate::support::process::{Process, capture_output};
use crate::support::wait::wait_until;

const MAX_SHARDS: usize = 1024;

#[test]
#[ignore = "needs etcd"]
fn a_node_does_not_read_unchanged_records_again() {
    const VALUE_BYTES: usize = 100_000;
    let cluster = TestCluster::new(1, 0);
    let etcd = &cluster.etcd;
    let wait_for_two_renewals = || {
        let read_count = || etcd.read_metric(0, r#"grpc_server_started_total{grpc_method="LeaseKeepAlive""#);
        let initial_count = read_count();
        wait_until("two renewals", || read_count() >= initial_count + 2);
    };
    let read_sent_bytes = || etcd.read_metric(0, "etcd_network_client_grpc_sent_bytes_total");
    etcd.run_etcdctl(&["put", "/sepal/large", &"x".repeat(VALUE_BYTES)]);
    wait_for_two_renewals();
    let initial_bytes = read_sent_bytes();
    for _ in 0..3 {
        etcd.run_etcdctl(&["put", "/sepal/small", "x"]);
        wait_for_two_renewals();
    }
    let sent_bytes = read_sent_bytes() - initial_bytes;
    // A node reads all records each time that etcd's Raft index doubles, which can happen once here.
    assert!(sent_bytes < 2 * VALUE_BYTES as u64, "etcd sent {sent_bytes} bytes");
}

/// Registers nodes that do not exist, and whose links all go to `listener`.
fn register_mock_nodes(etcd: &Etcd, node_count: usize, listener: &TcpListener) {
    let directory = create_temp_dir();
    let path = directory.path().join("transaction");
    let bus_port = listener.local_addr().unwrap().port();
    for ports in (1..=node_count).collect::<Vec<_>>().chunks(128) {
        let mut transaction = String::from("\n");
        for port in ports {
            let address = format!("127.0.0.1:{port}");
            let node = json!({"address": address, "bus_port": bus_port, "bus_tls": false, "run": 1});
            writeln!(transaction, "put /sepal/nodes/{address} {:?}", node.to_string()).unwrap();
        }
        fs::write(&path, transaction + "\n\n").unwrap();
        let mut etcdctl = Command::new("etcdctl");
        etcdctl.args(["--endpoints", &etcd.get_url(), "txn"]).stdin(File::open(&path).unwrap());
        assert_contains(&capture_output(&mut etcdctl), "SUCCESS");
    }
}

#[test]
#[ignore = "needs etcd"]
fn the_records_of_the_largest_cluster_are_created_and_rolled_back_in_one_transaction() {
    let mut cluster = TestCluster::new_uninitialized(Etcd::new(1, Vec::new()), MAX_SHARDS);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    register_mock_nodes(&cluster.etcd, MAX_SHARDS - 1, &listener);
    cluster.add_node();
    assert_contains(&cluster.run_admin("init --shards 1025 --replicas 0").output, "1..=1024");
    let tool = Process::spawn(&mut cluster.create_admin_command("init --shards 1024 --replicas 0"));
    // The only real node has the highest address.
    cluster.nodes[0].get_server().wait_for_log("now the primary shard=1023");
    drop(tool);

    // All shards but the last still have the revision of the transaction that wrote them.
    let read_revisions = |etcd: &Etcd| {
        let output = etcd.run_etcdctl(&["get", "/sepal/shards/00000", "/sepal/shards/01023", "-w", "fields"]);
        let lines = output.lines().filter(|line| line.contains("ModRevision"));
        lines.map(String::from).collect::<Vec<_>>()
    };
    let initial_revisions = read_revisions(&cluster.etcd);
    assert_eq!(initial_revisions, vec![initial_revisions[0].clone(); MAX_SHARDS - 1]);

    cluster.etcd.save_snapshot();
    cluster.etcd.restore_snapshot();
    wait_until("the rollback", || cluster.read_shard_record(0).get("recovery").is_some());
    let revisions = read_revisions(&cluster.etcd);
    assert_eq!(revisions, vec![revisions[0].clone(); MAX_SHARDS - 1]);
}
