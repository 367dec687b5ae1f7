//! Scripts: Redis's conversions, the sandbox and its limits, and isolation from other clients.

mod libraries;
mod parallel;

use std::thread;
use std::time::{Duration, Instant};

use crate::support::assertions::assert_contains;
use crate::support::client::Client;
use crate::support::resp::{Reply, encode_arguments};
use crate::support::scripts::{assert_script_reply, eval_script, run_transaction};
use crate::support::server::Server;

#[test]
fn values_convert_as_in_redis() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for (value, reply) in [
        ("nil", "$-1\r\n"),
        ("false", "$-1\r\n"),
        ("true", ":1\r\n"),
        ("-3.99", ":-3\r\n"),
        ("2^53", ":9007199254740992\r\n"),
        (r"'a\r\n\0'", "$4\r\na\r\n\0\r\n"),
        ("{1, {'a', false}, nil, 4}", "*2\r\n:1\r\n*2\r\n$1\r\na\r\n$-1\r\n"),
        (r"{ok = 'a\r\nb'}", "+a  b\r\n"),
        (r"{err = 'BAD a\r\nb'}", "-BAD a  b\r\n"),
        ("redis.error_reply('MY fault')", "-MY fault\r\n"),
        ("redis.status_reply('FINE')", "+FINE\r\n"),
        ("redis.sha1hex('')", "$40\r\nda39a3ee5e6b4b0d3255bfef95601890afd80709\r\n"),
        ("redis.call('PING').ok", "$4\r\nPONG\r\n"),
        ("redis.call('ECHO', 4102444800000)", "$13\r\n4102444800000\r\n"),
        ("redis.call('ECHO', 0.25)", "$4\r\n0.25\r\n"),
        ("redis.call('MEMORY', 'USAGE', 'missing') == false", ":1\r\n"),
        (
            "{redis.call('TTL', 'missing'), redis.call('MGET', 'missing'), redis.call('KEYS', '*')}",
            "*3\r\n:-2\r\n*1\r\n$-1\r\n*0\r\n",
        ),
        (r"{pcall(redis.call, 'ECHO', '\r\n:1')}", "*2\r\n:1\r\n$4\r\n\r\n:1\r\n"),
        ("redis.call('SELECT', 3)", "+OK\r\n"),
        ("redis.call('BF.MADD', 'f', 'a', 'a')", "*2\r\n:1\r\n:0\r\n"),
    ] {
        assert_script_reply(&mut client, &format!("return {value}"), reply);
    }
    assert_eq!(server.connect().get_cardinality("f"), 1, "a script's SELECT must end with it");
    client.switch_to_resp3();
    assert_script_reply(&mut client, "return redis.call('BF.EXISTS', 'f', 'a') + 1", ":2\r\n");
    client.assert_reply("BF.EXISTS f a", "#t\r\n");
}

#[test]
fn call_raises_errors_and_pcall_returns_them() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for (arguments, expected_error) in [
        ("'BF.INFO', 'missing'", "ERR not found"),
        ("'NOPE'", "unknown command"),
        ("'POST'", "unknown command"),
        ("'BF.ADD', 'f'", "wrong number of arguments"),
        ("", "at least one argument"),
        ("'ECHO', {}", "must be strings or integers"),
        ("'MULTI'", "not allowed"),
        ("'SAVE'", "not allowed"),
        ("'SHUTDOWN'", "not allowed"),
        ("'EVAL', 'return 1', 0", "not allowed"),
        ("'SCRIPT', 'FLUSH'", "not allowed"),
        ("'READONLY'", "not allowed"),
    ] {
        assert_contains(
            &eval_script(&mut client, &format!("redis.call({arguments}) return 1")).to_error(),
            expected_error,
        );
        assert_contains(
            &eval_script(&mut client, &format!("return redis.pcall({arguments}).err")).to_text(),
            expected_error,
        );
        for call in [
            format!("redis.call, unpack({{{arguments}}})"),
            format!("function() redis.call({arguments}) end"),
        ] {
            let script = format!("local ok, message = pcall({call}) return not ok and message");
            assert_contains(&eval_script(&mut client, &script).to_text(), expected_error);
        }
    }
    assert_contains(
        &eval_script(&mut client, "\nreturn (").to_error(),
        "(new function): syntax error: user_script:2: ",
    );
    assert_contains(
        &eval_script(&mut client, "redis.call('BF.ADD', 'f', 'a')\nerror('oops')").to_error(),
        ":2: oops",
    );
    assert_eq!(client.get_cardinality("f"), 1, "writes before an error must persist");
    client.assert_error("EVAL return -1", "negative");
    client.assert_error("EVAL return 2 a", "greater than");
}

