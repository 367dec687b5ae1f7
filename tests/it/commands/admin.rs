//! The commands that describe or manage connections and the server.

use crate::support::assertions::assert_contains;
use crate::support::resp::{Reply, encode_command};
use crate::support::server::Server;

#[test]
fn connections_can_be_named_listed_and_closed() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let mut other_client = server.connect();
    other_client.assert_reply("CLIENT GETNAME", "$-1\r\n");
    for command in ["CLIENT SETNAME worker", "CLIENT SETINFO lib-name ours", "SELECT 4"] {
        other_client.assert_ok(command);
    }
    assert!(other_client.call_bytes(&[b"CLIENT", b"SETNAME", b"a\nb"]).has_error());
    assert_eq!(other_client.call("CLIENT GETNAME").to_text(), "worker");
    let id = other_client.call("CLIENT ID").as_integer();
    for line in
        [other_client.call("CLIENT INFO").to_text(), client.call(&format!("CLIENT LIST ID {id}")).to_text()]
    {
        assert_eq!(line.lines().count(), 1);
        for field in [&format!("id={id} "), " name=worker ", " db=4 ", " lib-name=ours "] {
            assert_contains(&line, field);
        }
    }
    assert_contains(&client.call("CLIENT LIST").to_text(), "name=worker");
    client.assert_error("CLIENT KILL nowhere", "No such client");
    client.assert_reply(&format!("CLIENT KILL ID {id}"), ":1\r\n");
    other_client.assert_closed();
    client.call("CLIENT KILL TYPE normal").as_integer();
    client.assert_reply("PING", "+PONG\r\n");
}

#[test]
fn command_and_command_docs_describe_every_command() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let commands = client.call("COMMAND").to_array();
    let docs = client.call("COMMAND DOCS");
    assert_eq!(commands.len(), client.call("COMMAND COUNT").as_integer());
    for command in commands {
        assert_ne!(docs.get_field(&command.to_array()[0].to_text()).get_field("summary").to_text(), "");
    }
    let arguments = docs.get_field("bf.madd").get_field("arguments").to_array();
    assert_eq!(arguments[0].get_field("type").to_text(), "key");
    assert_eq!(arguments[1].get_field("flags").to_array()[0].to_text(), "multiple");

    let add_info = client.call("COMMAND INFO BF.ADD").to_array()[0].to_array();
    assert_eq!([1, 3, 4, 5].map(|index| add_info[index].as_integer()), [3, 1, 1, 1]);
    assert_eq!(add_info[2].to_array()[0].to_text(), "write");
    client.assert_reply("COMMAND INFO nope", "*1\r\n$-1\r\n");
    for command in ["COPY a b REPLACE", "DEL a b", "EVAL return 2 a b c"] {
        client.assert_reply(&format!("COMMAND GETKEYS {command}"), "*2\r\n$1\r\na\r\n$1\r\nb\r\n");
    }
    client.assert_error("COMMAND GETKEYS PING", "no key arguments");

    // A map with an incorrect length would desynchronize the replies that follow it.
    client.switch_to_resp3();
    client.send(&[encode_command("COMMAND"), encode_command("COMMAND DOCS")].concat());
    assert!(client.receive_raw().starts_with('*') && client.receive_raw().starts_with('%'));
    client.assert_reply("PING", "+PONG\r\n");
}

#[test]
fn config_set_is_atomic() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("CONFIG SET bf-initial-size 5000 MAXMEMORY 4mb");
    for pair in ["port 1", "nope 1", "bf-error-rate 2", "maxmemory"] {
        assert!(client.call(&format!("CONFIG SET bf-initial-size 7 {pair}")).has_error(), "{pair}");
    }
    assert_eq!(client.call("CONFIG GET bf-*").get_field("bf-initial-size").to_text(), "5000");
    client.call("BF.ADD f a");
    assert!(client.call("BF.INFO f").get_field("Capacity").as_integer() >= 5000);
    client.assert_error("BF.RESERVE large 0.01 10000000", "OOM");
    client.assert_ok("CONFIG SET maxmemory 64mb");
    client.assert_ok("BF.RESERVE large 0.01 10000000");
}

#[test]
fn the_slow_log_is_bounded_and_redacts_items_and_passwords() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("CONFIG SET slowlog-log-slower-than 0 slowlog-max-len 5");
    for command in [
        "PING",
        "AUTH default secret",
        "HELLO 2 AUTH default secret",
        "EVAL return'secret' 1 secret secret",
        "BF.ADD f secret",
        "BF.MADD f secret secret",
    ] {
        assert!(!client.call(command).has_error());
    }
    let entries = client.call("SLOWLOG GET -1").to_array();
    let format_entry = |entry: &Reply| {
        entry.to_array()[3].to_array().iter().map(Reply::to_text).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(entries.len(), 5);
    assert_eq!(format_entry(&entries[0]), "BF.MADD f ... (2 more arguments)");
    assert!(entries.iter().all(|entry| !format_entry(entry).contains("secret")));
    client.assert_ok("CONFIG SET slowlog-log-slower-than -1");
    client.assert_ok("SLOWLOG RESET");
    client.assert_reply("SLOWLOG LEN", ":0\r\n");
}

#[test]
fn memory_usage_reflects_the_filter_size() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_reply("MEMORY USAGE f", "$-1\r\n");
    client.assert_ok("BF.RESERVE f 0.01 1000000");
    assert!((1_000_000..2_500_000).contains(&client.call("MEMORY USAGE f SAMPLES 0").as_integer()));
}

#[test]
fn client_no_evict_and_no_touch_accept_only_on_and_off() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for subcommand in ["NO-EVICT", "NO-TOUCH"] {
        client.assert_ok(&format!("CLIENT {subcommand} on"));
        client.assert_ok(&format!("CLIENT {subcommand} OFF"));
        client.assert_reply(&format!("CLIENT {subcommand} yes"), "-ERR syntax error\r\n");
    }
}

#[test]
fn info_lists_the_bloom_module() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let section = client.call("INFO modules").to_text();
    assert!(section.starts_with("# Modules\r\nmodule:name=bf,ver=80800,"), "{section}");
    assert_contains(&client.call("INFO").to_text(), &section);
}
