//! `sepal migrate --follow`, against a mock of a Redis primary with RedisBloom.

use std::fs;
use std::time::UNIX_EPOCH;

use rustix::process::Signal;
use sepal::filter::Kind;

use crate::support::assertions::assert_contains;
use crate::support::cli::format_url;
use crate::support::client::Client;
use crate::support::dumps::dump_filter;
use crate::support::files::{create_temp_dir, get_test_path};
use crate::support::filters::FilterKey;
use crate::support::follower::{interrupt_follower, spawn_follower, start_follower};
use crate::support::items::generate_items;
use crate::support::mock_primary::MockPrimary;
use crate::support::process::create_sepal_command;
use crate::support::rdb::{build_file_with_small_filters, count_keys};
use crate::support::resp::{Reply, encode_command};
use crate::support::server::{Server, start_server_without_log};
use crate::support::wait::wait_for;

const RECORDED_SETTINGS: [&str; 6] =
    ["bf-initial-size", "30", "cf-initial-size", "64", "cf-bucket-size", "4"];
/// A time in the year 2100.
const DISTANT_EXPIRY_MS: u64 = 4_102_444_800_000;

fn read_recording(name: &str) -> Vec<u8> {
    fs::read(get_test_path(&format!("data/replication/{name}"))).unwrap()
}

fn assert_same_key(expected: &mut Client, actual: &mut Client, key: &str) {
    let mut read_both = |command: &str| {
        let reply = expected.call(&format!("{command} {key}"));
        assert_eq!(actual.call(&format!("{command} {key}")), reply, "{command} {key}");
        reply
    };
    read_both("PEXPIRETIME");
    let kind = match read_both("TYPE").as_bytes() {
        b"string" => return drop(read_both("GET")),
        b"MBbloomCF" => Kind::ClassicCuckoo,
        _ => Kind::Classic,
    };
    let key = FilterKey::new(key, kind);
    assert_eq!(dump_filter(actual, &key), dump_filter(expected, &key), "{key:?}");
}

#[test]
fn a_recorded_stream_gives_the_bytes_of_redisbloom_despite_broken_links() {
    let source =
        MockPrimary::start(read_recording("snapshot.rdb"), &read_recording("final.rdb"), &RECORDED_SETTINGS);
    let target = start_server_without_log();
    // The mock's lookups see only the final data, so all of the stream must exist before the follower reads a key.
    source.append_to_stream(&read_recording("stream.resp"));
    source.limit_link_bytes(20_001);
    let follower = start_follower(source.port, target.port, "--match *");
    let result = interrupt_follower(follower);
    result.assert_success("With another item count on the target: 0. Missing or incomplete: 0.");
    assert_contains(&result.stderr, "Reconnected");

    assert_eq!(count_keys(&target), count_keys(&source.data));
    assert!(count_keys(&target) > 30);
    let mut expected = source.data.connect();
    let mut actual = target.connect();
    for db in 0..16 {
        expected.assert_ok(&format!("SELECT {db}"));
        actual.assert_ok(&format!("SELECT {db}"));
        for key in expected.call("KEYS *").to_array().iter().map(Reply::to_text) {
            assert_same_key(&mut expected, &mut actual, &key);
        }
    }
}

#[test]
fn a_transaction_is_applied_only_when_it_is_complete() {
    let source = MockPrimary::start_empty();
    let target = start_server_without_log();
    let _follower = start_follower(source.port, target.port, "");
    let mut client = target.connect();
    source.append_to_stream(&["BF.ADD before a", "MULTI", "BF.ADD f a"].map(encode_command).concat());
    wait_for("the first add", || (client.call("EXISTS before").as_integer() == 1).then_some(()));
    client.assert_reply("EXISTS f", ":0\r\n");
    source.append_to_stream(&["SELECT 1", "CF.ADD g a", "EXEC"].map(encode_command).concat());
    source.wait_for_acknowledgement();
    client.assert_reply("BF.EXISTS f a", ":1\r\n");
    client.assert_ok("SELECT 1");
    client.assert_reply("CF.EXISTS g a", ":1\r\n");
    assert!(client.get_info_field("cmdstat_exec").starts_with("calls=1,"));
}

