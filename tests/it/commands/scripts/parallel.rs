//! Scripts on several event loops: they run in parallel, stay atomic, and share one cache.

use std::thread;

use crate::support::assertions::assert_contains;
use crate::support::client::Client;
use crate::support::resp::{Reply, encode_arguments};
use crate::support::scripts::{eval_script, start_server_with_two_loops};
use crate::support::server::Server;
use crate::support::wait::wait_until;

fn eval_with_keys(client: &mut Client, script: &str, keys: &[&str], args: &[&str]) -> Reply {
    client.send(&encode_arguments(&[&["EVAL", script, &keys.len().to_string()], keys, args].concat()));
    client.receive()
}

/// A script that moves one unit between two counters. It writes the first before it accesses the second.
fn create_transfer_script(source: &str, target: &str) -> String {
    format!(
        "redis.call('SET', {source}, redis.call('GET', {source}) - 1)
         for _ = 1, 200 do end
         return redis.call('SET', {target}, redis.call('GET', {target}) + 1)"
    )
}

#[test]
fn scripts_on_declared_and_undeclared_keys_are_atomic_and_never_deadlock() {
    const ROUND_COUNT: usize = 500;
    const KEYS: [&str; 4] = ["a", "b", "c", "d"];
    let server = Server::start_empty(&["--threads", "8", "--appendfsync", "no"]);
    let mut client = server.connect();
    for key in KEYS {
        client.assert_ok(&format!("SET {key} 10000"));
    }
    let declared = create_transfer_script("KEYS[1]", "KEYS[2]");
    let undeclared = create_transfer_script("KEYS[1]", "ARGV[1]");
    // Each transfer has a counterpart that accesses the same keys in the opposite order.
    let transfers: [(&str, &[&str], &[&str]); 6] = [
        (&declared, &["a", "b"], &[]),
        (&declared, &["b", "a"], &[]),
        (&declared, &["c", "d"], &[]),
        (&undeclared, &["d"], &["c"]),
        (&undeclared, &["a"], &["d"]),
        (&undeclared, &["d"], &["a"]),
    ];
    let sum = "local sum = 0 for _, key in ipairs(KEYS) do sum += redis.call('GET', key) end return sum";
    thread::scope(|scope| {
        for (script, keys, args) in transfers {
            let mut client = server.connect();
            scope.spawn(move || {
                for _ in 0..ROUND_COUNT {
                    assert_eq!(eval_with_keys(&mut client, script, keys, args).to_text(), "OK");
                }
            });
        }
        for _ in 0..ROUND_COUNT {
            assert_eq!(eval_with_keys(&mut client, sum, &KEYS, &[]).as_integer(), 40_000);
        }
    });
    for key in KEYS {
        assert_eq!(client.call(&format!("GET {key}")).to_text(), "10000", "{key}");
    }
}

/// The debug build asserts that no thread waits for a second stripe without the multi-key lock.
#[test]
fn a_script_that_has_written_can_access_undeclared_keys_through_any_command() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_reply("BF.ADD other a", ":1\r\n");
    let many_keys = (0..100).map(|index| index.to_string()).collect::<Vec<_>>();
    let many_keys = many_keys.iter().map(String::as_str).collect::<Vec<_>>();
    for (call, keys) in [
        ("'EXISTS', KEYS[1], 'other'", &["k"][..]),
        ("'EXISTS', KEYS[1], unpack(ARGV)", &["k"]),
        ("'EXISTS', unpack(KEYS)", &many_keys),
        ("'MEMORY', 'USAGE', 'other'", &["k"]),
        ("'COPY', KEYS[1], 'copy'", &["k"]),
        ("'DBSIZE'", &["k"]),
    ] {
        let script = format!("redis.call('BF.ADD', KEYS[1], 'a') return redis.call({call}) > 0");
        assert_eq!(eval_with_keys(&mut client, &script, keys, &["other"]).as_integer(), 1, "{call}");
    }
}

