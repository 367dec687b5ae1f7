//! `DUMP` and `RESTORE`.

use base64::prelude::{BASE64_STANDARD, Engine};
use crc_fast::CrcAlgorithm;
use sepal::filter::Kind;
use serde_json::Value;

use crate::support::assertions::assert_contains;
use crate::support::client::Client;
use crate::support::dumps::{dump_filter, load_dump, read_json_lines};
use crate::support::files::create_temp_dir;
use crate::support::filters::{ALL_KINDS, FilterKey, get_used_memory, has_possible_loss};
use crate::support::items::generate_items;
use crate::support::redis_server::RedisServer;
use crate::support::resp::Reply;
use crate::support::server::{Server, start_server_without_log};
use crate::support::wait::wait_until;

/// The version and the checksum.
const FOOTER_BYTES: usize = 10;

fn decode_payload(recording: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(recording["payload"].as_str().unwrap()).unwrap()
}

fn read_recorded_payload(name: &str) -> Vec<u8> {
    decode_payload(
        read_json_lines("payloads.jsonl").iter().find(|recording| recording["name"] == name).unwrap(),
    )
}

fn strip_footer(payload: &[u8]) -> &[u8] {
    &payload[..payload.len() - FOOTER_BYTES]
}

fn append_footer(body: &[u8], version: u16) -> Vec<u8> {
    let payload = [body, &version.to_le_bytes()].concat();
    [&payload[..], &crc_fast::checksum(CrcAlgorithm::Crc64Redis, &payload).to_le_bytes()].concat()
}

fn dump_key(client: &mut Client, key: &str) -> Vec<u8> {
    client.call(&format!("DUMP {key}")).as_bytes().to_vec()
}

/// `command` has the word `PAYLOAD` as a placeholder for `payload`.
fn call_with_payload(client: &mut Client, command: &str, payload: &[u8]) -> Reply {
    let arguments = command.split(' ').map(|word| if word == "PAYLOAD" { payload } else { word.as_bytes() });
    client.call_bytes(&arguments.collect::<Vec<_>>())
}

#[track_caller]
fn restore_key(client: &mut Client, key: &str, payload: &[u8]) {
    assert_eq!(
        call_with_payload(client, &format!("RESTORE {key} 0 PAYLOAD REPLACE"), payload).to_text(),
        "OK"
    );
}

#[test]
fn the_payloads_of_redisbloom_restore_and_dump_byte_for_byte() {
    let server = start_server_without_log();
    let mut client = server.connect();
    let recordings = read_json_lines("payloads.jsonl");
    let filters: Vec<_> = recordings.iter().filter(|recording| recording["family"].is_string()).collect();
    assert_eq!(filters.len(), 4);
    for recording in filters {
        let key = FilterKey::new("k", if recording["family"] == "CF" { Kind::Cuckoo } else { Kind::Classic });
        restore_key(&mut client, "k", &decode_payload(recording));
        let members = generate_items("member-", 0..recording["added"].as_u64().unwrap() as usize);
        key.assert_contains_all(&mut client, &members);
        let payload = dump_key(&mut client, "k");
        assert_eq!(recording["uncompressed_checksum"], crc32fast::hash(strip_footer(&payload)));
        assert_eq!(payload, append_footer(strip_footer(&payload), 9));
    }
}

#[test]
fn strings_of_every_encoding_and_version_become_marker_keys() {
    let server = start_server_without_log();
    let mut client = server.connect();
    for (name, expected) in [("compressed", &*"ab".repeat(500)), ("integer", "-70000"), ("text", "ready")] {
        restore_key(&mut client, "k", &read_recorded_payload(name));
        assert_eq!(client.call("GET k").to_text(), expected);
    }
    let body = strip_footer(&read_recorded_payload("text")).to_vec();
    assert_eq!(dump_key(&mut client, "k"), append_footer(&body, 9));
    for version in (9..=17).chain([80, 81]) {
        restore_key(&mut client, "k", &append_footer(&body, version));
    }
    // Redis 8.6 can put a key's metadata first: one class with one unsigned field.
    restore_key(&mut client, "k", &append_footer(&[b"\xf3\x01NAME\x02\x07\x00", &body[..]].concat(), 13));
    client.assert_reply("DUMP missing", "$-1\r\n");
}

/// The larger capacity makes both commands run as background jobs.
#[test]
fn every_kind_is_restored_and_survives_a_restart() {
    let directory = create_temp_dir();
    let flags = ["--appendfsync", "no"];
    let server = Server::start(directory.path(), &flags);
    let mut client = server.connect();
    let members = generate_items("member-", 0..300);
    let scenarios = ALL_KINDS.map(|kind| (kind, 50)).into_iter();
    let mut expected_dumps = Vec::new();
    for (kind, capacity) in scenarios.chain([(Kind::Plain, 4_000_000), (Kind::Classic, 4_000_000)]) {
        let source = FilterKey::reserve(&mut client, "source", kind, 0.01, capacity);
        source.add_items(&mut client, &members);
        let copy = FilterKey::new(&format!("copy-{}", expected_dumps.len()), kind);
        let payload = dump_key(&mut client, "source");
        restore_key(&mut client, &copy.name, &payload);
        copy.assert_contains_all(&mut client, &members);
        expected_dumps.push((copy, dump_filter(&mut client, &source)));
        client.assert_reply("DEL source", ":1\r\n");
    }
    server.kill();
    let server = Server::start(directory.path(), &flags);
    for (key, expected) in expected_dumps {
        assert!(dump_filter(&mut server.connect(), &key) == expected, "{key:?}");
    }
}

