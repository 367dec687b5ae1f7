//! `sepal migrate` with many filters, busy filters, seals and marker keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use sepal::filter::Kind;

use crate::support::assertions::assert_contains;
use crate::support::cli::{format_url, run_migrate};
use crate::support::client::Client;
use crate::support::dumps::dump_filter;
use crate::support::filters::{ALL_KINDS, FilterKey, call_pipelined, has_possible_loss};
use crate::support::items::generate_items;
use crate::support::process::{create_sepal_command, run_expecting_code};
use crate::support::proxy::{encode_bulk, start_proxy, start_proxy_with_writes};
use crate::support::server::start_server_without_log;

const UNSEALED: &str = "*1\r\n:-1\r\n";
const ABSENT: &str = "*1\r\n:0\r\n";

#[track_caller]
fn run_migrate_with_flags(source_port: u16, target_port: u16, flags: &[&str], expected_code: i32) -> String {
    let arguments = ["migrate", &format_url(source_port), "--url", &format_url(target_port)];
    run_expecting_code(create_sepal_command().args(arguments).args(flags), expected_code)
}

/// Starts a proxy that adds a new item to `key` before each request of the first scan that reads cells. Returns its
/// port and the number of items added.
fn start_proxy_with_writer(server_port: u16, key: FilterKey) -> (u16, Arc<AtomicUsize>) {
    let added_count = Arc::new(AtomicUsize::new(0));
    let shared_count = Arc::clone(&added_count);
    let mut writer = Client::connect(server_port);
    let mut scan_count = 0;
    let port = start_proxy(server_port, move |request| {
        scan_count += usize::from(request.starts_with("SELECT"));
        let reads_cells =
            request.ends_with(" NEXT") || (request.contains("SCANDUMP") && !request.ends_with(" 0"));
        if scan_count == 1 && reads_cells {
            key.add_items(&mut writer, &[format!("live-{}", shared_count.fetch_add(1, SeqCst))]);
        }
        None
    });
    (port, added_count)
}

#[test]
fn many_small_filters_are_copied_exactly_from_sepal_and_from_redis() {
    let source = start_server_without_log();
    let mut source_client = source.connect();
    let keys: Vec<_> = (0..1200)
        .map(|index| {
            let key =
                FilterKey::reserve(&mut source_client, &index.to_string(), ALL_KINDS[index % 6], 0.01, 10);
            key.add_items(&mut source_client, &generate_items("member-", 0..1 + index % 50));
            key
        })
        .collect();
    source_client.call("EXPIRE 7 5000");
    let redis_port = start_proxy(source.port, |request| (request == "INFO").then(|| encode_bulk("")));
    for port in [source.port, redis_port] {
        let target = start_server_without_log();
        let mut client = target.connect();
        client.call("BF.ADD 11 existing");
        let output = run_migrate_with_flags(port, target.port, &[], 1);
        assert_contains(&output, "Filters copied: 1199. Filters left: 1.");
        client.assert_reply("DBSIZE", ":1200\r\n");
        client.assert_reply("BF.CARD 11", ":1\r\n");
        client.assert_reply("TTL 8", ":-1\r\n");
        assert!((4000..=5000).contains(&client.call("TTL 7").as_integer()));
        for key in keys.iter().filter(|key| key.name != "11") {
            assert!(dump_filter(&mut client, key) == dump_filter(&mut source_client, key), "{key:?}");
        }
    }
}

