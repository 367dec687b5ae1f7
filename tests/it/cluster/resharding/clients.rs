//! Sepal's tools and the cluster client libraries, while their keys move.

use std::process::Command;

use super::{count_keys_by_shard, start_cluster_with_spares};
use crate::support::assertions::assert_contains;
use crate::support::cli::{CliProcess, create_cli_command_for_url, format_url};
use crate::support::cluster::network::{Direction, Link};
use crate::support::cluster::slots::RoutedClient;
use crate::support::files::get_test_path;
use crate::support::items::generate_items;
use crate::support::server::Server;
use crate::support::wait::wait_until;

/// Identifies the tool's relay, in place of a node's port.
const RELAY_ID: u16 = 1;

#[test]
#[ignore = "needs etcd"]
fn load_and_check_follow_their_key_to_another_shard() {
    let (cluster, keys) = start_cluster_with_spares(2, 0);
    let key = keys.iter().find(|key| cluster.find_key_shard(key) == 1).unwrap();
    let mut client = RoutedClient::connect(&cluster);
    let url = format_url(cluster.nodes[0].port);
    let [early_items, late_items] = ["early-", "late-"].map(|prefix| generate_items(prefix, 0..20_000));
    let [early_lines, late_lines] = [&early_items, &late_items].map(|items| items.join("\n") + "\n");
    let start_tool =
        |name: &str| CliProcess::start(&mut create_cli_command_for_url(&url, &format!("{name} {key}")));

    let mut load = start_tool("load");
    load.write(&early_lines);
    wait_until("the first items", || client.call(&format!("BF.CARD {key}")).as_integer() > 19_000);
    let mut check = start_tool("check");
    check.write("early-0\n");
    check.wait_for_output("early-0\n");

    cluster.reshard("remove-shard 1");
    load.write(&late_lines);
    load.finish().assert_success("Items loaded: 40000.");
    check.write(&late_lines);
    assert_eq!(check.finish().assert_success("Absent: 0."), format!("early-0\n{late_lines}"));
    client.route_to_key(key).assert_contains_all(key, &early_items);
}

#[test]
#[ignore = "needs etcd"]
fn migrate_copies_every_key_from_and_to_a_cluster_whose_slots_move() {
    let (cluster, keys) = start_cluster_with_spares(2, 0);
    let standalone = Server::start_empty(&[]);
    let node_port = cluster.nodes[0].port;
    // Suspends the tool at its first request to `target_port` that contains `command`, and runs `changes` meanwhile.
    let migrate_during = |source_port: u16, target_port: u16, command: &str, changes: &[&str]| {
        let relay_port = cluster.network.start_relay(RELAY_ID, Link::OtherNodes, target_port);
        let breakpoint =
            cluster.network.set_breakpoint(RELAY_ID, Link::OtherNodes, Direction::Request, command);
        let arguments = format!("migrate {}", format_url(source_port));
        let migrate = CliProcess::start(&mut create_cli_command_for_url(&format_url(relay_port), &arguments));
        wait_until("the copy to begin", || breakpoint.is_reached());
        for change in changes {
            cluster.reshard(change);
        }
        drop(breakpoint);
        migrate.finish().assert_success(&format!("Filters copied: {}. Filters left: 0.", keys.len()));
    };

    // Keys that the scan has not reached move to shard 0, and then keys that it has copied move away.
    migrate_during(node_port, standalone.port, "LOADCHUNK", &["remove-shard 1", "add-shard"]);
    cluster.reshard("remove-shard 2");
    cluster.nodes[0].connect().assert_ok("FLUSHALL");
    // The loaded filters move under their temporary keys.
    migrate_during(standalone.port, node_port, "PERSIST", &["add-shard"]);
    RoutedClient::connect(&cluster).assert_sealed_filters(&keys);
    assert_eq!(count_keys_by_shard(&cluster).iter().sum::<usize>(), keys.len());
}

#[test]
#[ignore = "needs etcd, redis-py, node-redis and ioredis"]
fn cluster_clients_get_no_error_and_no_false_negative_while_slots_move() {
    let (cluster, _) = start_cluster_with_spares(2, 1);
    let port = cluster.nodes[0].port.to_string();
    let clients = [("python3", "resharding.py"), ("node", "resharding.js")].map(|(interpreter, script)| {
        CliProcess::start(Command::new(interpreter).arg(get_test_path("clients").join(script)).arg(&port))
    });
    for client in &clients {
        client.wait_for_output("connected\n");
    }
    cluster.reshard("add-shard");
    cluster.reshard("remove-shard 0");
    for client in clients {
        assert_contains(&client.finish().assert_success(""), "verified");
    }
}
