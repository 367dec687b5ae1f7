//! What the two commands move, report and refuse.

use super::{count_keys_by_shard, start_cluster_with_spares};
use crate::support::assertions::assert_contains;
use crate::support::cluster::ports::allocate_port;
use crate::support::cluster::slots::{RoutedClient, list_slot_owners};
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::filters::{ALL_KINDS, FilterKey, has_possible_loss};
use crate::support::http::fetch_metrics;
use crate::support::items::generate_items;
use crate::support::process::run_expecting_failure;
use crate::support::wait::wait_until;

#[track_caller]
fn assert_refused(cluster: &TestCluster, arguments: &str, expected: &str) {
    let config = cluster.read_record("cluster");
    assert_contains(&run_expecting_failure(&mut cluster.create_admin_command(arguments)), expected);
    assert_eq!(cluster.read_record("cluster"), config);
}

/// Asserts that `CLUSTER SLOTS`, `SHARDS` and `NODES` of every node list the ranges that etcd has.
fn assert_topology_matches_etcd(cluster: &TestCluster) {
    let config = cluster.read_record("cluster");
    let range_count = config["slots"].as_array().unwrap().len();
    let shards = cluster.list_shards();
    let primary_ports: Vec<_> = shards
        .iter()
        .map(|&shard| usize::from(cluster.nodes[cluster.wait_for_primary(shard, None)].port))
        .collect();
    let get_port = |shard: usize| primary_ports[shards.binary_search(&shard).unwrap()];
    let expected_ports: Vec<_> = list_slot_owners(&config).into_iter().map(get_port).collect();
    for node in &cluster.nodes {
        let mut client = node.connect();
        let expected_version = format!("cluster_slots_version:{}\r", config["slots_version"]);
        wait_until(&expected_version, || client.call("CLUSTER INFO").to_text().contains(&expected_version));
        let ports = client.call("CLUSTER SLOTS").to_array().into_iter().flat_map(|range| {
            let fields = range.to_array();
            let port = fields[2].to_array()[1].as_integer();
            (fields[0].as_integer()..=fields[1].as_integer()).map(move |_| port)
        });
        assert!(ports.eq(expected_ports.iter().copied()));
        let listed_shards = client.call("CLUSTER SHARDS").to_array();
        let bound_count: usize =
            listed_shards.iter().map(|shard| shard.get_field("slots").to_array().len()).sum();
        assert_eq!((listed_shards.len(), bound_count), (shards.len(), 2 * range_count));
        let nodes = client.call("CLUSTER NODES").to_text();
        assert_eq!(nodes.lines().map(|line| line.split(' ').skip(8).count()).sum::<usize>(), range_count);
    }
}

