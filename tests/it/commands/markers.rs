//! Marker keys, where Sepal has rules of its own. `redisbloom_replies.rs` compares their replies with Redis's.

use crate::support::assertions::assert_contains;
use crate::support::auth::{USERS_CONFIG, log_in};
use crate::support::client::Client;
use crate::support::filters::get_used_memory;
use crate::support::http::fetch_metrics;
use crate::support::resp::Reply;
use crate::support::server::{Server, start_server_without_log};
use crate::support::wait::wait_until;

const MAX_VALUE_BYTES: usize = 4096;

fn eval_with_keys(client: &mut Client, script: &str, keys_and_args: &str) -> Reply {
    let arguments = ["EVAL", script].into_iter().chain(keys_and_args.split(' '));
    client.call_bytes(&arguments.map(str::as_bytes).collect::<Vec<_>>())
}

#[test]
fn a_value_is_binary_and_has_at_most_4_kib() {
    let server = start_server_without_log();
    let mut client = server.connect();
    let value: Vec<_> = (0..=MAX_VALUE_BYTES).map(|index| index as u8).collect();
    assert_eq!(client.call_bytes(&[b"SET", b"k", &value[1..]]).to_text(), "OK");
    assert_eq!(
        client.call_bytes(&[b"SET", b"k", &value, b"GET"]).to_error(),
        "ERR the value has 4097 bytes, but a string can have at most 4096"
    );
    assert_eq!(client.call("GET k").as_bytes(), &value[1..]);
    client.assert_error(&format!("SET {} v", "k".repeat((64 << 10) + 1)), "key is longer");
}

#[test]
fn the_forms_of_incr_and_setex_that_libraries_send_work() {
    let server = start_server_without_log();
    let mut client = server.connect();
    client.assert_ok("PSETEX version 100000 5");
    // redis-py sends `INCRBY` for `incr`.
    client.assert_reply("INCRBY version 1", ":6\r\n");
    client.assert_reply("DECRBY version 10", ":-4\r\n");
    client.assert_reply("DECR version", ":-5\r\n");
    client.assert_error(&format!("DECRBY version {}", i64::MAX), "would overflow");
    client.assert_error("INCRBY version 1.5", "not an integer");
    assert!((1..=100).contains(&client.call("TTL version").as_integer()));
}

#[test]
fn no_filter_command_reports_an_item_as_absent_or_changes_a_marker() {
    let server = start_server_without_log();
    let mut client = server.connect();
    client.assert_ok("SET m v");
    client.assert_ok("BF.RESERVE f 0.01 100");
    let commands = "BF.EXISTS m a, BF.MEXISTS m a, BF.COUNT m a, BF.DEL m a, BF.MDEL m a, BF.STATS m, BF.DEBUG m, \
        BF.RESET m, BF.SEAL m, BF.UNSEAL m, BF.UNSEAL m POSSIBLE-LOSS, BF.REBUILD m BEGIN, BF.SYNC m BEGIN, \
        BF.LOADCHUNK m 1 x, BF.LOADCHUNK m 9 x, BF.UNIONSTORE f m, BF.UNIONSTORE m f, BF.COMPARE f m, CF.EXISTS m a, \
        CF.MEXISTS m a, CF.COUNT m a, CF.DEL m a, CF.ADDNX m a, CF.COMPACT m, CF.SCANDUMP m 0";
    for command in commands.split(", ") {
        assert!(client.call(command).to_error().starts_with("WRONGTYPE"), "{command}");
    }
    client.assert_reply("BF.GUARD m a b", "*2\r\n:-1\r\n:-1\r\n");
    client.assert_reply("GET m", "$1\r\nv\r\n");
    assert_eq!(client.get_info_field("possible_loss"), "0");
}

#[test]
fn a_marker_that_replaces_a_filter_ends_its_seal_and_its_rebuild() {
    let server = start_server_without_log();
    let mut client = server.connect();
    client.assert_reply("BF.ADD f a", ":1\r\n");
    client.assert_ok("BF.SEAL f");
    for key in ["f", "missing"] {
        let token = client.call(&format!("BF.REBUILD {key} BEGIN")).to_text();
        client.assert_ok(&format!("SET {key} v"));
        client.assert_error(&format!("BF.REBUILD {key} COMMIT {token}"), "no rebuild has this token");
        client.assert_reply(&format!("BF.GUARD {key} b"), "*1\r\n:-1\r\n");
    }
}

