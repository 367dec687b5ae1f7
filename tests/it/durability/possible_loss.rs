//! The possible-loss mark is per filter. The server-wide flag reports whether any filter has it.

use std::fs;

use crate::support::client::Client;
use crate::support::files::create_temp_dir;
use crate::support::filters::has_possible_loss;
use crate::support::resp::Reply;
use crate::support::server::Server;

#[track_caller]
fn assert_marked(client: &mut Client, expected_keys: &[&str]) {
    let mut keys: Vec<_> = client.call("KEYS *").to_array().iter().map(Reply::to_text).collect();
    keys.retain(|key| has_possible_loss(client, key));
    keys.sort();
    assert_eq!(keys, expected_keys);
    assert_eq!(client.get_info_number("possible_loss_filters"), expected_keys.len());
    assert_eq!(client.get_info_number("possible_loss"), usize::from(!expected_keys.is_empty()));
}

#[test]
fn the_mark_follows_its_filter_until_a_seal_a_rebuild_or_a_delete() {
    let original = create_temp_dir();
    let restored = create_temp_dir();
    let server = Server::start(original.path(), &[]);
    for command in ["BF.ADD a x", "BF.ADD b x", "CF.ADD c x", "SAVE"] {
        assert!(!server.connect().call(command).has_error());
    }
    fs::copy(original.path().join("snapshot"), restored.path().join("snapshot")).unwrap();

    let steps: [(&str, &[&str]); 9] = [
        ("BF.ADD new x", &["a", "b", "c"]),
        ("RENAME a renamed", &["b", "c", "renamed"]),
        ("COPY b copy", &["b", "c", "copy", "renamed"]),
        ("BF.UNIONSTORE union new b", &["b", "c", "copy", "renamed", "union"]),
        ("SAVE", &["b", "c", "copy", "renamed", "union"]),
        ("BF.SEAL c", &["b", "copy", "renamed", "union"]),
        ("DEL b union", &["copy", "renamed"]),
        ("COPY new copy REPLACE", &["renamed"]),
        ("SAVE", &["renamed"]),
    ];
    let mut server = Server::start(restored.path(), &[]);
    for (command, expected_keys) in steps {
        assert!(!server.connect().call(command).has_error(), "{command}");
        assert_marked(&mut server.connect(), expected_keys);
        server.kill();
        server = Server::start(restored.path(), &[]);
        assert_marked(&mut server.connect(), expected_keys);
    }
    let mut client = server.connect();
    assert_eq!(client.get_info_field("possible_loss_cause"), "restored-backup");
    let token = client.call("BF.REBUILD renamed BEGIN").to_text();
    client.assert_ok(&format!("BF.REBUILD renamed COMMIT {token}"));
    assert_marked(&mut client, &[]);
}

#[test]
fn a_mark_set_by_bf_unseal_is_persisted_with_its_own_cause() {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    for command in ["BF.RESERVE k 0.01 100", "BF.SEAL k", "BF.UNSEAL k POSSIBLE-LOSS", "SAVE"] {
        server.connect().assert_ok(command);
    }
    server.kill();

    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    assert_marked(&mut client, &["k"]);
    assert_eq!(client.get_info_field("possible_loss_cause"), "imported-filter");
    client.assert_reply("BF.GUARD k a", "*1\r\n:-1\r\n");
    client.assert_ok("FLUSHDB");
    assert_marked(&mut client, &[]);
}
