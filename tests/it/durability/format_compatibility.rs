//! A data directory in format 1 must return the same results in every later build.

use std::fs;

use sepal::filter::{Filter, Kind};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::assertions::{assert_contains, assert_error_rate_within};
use crate::support::files::{copy_files, create_temp_dir, get_test_path};
use crate::support::filters::FilterKey;
use crate::support::items::generate_items;
use crate::support::process::{RunResult, create_sepal_command, run_command, run_expecting_failure};
use crate::support::server::{Server, create_server_command};

const PROBE_COUNT: usize = 2000;

fn copy_fixture(name: &str) -> TempDir {
    let dir = create_temp_dir();
    copy_files(&get_test_path(name), dir.path());
    dir
}

fn assert_recorded_results(server: &Server) {
    let mut client = server.connect();
    let expected = fs::read_to_string(get_test_path("data/format-1.jsonl")).unwrap();
    let filters: Vec<Value> = expected.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for filter in &filters {
        let name = filter["key"].as_str().unwrap();
        let kind = filter["kind"].as_str().unwrap();
        let key = FilterKey::new(name, if kind.ends_with("cuckoo") { Kind::Cuckoo } else { Kind::Plain });
        client.assert_ok(&format!("SELECT {}", filter["db"]));
        let key_count = filters.iter().filter(|other| other["db"] == filter["db"]).count();
        assert_eq!(client.call("DBSIZE").as_integer(), key_count);

        let [first, end] = [0, 1].map(|index| filter["members"][index].as_u64().unwrap() as usize);
        key.assert_contains_all(&mut client, &generate_items("member-", first..end));
        let stats = client.call(&format!("BF.STATS {name}"));
        assert_eq!(stats.get_field("kind").to_text(), kind);
        for field in ["items", "capacity", "layers", "sealed"] {
            assert_eq!(filter[field], stats.get_field(field).as_integer(), "{field} of {name}");
        }
        // The server-wide flag precedes the snapshot's image, and so marks the unsealed filters that are in it.
        if name.starts_with("image") {
            assert_eq!(
                stats.get_field("possible-loss").as_integer(),
                1 - stats.get_field("sealed").as_integer(),
                "{name}"
            );
        }
        if let Some(count) = filter.get("count") {
            client
                .assert_reply(&format!("{} member-0", key.format_command("COUNT")), &format!(":{count}\r\n"));
        }
        client.assert_reply(&format!("PEXPIRETIME {name}"), &format!(":{}\r\n", filter["expires_at"]));
        let false_positives = key.find_positives(&mut client, &generate_items("probe-", 0..PROBE_COUNT));
        assert_eq!(Value::from(false_positives), filter["false_positives"], "{name}");
    }
    assert_eq!(client.get_info_field("possible_loss_cause"), "no-log");
}

#[test]
fn a_format_1_directory_returns_the_recorded_results() {
    let dir = copy_fixture("data/format-1");
    let server = Server::start(dir.path(), &[]);
    assert_recorded_results(&server);

    // Check again after this build has rewritten the directory.
    server.connect().assert_ok("SAVE");
    server.kill();
    assert_recorded_results(&Server::start(dir.path(), &[]));
}

#[test]
fn a_format_1_chain_keeps_its_layers_and_grows_within_its_rate() {
    const PROBE_COUNT: usize = 100_000;
    let dir = copy_fixture("data/format-1");
    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    let key = FilterKey::new("image-grown", Kind::Plain);
    let members = generate_items("member-", 0..50_000);
    key.add_items(&mut client, &members[250..]);
    server.kill();

    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    key.assert_contains_all(&mut client, &members);
    assert_eq!(key.get_stat(&mut client, "layers"), 5);
    let rate = client.call("BF.STATS image-grown").get_field("error-rate").to_text().parse().unwrap();
    let false_positives = key.find_positives(&mut client, &generate_items("probe-", 0..PROBE_COUNT));
    assert_error_rate_within(rate, false_positives.len(), PROBE_COUNT as u64, "the grown chain");
}

#[test]
fn a_format_2_quotient_layer_has_the_entries_that_its_items_give_today() {
    let file = fs::read(get_test_path("data/quotient-format-2.sepal")).unwrap();
    let filter = Filter::read_from(file.as_slice()).unwrap();
    let members = generate_items("member-", 0..16_000);
    assert!(!filter.contains_many(&members).contains(&false));
    let mut rebuilt = Filter::new(filter.options()).unwrap();
    rebuilt.insert_many(&members).unwrap();
    let [loaded_slice, rebuilt_slice] =
        [&filter, &rebuilt].map(|filter| filter.layers()[1].read_slice(0, usize::MAX).unwrap().bytes);
    assert!(loaded_slice == rebuilt_slice);
}

#[test]
fn a_format_1_log_replays_a_flush_and_unseals_after_a_possible_loss() {
    let dir = copy_fixture("data/format-1-flushed");
    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    client.assert_reply("KEYS *", "*1\r\n$4\r\nkept\r\n");
    client.assert_reply("BF.EXISTS kept a", ":1\r\n");
    client.assert_reply("BF.GUARD kept a", "*1\r\n:-1\r\n");
    assert_eq!(client.get_info_field("possible_loss_cause"), "restored-backup");
}

#[test]
fn a_format_1_cluster_directory_verifies_and_its_snapshot_loads_standalone() {
    let dir = copy_fixture("data/format-1-cluster");
    let RunResult { code, output } = run_command(create_sepal_command().arg("verify").arg(dir.path()));
    assert_eq!((code, output), (Some(0), "No damage found. Filters: 2.\n".into()));
    let message = run_expecting_failure(&mut create_server_command(dir.path(), &[]));
    assert_contains(&message, "cause=lost-replicas");
    assert_contains(&message, "the data directory belongs to a cluster");

    let standalone_dir = create_temp_dir();
    fs::copy(get_test_path("data/format-1-cluster/snapshot"), standalone_dir.path().join("snapshot"))
        .unwrap();
    let server = Server::start(standalone_dir.path(), &[]);
    let mut client = server.connect();
    client.assert_reply("KEYS *", "*1\r\n$6\r\nbefore\r\n");
    client.assert_reply("BF.MEXISTS before a b c", "*3\r\n:1\r\n:1\r\n:0\r\n");
    client.assert_reply("BF.GUARD before c", "*1\r\n:-1\r\n");
    assert_eq!(client.get_info_field("possible_loss_cause"), "restored-backup");
}