#[test]
fn markers_count_toward_maxmemory_and_are_never_evicted() {
    let server = Server::start_empty(&["--appendonly", "no", "--maxmemory", "1mb"]);
    let mut client = server.connect();
    let value = "v".repeat(MAX_VALUE_BYTES);
    let initial_bytes = get_used_memory(&mut client);
    client.assert_ok("SET ready 1");
    let marker_bytes = client.call("MEMORY USAGE ready").as_integer();
    assert_eq!(get_used_memory(&mut client), initial_bytes + marker_bytes);

    let stored_count =
        (0..1000).take_while(|index| !client.call(&format!("SET k{index} {value}")).has_error()).count();
    assert!((200..256).contains(&stored_count), "{stored_count} values fit in 1 MiB");
    for command in [format!("SET ready {value}"), "COPY k0 copy".into()] {
        client.assert_error(&command, "OOM the string needs");
    }
    assert_eq!(client.call("DBSIZE").as_integer(), stored_count + 1);
    client.assert_reply("SET ready 0 GET", "$1\r\n1\r\n");
    client.assert_ok("FLUSHALL");
    assert_eq!(get_used_memory(&mut client), initial_bytes);
}

#[test]
fn mget_rejects_a_reply_that_exceeds_the_memory_limit() {
    let server = Server::start_empty(&["--appendonly", "no", "--maxmemory", "4mb"]);
    let mut client = server.connect();
    client.assert_ok(&format!("SET k {}", "v".repeat(MAX_VALUE_BYTES)));
    client.assert_error(&format!("MGET{}", " k".repeat(20_000)), "OOM the values do not fit");
    assert_eq!(client.call("MGET k k").to_array().len(), 2);
}

#[test]
fn the_sweep_deletes_an_expired_marker() {
    let server = start_server_without_log();
    let mut client = server.connect();
    client.assert_ok("SET k v PX 20");
    wait_until("the sweep", || client.call("DBSIZE").as_integer() == 0);
    client.assert_reply("INCR k", ":1\r\n");
    client.assert_reply("TTL k", ":-1\r\n");
}

#[test]
fn only_a_write_that_takes_effect_invalidates_a_watch() {
    let server = start_server_without_log();
    let [mut watcher, mut writer] = [(); 2].map(|()| server.connect());
    writer.assert_ok("SET k 1");
    for (command, expected_reply) in
        [("SET k 2 NX", "*0\r\n"), ("GET k", "*0\r\n"), ("SET k 1", "*-1\r\n"), ("INCR k", "*-1\r\n")]
    {
        watcher.assert_ok("WATCH k");
        writer.call(command);
        watcher.assert_ok("MULTI");
        watcher.assert_reply("EXEC", expected_reply);
    }
}

#[test]
fn roles_and_key_patterns_apply_to_markers_and_swaps() {
    let server = Server::start_with_config(USERS_CONFIG);
    let [mut boss, mut shop, mut viewer] = ["boss", "shop", "viewer"].map(|user| log_in(&server, user));
    boss.assert_ok("SET secret v");
    shop.assert_ok("SET shop:ready 1");
    for command in ["GET secret", "MGET shop:ready secret", "SET secret w GET", "INCR secret", "SWAPDB 0 1"] {
        shop.assert_error(command, "NOPERM");
    }
    for command in ["SET k v", "SETNX k v", "SETEX k 1 v", "INCR k"] {
        viewer.assert_error(command, "NOPERM");
    }
    viewer.assert_reply("GET shop:ready", "$1\r\n1\r\n");
    boss.assert_ok("SWAPDB 0 1");
}

#[test]
fn metrics_do_not_count_markers_as_filters() {
    let server = Server::start_empty(&["--http-port", "auto"]);
    let mut client = server.connect();
    client.assert_reply("BF.ADD f a", ":1\r\n");
    client.assert_ok("SET marker-key v");
    let metrics = fetch_metrics(&server);
    let filter_counts = metrics.lines().filter(|line| line.starts_with("sepal_filters"));
    let filter_count: f64 =
        filter_counts.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum();
    assert_eq!(filter_count as usize, 1, "{metrics}");
    assert_contains(&metrics, "key=\"f\"");
    assert!(!metrics.contains("marker-key"), "{metrics}");
}