#[test]
#[ignore = "needs etcd"]
fn keys_keep_their_contents_and_state_through_adding_and_removing_shards() {
    let (cluster, keys) = start_cluster_with_spares(1, 1);
    let mut client = RoutedClient::connect(&cluster);
    assert_refused(&cluster, "remove-shard 0", "shard 0 is the only shard");
    assert_refused(&cluster, "remove-shard 7", "there is no shard 7");
    assert_contains(&cluster.reshard("add-shard"), "Shard 1 is serving");
    assert_refused(&cluster, "add-shard", "requires 2 spares without filters, but only 0 are running");
    let key_counts = count_keys_by_shard(&cluster);
    assert!(key_counts.iter().sum::<usize>() == keys.len() && key_counts[0].abs_diff(key_counts[1]) <= 2);
    assert_topology_matches_etcd(&cluster);

    let source_key = keys.iter().find(|key| cluster.find_key_shard(key) == 0).unwrap();
    let name = |suffix: &str| format!("{{{source_key}}}{suffix}");
    let members = generate_items("member-", 0..3000);
    let source = client.route_to_key(source_key);
    let filters = ALL_KINDS.map(|kind| FilterKey::reserve(source, &name(kind.name()), kind, 0.001, 1000));
    let large_filter = FilterKey::reserve(source, &name("large"), ALL_KINDS[0], 0.001, 2_000_000);
    for filter in filters.iter().chain([&large_filter]) {
        filter.add_items(source, &members);
    }
    let [marker, marked, expiring, rebuilt] = ["marker", "marked", "expiring", "rebuilt"].map(name);
    source.assert_ok(&format!("SET {marker} value EX 5000"));
    for key in [&marked, &expiring, &rebuilt] {
        source.add_items(key, &members[..10]);
    }
    source.assert_ok(&format!("BF.UNSEAL {marked} POSSIBLE-LOSS"));
    source.call(&format!("PEXPIREAT {expiring} 4000000000000"));
    let token = source.call(&format!("BF.REBUILD {rebuilt} BEGIN")).to_text();
    let old_members: Vec<_> = cluster.get_members(0).into_iter().map(|member| member.index).collect();

    assert_contains(&cluster.reshard("remove-shard 0"), "Shard 0 is removed");
    client.assert_sealed_filters(&keys);
    let target = client.route_to_key(source_key);
    assert!(has_possible_loss(target, &marked) && !has_possible_loss(target, &expiring));
    assert_eq!(target.get_info_field("possible_loss_cause"), "imported-filter");
    target.assert_reply(&format!("PEXPIRETIME {expiring}"), ":4000000000000\r\n");
    target.assert_reply(&format!("GET {marker}"), "$5\r\nvalue\r\n");
    assert!((4000..=5000).contains(&target.call(&format!("TTL {marker}")).as_integer()));
    target.assert_error(&format!("BF.REBUILD {rebuilt} COMMIT {token}"), "no rebuild has this token");
    target.assert_contains_all(&rebuilt, &members[..10]);
    for member in cluster.get_members(1) {
        let mut member_client = cluster.nodes[member.index].connect();
        wait_until("the lease", || !member_client.call(&format!("EXISTS {source_key}")).has_error());
        for filter in filters.iter().chain([&large_filter]) {
            filter.assert_contains_all(&mut member_client, &members);
        }
        assert_contains(
            &fetch_metrics(cluster.nodes[member.index].get_server()),
            "sepal_cluster_slots 16384",
        );
    }
    for &node in &old_members {
        cluster.nodes[node].wait_for_error("DBSIZE", "CLUSTERDOWN");
        cluster.nodes[node].connect().assert_error(&format!("BF.EXISTS {source_key} item"), "MOVED");
        assert_contains(&fetch_metrics(cluster.nodes[node].get_server()), r#"role="spare""#);
    }
    assert_topology_matches_etcd(&cluster);
    assert_contains(&cluster.reshard("remove-shard 0"), "Shard 0 is removed");

    assert_contains(&cluster.reshard("add-shard"), "Shard 2 is serving");
    assert_eq!(cluster.list_shards(), [1, 2]);
    client.assert_sealed_filters(&keys);
}

#[test]
#[ignore = "needs etcd"]
fn a_change_that_the_cluster_cannot_take_is_refused_before_anything_moves() {
    let (cluster, keys) = start_cluster_with_spares(2, 0);
    let mut client = RoutedClient::connect(&cluster);
    for name in ["a", "b", "c"] {
        client.call(&format!("BF.RESERVE {{{name}}}large 0.001 20000000"));
    }
    let set_memory_limit = |limit: &str| {
        for node in &cluster.nodes {
            node.connect().assert_ok(&format!("CONFIG SET maxmemory {limit}"));
        }
    };
    set_memory_limit("32mb");
    assert_refused(&cluster, "add-shard", "left under 'maxmemory'");
    assert_refused(&cluster, "remove-shard 1", "shard 0 would receive");
    set_memory_limit("1gb");

    // This is the registration of Sepal 0.1.0, which has no version.
    let old_node_key = "/sepal/nodes/127.0.0.1:1";
    let old_node = r#"{"address":"127.0.0.1:1","bus_port":CLOSED,"bus_tls":false,"run":1}"#;
    cluster.etcd.run_etcdctl(&[
        "put",
        old_node_key,
        &old_node.replace("CLOSED", &allocate_port().to_string()),
    ]);
    assert_refused(&cluster, "add-shard", "127.0.0.1:1 runs Sepal 0.1.0");
    cluster.etcd.run_etcdctl(&["del", old_node_key]);

    cluster.reshard("remove-shard 1");
    cluster.reshard("set-mode sentinel");
    assert_refused(&cluster, "add-shard", "set-mode cluster");
    cluster.reshard("set-mode cluster");
    client.assert_sealed_filters(&keys);
}