#[test]
fn scripts_are_sandboxed_and_cannot_modify_globals() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let removed_globals =
        "os io require load loadstring dofile getfenv setfenv debug coroutine print newproxy _G";
    for name in removed_globals.split(' ') {
        assert_contains(
            &eval_script(&mut client, &format!("return {name}")).to_error(),
            "nonexistent global",
        );
    }
    for script in [
        "leak = 1",
        "redis = nil",
        "redis.call = nil",
        "string.rep = nil",
        "bit.band = nil",
        "rawset(bit, 'leak', 1)",
        "cjson.encode = nil",
        "rawset(cjson, 'leak', 1)",
        "rawset(math, 'leak', 1)",
        "table.insert(table, 1)",
        "setmetatable(redis, {})",
        "getmetatable('').__index = {}",
        "getmetatable('').__index.rep = nil",
    ] {
        assert_contains(&eval_script(&mut client, script).to_error(), "readonly");
    }
    for bytecode in ["\x1bLua", "\x06\x03\0\0\0", "\0oops"] {
        assert_contains(&eval_script(&mut client, bytecode).to_error(), "Error compiling script");
    }
    assert_script_reply(&mut client, "return redis.call('ECHO', ('a'):rep(2))", "$2\r\naa\r\n");
}

#[test]
fn pcall_cannot_bypass_the_time_limit() {
    let scripts = [
        "while true do pcall(function() while true do end end) end",
        "local function spin() while true do xpcall(spin, spin) end end spin()",
        "return pcall(string.find, ('a'):rep(1000), ('a*'):rep(20) .. 'b')",
    ];
    // Each script has its own server, so that the time limits elapse concurrently.
    let servers = scripts.map(|_| Server::start_empty(&[]));
    let mut clients = servers.each_ref().map(Server::connect);
    let start_time = Instant::now();
    for (client, script) in clients.iter_mut().zip(scripts) {
        client.send(&encode_arguments(&["EVAL", &format!("redis.call('BF.ADD', 'f', 'a') {script}"), "0"]));
    }
    for client in &mut clients {
        assert_contains(&client.receive().to_error(), "ran for more than 5s");
        assert_script_reply(client, "return redis.call('BF.CARD', 'f')", ":1\r\n");
    }
    assert!((Duration::from_secs(5)..Duration::from_secs(20)).contains(&start_time.elapsed()));
}

#[test]
fn a_string_search_that_could_exceed_the_time_limit_is_rejected() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let setup = "local text, part = ('a'):rep(2^24), ('a'):rep(2^23) .. 'b'";
    for search in ["string.find(text, part, 1, true)", "text:find(part)", "text:split(part)"] {
        assert_contains(
            &eval_script(&mut client, &format!("{setup} return {search}")).to_error(),
            "too long",
        );
    }
    assert_script_reply(
        &mut client,
        &format!("{setup} return {{ part:find('ab') }}"),
        "*2\r\n:8388608\r\n:8388609\r\n",
    );
    assert_script_reply(&mut client, "return #('a,b,c'):split()", ":3\r\n");
    assert_contains(
        &eval_script(&mut client, "\nreturn ('a'):find('[')").to_error(),
        "user_script:2: malformed",
    );
}

#[test]
fn pcall_cannot_bypass_the_memory_limit() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    assert_contains(&eval_script(&mut client, "return #('a'):rep(300 * 2^20)").to_error(), "memory");
    for protected_call in ["pcall(grow)", "xpcall(grow, grow)", "pcall(grow)"] {
        let script = format!(
            "local kept = {{}}
             local function grow() table.insert(kept, table.create(2^20)) end
             for _ = 1, 40 do {protected_call} end
             return #kept"
        );
        // Each table uses 16 MiB. The tables of one run must be freed before the next run.
        let table_count = eval_script(&mut client, &script).as_integer();
        assert!((8..=16).contains(&table_count), "{table_count}");
    }
}

#[test]
fn deep_recursion_is_an_error() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for body in [
        "return 1 + f()",
        "error(select(2, pcall(f)), 0)",
        "return (string.gsub('a', 'a', f))",
        "table.sort({1, 2}, f)",
        "return tostring(setmetatable({}, {__tostring = f}))",
        "redis.call('PING') return (string.gsub('a', 'a', f))",
    ] {
        assert_contains(
            &eval_script(&mut client, &format!("local function f() {body} end f()")).to_error(),
            "overflow",
        );
    }
    assert_script_reply(&mut client, "return 1", ":1\r\n");
}

#[test]
fn deeply_nested_source_does_not_crash_the_server() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for (open, close) in [
        ("(", ")"),
        ("{", "}"),
        ("not ", ""),
        ("ARGV..", ""),
        ("function() return ", " end"),
        ("", "+ARGV"),
        ("", " or ARGV"),
        ("", ".a"),
        ("", "()"),
        ("", ":a()"),
    ] {
        for depth in [300, 990, 50_000] {
            println!("{open}ARGV{close}, {depth} deep");
            eval_script(&mut client, &format!("return {}ARGV{}", open.repeat(depth), close.repeat(depth)));
        }
    }
    assert_script_reply(&mut client, "return 1", ":1\r\n");
}

#[test]
fn oversized_and_cyclic_replies_are_errors() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for script in [
        "local t = {} t[1] = t return t",
        "return ('a'):rep(2^26 + 1)",
        "local t = {('a'):rep(2^16)} for _ = 1, 50 do t = {t, t} end return t",
    ] {
        assert_contains(&eval_script(&mut client, script).to_error(), "too large or too deeply nested");
    }
    assert_script_reply(
        &mut client,
        "return setmetatable({}, {__index = function() return 1 end})",
        "*0\r\n",
    );
}