#[test]
fn the_targets_own_writes_are_kept() {
    let source = MockPrimary::start_empty();
    let target = start_server_without_log();
    let follower = start_follower(source.port, target.port, "");
    let mut client = target.connect();
    for command in ["BF.ADD own a", "BF.ADD shared a", "CF.ADD cuckoo a"] {
        client.assert_reply(command, ":1\r\n");
    }
    source.write_and_wait(&["BF.ADD flushed a", "SET own text", "DEL own", "FLUSHALL", "BF.ADD shared b"]);
    // This cuckoo filter has Sepal's layout, where the source's delete could remove another item.
    source.write_and_wait(&["CF.ADD cuckoo b", "CF.DEL cuckoo a"]);
    let result = interrupt_follower(follower);
    result.assert_success("The source is no longer being written");
    assert_contains(&result.stderr, "\"cuckoo\" in database 0 already has another layout");
    client.assert_reply("EXISTS flushed", ":0\r\n");
    client.assert_reply("BF.EXISTS own a", ":1\r\n");
    client.assert_reply("BF.MEXISTS shared a b", "*2\r\n:1\r\n:1\r\n");
    client.assert_reply("CF.MEXISTS cuckoo a b", "*2\r\n:1\r\n:1\r\n");
}

#[test]
fn a_key_expires_only_when_neither_side_keeps_it() {
    let source = MockPrimary::start_empty();
    let target = start_server_without_log();
    let follower = start_follower(source.port, target.port, "");
    let mut client = target.connect();
    // The follower lags here: it sees each expiry time after that time has passed.
    let past_ms = UNIX_EPOCH.elapsed().unwrap().as_millis() - 1000;
    for key in ["late", "expired", "refreshed", "persisted"] {
        source.append_to_stream(&encode_command(&format!("BF.ADD {key} a")));
        source.append_to_stream(&encode_command(&format!("PEXPIREAT {key} {past_ms}")));
    }
    source.wait_for_acknowledgement();
    client.assert_reply("EXPIRE refreshed 1000 XX", ":1\r\n");
    client.assert_reply("PERSIST persisted", ":1\r\n");
    source
        .write_and_wait(&[&format!("PEXPIREAT late {DISTANT_EXPIRY_MS}"), "DEL expired refreshed persisted"]);
    interrupt_follower(follower).assert_success("");
    client.assert_reply("EXISTS expired", ":0\r\n");
    client.assert_reply("EXISTS refreshed persisted", ":2\r\n");
    client.assert_reply("BF.EXISTS late a", ":1\r\n");
    client.assert_reply("PEXPIRETIME late", &format!(":{DISTANT_EXPIRY_MS}\r\n"));
}

#[test]
fn a_delete_after_addnx_removes_none_of_the_targets_own_items() {
    let source = MockPrimary::start_empty();
    let target = start_server_without_log();
    let _follower = start_follower(source.port, target.port, "");
    source.write_and_wait(&["CF.RESERVE c 2000"]);
    let key = FilterKey::new("c", Kind::ClassicCuckoo);
    let mut client = target.connect();
    let own_items = generate_items("own", 0..1000);
    client.call(&format!("CF.INSERT c ITEMS {}", own_items.join(" ")));
    let source_items = generate_items("source", 0..1000);
    let commands =
        source_items.iter().flat_map(|item| [format!("CF.ADDNX c {item}"), format!("CF.DEL c {item}")]);
    source.write_and_wait(&commands.collect::<Vec<_>>().iter().map(String::as_str).collect::<Vec<_>>());
    key.assert_contains_all(&mut client, &own_items);
}

#[test]
fn neither_an_eviction_nor_a_swap_takes_a_filter_from_the_targets_clients() {
    let source = MockPrimary::start_empty();
    let target = start_server_without_log();
    let follower = start_follower(source.port, target.port, "");
    source.write_and_wait(&["BF.ADD evicted a", "BF.ADD f a"]);
    source.evict_key("evicted");
    source.write(&["SWAPDB 0 1"]);
    follower.wait_for_exit().assert_failure("the source swapped database 0");
    target.connect().assert_reply("BF.EXISTS evicted a", ":1\r\n");
}

#[test]
fn a_filter_that_is_renamed_into_the_selection_is_read_from_the_source() {
    let source = MockPrimary::start_empty();
    let target = start_server_without_log();
    let follower = start_follower(source.port, target.port, "--match live*");
    source.write_and_wait(&[
        "BF.ADD live old",
        "BF.ADD next a",
        "RENAME next live",
        "BF.ADD live b",
        "BF.ADD other a",
    ]);
    target.connect().assert_reply("BF.MEXISTS live old a b", "*3\r\n:0\r\n:1\r\n:1\r\n");
    interrupt_follower(follower).assert_success("Filters checked: 1.");
    assert_eq!(count_keys(&target), 1);
}

