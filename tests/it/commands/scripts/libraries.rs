//! `cjson`, `bit`, the format of numbers and the lines of errors: Redis's recorded replies, and Sepal's limits.

use serde::Deserialize;

use crate::support::assertions::assert_contains;
use crate::support::resp::encode_arguments;
use crate::support::scripts::{assert_script_reply, eval_script};
use crate::support::server::Server;

const RECORDING: &str = include_str!("../../../data/script-replies.jsonl");
const RECORDED_LINE_COUNT: usize = 119;

#[derive(Deserialize)]
struct RecordedScript {
    script: String,
    compare: Comparison,
    reply: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Comparison {
    Exact,
    Location,
}

/// Removes the description from an error, which leaves `ERR user_script:N` and the text after `script:`.
fn extract_location(error: &str) -> Option<(&str, &str)> {
    Some((error.split_once(": ")?.0, error.rsplit_once(" script: ")?.1))
}

#[test]
fn scripts_reply_as_recorded_from_redis() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    assert_eq!(RECORDING.lines().count(), RECORDED_LINE_COUNT);
    let mut mismatches = Vec::new();
    for line in RECORDING.lines() {
        let recorded: RecordedScript = serde_json::from_str(line).unwrap();
        client.send(&encode_arguments(&["EVAL", &recorded.script, "0"]));
        let actual = client.receive_raw();
        let is_match = match recorded.compare {
            Comparison::Exact => actual == recorded.reply,
            Comparison::Location => {
                extract_location(&actual) == Some(extract_location(&recorded.reply).unwrap())
            }
        };
        if !is_match {
            mismatches.push(format!("{line}\n    got {actual:?}"));
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

#[test]
fn json_obeys_the_memory_limit() {
    // Scripts get a quarter of `maxmemory`, so they reach the memory limit long before the time limit.
    let server = Server::start_empty(&["--maxmemory", "64mb"]);
    let mut client = server.connect();
    for (setup, call) in [
        ("local t = {('a'):rep(2^12)} for _ = 1, 50 do t = {t, t} end", "cjson.encode, t"),
        (r"local text = ('\0'):rep(2^22)", "cjson.encode, text"),
        ("local text = '[' .. ('{},'):rep(2^20) .. '1]'", "cjson.decode, text"),
    ] {
        let script = format!("{setup} return select(2, pcall({call}))");
        assert_script_reply(&mut client, &script, "$17\r\nnot enough memory\r\n");
    }
    assert_script_reply(&mut client, "return #cjson.decode(cjson.encode(('/'):rep(2^18)))", ":262144\r\n");
}

#[test]
fn deeply_nested_json_at_the_recursion_limit_does_not_overflow_the_stack() {
    let server = Server::start_empty(&[]);
    let script = r#"local text = ('{"a":'):rep(1000) .. '1' .. ('}'):rep(1000)
                    local depth = 0
                    local function recurse()
                        depth += 1
                        if not pcall(string.gsub, 'a', 'a', recurse) then
                            assert(cjson.encode(cjson.decode(text)) == text)
                            text = nil
                        end
                    end
                    recurse()
                    return depth > 50 and text == nil"#;
    assert_script_reply(&mut server.connect(), script, ":1\r\n");
}

#[test]
fn errors_that_luau_or_rust_raises_report_their_line() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for (script, expected_message, expected_line) in [
        ("\nlocal function f() return 1 + f() end\nf()", "stack overflow", 2),
        ("\n\nreturn #('a'):rep(300 * 2^20)", "not enough memory", 3),
        ("\n\n\nredis.sha1hex({})", "invalid argument", 4),
    ] {
        let error = eval_script(&mut client, script).to_error();
        assert_contains(&error, expected_message);
        assert!(error.ends_with(&format!(", on @user_script:{expected_line}.")), "{error}");
    }
}