#[test]
fn a_slow_script_does_not_delay_scripts_on_other_keys() {
    let (_server, mut slow_client, mut client) = start_server_with_two_loops();
    let add = "return redis.call('BF.ADD', KEYS[1], 'a')";
    let slow_script = format!("redis.call('BF.CARD', KEYS[1]) while true do end {add}");
    // One key in 256 shares the slow script's stripe, and so waits for its time limit.
    let has_run_in_parallel = ["a", "b", "c", "d"].into_iter().any(|key| {
        client.assert_ok("CONFIG RESETSTAT");
        slow_client.send(&encode_arguments(&["EVAL", &slow_script, "1", "slow"]));
        wait_until("the slow script to start", || {
            client.call("INFO commandstats").to_text().contains("bf.card")
        });
        assert_eq!(eval_with_keys(&mut client, add, &[key], &[]).as_integer(), 1);
        assert_eq!(
            eval_with_keys(&mut client, "return redis.call('DEL', ARGV[1])", &[], &[key]).as_integer(),
            1
        );
        client.call("SCRIPT KILL");
        slow_client.receive().to_error().contains("killed")
    });
    assert!(has_run_in_parallel);
}

#[test]
fn waiting_for_the_keys_of_a_slow_script_does_not_count_toward_the_time_limit() {
    let (_server, mut slow_client, mut client) = start_server_with_two_loops();
    slow_client.send(&encode_arguments(&[
        "EVAL",
        "redis.call('BF.CARD', KEYS[1]) while true do end",
        "1",
        "slow",
    ]));
    wait_until("the slow script to start", || client.call("INFO commandstats").to_text().contains("bf.card"));
    // The second slow script starts when the first has timed out, unless this script gets its key first.
    slow_client.send(&encode_arguments(&["EVAL", "while true do end", "1", "slower"]));
    let script =
        "for _, key in ipairs(ARGV) do redis.call('SET', key, 1) for _ = 1, 1e6 do end end return #ARGV";
    assert_eq!(eval_with_keys(&mut client, script, &[], &["slow", "slower", "last"]).as_integer(), 3);
}

#[test]
fn a_script_cannot_change_the_arguments_of_later_scripts() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let read_script = "return KEYS[1] .. ARGV[1] .. #KEYS .. #ARGV .. tostring(KEYS.leak or ARGV.leak)";
    for name in ["KEYS", "ARGV"] {
        for change in
            ["T.leak = 1", "table.insert(T, 1)", "table.freeze(T)", "setmetatable(T, {__index = {leak = 1}})"]
        {
            assert!(!eval_with_keys(&mut client, &change.replace('T', name), &["a"], &["b"]).has_error());
            let reply = eval_with_keys(&mut client, read_script, &[name], &[change]);
            assert_eq!(reply.to_text(), format!("{name}{change}11nil"));
        }
    }
}

#[test]
fn all_event_loops_share_the_cache() {
    let (_server, mut first, mut second) = start_server_with_two_loops();
    let evalsha = format!("EVALSHA {} 0", sha1_smol::Sha1::from("return 7").digest());
    for _ in 0..2 {
        second.assert_error(&evalsha, "NOSCRIPT");
        assert_eq!(eval_script(&mut first, "return 7").as_integer(), 7);
        first.assert_reply(&evalsha, ":7\r\n");
        second.assert_reply(&evalsha, ":7\r\n");
        first.assert_ok("SCRIPT FLUSH");
    }
}

#[test]
fn a_finished_script_leaves_its_memory_to_other_event_loops() {
    let (_server, mut first, mut second) = start_server_with_two_loops();
    first.assert_ok("CONFIG SET maxmemory 200mb");
    // The quota is at most 50 MiB, and the compiled function keeps the string that it has captured.
    let script = "local text = string.rep('a', 32 * 2^20) return (function() return #text end)()";
    for _ in 0..2 {
        assert_eq!(eval_script(&mut first, script).as_integer(), 32 << 20);
        assert_eq!(eval_script(&mut second, script).as_integer(), 32 << 20);
    }
    // The limit also applies to the arguments.
    let argument = "a".repeat(1 << 20);
    let arguments = (0..36).map(|index| format!("{argument}{index}")).collect::<Vec<_>>();
    let arguments = arguments.iter().map(String::as_str).collect::<Vec<_>>();
    first.assert_ok("CONFIG SET maxmemory 128mb");
    assert_contains(&eval_with_keys(&mut first, "return 1", &[], &arguments).to_error(), "not enough memory");
    assert_eq!(eval_script(&mut first, "return redis.call('PING')").to_text(), "PONG");
}
