//! `sepal cluster init --from`: a single server's data directory becomes the first copy of a cluster.

use crate::support::client::Client;
use crate::support::cluster::etcd::Etcd;
use crate::support::cluster::node::Node;
use crate::support::cluster::operations::create_sealed_filter;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::process::{Process, run_expecting_code};
use crate::support::server::Server;
use crate::support::wait::wait_until;

/// Starts a node on the directory of a standalone server that has a marker key and the sealed filter `{tag}f` in `database`.
/// Returns the filter's items.
fn add_standalone_node(cluster: &mut TestCluster, database: u8) -> Vec<String> {
    let mut node = Node::with_etcd_url(&cluster.etcd.get_url());
    let server = Server::start(node.dir.path(), &[]);
    let mut client = server.connect();
    client.assert_ok(&format!("SELECT {database}"));
    let members = create_sealed_filter(&mut client, "{tag}f");
    client.assert_ok("SET {tag}marker 1");
    server.stop();
    node.start();
    cluster.nodes.push(node);
    members
}

#[track_caller]
fn assert_has_standalone_data(client: &mut Client, database: u8, members: &[String]) {
    client.assert_ok(&format!("SELECT {database}"));
    client.assert_contains_all("{tag}f", members);
    client.assert_reply("BF.GUARD {tag}f never-added", "*1\r\n:0\r\n");
    client.assert_reply("GET {tag}marker", "$1\r\n1\r\n");
}

#[test]
#[ignore = "needs etcd"]
fn the_filters_markers_and_seals_are_kept_and_replicated_in_both_modes() {
    for (mode, database) in [("cluster", 0), ("sentinel", 3)] {
        let mut cluster = TestCluster::new_uninitialized(Etcd::new(1, Vec::new()), 1);
        // The origin has the highest address, so an ordinary init would make it the spare.
        cluster.add_node();
        cluster.add_node();
        let members = add_standalone_node(&mut cluster, database);
        let arguments = format!("init --mode {mode} --replicas 1 --from {}", cluster.nodes[2].get_address());
        run_expecting_code(&mut cluster.create_admin_command(&arguments), 0);
        assert_eq!(cluster.wait_for_primary(0, None), 2);
        assert_has_standalone_data(&mut cluster.nodes[2].get_server().connect(), database, &members);

        cluster.nodes[2].stop();
        let mut client = cluster.nodes[cluster.wait_for_primary(0, Some(2))].get_server().connect();
        assert_has_standalone_data(&mut client, database, &members);
        // A new filter has the single server's default hash seed, so it can be combined with the old ones.
        client.assert_ok("BF.RESERVE {tag}g 1e-9 4000");
        assert!(client.call("BF.UNIONSTORE {tag}union {tag}f {tag}g").as_integer() > 0);
    }
}

#[test]
#[ignore = "needs etcd"]
fn an_init_that_would_hide_or_overwrite_filters_is_refused() {
    let mut cluster = TestCluster::new_uninitialized(Etcd::new(1, Vec::new()), 1);
    let members = add_standalone_node(&mut cluster, 3);
    let empty_node = cluster.add_node();
    let [origin, empty_address] = [0, empty_node].map(|node| cluster.nodes[node].get_address());
    cluster.assert_admin_command_fails("init --shards 1 --replicas 1", &format!("pass --from {origin}"));
    cluster.assert_admin_command_fails(&format!("init --shards 2 --replicas 0 --from {origin}"), "add-shard");
    cluster.assert_admin_command_fails(&format!("init --replicas 1 --from {origin}"), "--mode sentinel");
    cluster.assert_admin_command_fails(
        &format!("init --replicas 1 --from {empty_address}"),
        "holds no single server's filters",
    );

    add_standalone_node(&mut cluster, 0);
    let arguments = format!("init --mode sentinel --replicas 2 --from {origin}");
    cluster.assert_admin_command_fails(&arguments, &format!("{} also holds", cluster.nodes[2].get_address()));
    assert_eq!(cluster.etcd.run_etcdctl(&["get", "/sepal/cluster"]), "");
    cluster.nodes[0].stop();
    let server = Server::start(cluster.nodes[0].dir.path(), &[]);
    let mut client = server.connect();
    client.assert_ok("SELECT 3");
    client.assert_contains_all("{tag}f", &members);
}

#[test]
#[ignore = "needs etcd"]
fn the_other_members_wait_for_an_origin_that_stops_before_it_has_read_the_records() {
    let mut cluster = TestCluster::new_uninitialized(Etcd::new(1, Vec::new()), 1);
    let members = add_standalone_node(&mut cluster, 0);
    let replica = cluster.add_node();
    let origin = cluster.nodes[0].get_address();
    let mut command = cluster.create_admin_command(&format!("init --replicas 1 --from {origin}"));
    let has_key = |key: &str| !cluster.etcd.run_etcdctl(&["get", key]).is_empty();
    wait_until("the origin to register", || has_key(&format!("/sepal/nodes/{origin}")));
    cluster.nodes[0].get_server().pause();
    let mut tool = Process::spawn(&mut command);
    wait_until("the records", || has_key("/sepal/cluster"));
    // The registration outlasts any lease, so by then the replica could have attempted an election.
    wait_until("the origin's registration to expire", || !has_key(&format!("/sepal/nodes/{origin}")));
    cluster.nodes[replica].connect().assert_error("BF.EXISTS {tag}f a", "CLUSTERDOWN");

    cluster.nodes[0].kill();
    cluster.nodes[0].start();
    assert_eq!(tool.wait_for_exit().code, Some(0));
    cluster.wait_until_in_sync();
    assert_has_standalone_data(&mut cluster.nodes[replica].connect(), 0, &members);
}

#[test]
#[ignore = "needs etcd"]
fn init_is_refused_after_etcd_has_lost_a_cluster_whose_keys_are_outside_database_0() {
    let mut cluster = TestCluster::new_uninitialized(Etcd::new(1, Vec::new()), 1);
    add_standalone_node(&mut cluster, 3);
    let arguments = format!("init --mode sentinel --replicas 0 --from {}", cluster.nodes[0].get_address());
    run_expecting_code(&mut cluster.create_admin_command(&arguments), 0);
    cluster.etcd.wipe();
    cluster.assert_admin_command_fails("init --mode sentinel --replicas 0", "run `sepal cluster recover`");
}
