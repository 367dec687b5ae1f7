//! The effect of a reload of the users on logins and on open connections.

use std::assert_matches;
use std::fs;

use sepal_mirror::{Error, Mirror, MirrorOptions};

use crate::support::assertions::assert_contains;
use crate::support::auth::{USERS_CONFIG, log_in};
use crate::support::files::create_temp_dir;
use crate::support::mirrors::client::{assert_follows_add, create_guard_filter, start_ready_mirror};
use crate::support::reload::ReloadableServer;
use crate::support::resp::Reply;
use crate::support::tracking::enable_tracking;
use crate::support::wait::wait_for;

/// Returns the settings of the usual users, and of the user `app` with `role` and the further `fields`.
fn format_settings(role: &str, fields: &str) -> String {
    format!("{USERS_CONFIG}\n[users.app]\npassword = 'app-secret'\nrole = '{role}'\n{fields}")
}

#[test]
fn a_password_is_rotated_without_closing_a_connection() {
    let directory = create_temp_dir();
    fs::write(directory.path().join("old"), "old-secret\n").unwrap();
    fs::write(directory.path().join("new"), "new-secret\n").unwrap();
    let format_user = |field: &str| format!("[users.default]\nrole = 'admin'\n{field}");
    let node = ReloadableServer::start_in(directory, "requirepass-file = 'old'", &[], &[]);
    let mut client = node.server.connect();
    client.assert_ok("AUTH old-secret");
    for (field, expected_logins) in [
        ("password = ['old-secret', 'new-secret']", [true, true]),
        ("password = ['new-secret']", [false, true]),
        ("password-file = ['old', 'new']", [true, true]),
        ("password-file = 'new'", [false, true]),
    ] {
        assert_contains(&node.reload(&format_user(field)), "changed the passwords of the user 'default'");
        let logins = ["AUTH old-secret", "AUTH new-secret"]
            .map(|login| !node.server.connect().call(login).has_error());
        assert_eq!(logins, expected_logins, "{field}");
    }
    for field in
        ["password = []", "password = ['a', '']", "password = [1]", "password-file = ['new', 'absent']"]
    {
        assert_contains(&node.reload_expecting_failure(&format_user(field)), "user 'default'");
    }
    fs::write(node.directory.path().join("new"), "third-secret").unwrap();
    node.reload(&format_user("password-file = 'new'"));
    node.server.connect().assert_ok("AUTH third-secret");
    client.assert_reply("PING", "+PONG\r\n");
    assert!(!node.server.read_log().contains("secret"));
}

#[test]
fn the_first_password_closes_the_connections_that_gave_none() {
    let node = ReloadableServer::start("");
    let mut client = node.server.connect();
    client.assert_reply("PING", "+PONG\r\n");
    node.reload("requirepass = 'sesame'");
    client.assert_closed();
    node.server.connect().assert_error("PING", "NOAUTH");
}

#[test]
fn a_removed_user_loses_idle_and_blocked_connections() {
    let node = ReloadableServer::start(&format_settings("write", ""));
    let [mut idle_client, mut blocked_client, mut admin] =
        ["app", "app", "boss"].map(|user| log_in(&node.server, user));
    blocked_client.send(b"WAIT 1 0\r\n");
    assert_contains(&node.reload(USERS_CONFIG), "removed the user 'app'");
    idle_client.assert_closed();
    while blocked_client.try_receive().is_some() {}
    admin.assert_error("AUTH app app-secret", "WRONGPASS");
}

