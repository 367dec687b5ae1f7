//! `BF.SYNC`, and `sepal export` of a filter that is being written.

use std::fs::File;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use sepal::filter::{Filter, Kind};

use crate::support::assertions::assert_contains;
use crate::support::auth::{USERS_CONFIG, log_in};
use crate::support::cli::{create_cli_command_for_url, run_with_input};
use crate::support::client::Client;
use crate::support::files::create_temp_dir;
use crate::support::filters::FilterKey;
use crate::support::items::generate_items;
use crate::support::server::{Server, start_server_without_log};
use crate::support::threads::StopOnDrop;
use crate::support::wait::wait_until;

const MAX_STREAM_COUNT: usize = 16;
const NOT_STARTED_ERROR: &str = "ERR this connection has not sent BF.SYNC BEGIN";

/// Reads the open stream of `key` to its end, and returns the kind of each part.
fn read_part_kinds(client: &mut Client, key: &str) -> Vec<String> {
    let mut part_kinds = Vec::new();
    loop {
        let reply = client.call(&format!("BF.SYNC {key} NEXT")).to_array();
        part_kinds.extend(reply[1..].chunks(2).map(|part| part[0].to_text()));
        if reply[0].as_integer() == 1 {
            return part_kinds;
        }
    }
}

#[test]
fn next_requires_an_open_stream_of_the_same_key() {
    let server = start_server_without_log();
    let mut client = server.connect();
    client.assert_reply("BF.ADD f a", ":1\r\n");
    client.assert_error("BF.SYNC f NEXT", NOT_STARTED_ERROR);
    client.assert_error("BF.SYNC f OTHER", "ERR syntax error");

    client.assert_ok("BF.SYNC f BEGIN");
    client.assert_error("BF.SYNC g NEXT", NOT_STARTED_ERROR);
    server.connect().assert_error("BF.SYNC f NEXT", NOT_STARTED_ERROR);
    assert_eq!(read_part_kinds(&mut client, "f"), ["image"]);
    client.assert_error("BF.SYNC f NEXT", NOT_STARTED_ERROR);
}

#[test]
fn the_stream_of_a_missing_key_is_empty() {
    let server = start_server_without_log();
    let mut client = server.connect();
    client.assert_ok("BF.SYNC missing BEGIN");
    assert_eq!(read_part_kinds(&mut client, "missing"), [""; 0]);
}

#[test]
fn the_number_of_streams_is_limited_and_a_disconnect_releases_one() {
    let server = Server::start_empty(&["--maxmemory", "1gb"]);
    let mut clients: Vec<_> = (0..MAX_STREAM_COUNT).map(|_| server.connect()).collect();
    for client in &mut clients {
        client.assert_ok("BF.SYNC f BEGIN");
    }
    let mut extra_client = server.connect();
    extra_client.assert_error("BF.SYNC f BEGIN", "ERR at most 16 connections");
    // A second `BEGIN` replaces the connection's own stream.
    clients[0].assert_ok("BF.SYNC f BEGIN");

    drop(clients.pop());
    wait_until("a stream to be released", || !extra_client.call("BF.SYNC f BEGIN").has_error());
    server.connect().assert_error("BF.SYNC f BEGIN", "ERR at most 16 connections");
}

#[test]
fn begin_fails_if_the_buffer_does_not_fit_in_maxmemory() {
    let server = Server::start_empty(&["--maxmemory", "8mb"]);
    let mut client = server.connect();
    client.assert_error("BF.SYNC f BEGIN", "OOM the buffer for BF.SYNC");
    client.assert_error("BF.SYNC f NEXT", NOT_STARTED_ERROR);
    client.assert_ok("CONFIG SET maxmemory 256mb");
    client.assert_ok("BF.SYNC f BEGIN");
}

#[test]
fn sync_is_rejected_in_transactions_and_scripts() {
    let server = start_server_without_log();
    let mut client = server.connect();
    client.assert_ok("MULTI");
    client.assert_error("BF.SYNC f BEGIN", "ERR Command not allowed inside a transaction");
    client.assert_error("EXEC", "EXECABORT");
    let reply = client.call_bytes(&[b"EVAL", b"return redis.call('BF.SYNC', 'f', 'BEGIN')", b"0"]);
    assert_contains(&reply.to_error(), "not allowed from script");
    client.assert_error("BF.SYNC f NEXT", NOT_STARTED_ERROR);
}

#[test]
fn a_reader_that_falls_behind_must_begin_again() {
    let server = start_server_without_log();
    let mut reader = server.connect();
    let mut writer = server.connect();
    // Every change contains the key, so 400 adds exceed the stream's buffer of 16 MiB.
    let key = "k".repeat(60_000);
    writer.assert_ok(&format!("BF.RESERVE {key} 0.000001 1000"));
    reader.assert_ok(&format!("BF.SYNC {key} BEGIN"));
    for item in generate_items("item-", 0..400) {
        writer.assert_reply(&format!("BF.ADD {key} {item}"), ":1\r\n");
    }
    reader.assert_error(&format!("BF.SYNC {key} NEXT"), "TRYAGAIN");
    reader.assert_error(&format!("BF.SYNC {key} NEXT"), NOT_STARTED_ERROR);

    reader.assert_ok(&format!("BF.SYNC {key} BEGIN"));
    assert_eq!(read_part_kinds(&mut reader, &key), ["image"]);
}

#[test]
fn a_read_only_user_exports_a_filter_that_is_being_written() {
    const BATCH_ITEM_COUNT: usize = 20;
    const MAX_EXPORT_COUNT: usize = 20;
    for kind in [Kind::Counting, Kind::Cuckoo] {
        let server = Server::start_with_config(USERS_CONFIG);
        let directory = create_temp_dir();
        let path = directory.path().join("f");
        let url = format!("redis://viewer:viewer-secret@127.0.0.1:{}", server.port);
        let mut admin = log_in(&server, "boss");
        let mut writer = log_in(&server, "boss");
        let key = FilterKey::reserve(&mut writer, "f", kind, 0.001, 3_000_000);
        let acknowledged_count = AtomicUsize::new(0);
        let is_stopped = AtomicBool::new(false);
        thread::scope(|scope| {
            let _stop_on_drop = StopOnDrop(&is_stopped);
            scope.spawn(|| {
                while !is_stopped.load(SeqCst) {
                    let start = acknowledged_count.load(SeqCst);
                    key.add_items(&mut writer, &generate_items("item-", start..start + BATCH_ITEM_COUNT));
                    acknowledged_count.store(start + BATCH_ITEM_COUNT, SeqCst);
                }
            });
            wait_until("the first adds", || acknowledged_count.load(SeqCst) >= 5000);
            // An export uses `BF.SYNC` only if a write has interrupted its dump.
            for _ in 0..MAX_EXPORT_COUNT {
                let expected_items = generate_items("item-", 0..acknowledged_count.load(SeqCst));
                let mut command = create_cli_command_for_url(&url, "export f");
                run_with_input(command.arg(&path), "").assert_success("Exported");
                let filter = Filter::read_from(File::open(&path).unwrap()).unwrap();
                assert!(filter.memory() > 3 << 20, "{kind:?}: only {} bytes", filter.memory());
                assert!(expected_items.iter().all(|item| filter.contains(item)), "{kind:?}");
                if admin.call("INFO commandstats").to_text().contains("cmdstat_bf.sync:") {
                    return;
                }
            }
            panic!("{kind:?}: none of {MAX_EXPORT_COUNT} exports used BF.SYNC");
        });
    }
}