#[test]
fn a_second_snapshot_is_refused_and_the_target_is_left_intact() {
    let source = MockPrimary::start_empty();
    let target = start_server_without_log();
    let follower = start_follower(source.port, target.port, "");
    source.write_and_wait(&["BF.ADD f a", &format!("PEXPIREAT f {DISTANT_EXPIRY_MS}")]);
    let mut client = target.connect();
    client.assert_reply("BF.ADD f own", ":1\r\n");
    source.set_sync_reply("+FULLRESYNC other 9000");
    source.drop_link();
    follower.wait_for_exit().assert_failure("a second snapshot would overwrite the target's own writes");
    client.assert_reply("BF.MEXISTS f a own", "*2\r\n:1\r\n:1\r\n");
    client.assert_reply("PEXPIRETIME f", &format!(":{DISTANT_EXPIRY_MS}\r\n"));
}

#[test]
fn an_add_that_only_the_target_rejects_ends_the_run() {
    let source = MockPrimary::start_empty();
    let target = start_server_without_log();
    let follower = start_follower(source.port, target.port, "");
    source.write_and_wait(&["BF.RESERVE full 0.001 2 NONSCALING", "BF.MADD full a b c"]);
    source.write_and_wait(&["BF.RESERVE f 0.001 2 NONSCALING", "BF.ADD f a"]);
    target.connect().assert_reply("BF.ADD f own", ":1\r\n");
    source.write(&["BF.ADD f b", "RENAME f renamed"]);
    let expected = "rejected a write to \"renamed\" in database 0: ERR non scaling filter is full";
    follower.wait_for_exit().assert_failure(expected);
}

#[test]
fn a_target_without_memory_ends_the_run() {
    let source = MockPrimary::start_empty();
    let target = Server::start_empty(&["--maxmemory", "64mb"]);
    let follower = start_follower(source.port, target.port, "");
    source.append_to_stream(&encode_command("BF.RESERVE f 0.01 1000000000"));
    follower.wait_for_exit().assert_failure("the target rejected a write to \"f\" in database 0");
}

#[test]
fn no_add_is_lost_when_the_target_restarts() {
    let source = MockPrimary::start_empty();
    let dir = create_temp_dir();
    let target = Server::start(dir.path(), &[]);
    let port = target.port;
    let follower = start_follower(source.port, port, "");
    let items = generate_items("item", 0..200);
    source.write_and_wait(&[&format!("BF.MADD f {}", items[..100].join(" "))]);
    target.kill();
    source.write(&[&format!("BF.MADD f {}", items[100..].join(" "))]);
    follower.wait_for_message("Retrying");
    let mut command = create_sepal_command();
    command.args(["--port", &port.to_string(), "--dir"]).arg(dir.path());
    let target = Server::spawn(&mut command).wait_until_loaded();
    interrupt_follower(follower).assert_success("Filters checked: 1.");
    target.connect().assert_contains_all("f", &items);
}

#[test]
fn the_check_reports_a_source_that_is_still_written_and_a_missing_filter() {
    let source = MockPrimary::start_empty();
    let target = start_server_without_log();
    let mut follower = start_follower(source.port, target.port, "");
    source.data.connect().assert_reply("BF.ADD unreplicated a", ":1\r\n");
    follower.send_signal(Signal::INT);
    wait_for("the follower to exit", || {
        source.write(&["BF.ADD f a"]);
        follower.child.try_wait().unwrap()
    });
    let output = follower.wait_for_exit().assert_failure("The source is still being written");
    assert_contains(&output, "differs \"unreplicated\" in database 0");
}

#[test]
fn a_run_that_cannot_succeed_changes_nothing() {
    let snapshot = build_file_with_small_filters(3);
    let source = MockPrimary::start(snapshot.clone(), &snapshot, &[]);
    let target = start_server_without_log();
    let run_follower = |url: &str| spawn_follower(url, target.port, "").wait_for_exit();
    target.connect().assert_reply("BF.ADD f2 own", ":1\r\n");
    run_follower(&format_url(source.port)).assert_failure("already has \"f2\" in database 0");
    source.set_sync_reply("-ERR unknown command 'PSYNC'");
    run_follower(&format_url(source.port)).assert_failure("run migrate without --follow");
    run_follower(&format_url(source.data.port)).assert_failure("--follow needs Redis as its source");
    run_follower("dump.rdb").assert_failure("--follow needs the URL of a server");
    assert_eq!(count_keys(&target), 1);

    let damaged = MockPrimary::start(snapshot[..snapshot.len() - 9].into(), &snapshot, &[]);
    run_follower(&format_url(damaged.port)).assert_failure("truncated");
    assert_eq!(count_keys(&target), 1);
}
