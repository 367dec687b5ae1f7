//! `sepal migrate` between two servers.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

use crate::support::assertions::assert_contains;
use crate::support::dumps::dump_bloom_filter;
use crate::support::items::generate_items;
use crate::support::mock_server::{create_mock_script, start_mock_server};
use crate::support::process::{RunResult, create_sepal_command, run_command};
use crate::support::server::Server;
use crate::support::wait::wait_until;

fn format_server_url(server: &Server, credentials: &str) -> String {
    format!("redis://{credentials}127.0.0.1:{}", server.port)
}

fn run_migrate_between(source: &str, target: &str, flags: &[&str]) -> RunResult {
    run_command(create_sepal_command().args(["migrate", source, "--url", target]).args(flags))
}

#[track_caller]
fn assert_result(RunResult { code, output }: RunResult, expected_code: i32, expected_text: &str) {
    assert_eq!(code, Some(expected_code), "{output}");
    assert_contains(&output, expected_text);
}

#[test]
fn filters_are_copied_completely_with_their_database_and_expiry() {
    let source = Server::start_empty(&[]);
    let target = Server::start_empty(&[]);
    let mut source_client = source.connect();
    let mut target_client = target.connect();
    let filters =
        [(0, "100"), (3, "100 CLASSIC"), (7, "2000000 SEED pepper"), (15, "5000 NONSCALING EX 5000")];
    for (db, options) in filters {
        source_client.assert_ok(&format!("SELECT {db}"));
        source_client.assert_ok(&format!("BF.RESERVE f 0.01 {options}"));
        source_client.add_items("f", &generate_items("member-", 0..1000));
    }
    source_client.assert_ok("SELECT 1");
    source_client.call_bytes(&[b"BF.ADD", b"\xff\r\n\0", b"a"]);

    assert_result(
        run_migrate_between(&format_server_url(&source, ""), &format_server_url(&target, ""), &[]),
        0,
        "Filters copied: 5.",
    );
    for (db, options) in filters {
        source_client.assert_ok(&format!("SELECT {db}"));
        target_client.assert_ok(&format!("SELECT {db}"));
        assert!(
            dump_bloom_filter(&mut target_client, "f") == dump_bloom_filter(&mut source_client, "f"),
            "{options}"
        );
        target_client.assert_reply("KEYS *", "*1\r\n$1\r\nf\r\n");
        if options.contains("EX") {
            let [before, after] = [&mut source_client, &mut target_client]
                .map(|client| client.call("PEXPIRETIME f").as_integer());
            assert!(before.abs_diff(after) < 5000, "{before} became {after}");
        } else {
            target_client.assert_reply("TTL f", ":-1\r\n");
        }
    }
    target_client.assert_ok("SELECT 1");
    assert_eq!(target_client.call_bytes(&[b"BF.EXISTS", b"\xff\r\n\0", b"a"]).as_integer(), 1);
}

#[test]
fn existing_keys_are_overwritten_only_with_replace() {
    let source = Server::start_empty(&[]);
    let target = Server::start_empty(&[]);
    let mut target_client = target.connect();
    source.connect().call("BF.ADD f new");
    target_client.call("BF.INSERT f EX 5000 ITEMS old");

    assert_result(
        run_migrate_between(&format_server_url(&source, ""), &format_server_url(&target, ""), &[]),
        1,
        "left \"f\" in database 0",
    );
    target_client.assert_reply("BF.MEXISTS f old new", "*2\r\n:1\r\n:0\r\n");
    assert_result(
        run_migrate_between(&format_server_url(&source, ""), &format_server_url(&target, ""), &["--replace"]),
        0,
        "Filters copied: 1.",
    );
    target_client.assert_reply("BF.MEXISTS f old new", "*2\r\n:0\r\n:1\r\n");
    target_client.assert_reply("TTL f", ":-1\r\n");
    target_client.assert_reply("DBSIZE", ":1\r\n");
}