#[test]
fn a_script_consults_its_filter_only_once_the_ready_marker_is_set() {
    const LOOKUP: &str = "if redis.call('GET', KEYS[2]) ~= '1' then return 2 end
        return redis.call('BF.EXISTS', KEYS[1], ARGV[1])";
    const PUBLISH: &str = "redis.call('RENAME', KEYS[1], KEYS[2])
        return redis.call('SET', KEYS[3], 1, 'EX', ARGV[1])";
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_reply("BF.ADD users:new alice", ":1\r\n");
    assert_eq!(eval_with_keys(&mut client, LOOKUP, "2 users users:ready alice").as_integer(), 2);
    assert_eq!(eval_with_keys(&mut client, PUBLISH, "3 users:new users users:ready 600").to_text(), "OK");
    for (item, expected) in [("alice", 1), ("bob", 0)] {
        let reply = eval_with_keys(&mut client, LOOKUP, &format!("2 users users:ready {item}"));
        assert_eq!(reply.as_integer(), expected);
    }
}

#[test]
fn a_script_rotates_filters_by_a_version_marker_under_a_lock() {
    const ROTATE: &str = "if not redis.call('SET', KEYS[2], ARGV[1], 'NX', 'PX', 600000) then return 0 end
        local version = redis.call('INCR', KEYS[1])
        redis.call('BF.RESERVE', 'seen:' .. version, 0.001, 1000)
        redis.call('DEL', 'seen:' .. (version - 2))
        return version";
    const ADD: &str = "local version = tonumber(redis.call('GET', KEYS[1]) or '0')
        if redis.call('BF.EXISTS', 'seen:' .. (version - 1), ARGV[1]) == 1 then return 0 end
        return redis.call('BF.ADD', 'seen:' .. version, ARGV[1])";
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for (version, expected_new_count) in [(1, 1), (2, 0), (3, 1)] {
        assert_eq!(eval_with_keys(&mut client, ROTATE, "2 version lock owner").as_integer(), version);
        assert_eq!(eval_with_keys(&mut client, ROTATE, "2 version lock other").as_integer(), 0);
        assert_eq!(eval_with_keys(&mut client, ADD, "1 version item").as_integer(), expected_new_count);
        client.assert_reply("DEL lock", ":1\r\n");
    }
}

/// The expected counts were measured on Redis with RedisBloom, except for the commands that only Sepal has.
#[test]
fn info_counts_a_hit_or_a_miss_for_each_key_that_a_command_reads() {
    let server = start_server_without_log();
    let mut client = server.connect();
    let read_counts =
        |client: &mut Client| ["keyspace_hits", "keyspace_misses"].map(|name| client.get_info_number(name));
    for (commands, expected_counts) in [
        (&["BF.ADD f a", "CF.ADD c a", "CF.DEL c a", "SET m 1", "INCR m", "EXPIRE m 100"][..], [0, 0]),
        (&["MEMORY USAGE m", "SETNX m 1", "DEL missing", "RANDOMKEY"], [0, 0]),
        (&["BF.EXISTS f a", "BF.EXISTS f b", "BF.EXISTS f c", "BF.MEXISTS f a b"], [4, 0]),
        (&["BF.EXISTS missing a", "BF.EXISTS missing b", "BF.EXISTS m a", "BF.EXISTS m b"], [2, 2]),
        (&["BF.GUARD f a", "BF.GUARD f b", "BF.GUARD missing a", "CF.COUNT c a"], [3, 1]),
        (&["BF.INFO f", "BF.CARD missing", "BF.SCANDUMP missing 0"], [1, 2]),
        (&["GET f", "MGET f m missing", "SET m 2 GET"], [4, 1]),
        (&["EXISTS m missing", "TYPE m", "TTL missing", "OBJECT ENCODING m", "COPY m copy"], [4, 2]),
    ] {
        let before = read_counts(&mut client);
        // One pipeline, so that lookups are coalesced.
        client.send(format!("{}\r\n", commands.join("\r\n")).as_bytes());
        for _ in commands {
            client.receive();
        }
        let after = read_counts(&mut client);
        assert_eq!([after[0] - before[0], after[1] - before[1]], expected_counts, "{commands:?}");
    }
}
