//! A plain filter's quotient layer on a server. The library's tests cover the structure itself.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use sepal::filter::Kind;
use sepal_mirror::MirrorOptions;

use crate::support::backup::{create_backup, describe_keyspace, run_backup_tool};
use crate::support::cli::{format_url, run_migrate};
use crate::support::client::Client;
use crate::support::dumps::{dump_bloom_filter, load_dump};
use crate::support::files::create_temp_dir;
use crate::support::filters::{FilterKey, get_used_memory};
use crate::support::items::generate_items;
use crate::support::mirrors::client::{assert_matches_server, start_mirror, start_ready_mirror};
use crate::support::server::{Server, start_server_without_log};
use crate::support::wait::wait_until;

/// Slots are wide at this rate, so that few items make a layer of several chunks and image pieces.
const RESERVE_COMMAND: &str = "BF.RESERVE f 1e-15 100";

/// Calls `operation` while another client adds items to `f`, and returns the number of those items.
fn run_during_adds(server: &Server, first_number: usize, operation: impl FnOnce()) -> usize {
    const BATCH_LEN: usize = 2000;
    const MAX_BATCH_COUNT: usize = 200;
    let is_done = AtomicBool::new(false);
    let mut client = server.connect();
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut batch_count = 0;
            while batch_count < MAX_BATCH_COUNT && (batch_count == 0 || !is_done.load(Relaxed)) {
                let start = first_number + batch_count * BATCH_LEN;
                client.add_items("f", &generate_items("", start..start + BATCH_LEN));
                batch_count += 1;
            }
            batch_count * BATCH_LEN
        });
        operation();
        is_done.store(true, Relaxed);
        writer.join().unwrap()
    })
}

fn get_layer_count(client: &mut Client, key: &str) -> usize {
    FilterKey::new(key, Kind::Plain).get_stat(client, "layers")
}