#[test]
fn a_large_filter_is_dumped_and_restored_in_a_transaction() {
    let server = start_server_without_log();
    let mut client = server.connect();
    client.assert_reply("BF.INSERT k CAPACITY 4000000 ITEMS a", "*1\r\n:1\r\n");
    let payload = dump_key(&mut client, "k");
    client.assert_ok("MULTI");
    client.call("SET marker 1");
    call_with_payload(&mut client, "RESTORE copy 0 PAYLOAD", &payload);
    client.call("DUMP copy");
    assert!(client.call("EXEC").to_array()[2].as_bytes() == payload);
}

#[test]
fn options_set_the_expiry_and_invalid_ones_change_nothing() {
    let server = start_server_without_log();
    let mut client = server.connect();
    let payload = read_recorded_payload("bloom");
    let mut call = |command: &str| call_with_payload(&mut client, command, &payload);
    assert_eq!(call("RESTORE-ASKING k 900000 PAYLOAD IDLETIME 5").to_text(), "OK");
    assert!((800..=900).contains(&call("TTL k").as_integer()));
    assert_eq!(call("RESTORE k 4102444800000 PAYLOAD REPLACE ABSTTL FREQ 255").to_text(), "OK");
    for (command, expected) in [
        ("RESTORE k 0 PAYLOAD", "BUSYKEY Target key name already exists."),
        ("RESTORE k -1 PAYLOAD REPLACE", "ERR Invalid TTL value, must be >= 0"),
        ("RESTORE k 9223372036854775807 PAYLOAD REPLACE", "ERR invalid expire time in 'restore' command"),
        ("RESTORE k 0 PAYLOAD REPLACE IDLETIME -1", "ERR Invalid IDLETIME value, must be >= 0"),
        ("RESTORE k 0 PAYLOAD REPLACE FREQ 256", "ERR Invalid FREQ value, must be >= 0 and <= 255"),
        ("RESTORE k 0 PAYLOAD REPLACE FREQ 1 IDLETIME 1", "ERR syntax error"),
        ("RESTORE k 0 PAYLOAD REPLACE FREQ", "ERR syntax error"),
    ] {
        assert_eq!(call(command).to_error(), expected);
    }
    assert_eq!(call("PEXPIRETIME k").as_integer(), 4_102_444_800_000);
    assert_eq!(call("RESTORE k 1 PAYLOAD REPLACE ABSTTL").to_text(), "OK");
    assert_eq!(call("DBSIZE").as_integer(), 0);
}

#[test]
fn a_restored_filter_is_unsealed_and_keeps_the_possible_loss_mark() {
    let server = start_server_without_log();
    let mut client = server.connect();
    client.assert_reply("BF.ADD k old", ":1\r\n");
    client.assert_ok("BF.SEAL k");
    let stale_payload = dump_key(&mut client, "k");
    client.assert_reply("BF.ADD k new", ":1\r\n");
    let token = client.call("BF.REBUILD k BEGIN").to_text();
    restore_key(&mut client, "k", &stale_payload);
    client.assert_reply("BF.GUARD k new", "*1\r\n:-1\r\n");
    client.assert_error(&format!("BF.REBUILD k COMMIT {token}"), "no rebuild has this token");
    assert!(!has_possible_loss(&mut client, "k"));

    client.assert_ok("BF.UNSEAL k POSSIBLE-LOSS");
    let marked_payload = dump_key(&mut client, "k");
    restore_key(&mut client, "copy", &marked_payload);
    assert!(has_possible_loss(&mut client, "copy"));
}

