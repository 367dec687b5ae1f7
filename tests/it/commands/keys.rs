//! Scanning, sampling, moving, watching and expiring keys.

use std::collections::HashSet;

use crate::support::auth::{USERS_CONFIG, log_in};
use crate::support::files::create_temp_dir;
use crate::support::items::generate_items;
use crate::support::resp::Reply;
use crate::support::scripts::run_transaction;
use crate::support::server::Server;
use crate::support::wait::wait_until;

#[test]
fn scan_returns_every_persistent_key_while_others_are_created_and_deleted() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let mut writer = server.connect();
    let mut create_filters = |keys: &[String]| {
        let commands: Vec<_> = keys.iter().map(|key| format!("BF.ADD {key} a\r\n")).collect();
        writer.send(commands.concat().as_bytes());
        assert_eq!(keys.iter().map(|_| writer.receive().as_integer()).sum::<usize>(), keys.len());
    };
    let persistent_keys = generate_items("lasting-", 0..3000);
    create_filters(&persistent_keys);

    let mut cursor = String::from("0");
    let mut scanned_keys = HashSet::new();
    for step in 0.. {
        assert!(step < 10_000, "the scan did not terminate");
        let reply = client.call(&format!("SCAN {cursor} COUNT 50")).to_array();
        scanned_keys.extend(reply[1].to_array().iter().map(Reply::to_text));
        cursor = reply[0].to_text();
        if cursor == "0" {
            assert!(step > 10, "the scan ended after only {step} steps");
            break;
        }
        if step < 100 {
            let temporary_keys = generate_items(&format!("passing-{step}-"), 0..200);
            create_filters(&temporary_keys);
            client.assert_reply(&format!("DEL {}", temporary_keys[..100].join(" ")), ":100\r\n");
        }
    }
    assert_eq!(persistent_keys.iter().find(|&key| !scanned_keys.contains(key)), None);
}

#[test]
fn watch_aborts_a_transaction_only_if_the_key_changed() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let mut other_client = server.connect();
    for (concurrent_command, should_abort) in [
        ("BF.RESERVE k 1e-9 100", true),
        ("BF.ADD k a", true),
        ("BF.EXISTS k a", false),
        ("BF.ADD unrelated a", false),
        ("BF.RESET k", true),
        ("EXPIRE k 1000", true),
        ("RENAME unrelated k", true),
        ("MOVE k 1", true),
        ("BF.ADD k a", true),
        ("MOVE k 1", false),
        ("FLUSHALL", true),
        ("DEL k", false),
    ] {
        client.assert_ok("WATCH k");
        assert!(!other_client.call(concurrent_command).has_error());
        client.assert_ok("MULTI");
        client.assert_reply("PING", "+QUEUED\r\n");
        client.send(b"EXEC\r\n");
        assert_eq!(
            client.receive_raw(),
            if should_abort { "*-1\r\n" } else { "*1\r\n+PONG\r\n" },
            "{concurrent_command}"
        );
    }
    client.assert_ok("WATCH k");
    client.assert_ok("UNWATCH");
    other_client.assert_reply("BF.ADD k a", ":1\r\n");
    client.assert_ok("MULTI");
    client.assert_reply("EXEC", "*0\r\n");
}

#[test]
fn expired_filters_are_freed_without_access_and_stay_deleted_after_a_restart() {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    let baseline_memory = client.get_info_field("used_memory");
    for key in generate_items("k", 0..20) {
        client.assert_ok(&format!("BF.RESERVE {key} 0.01 100000"));
        assert_ne!(client.get_info_field("used_memory"), baseline_memory);
        client.assert_reply(&format!("PEXPIRE {key} 50"), ":1\r\n");
    }
    wait_until("the memory to be freed", || client.get_info_field("used_memory") == baseline_memory);
    server.kill();
    Server::start(dir.path(), &[]).connect().assert_reply("KEYS *", "*0\r\n");
}

