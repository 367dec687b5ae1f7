//! Scripts that must run in parallel, and scripts that must not.

use super::{CommandCall, KeyUsage, analyze_script};
use crate::script::compiler::compile_source;

/// `GET` reads its first argument, and `SET` writes it.
fn assert_key_usage(expected: KeyUsage, sources: &[&str]) {
    let classify_call = |call: CommandCall| match (call.command_name, call.is_declared_key) {
        (b"GET", [_, true, ..]) => KeyUsage::ReadsDeclared,
        (b"SET", [_, true, ..]) => KeyUsage::WritesDeclared,
        _ => KeyUsage::Any,
    };
    for source in sources {
        compile_source(source.as_bytes()).unwrap_or_else(|error| panic!("{source}: {error}"));
        assert_eq!(analyze_script(source.as_bytes(), &classify_call).key_usage, expected, "{source}");
    }
}

#[test]
fn scripts_that_pass_only_declared_keys_are_recognized() {
    assert_key_usage(
        KeyUsage::ReadsDeclared,
        &[
            "",
            "return redis.call('GET', KEYS[1], unpack(ARGV));",
            "return redis.pcall(\"GET\", unpack(KEYS)) or redis.error_reply 'no'",
            "local call, key, n = redis.call, KEYS[#KEYS], 0 n += 1 return {call('GET', key), x = n; [1e-3] = .5,}",
            "for _, key in ipairs(KEYS) do if not key then continue end redis.call('GET', key) end",
            "local keys = KEYS repeat local key = keys[1] until redis['call']('GET', key, key:len()) do end",
            "local t = {} function t.a:b(x, ...) return pcall(redis.call, 'GET', KEYS[x], ...) end",
            "-- redis.call('SET', 'a')\n--[==[ ]] KEYS[1] = 1 ]==] return [[ redis ]], 'KEYS\\' redis'",
            "local key = KEYS[1] do local key = 'a' key = 'b' end while redis.call('GET', key) do break end",
        ],
    );
    assert_key_usage(
        KeyUsage::WritesDeclared,
        &["if a then redis.call('SET', KEYS[1]) elseif b then return else redis.call('GET', KEYS[2]) end"],
    );
}

#[test]
fn an_argument_that_may_be_another_key_is_detected() {
    assert_key_usage(
        KeyUsage::Any,
        &[
            "redis.call('GET', 'a')",
            "redis.call('GET', ARGV[1])",
            "redis.call('GET', KEYS[1] .. 'a')",
            "redis.call('GET', KEYS[1] or 'a')",
            "redis.call('GET', KEYS[1]:upper())",
            "redis.call('GET', -KEYS[1])",
            "redis.call(ARGV[1], KEYS[1])",
            "redis.call('GET' .. 'DEL', KEYS[1])",
            "redis.call('GET\\68EL', KEYS[1])",
            "local key = KEYS[1] local key = 'a' redis.call('GET', key)",
            "local key = 'a' do local key = KEYS[1] end redis.call('GET', key)",
            "local key = KEYS[1] local function f(key) redis.call('GET', key) end",
            "local key = KEYS[1] for key = 1, 2 do redis.call('GET', key) end",
            "local key = KEYS[1] repeat local key = 'a' until redis.call('GET', key)",
            "local self, t = KEYS[1], {} function t:f() redis.call('GET', self) end",
            "local KEYS = ARGV redis.call('GET', KEYS[1])",
            "for index in ipairs(KEYS) do redis.call('GET', index) end",
            "for _, key in ... do redis.call('GET', key) end",
            "local ipairs = f for _, key in ipairs(KEYS) do redis.call('GET', key) end",
            "-- comment\rredis.call('GET', 'a')",
            "--[=[ ]=] redis.call('GET', 'a') --]]",
            "--[= \n redis.call('GET', 'a') --]=]",
            "return '\\\\', redis.call('GET', 'a'), ''",
            "return 0x1..redis.call('GET', 'a')",
        ],
    );
}

#[test]
fn a_value_that_is_assigned_or_escapes_is_detected() {
    assert_key_usage(
        KeyUsage::Any,
        &[
            "KEYS[1] = 'a'",
            "local x x, KEYS[1] = 1, 'a'",
            "KEYS[1] ..= 'a'",
            "KEYS = ARGV",
            "local key = KEYS[1] local function f() key = 'a' end",
            "local key = KEYS[1] function key() end",
            "local keys = KEYS keys.x = 'a'",
            "local self = KEYS local function f() self[1] = 'a' end",
            "local keys = ... keys[1] = 'a'",
            "local _, keys = ipairs(KEYS)",
            "table.insert(KEYS, 'a')",
            "local t = {KEYS}",
            "local t = {} t[KEYS] = 1",
            "return #KEYS ^ x",
            "return (KEYS)",
            "local f f = redis.call",
            "local library = redis or 1",
            "redis[ARGV[1]]('GET', 'a')",
            "xpcall(redis.call, error, 'GET', 'a')",
            "string.gsub('PING', '.+', redis.call)",
            "for _ in redis.call, 'GET', 'a' do end",
        ],
    );
}

#[test]
fn unknown_syntax_and_deep_nesting_are_not_analyzed() {
    assert_key_usage(
        KeyUsage::Any,
        &[
            "return `{1}`",
            "local a: number = 1",
            "type T = number",
            "return if a then 1 else 2",
            "return 1 :: any",
            &format!("return {}1{}", "(".repeat(100), ")".repeat(100)),
        ],
    );
}
