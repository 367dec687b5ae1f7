//! `maxmemory` bounds the resident size of the process, and freed memory returns to the operating system.

use std::fs;
use std::io::{Read, Write};

use crate::support::assertions::assert_contains;
use crate::support::client::{Client, connect_local_socket};
use crate::support::environment::{MIB, create_seeded_rng, raise_open_file_limit};
use crate::support::items::generate_items;
use crate::support::resp::{Reply, encode_arguments, encode_command};
use crate::support::server::Server;
use crate::support::wait::wait_until;

fn start_limited_server(limit_mib: usize) -> Server {
    Server::start_empty(&["--maxmemory", &format!("{limit_mib}mb"), "--threads", "2", "--appendfsync", "no"])
}

/// Reads a size, such as `VmRSS`, from `/proc/PID/status`.
fn read_status_bytes(server: &Server, field: &str) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", server.pid().as_raw_nonzero())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
}

#[track_caller]
fn assert_peak_within_bound(server: &Server, limit_mib: usize) {
    let peak_mib = read_status_bytes(server, "VmHWM") / MIB;
    let bound_mib = limit_mib * 12 / 10 + 64;
    println!("peak {peak_mib} MiB, bound {bound_mib} MiB");
    assert!(peak_mib <= bound_mib, "the process reached {peak_mib} MiB, above {bound_mib} MiB");
}

/// Reserves numbered filters whose keys start with `prefix` until one is rejected. Returns the created keys.
fn fill_with_filters(client: &mut Client, prefix: &str, capacity: usize) -> Vec<String> {
    const PIPELINE_DEPTH: usize = 200;
    let mut created_keys = Vec::new();
    loop {
        let keys = generate_items(prefix, created_keys.len()..created_keys.len() + PIPELINE_DEPTH);
        let requests =
            keys.iter().flat_map(|key| encode_command(&format!("BF.RESERVE {key} 0.01 {capacity}")));
        client.send(&requests.collect::<Vec<_>>());
        let replies: Vec<_> = keys.iter().map(|_| client.receive()).collect();
        created_keys.extend(
            keys.into_iter().zip(&replies).filter(|(_, reply)| !reply.has_error()).map(|(key, _)| key),
        );
        if let Some(rejection) = replies.iter().find(|reply| reply.has_error()) {
            assert_contains(&rejection.to_error(), "OOM");
            return created_keys;
        }
    }
}

fn delete_keys(client: &mut Client, keys: &[String]) {
    for chunk in keys.chunks(1000) {
        assert_eq!(client.call(&format!("DEL {}", chunk.join(" "))).as_integer(), chunk.len());
    }
}

#[test]
fn a_flush_frees_memory_for_a_large_filter_immediately_and_returns_it_to_the_os() {
    const LIMIT_MIB: usize = 256;
    let server = start_limited_server(LIMIT_MIB);
    let mut client = server.connect();
    let empty_bytes = read_status_bytes(&server, "VmRSS");
    let wait_for_release = || {
        wait_until("the memory to be returned", || {
            read_status_bytes(&server, "VmRSS") < empty_bytes + 48 * MIB
        });
    };
    fill_with_filters(&mut client, "small-", 1000);
    assert!(client.get_info_number("used_memory") > LIMIT_MIB * MIB / 100 * 95);
    client.assert_ok("FLUSHALL");
    client.assert_ok("BF.RESERVE large 0.01 190000000");
    client.assert_ok("FLUSHALL");
    wait_for_release();

    let keys = fill_with_filters(&mut client, "small-", 1000);
    delete_keys(&mut client, &keys);
    wait_for_release();
    assert_peak_within_bound(&server, LIMIT_MIB);
}

#[test]
fn freed_memory_that_is_still_resident_causes_no_rejection() {
    let server = start_limited_server(128);
    let mut client = server.connect();
    let keys = fill_with_filters(&mut client, "small-", 2000);
    delete_keys(&mut client, &keys);
    // The server measures its overhead twice a second, and returns freed memory only after four seconds.
    std::thread::sleep(std::time::Duration::from_secs(1));
    client.assert_ok("BF.RESERVE large 0.01 90000000");
    assert_peak_within_bound(&server, 128);
}

#[test]
fn fragmentation_that_the_allocator_cannot_reuse_counts_toward_the_limit() {
    const LIMIT_MIB: usize = 128;
    let server = start_limited_server(LIMIT_MIB);
    let mut rng = create_seeded_rng();
    let mut client = server.connect();
    for capacity in [700, 1400, 2800, 5600, 11_200] {
        let mut keys = fill_with_filters(&mut client, &format!("{capacity}-"), capacity);
        rng.shuffle(&mut keys);
        delete_keys(&mut client, &keys[keys.len() / 10..]);
    }
    assert_peak_within_bound(&server, LIMIT_MIB);
    client.assert_ok("FLUSHALL");
    client.assert_ok("BF.RESERVE large 0.01 90000000");
}

#[test]
fn fragmentation_that_the_allocator_can_reuse_is_filled_again() {
    const LIMIT_MIB: usize = 128;
    let server = start_limited_server(LIMIT_MIB);
    let mut rng = create_seeded_rng();
    let mut client = server.connect();
    for round in 0..3 {
        let mut keys = fill_with_filters(&mut client, &format!("{round}-"), 2000);
        assert!(client.get_info_number("used_memory") > LIMIT_MIB * MIB / 100 * 95, "round {round}");
        rng.shuffle(&mut keys);
        delete_keys(&mut client, &keys[keys.len() / 10..]);
    }
    assert_peak_within_bound(&server, LIMIT_MIB);
}