#[test]
fn the_cache_is_bounded_and_keeps_loaded_scripts() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let create_large_script = |number| format!("return {number} --{}", "x".repeat(1_000_000));
    let compute_digest = |script: &str| sha1_smol::Sha1::from(script).digest().to_string();
    let loaded_digest = client.call("SCRIPT LOAD return(7)").to_text();
    for number in 0..20 {
        assert_eq!(eval_script(&mut client, &create_large_script(number)).as_integer(), number);
    }
    let exists_command = format!(
        "SCRIPT EXISTS {loaded_digest} {} {}",
        compute_digest(&create_large_script(0)),
        compute_digest(&create_large_script(19))
    );
    client.assert_reply(&exists_command, "*3\r\n:1\r\n:0\r\n:1\r\n");
    let mut replies = (0..20)
        .map(|number| client.call_bytes(&[b"SCRIPT", b"LOAD", create_large_script(number).as_bytes()]));
    assert_contains(&replies.find(Reply::has_error).unwrap().to_error(), "cache is full");
    assert_contains(&eval_script(&mut client, &create_large_script(0).repeat(2)).to_error(), "limited to");

    client.assert_reply(&format!("EVALSHA {} 0", loaded_digest.to_uppercase()), ":7\r\n");
    client.assert_ok("SCRIPT FLUSH");
    client.assert_error(&format!("EVALSHA {loaded_digest} 0"), "NOSCRIPT");
    assert_eq!(eval_script(&mut client, &create_large_script(1)).as_integer(), 1);
}

#[test]
fn a_script_runs_inside_a_transaction() {
    let server = Server::start_empty(&[]);
    let script = "EVAL return(redis.call('BF.ADD',KEYS[1],ARGV[1])) 1 f b";
    let replies =
        run_transaction(&mut server.connect(), &["BF.ADD f a", script, "EVAL error() 0", "BF.CARD f"]);
    assert_eq!((replies[1].as_integer(), replies[2].has_error(), replies[3].as_integer()), (1, true, 2));
}

#[test]
fn scripts_transactions_and_multi_key_commands_are_isolated_and_never_deadlock() {
    const ROUND_COUNT: usize = 400;
    let server = Server::start_empty(&["--threads", "4"]);
    for key in ["a", "b"] {
        server.connect().assert_ok(&format!("BF.RESERVE {key} 1e-15 100"));
    }
    // Every step keeps the counts of `a` and `b` equal, and `passing` exists only inside a script.
    let steps: [fn(&mut Client, usize); 5] = [
        |client, round| {
            let script = "redis.call('BF.ADD','a',ARGV[1]);redis.call('RENAME','b','passing');\
                          redis.call('BF.ADD','passing',ARGV[1]);return(redis.call('RENAME','passing','b'))";
            client.assert_ok(&format!("EVAL {script} 0 script-{round}"));
        },
        |client, _| {
            assert_script_reply(
                client,
                "return redis.call('BF.CARD', 'b') - redis.call('BF.CARD', 'a')",
                ":0\r\n",
            );
        },
        |client, round| {
            let script = format!("EVAL redis.call('BF.ADD','a','{round}') 0");
            run_transaction(client, &[&format!("BF.ADD b {round}"), &script]);
        },
        |client, _| {
            let replies = run_transaction(client, &["BF.CARD b", "BF.CARD a"]);
            assert_eq!(replies[0], replies[1]);
            run_transaction(client, &["BF.CARD a", "SCRIPT FLUSH"]);
        },
        |client, _| {
            client.assert_reply("EXISTS passing b a", ":2\r\n");
            client.assert_reply("COPY b c REPLACE", ":1\r\n");
            client.assert_reply("DEL passing c", ":1\r\n");
        },
    ];
    thread::scope(|scope| {
        for step in steps {
            let mut client = server.connect();
            scope.spawn(move || {
                for round in 0..ROUND_COUNT {
                    step(&mut client, round);
                }
            });
        }
    });
    assert_eq!(["a", "b"].map(|key| server.connect().get_cardinality(key)), [2 * ROUND_COUNT; 2]);
}

#[test]
fn window_time_advances_during_a_long_script_but_keys_do_not_expire() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE window 1e-9 100 WINDOW 1");
    // `BF.CARD` reads the real time, so the loop ends when the first item's generation has expired.
    let script = "redis.call('BF.ADD', 'window', 'first')
                  redis.call('BF.ADD', 'expiring', 'a') redis.call('PEXPIRE', 'expiring', 1)
                  while redis.call('BF.CARD', 'window') > 0 do end
                  redis.call('BF.ADD', 'window', 'second')
                  return { redis.call('BF.CARD', 'window'), redis.call('BF.EXISTS', 'window', 'second'),
                           redis.call('EXISTS', 'expiring') }";
    assert_script_reply(&mut client, script, "*3\r\n:1\r\n:1\r\n:1\r\n");
    client.assert_reply("EXISTS expiring", ":0\r\n");
}