#[test]
fn a_filter_that_changes_during_every_dump_is_streamed_with_its_seal_or_mark() {
    let source = start_server_without_log();
    let target = start_server_without_log();
    let mut source_client = source.connect();
    let mut target_client = target.connect();
    let kinds = [Kind::Classic, Kind::Counting, Kind::Deletable, Kind::Cuckoo, Kind::ClassicCuckoo];
    for (kind, is_sealed) in kinds.into_iter().zip([true, false, false, true, true]) {
        source_client.assert_ok("FLUSHALL");
        let key = if kind == Kind::ClassicCuckoo {
            source_client.assert_ok("CF.RESERVE f 2000000 CLASSIC");
            FilterKey::new("f", Kind::Cuckoo)
        } else {
            FilterKey::reserve(&mut source_client, "f", kind, 1e-6, 400_000)
        };
        key.add_items(&mut source_client, &generate_items("old-", 0..1000));
        source_client.assert_ok(if is_sealed { "BF.SEAL f" } else { "BF.UNSEAL f POSSIBLE-LOSS" });
        let (port, added_count) = start_proxy_with_writer(source.port, key.clone());
        assert_contains(&run_migrate(port, target.port, 0), "Filters copied: 1.");

        key.assert_contains_all(&mut target_client, &generate_items("live-", 0..added_count.load(SeqCst)));
        assert!(dump_filter(&mut target_client, &key) == dump_filter(&mut source_client, &key), "{kind:?}");
        target_client.assert_reply("BF.GUARD f absent", if is_sealed { ABSENT } else { UNSEALED });
        assert_eq!(has_possible_loss(&mut target_client, "f"), !is_sealed);
        target_client.assert_reply("TTL f", ":-1\r\n");
        target_client.assert_reply("DBSIZE", ":1\r\n");
    }
}

#[test]
fn a_busy_filter_is_left_if_the_target_cannot_load_a_stream() {
    let source = start_server_without_log();
    let target = start_server_without_log();
    let key = FilterKey::reserve(&mut source.connect(), "f", Kind::Counting, 1e-6, 1000);
    let target_port = start_proxy(target.port, |request| {
        request.starts_with("BF.LOADSYNC").then(|| b"-ERR unknown command 'BF.LOADSYNC'\r\n".to_vec())
    });
    let output = run_migrate(start_proxy_with_writer(source.port, key).0, target_port, 1);
    assert_contains(&output, "it changed during each of 5 attempts");
    target.connect().assert_reply("DBSIZE", ":0\r\n");
}

#[test]
fn a_copy_is_sealed_only_if_its_filter_is_sealed_and_unchanged_at_the_end() {
    let source = start_server_without_log();
    let target = start_server_without_log();
    // The second `SELECT` begins the second scan, and the next two begin the checks that follow the sealing.
    for (kind, skip_count) in ALL_KINDS.into_iter().flat_map(|kind| [(kind, 1), (kind, 2), (kind, 3)]) {
        let mut client = source.connect();
        client.assert_ok("FLUSHALL");
        let [added, ..] = ["added", "unsealed", "deleted", "unchanged"].map(|name| {
            let key = FilterKey::reserve(&mut client, name, kind, 1e-6, 100);
            client.assert_ok(&format!("BF.SEAL {name}"));
            key
        });
        client.call("BF.ADD never-sealed a");
        let writes = [&format!("{} new", added.format_command("ADD")), "BF.UNSEAL unsealed", "DEL deleted"];
        let port = start_proxy_with_writes(source.port, "SELECT", skip_count, &writes);
        assert_contains(&run_migrate(port, target.port, 1), "during the run: 2.");

        let mut client = target.connect();
        for name in ["added", "unsealed", "deleted", "never-sealed"] {
            client.assert_reply(&format!("BF.GUARD {name} new"), UNSEALED);
        }
        client.assert_reply("BF.GUARD unchanged new", ABSENT);
    }
}