#[test]
fn a_deleted_filter_can_be_recreated_immediately() {
    let server = start_limited_server(128);
    let mut client = server.connect();
    for _ in 0..10 {
        client.assert_ok("BF.RESERVE large 0.01 90000000");
        client.assert_reply("DEL large", ":1\r\n");
    }
    assert_peak_within_bound(&server, 128);
}

#[test]
fn a_key_listing_that_exceeds_maxmemory_is_rejected() {
    const LIMIT_MIB: usize = 256;
    // These keys would fill the buffers of the log and of a snapshot, by an amount that depends on the disk's speed.
    let server = Server::start_empty(&["--maxmemory", "256mb", "--threads", "2", "--appendonly", "no"]);
    let mut client = server.connect();
    let add_keys = |client: &mut Client, numbers: std::ops::Range<usize>| {
        for number in numbers {
            let key = format!("{number:x<65000}");
            assert_eq!(client.call_bytes(&[b"BF.ADD", key.as_bytes(), b"a"]).as_integer(), 1);
        }
    };
    add_keys(&mut client, 0..100);
    assert_eq!(client.call("KEYS *").to_array().len(), 100);
    for numbers in [100..2200, 2200..3800] {
        add_keys(&mut client, numbers);
        client.assert_error("KEYS *", "OOM");
        client.assert_error("SCAN 0 COUNT 1000000", "OOM");
    }
    assert_eq!(client.call("SCAN 0 COUNT 20").to_array()[1].to_array().len(), 20);
    assert_peak_within_bound(&server, LIMIT_MIB);
}

#[test]
fn idle_connections_that_each_sent_a_batch_stay_within_the_bound() {
    const LIMIT_MIB: usize = 64;
    raise_open_file_limit();
    let server = start_limited_server(LIMIT_MIB);
    let batch = encode_arguments(
        &[vec!["BF.MEXISTS".into(), "k".into()], generate_items("https://example.com/", 0..1000)].concat(),
    );
    let mut reply = vec![0; "*1000\r\n".len() + 1000 * ":0\r\n".len()];
    let mut sockets = Vec::new();
    for _ in 0..10_000 {
        let mut socket = connect_local_socket(server.port);
        socket.write_all(&batch).unwrap();
        socket.read_exact(&mut reply).unwrap();
        assert!(reply.starts_with(b"*1000\r\n:0\r\n"));
        sockets.push(socket);
    }
    assert_peak_within_bound(&server, LIMIT_MIB);
}

#[test]
fn the_default_limit_respects_a_limit_on_the_address_space() {
    for option in ["-v", "-d"] {
        let server = Server::start_after_shell_setup(
            &format!("ulimit {option} {}", 512 << 10),
            &["--threads", "2", "--appendfsync", "no"],
        );
        let mut client = server.connect();
        assert!(fill_with_filters(&mut client, "small-", 2000).len() > 50_000);
        client.assert_ok("SAVE");
        client.assert_ok("FLUSHALL");
        assert!(fill_with_filters(&mut client, "small-", 3000).len() > 30_000);
        client.assert_reply("PING", "+PONG\r\n");
    }
}

#[test]
fn a_window_at_maxmemory_replaces_its_expired_generation() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE window 1e-9 10000 WINDOW 2");
    let add_and_count_layers = |client: &mut Client, item: &str| {
        let reply = client.call(&format!("BF.ADD window {item}"));
        (reply, client.call("BF.STATS window").get_field("layers").as_integer())
    };
    wait_until("a second generation", || add_and_count_layers(&mut client, "a").1 >= 2);
    client.assert_ok("CONFIG SET maxmemory 1");
    let bytes_before = client.get_info_number("used_memory");
    wait_until("the item to expire", || client.call("BF.EXISTS window a").as_integer() == 0);

    // Both generations have expired, and the memory of each must be reusable for a new one.
    assert_eq!(add_and_count_layers(&mut client, "b").0.as_integer(), 1);
    let generation_end = std::time::Instant::now() + std::time::Duration::from_millis(500);
    wait_until("the generation to close", || std::time::Instant::now() > generation_end);
    assert_eq!(add_and_count_layers(&mut client, "c").0.as_integer(), 1);
    assert!(client.get_info_number("used_memory") <= bytes_before);
}

#[test]
fn a_rejected_growth_does_not_abort_a_watch() {
    let server = Server::start_empty(&[]);
    let mut watcher = server.connect();
    let mut writer = server.connect();
    writer.assert_ok("BF.RESERVE k 1e-9 10");
    writer.add_items("k", &generate_items("", 0..10));
    writer.assert_ok("CONFIG SET maxmemory 1");
    watcher.assert_ok("WATCH k");
    writer.assert_error("BF.ADD k one-too-many", "OOM");
    watcher.assert_ok("MULTI");
    assert_eq!(watcher.call("EXEC").to_array(), Vec::<Reply>::new());
}

#[test]
fn a_script_stays_within_the_bound() {
    const LIMIT_MIB: usize = 64;
    let server = start_limited_server(LIMIT_MIB);
    let mut client = server.connect();
    let key = vec![b'k'; 60_000];
    for (script, expected_error) in [
        ("local t = {} for i = 1, 200 do t[i] = string.rep('a', 1e6) .. i end", "memory"),
        ("for i = 1, 5000 do redis.call('BF.ADD', KEYS[1], i) end", "OOM"),
        ("redis.call('PING', unpack(table.create(300, string.rep('a', 1e6))))", "OOM"),
        ("return table.create(60, string.rep('a', 1e6))", "too large"),
    ] {
        assert_contains(
            &client.call_bytes(&[b"EVAL", script.as_bytes(), b"1", &key]).to_error(),
            expected_error,
        );
    }
    assert_peak_within_bound(&server, LIMIT_MIB);
}