#[test]
fn match_selects_the_keys_that_are_copied_and_verified() {
    let source = Server::start_empty(&[]);
    let target = Server::start_empty(&[]);
    source.connect().call("BF.ADD user:1 a");
    source.connect().call("BF.ADD order:1 a");
    assert_result(
        run_migrate_between(
            &format_server_url(&source, ""),
            &format_server_url(&target, ""),
            &["--match", "user:*"],
        ),
        0,
        "Filters copied: 1. Filters left: 0.",
    );
    target.connect().assert_reply("KEYS *", "*1\r\n$6\r\nuser:1\r\n");
}

#[test]
fn an_invalid_url_changes_nothing() {
    let source = Server::start_empty(&[]);
    let target = Server::start_empty(&[]);
    let source_url = format_server_url(&source, "");
    let target_url = format_server_url(&target, "");
    let mut client = source.connect();
    client.call("BF.ADD f a");
    client.assert_ok("BF.SEAL f");
    assert_result(
        run_migrate_between(&source_url, &format!("{target_url}/5"), &["--replace"]),
        1,
        "must name no database",
    );
    assert_result(
        run_migrate_between(&format!("{source_url}/5"), &target_url, &[]),
        1,
        "must name no database",
    );
    target.connect().assert_reply("DBSIZE", ":0\r\n");
    assert_result(run_migrate_between(&source_url, &source_url, &["--replace"]), 1, "the source itself");
    client.assert_reply("BF.GUARD f a", "*1\r\n:1\r\n");
    client.assert_reply("DBSIZE", ":1\r\n");
    for arguments in [["migrate", &source_url], ["load", "f"]] {
        let RunResult { code, output } =
            run_command(create_sepal_command().args(arguments).arg(format_server_url(&target, ":sesame@")));
        assert!(code == Some(1) && output.contains("redis://...") && !output.contains("sesame"), "{output}");
    }
}

#[test]
fn passwords_come_from_the_urls_and_are_never_printed() {
    let source = Server::start_with_password("s@me");
    let target = Server::start_with_password("other");
    let mut source_client = source.connect();
    source_client.assert_ok("AUTH s@me");
    source_client.call("BF.ADD f a");
    let target_url = format_server_url(&target, "default:other@");
    for credentials in ["", ":mistaken@"] {
        let RunResult { code, output } =
            run_migrate_between(&format_server_url(&source, credentials), &target_url, &[]);
        assert!(code == Some(1) && !output.contains("mistaken"), "{output}");
    }
    assert_result(
        run_migrate_between(&format_server_url(&source, ":s%40me@"), &target_url, &[]),
        0,
        "Filters copied: 1.",
    );
}

#[test]
fn a_filter_that_does_not_fit_is_reported_and_the_rest_are_copied() {
    let source = Server::start_empty(&[]);
    let target = Server::start_empty(&["--maxmemory", "4mb"]);
    source.connect().assert_ok("BF.RESERVE large 0.01 10000000");
    source.connect().call("BF.ADD f a");
    assert_result(
        run_migrate_between(&format_server_url(&source, ""), &format_server_url(&target, ""), &[]),
        1,
        "maxmemory",
    );
    target.connect().assert_reply("KEYS *", "*1\r\n$1\r\nf\r\n");
}

#[test]
fn a_changing_filter_is_copied_exactly_or_reported() {
    const MAX_ADDS: usize = 200_000;
    let source = Server::start_empty(&[]);
    let target = Server::start_empty(&[]);
    let mut source_client = source.connect();
    let mut target_client = target.connect();
    // The error rate is so low that the item count identifies the items in the filter.
    source_client.assert_ok("BF.RESERVE f 1e-15 500000");
    let added_count = AtomicUsize::new(0);
    let should_stop = AtomicBool::new(false);
    let result = thread::scope(|scope| {
        scope.spawn(|| {
            while !should_stop.load(SeqCst) && added_count.load(SeqCst) < MAX_ADDS {
                source_client
                    .assert_reply(&format!("BF.ADD f {}", added_count.fetch_add(1, SeqCst)), ":1\r\n");
            }
        });
        wait_until("the writer to start", || added_count.load(SeqCst) > 100);
        let result =
            run_migrate_between(&format_server_url(&source, ""), &format_server_url(&target, ""), &[]);
        should_stop.store(true, SeqCst);
        result
    });
    target_client.assert_contains_all("f", &generate_items("", 0..100));
    target_client.assert_reply("DBSIZE", ":1\r\n");
    // The writer may not have been scheduled between the copy and its verification.
    if result.code == Some(0) {
        let item_count = target_client.get_cardinality("f");
        assert_eq!(
            target_client.find_positives("f", &generate_items("", 0..added_count.load(SeqCst))),
            (0..item_count).collect::<Vec<_>>()
        );
    } else {
        assert_result(result, 1, "changed \"f\" in database 0");
    }
    assert_result(
        run_migrate_between(&format_server_url(&source, ""), &format_server_url(&target, ""), &["--replace"]),
        0,
        "Filters copied: 1.",
    );
    assert!(
        dump_bloom_filter(&mut target_client, "f") == dump_bloom_filter(&mut source_client, "f"),
        "the dumps differ"
    );
}

