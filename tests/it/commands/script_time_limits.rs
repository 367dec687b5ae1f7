//! No script or transaction runs past its time limit. Without that limit, each case takes many minutes, and its
//! client's read times out.

use std::thread;

use rustix::process::Signal;

use crate::support::assertions::assert_contains;
use crate::support::resp::{encode_arguments, encode_command};
use crate::support::scripts::{assert_script_reply, eval_script, run_transaction};
use crate::support::server::Server;
use crate::support::wait::wait_until;

const TIMEOUT_ERROR: &str = "ran for more than 5s";
/// Two strings that differ only in their last byte.
const LONG_STRINGS: &str = "local a, b = ('0'):rep(2^23) .. '1', ('0'):rep(2^23) .. '2'";
/// A table with one key, after which `next` visits a million empty slots.
const SPARSE_TABLE: &str = "local sparse = table.create(2^20) sparse[1] = 1";

/// Runs each script on its own server, so that the time limits elapse concurrently.
fn assert_scripts_time_out(scripts: &[String]) {
    thread::scope(|scope| {
        for script in scripts {
            scope.spawn(move || {
                let server = Server::start_empty(&[]);
                let mut client = server.connect();
                println!("{}", &script[..script.len().min(200)]);
                assert_contains(&eval_script(&mut client, script).to_error(), TIMEOUT_ERROR);
                assert_script_reply(&mut client, "for _ = 1, 10 do end return 1", ":1\r\n");
            });
        }
    });
}

#[test]
fn code_without_calls_or_loops_obeys_the_time_limit() {
    // A longer source would take a debug build too long to compile, so the cheap statements get longer strings.
    let statements = [
        ("c = a < b ", "2^25"),
        ("c = a .. b ", "2^23"),
        ("c = a + b ", "2^24"),
        ("c = tonumber(a) ", "2^24"),
    ];
    assert_scripts_time_out(&statements.map(|(statement, length)| {
        let strings = LONG_STRINGS.replace("2^23", length);
        format!("{strings} local c {}", statement.repeat(300_000 / statement.len()))
    }));
}

#[test]
fn sorting_obeys_the_time_limit() {
    let strings =
        format!("{LONG_STRINGS} local t = {{}} for i = 1, 200000 do t[i] = i % 2 == 0 and a or b end");
    assert_scripts_time_out(&[
        format!("{strings} table.sort(t)"),
        format!("{strings} table.sort(t, function(x, y) return x < y end)"),
        format!("{strings} table.sort(t, string.find)"),
        format!("{SPARSE_TABLE} table.sort(table.create(1e5, setmetatable(sparse, {{__lt = table.clear}})))"),
    ]);
}

#[test]
fn library_functions_that_call_each_other_obey_the_time_limit() {
    let other = "local other = setmetatable({}, getmetatable(sparse))";
    assert_scripts_time_out(&[
        format!(
            "{SPARSE_TABLE} setmetatable(sparse, {{__eq = table.clear}}) {other}
             table.find(table.create(1e6, other), sparse)"
        ),
        "string.gsub(('a'):rep(2^24), ('a'):rep(2^22) .. 'b' .. ('a'):rep(2^22), '')".into(),
        "string.gsub(('a'):rep(2^20), '(b*)', ('%1'):rep(2^20))".into(),
    ]);
}

#[test]
fn converting_the_result_obeys_the_time_limit() {
    assert_scripts_time_out(&["local t = table.create(2^23, {}) t[1] = t return t".into()]);
}

#[test]
fn json_and_bit_functions_obey_the_time_limit() {
    assert_scripts_time_out(&[
        "local t = table.create(2^20) for _ = 1, 50 do t = {t, t} end return cjson.encode(t)".into(),
        "local text = '[' .. ('1,'):rep(2^20) .. '1]' while true do pcall(cjson.decode, text) end".into(),
        format!("{LONG_STRINGS} for _ = 1, 10 do bit.bor(unpack(table.create(7000, a))) end"),
    ]);
}