#[test]
fn selected_string_keys_are_copied_after_the_filters() {
    let source = start_server_without_log();
    let target = start_server_without_log();
    let mut client = source.connect();
    for command in ["SET app:ready yes", "SET app:version 7 EX 5000", "SET other 1"] {
        client.assert_ok(command);
    }
    call_pipelined(
        &mut client,
        "BF.INSERT",
        &(0..50).map(|index| format!("app:{index} ITEMS a")).collect::<Vec<_>>(),
    );
    let mut target_client = target.connect();
    let output = run_migrate(source.port, target.port, 0);
    assert_contains(&output, "String keys among the other keys: 3. To copy those of up to 4 KiB");
    target_client.assert_reply("DBSIZE", ":50\r\n");
    target_client.assert_ok("FLUSHALL");

    let mut observer = target.connect();
    let target_port = start_proxy(target.port, move |request| {
        assert!(!request.starts_with("SET") || observer.call("KEYS app:[0-9]*").to_array().len() == 50);
        None
    });
    let output = run_migrate_with_flags(source.port, target_port, &["--match", "app:*"], 0);
    assert_contains(&output, "String keys copied: 2. String keys left: 0.");
    target_client.assert_reply("MGET app:ready app:version other", "*3\r\n$3\r\nyes\r\n$1\r\n7\r\n$-1\r\n");
    target_client.assert_reply("TTL app:ready", ":-1\r\n");
    assert!((4000..=5000).contains(&target_client.call("TTL app:version").as_integer()));

    client.assert_ok("SET app:ready no");
    let output = run_migrate_with_flags(source.port, target.port, &["--match", "app:ready"], 1);
    assert_contains(&output, "left \"app:ready\" in database 0: the target has this key");
    run_migrate_with_flags(source.port, target.port, &["--match", "app:ready", "--replace"], 0);
    target_client.assert_reply("GET app:ready", "$2\r\nno\r\n");
}

#[test]
fn a_string_key_is_not_copied_if_it_or_a_filter_changes() {
    let source = start_server_without_log();
    let target = start_server_without_log();
    source.connect().call("BF.ADD f a");
    source.connect().assert_ok("SET version 1");
    for (write, expected) in [("BF.ADD f b", "left \"version\""), ("INCR version", "changed \"version\"")] {
        let port = start_proxy_with_writes(source.port, "SELECT", 1, &[write]);
        assert_contains(
            &run_migrate_with_flags(port, target.port, &["--match", "*", "--replace"], 1),
            expected,
        );
        target.connect().assert_reply("EXISTS version", ":0\r\n");
    }
}

#[test]
fn long_strings_and_high_databases_without_filters_do_not_fail_the_run() {
    let source = start_server_without_log();
    let target = start_server_without_log();
    source.connect().assert_ok("SET string 1");
    let start_redis_proxy = || {
        start_proxy(source.port, |request| match request {
            "INFO" => Some(encode_bulk("db0:keys=1\r\ndb20:keys=1\r\n")),
            "SELECT 20" => Some(b"+OK\r\n".to_vec()),
            "GETRANGE string 0 4096" => Some(encode_bulk([b'x'; 4097])),
            _ => None,
        })
    };
    let output = run_migrate_with_flags(start_redis_proxy(), target.port, &["--match", "*"], 0);
    assert_contains(&output, "left \"string\" in database 0: its string is longer than 4096 bytes");
    assert_contains(&output, "left \"string\" in database 20: its type is string");

    source.connect().call("BF.ADD f a");
    let output = run_migrate(start_redis_proxy(), target.port, 1);
    assert_contains(&output, "left \"f\" in database 20: the target cannot select this database");
    target.connect().assert_reply("KEYS *", "*1\r\n$1\r\nf\r\n");
}

#[test]
fn a_filter_with_more_than_256_layers_is_copied() {
    let source = start_server_without_log();
    let target = start_server_without_log();
    let mut client = source.connect();
    client.assert_ok("BF.RESERVE f 0.01 50 EXPANSION 1 CLASSIC");
    let key = FilterKey::new("f", Kind::Classic);
    key.add_items(&mut client, &generate_items("member-", 0..15_000));
    assert!(key.get_stat(&mut client, "layers") > 256);
    run_migrate_with_flags(source.port, target.port, &[], 0);
    assert!(dump_filter(&mut target.connect(), &key) == dump_filter(&mut client, &key), "the dumps differ");
}
