//! `BF.GROW`. The library's tests measure the error rate after it.

use sepal::filter::Kind;

use crate::support::backup::{create_backup, describe_keyspace, run_backup_tool};
use crate::support::client::Client;
use crate::support::dumps::{dump_filter, load_dump};
use crate::support::files::create_temp_dir;
use crate::support::filters::{ALL_KINDS, FilterKey, call_pipelined, has_possible_loss};
use crate::support::items::generate_items;
use crate::support::mirrors::client::{assert_matches_server, start_mirror};
use crate::support::server::{Server, start_server_without_log};

/// The number of items that every filter of [`create_full_filter`] has accepted.
const CAPACITY: usize = 200;

/// The error rate is so low that the filter has 128-bit hashes.
fn create_full_filter(client: &mut Client, kind: Kind) -> FilterKey {
    let key = FilterKey::new(kind.name(), kind);
    client.assert_ok(&format!("{} EXPANSION 0", key.format_reserve_command(1e-8, CAPACITY)));
    let replies = call_pipelined(client, &key.format_command("ADD"), &generate_items("", 0..2 * CAPACITY));
    assert!(replies.last().unwrap().contains("is full"), "{kind:?}");
    key
}

fn get_error_rate(client: &mut Client, key: &str) -> f64 {
    let fields = client.call(&format!("BF.STATS {key}")).to_array();
    fields.chunks(2).find(|field| field[0].to_text() == "error-rate").unwrap()[1].to_text().parse().unwrap()
}

#[test]
fn every_kind_grows_and_survives_the_log_a_snapshot_a_dump_and_a_backup() {
    let directory = create_temp_dir();
    let server = Server::start(directory.path(), &[]);
    let mut client = server.connect();
    let items = generate_items("", 0..2000);
    for kind in ALL_KINDS {
        let key = create_full_filter(&mut client, kind);
        client.assert_ok(&format!("BF.GROW {} 0.001 EXPANSION 4", key.name));
        key.add_items(&mut client, &items[CAPACITY..]);
        let chunks = dump_filter(&mut client, &key);
        load_dump(&mut client, &FilterKey::new(&format!("{}-copy", key.name), kind), &chunks);
    }
    server.wait_for_log("let it grow with BF.GROW");
    let assert_grown = |client: &mut Client| {
        for (kind, suffix) in ALL_KINDS.into_iter().flat_map(|kind| [(kind, ""), (kind, "-copy")]) {
            let key = FilterKey::new(&format!("{}{suffix}", kind.name()), kind);
            key.assert_contains_all(client, &items);
            assert_eq!(get_error_rate(client, &key.name), if kind == Kind::Classic { 2e-8 } else { 0.001 });
        }
        client.assert_reply("BF.INFO plain EXPANSION", "*1\r\n:4\r\n");
    };
    server.kill();

    let server = Server::start(directory.path(), &[]);
    assert_grown(&mut server.connect());
    server.connect().assert_ok("SAVE");
    server.kill();

    let server = Server::start(directory.path(), &[]);
    let target = start_server_without_log();
    run_backup_tool("restore --keep-seals", target.port, create_backup(server.port).path(), 0);
    assert_grown(&mut target.connect());
    assert_eq!(describe_keyspace(&mut target.connect(), 1), describe_keyspace(&mut server.connect(), 1));
}

#[test]
fn invalid_requests_get_specific_errors_and_change_nothing() {
    let server = start_server_without_log();
    let mut client = server.connect();
    for command in ["BF.RESERVE f 0.01 100000 NONSCALING", "CF.RESERVE c 64 EXPANSION 0 CLASSIC", "SET m 1"] {
        client.assert_ok(command);
    }
    for (arguments, expected) in [
        ("f 0.01", "ERR error rate must be at least 0.0125,"),
        ("f 1", "ERR error rate must be in"),
        ("f x", "ERR bad error rate"),
        ("f 0.1 EXPANSION 0", "the expansion must be at least 1"),
        ("f 0.1 EXPANSION 32769", "ERR expansion must be in the range"),
        ("f 0.1 EXPANSION", "ERR syntax error"),
        ("f 0.1 SEED 1", "ERR syntax error"),
        ("c 0.5", "a CLASSIC cuckoo filter has 8-bit fingerprints"),
        ("m 0.1", "WRONGTYPE"),
        ("missing 0.1", "ERR not found"),
    ] {
        client.assert_error(&format!("BF.GROW {arguments}"), expected);
    }
    client.assert_ok("BF.GROW f 0.0125");
    client.assert_error("BF.GROW f 0.1", "already grows");
}