#[test]
fn move_keeps_the_items_the_seal_and_the_expiry_across_a_restart() {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    client.assert_reply("BF.ADD k a", ":1\r\n");
    client.assert_ok("BF.SEAL k");
    client.assert_reply("EXPIREAT k 99999999999", ":1\r\n");
    client.assert_reply("MOVE k 3", ":1\r\n");
    let assert_moved = |server: &Server| {
        let mut client = server.connect();
        client.assert_reply("EXISTS k", ":0\r\n");
        client.assert_ok("SELECT 3");
        client.assert_reply("BF.GUARD k a", "*1\r\n:1\r\n");
        client.assert_reply("EXPIRETIME k", ":99999999999\r\n");
    };
    assert_moved(&server);
    server.kill();
    assert_moved(&Server::start(dir.path(), &[]));
}

#[test]
fn move_changes_nothing_for_a_missing_source_an_existing_destination_or_an_invalid_database() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_reply("MOVE k 1", ":0\r\n");
    client.assert_reply("BF.ADD k first", ":1\r\n");
    client.assert_reply("MOVE k 1", ":1\r\n");
    client.assert_reply("BF.ADD k second", ":1\r\n");
    client.assert_reply("MOVE k 1", ":0\r\n");
    client.assert_error("MOVE k 0", "ERR source and destination objects are the same");
    client.assert_error("MOVE k 16", "ERR DB index is out of range");
    client.assert_error("MOVE k -1", "ERR DB index is out of range");
    client.assert_error("MOVE k x", "ERR value is not an integer or out of range");
    client.assert_reply("BF.EXISTS k second", ":1\r\n");
    client.assert_ok("SELECT 1");
    client.assert_reply("BF.EXISTS k first", ":1\r\n");
}

#[test]
fn move_aborts_a_rebuild_of_the_key() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_reply("BF.ADD k a", ":1\r\n");
    let token = client.call("BF.REBUILD k BEGIN").to_text();
    client.assert_reply("MOVE k 1", ":1\r\n");
    assert!(client.call(&format!("BF.REBUILD k COMMIT {token}")).has_error());
    client.assert_reply("EXISTS k", ":0\r\n");
}

#[test]
fn randomkey_returns_every_accessible_key_of_the_database_and_no_other() {
    let server = Server::start_with_config(USERS_CONFIG);
    let mut admin = log_in(&server, "boss");
    let mut restricted_client = log_in(&server, "shop");
    admin.assert_reply("RANDOMKEY", "$-1\r\n");
    admin.assert_reply("BF.ADD private a", ":1\r\n");
    assert_eq!(run_transaction(&mut admin, &["RANDOMKEY"])[0].to_text(), "private");
    restricted_client.assert_reply("RANDOMKEY", "$-1\r\n");

    let accessible_keys = generate_items("shop:", 0..5);
    for key in accessible_keys.iter().chain(&generate_items("private:", 0..50)) {
        admin.assert_reply(&format!("BF.ADD {key} a"), ":1\r\n");
    }
    let sampled_keys: HashSet<_> = (0..1000).map(|_| restricted_client.call("RANDOMKEY").to_text()).collect();
    assert_eq!(sampled_keys, accessible_keys.into_iter().collect());
    admin.assert_ok("SELECT 1");
    admin.assert_reply("RANDOMKEY", "$-1\r\n");
}

#[test]
fn touch_and_object_encoding_report_existing_keys() {
    let server = Server::start_with_config(USERS_CONFIG);
    let mut client = log_in(&server, "shop");
    client.assert_reply("BF.ADD shop:a a", ":1\r\n");
    client.assert_reply("TOUCH shop:a shop:a shop:missing", ":2\r\n");
    client.assert_reply("OBJECT ENCODING shop:a", "$3\r\nraw\r\n");
    client.assert_reply("OBJECT ENCODING shop:missing", "$-1\r\n");
    for command in ["TOUCH shop:a private", "OBJECT ENCODING private", "MOVE private 1"] {
        client.assert_error(command, "NOPERM");
    }
}