#[test]
fn only_an_explicit_expansion_makes_a_chain_of_layers() {
    let directory = create_temp_dir();
    let server = Server::start(directory.path(), &[]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE reserved 0.01 100");
    client.assert_ok("BF.RESERVE explicit 0.01 100 EXPANSION 2");
    client.assert_ok("BF.RESERVE fixed 0.01 100 NONSCALING");
    client.assert_ok("BF.GROW fixed 0.02");
    client.assert_ok("CONFIG SET bf-expansion-factor 4");
    client.assert_ok("BF.RESERVE configured 0.01 100");
    server.kill();

    let server = Server::start(directory.path(), &[]);
    let mut client = server.connect();
    for (key, expected) in
        [("implicit", 2), ("reserved", 2), ("fixed", 2), ("explicit", 5), ("configured", 4)]
    {
        client.add_items(key, &generate_items("", 0..2500));
        assert_eq!(get_layer_count(&mut client, key), expected, "{key}");
    }
}

#[test]
fn snapshots_and_backups_under_writes_and_the_log_give_the_same_bytes() {
    let directory = create_temp_dir();
    let flags = ["--appendfsync", "no"];
    let server = Server::start(directory.path(), &flags);
    let mut client = server.connect();
    client.assert_ok(RESERVE_COMMAND);
    let mut item_count = 200_000;
    client.add_items("f", &generate_items("", 0..item_count));
    let mut backup = None;
    let backed_up_count = item_count;
    item_count += run_during_adds(&server, item_count, || backup = Some(create_backup(server.port)));
    item_count += run_during_adds(&server, item_count, || client.assert_ok("SAVE"));
    client.add_items("f", &generate_items("", item_count..item_count + 20_000));
    let expected = (describe_keyspace(&mut client, 1), client.call("MEMORY USAGE f"));
    server.kill();

    let server = Server::start(directory.path(), &flags);
    let mut client = server.connect();
    assert_eq!((describe_keyspace(&mut client, 1), client.call("MEMORY USAGE f")), expected);
    client.assert_contains_all("f", &generate_items("", 0..item_count + 20_000));

    let target = start_server_without_log();
    run_backup_tool("restore", target.port, backup.unwrap().path(), 0);
    target.connect().assert_contains_all("f", &generate_items("", 0..backed_up_count));
}

#[test]
fn copies_dumps_and_payloads_are_equal_and_release_their_memory() {
    let server = start_server_without_log();
    let mut client = server.connect();
    let initial_bytes = get_used_memory(&mut client);
    client.assert_ok(RESERVE_COMMAND);
    // The larger size makes the commands run as background jobs.
    for numbers in [0..300, 300..600_000] {
        client.add_items("f", &generate_items("", numbers));
        let expected = dump_bloom_filter(&mut client, "f");
        client.assert_reply("COPY f copied", ":1\r\n");
        load_dump(&mut client, &FilterKey::new("loaded", Kind::Plain), &expected);
        let payload = client.call("DUMP f");
        assert_eq!(client.call_bytes(&[b"RESTORE", b"restored", b"0", payload.as_bytes()]).to_text(), "OK");
        for key in ["copied", "loaded", "restored"] {
            assert!(dump_bloom_filter(&mut client, key) == expected, "{key}");
            client.assert_reply(&format!("DEL {key}"), ":1\r\n");
        }
    }
    client.assert_error("BF.UNIONSTORE union f f", "one has grown");
    client.assert_reply("DEL f", ":1\r\n");
    drop(client);
    let mut client = server.connect();
    wait_until("the memory to be released", || get_used_memory(&mut client) == initial_bytes);
}

#[test]
fn a_mirror_and_a_migration_follow_a_layer_that_splits() {
    let server = start_server_without_log();
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE f 0.01 100");
    client.assert_ok("BF.SEAL f");
    let early_mirror = start_mirror(server.port, "f");
    assert_matches_server(&early_mirror, &mut client, "f", &generate_items("", 0..10));
    let mut item_count = 300_000;
    client.add_items("f", &generate_items("", 0..item_count));
    let mut late_mirror = None;
    item_count += run_during_adds(&server, item_count, || {
        late_mirror = Some(start_ready_mirror(&format_url(server.port), "f", MirrorOptions::default()));
    });
    let target = start_server_without_log();
    run_migrate(server.port, target.port, 0);
    let is_equal = dump_bloom_filter(&mut target.connect(), "f") == dump_bloom_filter(&mut client, "f");
    assert!(is_equal, "the migrated filter differs");
    let probes =
        [generate_items("", 0..5000), generate_items("", item_count - 5000..item_count + 20_000)].concat();
    for mirror in [early_mirror, late_mirror.unwrap()] {
        assert_matches_server(&mirror, &mut client, "f", &probes);
    }
}

#[test]
fn a_filter_fills_maxmemory_and_then_rejects_only_new_items() {
    let server = start_server_without_log();
    let mut client = server.connect();
    client.assert_ok(RESERVE_COMMAND);
    let available_bytes = 3_000_000;
    let limit_bytes = get_used_memory(&mut client) + available_bytes;
    client.assert_ok(&format!("CONFIG SET maxmemory {limit_bytes}"));
    let mut item_count = 0;
    let error = loop {
        let reply = client
            .call(&format!("BF.MADD f {}", generate_items("", item_count..item_count + 1000).join(" ")));
        if reply.has_error() {
            break reply.get_last_error();
        }
        item_count += 1000;
    };
    assert!(error.starts_with("OOM"), "{error}");
    let filter_bytes = client.call("MEMORY USAGE f").as_integer();
    assert!((available_bytes * 8 / 10..=available_bytes).contains(&filter_bytes), "{filter_bytes} bytes");
    assert_eq!(client.add_items("f", &generate_items("", 0..item_count)), 0);

    client.assert_ok(&format!("CONFIG SET maxmemory {}", 100 * limit_bytes));
    client.add_items("f", &generate_items("", item_count..item_count + 20_000));
    client.assert_contains_all("f", &generate_items("", 0..item_count + 20_000));
}
