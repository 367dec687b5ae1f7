//! The setting `bf-default-kind`.

use crate::support::cli::{create_cli_command, run_with_input};
use crate::support::client::Client;
use crate::support::server::Server;

fn get_kind(client: &mut Client, key: &str) -> String {
    client.call(&format!("BF.STATS {key}")).get_field("kind").to_text()
}

fn rebuild_filter(client: &mut Client, key: &str) {
    let token = client.call(&format!("BF.REBUILD {key} BEGIN")).to_text();
    client.assert_ok(&format!("BF.REBUILD {key} COMMIT {token}"));
}

#[test]
fn every_command_that_names_no_kind_uses_the_default_kind() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for kind in ["classic", "plain"] {
        client.assert_ok(&format!("CONFIG SET bf-default-kind {kind}"));
        assert_eq!(client.call("CONFIG GET bf-*").get_field("bf-default-kind").to_text(), kind);
        for command in ["BF.RESERVE k 0.01 100", "BF.ADD k a", "BF.MADD k a b", "BF.INSERT k ITEMS a"] {
            assert!(!client.call(command).has_error(), "{command}");
            assert_eq!(get_kind(&mut client, "k"), kind, "{command}");
            client.assert_reply("DEL k", ":1\r\n");
        }
        rebuild_filter(&mut client, kind);
        assert_eq!(get_kind(&mut client, kind), kind);
    }
    client.assert_error("CONFIG SET bf-default-kind counting", "expected plain or classic");
}

#[test]
fn an_explicit_or_existing_kind_overrides_the_default_kind() {
    let server = Server::start_empty(&["--bf-default-kind", "classic"]);
    let mut client = server.connect();
    for kind in ["plain", "counting"] {
        client.assert_ok(&format!("BF.RESERVE {kind} 0.01 100 {kind}"));
        client.assert_ok(&format!("BF.RESET {kind}"));
        rebuild_filter(&mut client, kind);
        assert_eq!(get_kind(&mut client, kind), kind);
    }
    client.assert_ok("CF.RESERVE cuckoo 100 PLAIN");
    assert_eq!(get_kind(&mut client, "cuckoo"), "cuckoo");
    run_with_input(&mut create_cli_command(&server, "load loaded --plain --seed s"), "a\n")
        .assert_success("");
    assert_eq!(get_kind(&mut client, "loaded"), "plain");
}

#[test]
fn a_seed_requires_an_explicit_kind_if_the_default_kind_is_classic() {
    let server = Server::start_empty(&["--bf-default-kind", "classic"]);
    let mut client = server.connect();
    for command in [
        "BF.RESERVE k 0.01 100 SEED s",
        "BF.INSERT k SEED s ITEMS a",
        "BF.REBUILD k BEGIN SEED s",
        "CF.RESERVE k 100 SEED s",
    ] {
        client.assert_error(command, "specify PLAIN");
    }
    client.assert_reply("DBSIZE", ":0\r\n");
    client.assert_ok("BF.RESERVE k 0.01 100 SEED s PLAIN");
    client.assert_reply("BF.INSERT k SEED s ITEMS a", "*1\r\n:1\r\n");
    client.assert_ok("CF.RESERVE cuckoo 100 SEED s PLAIN");
}
