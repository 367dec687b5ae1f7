//! `sepal cluster set-mode`, and the mode's survival of a loss of etcd's data.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use super::replica_set::{ReplicaSet, to_texts};
use crate::support::assertions::assert_contains;
use crate::support::client::Client;
use crate::support::cluster::network::Link;
use crate::support::cluster::operations::create_sealed_filter;
use crate::support::cluster::slots::{RoutedClient, generate_spread_keys};
use crate::support::items::generate_items;
use crate::support::threads::StopOnDrop;
use crate::support::wait::{wait_for, wait_until};

#[test]
#[ignore = "needs etcd"]
fn a_conversion_keeps_filters_and_seals_and_can_be_reversed() {
    let mut set = ReplicaSet::new(1, "");
    let primary = set.cluster.wait_for_primary(0, None);
    let mut client = set.connect(primary);
    let members = create_sealed_filter(&mut client, "sealed");
    let mut other_database_client = set.connect(primary);
    other_database_client.assert_ok("SELECT 1");
    other_database_client.assert_reply("BF.ADD other x", ":1\r\n");

    assert_contains(&set.run_admin("set-mode cluster", 1), "keys outside database 0");
    other_database_client.assert_reply("MOVE other 0", ":1\r\n");
    set.run_admin("set-mode cluster", 0);
    set.run_admin("set-mode cluster", 0);
    for node in 0..2 {
        assert_eq!(set.connect(node).get_info_field("cluster_enabled"), "1");
    }
    for command in ["BF.ADD other y", "BF.EXISTS other x", "DBSIZE"] {
        other_database_client.assert_error(command, "not allowed in cluster mode");
    }
    client.assert_error("EXISTS sealed other", "CROSSSLOT");
    set.connect(1 - primary).assert_error("BF.EXISTS other x", "MOVED");
    client.assert_contains_all("sealed", &members);
    client.assert_reply("BF.GUARD sealed absent", "*1\r\n:0\r\n");
    // Applications that still use a Sentinel client can reconnect.
    let address = set.connect_to_sentinel(0).call("SENTINEL GET-MASTER-ADDR-BY-NAME shop");
    assert_eq!(to_texts(&address), ["127.0.0.1", &set.format_port(primary)]);

    assert_contains(&set.run_admin("set-mode sentinel", 0), "under the name shop");
    other_database_client.assert_reply("BF.ADD other y", ":1\r\n");
    client.assert_reply("EXISTS sealed other", ":2\r\n");
    assert_contains(&set.run_admin("set-mode sentinel --name store", 0), "under the name store");

    for node in &set.cluster.nodes {
        let path = node.dir.path().join("cluster.json");
        wait_until("the name to be saved", || {
            std::fs::read_to_string(&path).is_ok_and(|text| text.contains("store"))
        });
    }
    set.cluster.etcd.wipe();
    assert_contains(&set.run_admin("recover", 0), "under the name store");
    other_database_client.assert_reply("BF.EXISTS other y", ":1\r\n");
}

#[test]
#[ignore = "needs etcd"]
fn restoring_a_sentinel_mode_backup_of_etcd_keeps_added_shards_in_cluster_mode() {
    let mut set = ReplicaSet::new(0, "");
    let keys = generate_spread_keys(20);
    RoutedClient::connect(&set.cluster).create_sealed_filters(&keys);
    set.cluster.etcd.save_snapshot();
    set.run_admin("set-mode cluster", 0);
    let spare = set.add_node("");
    set.cluster.wait_for_spare(spare);
    set.run_admin("add-shard", 0);
    let expected_slots = set.cluster.read_record("cluster")["slots"].clone();

    set.cluster.etcd.restore_snapshot();
    let config = wait_for("the slot map to be published again", || {
        Some(set.cluster.read_record("cluster")).filter(|config| config["slots"] == expected_slots)
    });
    assert_eq!(config.get("mode"), None, "only Sentinel mode is stored in the config");
    set.run_admin("recover", 0);
    RoutedClient::connect(&set.cluster).assert_sealed_filters(&keys);
}

/// Adds and deletes a key until that fails or `should_stop` is set. Returns whether the key remains.
fn toggle_key(client: &mut Client, should_stop: &AtomicBool) -> bool {
    while !should_stop.load(Relaxed) && !client.call("BF.ADD racing x").has_error() {
        if client.call("DEL racing").has_error() {
            return true;
        }
    }
    false
}

#[test]
#[ignore = "needs etcd"]
fn a_conversion_never_hides_a_concurrent_write_to_another_database() {
    const CONVERSION_COUNT: usize = 5;
    let set = ReplicaSet::new(0, "");
    for _ in 0..CONVERSION_COUNT {
        let should_stop = AtomicBool::new(false);
        let mut writer = set.connect(0);
        writer.assert_ok("SELECT 1");
        let is_key_stranded = thread::scope(|scope| {
            let stop_guard = StopOnDrop(&should_stop);
            let writer_thread = scope.spawn(|| toggle_key(&mut writer, &should_stop));
            wait_for("a conversion to succeed", || {
                set.cluster.run_admin("set-mode cluster").code.filter(|&code| code == 0)
            });
            drop(stop_guard);
            writer_thread.join().unwrap()
        });
        assert!(!is_key_stranded);
        assert_eq!(set.connect(0).call("INFO keyspace").to_text().trim(), "# Keyspace");
        set.run_admin("set-mode sentinel", 0);
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_replica_that_missed_a_conversion_gives_no_false_negative_for_moved_keys() {
    let mut set = ReplicaSet::new(1, "");
    let primary = set.cluster.wait_for_primary(0, None);
    let replica = 1 - primary;
    set.cluster.network.partition(set.cluster.nodes[replica].port, Link::Etcd);
    let keys = generate_items("key-", 0..20);
    let mut client = set.connect(primary);
    for key in &keys {
        client.assert_reply(&format!("BF.ADD {key} x"), ":1\r\n");
    }
    for _ in 0..2 {
        set.add_node("");
    }
    assert_contains(&set.run_admin("add-shard", 1), "set-mode cluster");
    set.run_admin("set-mode cluster", 0);
    set.run_admin("add-shard", 0);

    assert_eq!(set.connect(replica).get_info_field("cluster_enabled"), "0");
    for key in &keys {
        set.connect(replica).assert_error(&format!("BF.EXISTS {key} x"), "MASTERDOWN");
    }
    assert_contains(
        &Client::connect(set.sentinel_ports[primary]).receive().to_error(),
        "not in Sentinel mode",
    );
    assert_contains(&set.run_admin("set-mode sentinel", 1), "has one shard");

    // The shard that remains need not be the first one.
    set.cluster.network.heal();
    set.run_admin("remove-shard 0", 0);
    set.run_admin("set-mode sentinel", 0);
    let primary = set.cluster.wait_for_primary(1, None);
    let address = set.connect_to_sentinel(primary).call("SENTINEL GET-MASTER-ADDR-BY-NAME shop");
    assert_eq!(to_texts(&address), ["127.0.0.1", &set.format_port(primary)]);
    assert_eq!(set.connect(primary).call(&format!("EXISTS {}", keys.join(" "))).as_integer(), keys.len());
}