#[test]
fn the_seal_the_possible_loss_mark_and_a_mirror_are_unaffected() {
    let server = start_server_without_log();
    let mut client = server.connect();
    let items = generate_items("", 0..2000);
    let sealed = create_full_filter(&mut client, Kind::Plain);
    client.assert_ok("BF.SEAL plain");
    let mirror = start_mirror(server.port, "plain");
    assert_matches_server(&mirror, &mut client, "plain", &items);
    client.assert_ok("BF.GROW plain 0.01");
    sealed.add_items(&mut client, &items[..1500]);
    assert_matches_server(&mirror, &mut client, "plain", &items);
    assert_eq!(mirror.status().sync_count, 1);

    create_full_filter(&mut client, Kind::Counting);
    client.assert_ok("BF.UNSEAL counting POSSIBLE-LOSS");
    client.assert_ok("BF.GROW counting 0.01");
    assert!(has_possible_loss(&mut client, "counting"));
}

#[test]
fn a_dump_in_progress_fails_and_a_rebuild_keeps_its_own_options() {
    let server = start_server_without_log();
    let mut client = server.connect();
    for kind in [Kind::Plain, Kind::Classic] {
        let name = create_full_filter(&mut client, kind).name;
        let cursor = client.call(&format!("BF.SCANDUMP {name} 0")).to_array()[0].as_integer();
        let token = client.call(&format!("BF.REBUILD {name} BEGIN CAPACITY 5000")).to_text();
        client.assert_ok(&format!("BF.GROW {name} 0.01"));
        assert!(client.call(&format!("BF.SCANDUMP {name} {cursor}")).has_error(), "{kind:?}");
        client.assert_reply(&format!("BF.ADD {name} later"), ":1\r\n");
        client.assert_ok(&format!("BF.REBUILD {name} COMMIT {token}"));
        client.assert_reply(&format!("BF.EXISTS {name} later"), ":1\r\n");
        assert_eq!(get_error_rate(&mut client, &name), 1e-8);
    }
}

#[test]
fn an_open_stream_carries_the_new_options() {
    let server = start_server_without_log();
    let [mut client, mut reader] = [server.connect(), server.connect()];
    client.assert_ok("BF.RESERVE f 0.01 2000000 NONSCALING");
    client.add_items("f", &generate_items("", 0..1000));
    reader.assert_ok("BF.SYNC f BEGIN");
    for part_index in 0.. {
        let reply = reader.call("BF.SYNC f NEXT").to_array();
        for part in reply[1..].chunks(2) {
            assert!(!client.call_bytes(&[b"BF.LOADSYNC", b"copy", b"APPLY", part[1].as_bytes()]).has_error());
        }
        if reply[0].as_integer() == 1 {
            break;
        } else if part_index == 0 {
            client.assert_ok("BF.GROW f 0.02");
            client.assert_error("BF.GROW copy 0.02", "load");
        }
    }
    client.assert_ok("BF.LOADSYNC copy END");
    assert_eq!(get_error_rate(&mut client, "copy"), 0.02);
}

#[test]
fn filters_that_were_created_alike_can_be_combined_until_one_adds_a_layer() {
    let server = start_server_without_log();
    let mut client = server.connect();
    for command in [
        "BF.RESERVE a 0.01 10000 NONSCALING",
        "BF.RESERVE b 0.01 10000 NONSCALING",
        "BF.RESERVE c 0.02 10000",
        "BF.GROW a 0.02",
    ] {
        client.assert_ok(command);
    }
    client.assert_reply("BF.ADD b item", ":1\r\n");
    client.assert_reply("BF.UNIONSTORE union a b", ":1\r\n");
    assert_eq!(get_error_rate(&mut client, "union"), 0.02);
    client.assert_error("BF.UNIONSTORE union a c", "one was created NONSCALING");
}