#[test]
fn uninterruptible_calls_are_rejected() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let setup = format!("{LONG_STRINGS} local set = '[' .. ('1'):rep(2^8) .. '0]*'");
    for call in [
        "a:find(set)",
        "a:match(set)",
        "a:gmatch(set)()",
        "a:gsub(set, '')",
        "math.max(unpack(table.create(7000, a)))",
        "math.min(unpack(table.create(7000, a)))",
        "string.char(unpack(table.create(7000, a)))",
        "string.format(('%d'):rep(7000), unpack(table.create(7000, a)))",
        "string.pack(('B'):rep(7000), unpack(table.create(7000, a)))",
    ] {
        assert_contains(&eval_script(&mut client, &format!("{setup} return {call}")).to_error(), "too long");
    }
    assert_script_reply(&mut client, &format!("{setup} return #a:match('[%x_]+')"), ":8388609\r\n");
}

#[test]
fn huge_index_ranges_are_fast_on_small_tables() {
    let server = Server::start_empty(&[]);
    let script = "local t = {} for i = 30, 0, -1 do t[2^i] = 1 end
                  for _ = 1, 100 do
                      table.insert(t, 1, 0) table.remove(t, 1) table.move(t, 2, 2^31 - 2, 2, {})
                      pcall(table.concat, t, '', 1, 2^31 - 1) string.rep('', 2^31 - 1)
                  end
                  return t[2^30]";
    assert_script_reply(&mut server.connect(), script, ":1\r\n");
}

#[test]
fn wrapped_library_functions_keep_their_results_and_errors() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let sort = format!("{LONG_STRINGS} local t = {{b, '1', a, '0'}} table.sort(t)");
    assert_script_reply(
        &mut client,
        &format!("{sort} return t[1] == '0' and t[2] == a and t[3] == b"),
        ":1\r\n",
    );
    assert_script_reply(&mut client, "return pairs({}) == next and pairs({})({7}) == 1", ":1\r\n");
    for (script, expected_error) in [
        ("\nstring.rep()", "user_script:2: missing argument #1 to 'rep'"),
        ("table.sort({1, 'a'})", "ERR attempt to compare"),
        ("table.sort(table.create(9, 1), rawequal)", "invalid order function"),
    ] {
        assert_contains(&eval_script(&mut client, script).to_error(), expected_error);
    }
}

#[test]
fn a_long_string_constant_with_many_uses_compiles() {
    let server = Server::start_empty(&[]);
    let uses = "b = `{a}{b}` b = a ".repeat(3000);
    let script = format!("local a, b = '{}' if ARGV[1] then {uses} end return #a", "x".repeat(500_000));
    assert_script_reply(&mut server.connect(), &script, ":500000\r\n");
}

#[test]
fn the_scripts_of_a_transaction_share_one_time_limit() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let commands = [vec!["EVAL while(true)do(type)(1)end 0"; 100], vec!["BF.ADD f a"]].concat();
    let replies = run_transaction(&mut client, &commands);
    for reply in &replies[..100] {
        assert_contains(&reply.to_error(), TIMEOUT_ERROR);
    }
    assert_eq!(replies[100].as_integer(), 1);
    assert_eq!(run_transaction(&mut client, &["EVAL return(7) 0"])[0].as_integer(), 7);
}

#[test]
fn a_transaction_of_slow_commands_obeys_its_time_limit() {
    const COMMAND_COUNT: usize = 100_000;
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE a 0.01 50000000");
    client.assert_ok("MULTI");
    client.send(&encode_command("BF.COMPARE a a").repeat(COMMAND_COUNT));
    for _ in 0..COMMAND_COUNT {
        assert_eq!(client.receive_raw(), "+QUEUED\r\n");
    }
    let replies = client.call("EXEC").to_array();
    assert!(replies.len() == COMMAND_COUNT && !replies[0].has_error());
    assert_contains(&replies[COMMAND_COUNT - 1].to_error(), "the transaction ran for more than 10s");
}

#[test]
fn a_pipeline_of_infinite_scripts_blocks_neither_other_clients_nor_a_shutdown() {
    let server = Server::start_empty(&["--threads", "1"]);
    let mut scripting_client = server.connect();
    let mut other_client = server.connect();
    other_client.assert_reply("PING", "+PONG\r\n");
    let script = encode_arguments(&["EVAL", "redis.call('BF.ADD', 'f', 'a') while true do end", "0"]);
    scripting_client.send(&script.repeat(100));
    wait_until("a script to have run", || other_client.get_cardinality("f") == 1);
    server.send_signal(Signal::TERM);
    assert_contains(&scripting_client.receive().to_error(), TIMEOUT_ERROR);
    drop(scripting_client);
    server.assert_clean_exit();
}