#[test]
fn an_invalid_payload_changes_nothing() {
    let server = start_server_without_log();
    let mut client = server.connect();
    client.assert_reply("BF.ADD k a", ":1\r\n");
    let original_payload = dump_key(&mut client, "k");
    let used_memory = get_used_memory(&mut client);
    let mut assert_rejected = |payload: &[u8], expected: &str| {
        let reply = call_with_payload(&mut client, "RESTORE k 0 PAYLOAD REPLACE", payload);
        assert_contains(&reply.to_error(), expected);
    };
    assert_rejected(&read_recorded_payload("list"), "RDB type 18");
    assert_rejected(&read_recorded_payload("sketch"), "module type CMSk-TYPE");
    assert_rejected(&read_recorded_payload("too-long"), "4096 bytes");
    for payload in
        [original_payload.clone(), read_recorded_payload("sparse-bloom"), read_recorded_payload("cuckoo")]
    {
        let body = strip_footer(&payload);
        for version in [0, 18, 82] {
            assert_rejected(&append_footer(body, version), "version or checksum are wrong");
        }
        assert_rejected(&append_footer(&[body, b"\0"].concat(), 9), "data follows the value");
        for index in 0..body.len() {
            let mut corrupt_payload = payload.clone();
            corrupt_payload[index] ^= 1;
            assert_rejected(&corrupt_payload, "version or checksum are wrong");
            assert_rejected(&payload[..index], "ERR");
            assert_rejected(&append_footer(&body[..index], 9), "Bad data format");
        }
    }
    assert_eq!(dump_key(&mut client, "k"), original_payload);
    assert_eq!(get_used_memory(&mut client), used_memory);
}

/// Encodes a cuckoo filter with one table of 1-slot buckets, which all hold `fingerprint`. LZF compresses it 88-fold.
fn encode_compressed_cuckoo_payload(bucket_count: u32, fingerprint: u8) -> Vec<u8> {
    const MAX_REFERENCE_BYTES: u32 = 264;
    let encode_length = |length: u32| [&[0x80][..], &length.to_be_bytes()].concat();
    let mut compressed = vec![0, fingerprint];
    compressed.extend([0xe0, 0xff, 0].repeat(((bucket_count - 1) / MAX_REFERENCE_BYTES) as usize));
    compressed.extend([0, fingerprint].repeat(((bucket_count - 1) % MAX_REFERENCE_BYTES) as usize));
    let mut body = b"\x07\x81\x30\x16\xe5\xa2\x89\x82\x14\x04".to_vec();
    for field in [1, bucket_count, 0, 0, 1, 20, 1, bucket_count] {
        body.push(2);
        body.extend(encode_length(field));
    }
    let lengths = [encode_length(compressed.len() as u32), encode_length(bucket_count)].concat();
    append_footer(&[&body[..], b"\x05\xc3", &lengths, &compressed, b"\0"].concat(), 9)
}

#[test]
fn a_payload_that_expands_beyond_maxmemory_is_rejected() {
    let server = Server::start_empty(&["--maxmemory", "40mb"]);
    let mut client = server.connect();
    // The cells of the second filter fit, but the changes that would record them do not.
    for (bucket_count, fingerprint) in [(128 << 20, 0), (16 << 20, 1)] {
        let payload = encode_compressed_cuckoo_payload(bucket_count, fingerprint);
        assert_contains(&call_with_payload(&mut client, "RESTORE k 0 PAYLOAD", &payload).to_error(), "OOM");
    }
    client.assert_reply("DBSIZE", ":0\r\n");
    wait_until("the memory to be released", || get_used_memory(&mut client) < 4 << 20);
    restore_key(&mut client, "k", &encode_compressed_cuckoo_payload(8 << 20, 0));
    client.assert_reply("CF.ADD k a", ":1\r\n");
}

#[test]
fn a_filter_that_cannot_be_one_payload_is_rejected() {
    let server = Server::start_empty(&["--max-request-size", "16mb", "--maxmemory", "40mb"]);
    let mut client = server.connect();
    for (capacity, expected) in [(11_000_000, "OOM the payload"), (14_000_000, "at most 16777216")] {
        client.assert_ok(&format!("BF.RESERVE k 0.01 {capacity}"));
        let error = client.call("DUMP k").to_error();
        assert_contains(&error, expected);
        assert_contains(&error, "SCANDUMP");
        client.assert_reply("DEL k", ":1\r\n");
        wait_until("the memory to be released", || get_used_memory(&mut client) < 4 << 20);
    }
    let key = FilterKey::reserve(&mut client, "complete", Kind::Plain, 0.01, 100);
    let chunks = dump_filter(&mut client, &key);
    load_dump(&mut client, &FilterKey::new("incomplete", Kind::Plain), &chunks[..1]);
    client.assert_error("DUMP incomplete", "still being loaded");
}

#[test]
#[ignore = "needs redis-server"]
fn redis_migrates_a_string_and_restores_a_marker_key() {
    let redis = RedisServer::start(&[]);
    let mut redis_client = redis.connect();
    let server = Server::start_with_password("secret");
    let mut client = server.connect();
    client.assert_ok("AUTH secret");

    redis_client.assert_ok("SET version 42 EX 900");
    redis_client.assert_ok(&format!("MIGRATE 127.0.0.1 {} version 3 60000 AUTH secret", server.port));
    redis_client.assert_reply("DBSIZE", ":0\r\n");
    client.assert_ok("SELECT 3");
    client.assert_reply("INCR version", ":43\r\n");
    assert!((800..=900).contains(&client.call("TTL version").as_integer()));

    restore_key(&mut redis_client, "version", &dump_key(&mut client, "version"));
    assert_eq!(redis_client.call("GET version").to_text(), "43");
}
