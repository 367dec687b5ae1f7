//! A cluster of real Sepal 0.1.0 nodes, which `tests/upgrade-from-0.1.0` builds. CI skips this file.

use std::path::PathBuf;
use std::process::Command;

use super::faults::workload::Workload;
use crate::support::assertions::assert_contains;
use crate::support::cluster::etcd::Etcd;
use crate::support::cluster::node::Node;
use crate::support::cluster::operations::forget_node;
use crate::support::cluster::ports::allocate_port;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::environment::create_seeded_rng;
use crate::support::process::{run_expecting_code, run_expecting_failure};

fn get_old_program() -> PathBuf {
    std::env::var_os("OLD_SEPAL").expect("OLD_SEPAL must be the absolute path of the 0.1.0 binary").into()
}

fn start_old_node(cluster: &mut TestCluster) -> &mut Node {
    let flags = ["--etcd", &cluster.etcd.get_url(), "--cluster-port", &allocate_port().to_string()];
    let node = cluster.nodes.push_mut(Node::new(allocate_port(), flags.map(String::from).into()));
    node.program = Some(get_old_program());
    node.start();
    node
}

/// Prints the line of `node`'s log that contains `expected`, once there is one.
fn print_log_line(node: &Node, expected: &str) {
    node.get_server().wait_for_log(expected);
    println!(
        "0.1.0 logs: {}",
        node.get_server().read_log().lines().find(|line| line.contains(expected)).unwrap()
    );
}

#[test]
#[ignore = "needs etcd and the 0.1.0 binary"]
fn a_cluster_upgrades_node_by_node_under_traffic() {
    let mut cluster = TestCluster::new_uninitialized(Etcd::new(1, Vec::new()), 2);
    for _ in 0..6 {
        start_old_node(&mut cluster);
    }
    let mut init = Command::new(get_old_program());
    init.args(["cluster", "init", "--shards", "2", "--replicas", "2", "--etcd", &cluster.etcd.get_url()]);
    run_expecting_code(&mut init, 0);
    cluster.wait_until_in_sync();
    let workload = Workload::new(&cluster);
    let upgrade_node = |cluster: &mut TestCluster, node: usize, role: &str| {
        workload.wait_for_writes(50);
        workload.take_write_stats();
        cluster.nodes[node].stop();
        cluster.nodes[node].program = None;
        cluster.nodes[node].start();
        cluster.wait_until_in_sync();
        workload.wait_for_writes(2);
        println!("upgraded a {role}; writes stalled for {:.0?}", workload.take_write_stats().longest_stall);
    };
    workload.run_during(create_seeded_rng(), || {
        let primaries = [0, 1].map(|shard| cluster.wait_for_primary(shard, None));
        for replica in (0..6).filter(|node| !primaries.contains(node)) {
            upgrade_node(&mut cluster, replica, "replica");
        }
        // An upgraded replica stops without the cooperation of its 0.1.0 primary.
        let replica = cluster.get_replicas(0)[0];
        upgrade_node(&mut cluster, replica, "replica again");
        for arguments in ["failover 0", "set-replicas 1", "remove-shard 1"] {
            assert_contains(
                &run_expecting_failure(&mut cluster.create_admin_command(arguments)),
                "runs Sepal 0.1.0",
            );
        }
        assert_contains(&cluster.run_admin("status").output, "runs Sepal 0.1.0");
        for primary in primaries {
            upgrade_node(&mut cluster, primary, "primary");
        }
        run_expecting_code(&mut cluster.create_admin_command("failover 0"), 0);
        cluster.wait_until_in_sync();
    });
    workload.assert_all_items_present();
}

#[test]
#[ignore = "needs etcd and the 0.1.0 binary"]
fn an_old_node_logs_why_it_cannot_follow() {
    let mut cluster = TestCluster::new(1, 1);
    let replica = cluster.get_replicas(0)[0];
    cluster.nodes[replica].stop();
    assert_eq!(forget_node(&cluster, replica, "").code, Some(0));
    let node = start_old_node(&mut cluster);
    print_log_line(node, "upgrade this node");
    assert_contains(&cluster.run_admin("set-mode sentinel").output, "runs Sepal 0.1.0");

    let old_node = cluster.nodes.len() - 1;
    cluster.nodes[old_node].stop();
    assert_eq!(forget_node(&cluster, old_node, "").code, Some(0));
    run_expecting_code(&mut cluster.create_admin_command("set-mode sentinel"), 0);
    let node = start_old_node(&mut cluster);
    print_log_line(node, "newer version of Sepal");
    println!("0.1.0 replies: {}", node.connect().call("BF.EXISTS f a").to_error());
}

#[test]
#[ignore = "needs etcd and the 0.1.0 binary"]
fn an_old_node_logs_that_it_cannot_serve_a_resharded_cluster() {
    let mut cluster = TestCluster::new(1, 0);
    cluster.add_node();
    run_expecting_code(&mut cluster.create_admin_command("add-shard"), 0);
    print_log_line(start_old_node(&mut cluster), "newer version of Sepal");
}