#[test]
fn a_cuckoo_filter_is_copied_with_its_counts() {
    let source = Server::start_empty(&[]);
    let target = Server::start_empty(&[]);
    let mut source_client = source.connect();
    let mut target_client = target.connect();
    let members = generate_items("member-", 0..2000).join(" ");
    source_client.call(&format!("CF.INSERT f CAPACITY 300 EX 5000 ITEMS {members} a a a a a gone"));
    source_client.assert_reply("CF.DEL f gone", ":1\r\n");
    assert_result(
        run_migrate_between(&format_server_url(&source, ""), &format_server_url(&target, ""), &[]),
        0,
        "Filters copied: 1.",
    );
    assert_eq!(target_client.call(&format!("CF.MEXISTS f {members}")).count_ones(), 2000);
    for command in ["CF.INFO f", "CF.COUNT f a", "CF.EXISTS f gone"] {
        assert_eq!(target_client.call(command), source_client.call(command), "{command}");
    }
    assert!((1..=5000).contains(&target_client.call("TTL f").as_integer()));
}

#[test]
fn an_empty_cuckoo_filter_that_redisbloom_does_not_dump_is_recreated() {
    let info = "*16\r\n+Size\r\n:8248\r\n+Number of buckets\r\n:2048\r\n+Number of filters\r\n:1\r\n\
        +Number of items inserted\r\n:0\r\n+Number of items deleted\r\n:0\r\n+Bucket size\r\n:4\r\n\
        +Expansion rate\r\n:2\r\n+Max iterations\r\n:30";
    let (source, mock_thread) = start_mock_server(create_mock_script([
        ("INFO", "+db0:keys=1,expires=0"),
        ("SELECT 0", "+OK"),
        ("SCAN 0 COUNT 1000", "*2\r\n$1\r\n0\r\n*1\r\n$1\r\nf"),
        ("TYPE f", "+MBbloomCF"),
        ("MEMORY USAGE f", "-NOPERM this user may not run MEMORY"),
        ("CF.SCANDUMP f 0", "*2\r\n:0\r\n$-1"),
        ("CF.INFO f", info),
        ("PTTL f", ":-1"),
        ("INFO", "+db0:keys=1,expires=0"),
        ("SELECT 0", "+OK"),
        ("SCAN 0 COUNT 1000", "*2\r\n$1\r\n0\r\n*1\r\n$1\r\nf"),
        ("CF.SCANDUMP f 0", "*2\r\n:0\r\n$-1"),
    ]));
    let target = Server::start_empty(&[]);
    assert_result(
        run_migrate_between(&format!("redis://{source}"), &format_server_url(&target, ""), &[]),
        0,
        "Filters copied: 1.",
    );
    mock_thread.join().unwrap();
    let mut target_client = target.connect();
    target_client.assert_ok("CF.RESERVE twin 8192 BUCKETSIZE 4 MAXITERATIONS 30 EXPANSION 2 CLASSIC");
    assert_eq!(target_client.call("CF.INFO f"), target_client.call("CF.INFO twin"));
    target_client.assert_reply("TTL f", ":-1\r\n");
}