#[test]
fn an_open_connection_takes_the_new_role_and_key_patterns() {
    let node = ReloadableServer::start(&format_settings("write", ""));
    let [mut client, mut denied_transaction, mut allowed_transaction] =
        ["app"; 3].map(|user| log_in(&node.server, user));
    for (transaction, command) in [(&mut denied_transaction, "DEL app:a"), (&mut allowed_transaction, "PING")]
    {
        transaction.assert_ok("MULTI");
        transaction.assert_reply("BF.ADD app:a item", "+QUEUED\r\n");
        transaction.assert_reply(command, "+QUEUED\r\n");
    }
    let lines = node.reload(&format_settings("add", "keys = ['app:*']"));
    assert_contains(&lines, "changed the role of the user 'app' from write to add");
    assert_contains(&lines, "changed the key patterns of the user 'app'");
    client.assert_error("DEL app:a", "needs the write role");
    client.assert_error("BF.EXISTS other item", "NOPERM");
    denied_transaction.assert_error("EXEC", "EXECABORT");
    allowed_transaction.assert_reply("EXEC", "*2\r\n:1\r\n+PONG\r\n");

    node.reload(&format_settings("admin", ""));
    client.assert_ok("FLUSHALL");
}

#[test]
fn a_stream_ends_only_if_its_user_may_no_longer_read_it() {
    let node = ReloadableServer::start(&format_settings("admin", ""));
    let [mut monitor, mut backup, mut denied_sync, mut allowed_sync, tracking] =
        ["app"; 5].map(|user| log_in(&node.server, user));
    let mut tracking = enable_tracking(tracking, "");
    for (client, key) in [(&mut denied_sync, "other"), (&mut allowed_sync, "app:a")] {
        create_guard_filter(client, key);
        assert!(!client.call(&format!("BF.SYNC {key} BEGIN")).has_error());
    }
    assert!(!backup.call("BACKUP BEGIN").has_error());
    monitor.assert_ok("MONITOR");

    node.reload(&format_settings("write", ""));
    monitor.assert_closed();
    backup.assert_closed();
    tracking.assert_reply("PING", "+PONG\r\n");

    node.reload(&format_settings("write", "keys = ['app:*']"));
    denied_sync.assert_closed();
    tracking.assert_closed();
    assert!(!allowed_sync.call("BF.SYNC app:a NEXT").has_error());
}

#[test]
fn a_mirror_needs_the_add_role_for_as_long_as_it_holds_a_lease() {
    let node = ReloadableServer::start(&format_settings("add", ""));
    let mut admin = log_in(&node.server, "boss");
    let url = format!("redis://app:app-secret@127.0.0.1:{}", node.server.port);
    let [kept_mirror, denied_mirror] = ["app:a", "other"].map(|key| {
        create_guard_filter(&mut admin, key);
        start_ready_mirror(&url, key, MirrorOptions::default())
    });
    let wait_for_denial = |mirror: &Mirror| {
        wait_for("a denial", || {
            mirror.status().last_error.filter(|error| matches!(error, Error::PermissionDenied(_)))
        })
    };
    node.reload(&format_settings("add", "keys = ['app:*']"));
    assert_matches!(wait_for_denial(&denied_mirror), Error::PermissionDenied(text) if text.contains("'other' key"));
    assert_follows_add(&kept_mirror, &mut admin, "app:a", "item");
    node.reload(&format_settings("read", ""));
    assert_matches!(wait_for_denial(&kept_mirror), Error::PermissionDenied(text) if text.contains("add role"));
}

#[test]
fn acl_lists_the_users_without_their_passwords() {
    let node = ReloadableServer::start("");
    node.server.connect().assert_reply("ACL LIST", "*1\r\n$31\r\nuser default on nopass ~* +@all\r\n");
    node.reload(&format!(
        "{USERS_CONFIG}[users.app]\npassword = ['a', 'b']\nrole = 'add'\nkeys = [\"a b\\n*\"]"
    ));
    let mut admin = log_in(&node.server, "boss");
    let mut list = |command| admin.call(command).to_array().iter().map(Reply::to_text).collect::<Vec<_>>();
    assert_eq!(list("ACL USERS"), ["app", "boss", "shop", "viewer"]);
    assert_eq!(
        list("ACL LIST"),
        [
            r"user app on #(redacted) #(redacted) ~a\x20b\n* -@all +@read +@add",
            "user boss on #(redacted) ~* +@all",
            "user shop on #(redacted) ~shop:* ~shared -@all +@read +@write",
            "user viewer on #(redacted) ~* -@all +@read",
        ]
    );
}
