//! Changing the settings of a running server, with `SIGHUP` and with `CONFIG SET`.

use std::fs;

use crate::support::assertions::assert_contains;
use crate::support::files::create_temp_dir;
use crate::support::http::{fetch_until_contains, format_basic_auth};
use crate::support::reload::{ReloadableServer, assert_settings};
use crate::support::resp::{encode_arguments, encode_command};
use crate::support::server::Server;
use crate::support::tls::CertificateAuthority;
use crate::support::wait::wait_until;

#[test]
fn a_reload_applies_what_can_change_and_names_what_needs_a_restart() {
    let node = ReloadableServer::start("bf-initial-size = 11\nmaxclients = 50\nthreads = 1\n");
    let mut client = node.server.connect();
    let settings = "bf-initial-size = 22\nappendfsync = 'everysec'\nmaxmemory = '8mb'\nthreads = 2\n";
    let lines = node.reload(settings);
    for expected in [
        "changed 'bf-initial-size' from '11' to '22'",
        "changed 'appendfsync' from 'always' to 'everysec'",
        "changed 'maxclients' from '50' to '16000'",
        "'threads' has changed in the file, and needs a restart",
        "changes=4",
    ] {
        assert_contains(&lines, expected);
    }
    assert_eq!(lines.matches("needs a restart").count(), 1, "{lines}");
    assert_settings(&mut client, &[("threads", "1"), ("port", &node.server.port.to_string())]);
    client.assert_reply("BF.ADD k a", ":1\r\n");
    client.assert_reply("BF.INFO k CAPACITY", "*1\r\n:22\r\n");
    client.assert_error("BF.RESERVE large 0.01 10000000", "OOM");

    let lines = node.reload(settings);
    assert_contains(&lines, "changes=0");
    assert_contains(&lines, "'threads' has changed");
}

#[test]
fn a_failed_reload_changes_nothing() {
    let node = ReloadableServer::start("requirepass = 'sesame'\nhttp-port = 'auto'\n");
    let mut client = node.server.connect();
    client.assert_ok("AUTH sesame");
    let valid_part = "maxclients = 9\nappendfsync = 'no'\n";
    for (invalid_part, expected) in [
        ("requirepass = 'sesame-new'\nbf-error-rate = 2", "bf-error-rate"),
        ("requirepass = 'sesame-new'\ncolour = 1", "unknown setting 'colour'"),
        ("requirepass = 'sesame-new'\nadvertise = 'localhost:1'", "both 'etcd' and 'advertise'"),
        ("requirepass = 'sesame-n", "line 3"),
        ("requirepass-file = 'absent'", "cannot read absent"),
        ("[users.a]\npassword = 'sesame-new'", "'role'"),
        ("", "only a restart can turn authentication off"),
    ] {
        assert_contains(&node.reload_expecting_failure(&format!("{valid_part}{invalid_part}")), expected);
    }
    assert_contains(&node.reload_expecting_failure("\n"), "the settings file is empty");
    fs::remove_file(&node.settings_path).unwrap();
    assert_contains(&node.send_hangup().unwrap_err(), "cannot read sepal.toml");

    assert_settings(&mut client, &[("maxclients", "16000"), ("appendfsync", "always")]);
    assert_eq!(client.get_info_field("last_reload_status"), "err");
    fetch_until_contains(
        &node.server,
        "/metrics",
        &format_basic_auth(":sesame"),
        "sepal_settings_reload_failed 1",
    );
    client.assert_error("AUTH sesame-new", "WRONGPASS");
    node.server.connect().assert_error("PING", "NOAUTH");
    assert_contains(&node.reload(&format!("{valid_part}requirepass = 'sesame-new'")), "changes=4");
    client.assert_ok("AUTH sesame-new");
    assert_eq!(client.get_info_field("last_reload_status"), "ok");
    assert!(!node.server.read_log().contains("sesame"));
}

#[test]
fn flags_variables_and_config_set_outlast_a_reload() {
    let node = ReloadableServer::start_in(
        create_temp_dir(),
        "bf-initial-size = 1\ncf-initial-size = 1\nmaxclients = 10\nmax-mirrors = 10\n",
        &["--bf-initial-size", "33"],
        &[("SEPAL_CF_INITIAL_SIZE", "44")],
    );
    let mut client = node.server.connect();
    client.assert_ok("CONFIG SET maxclients 55 max-mirrors 55");
    let lines = node.reload("bf-initial-size = 2\ncf-initial-size = 2\nmaxclients = 10\nmax-mirrors = 20\n");
    assert_eq!(lines.matches("a flag or an environment variable overrides it").count(), 2, "{lines}");
    assert_contains(&lines, "'maxclients' keeps its value from CONFIG SET");
    assert_settings(
        &mut client,
        &[("bf-initial-size", "33"), ("cf-initial-size", "44"), ("maxclients", "55"), ("max-mirrors", "20")],
    );
}

#[test]
fn a_reload_changes_the_tls_settings_together_with_the_others() {
    let (old_authority, new_authority) = (CertificateAuthority::new("old"), CertificateAuthority::new("new"));
    let (directory, new_directory) = (create_temp_dir(), create_temp_dir());
    old_authority.write_pem_files(directory.path());
    let settings = "tls-port = 'auto'\ntls-cert-file = 'cert'\ntls-key-file = 'key'\n";
    let node = ReloadableServer::start_in(directory, settings, &[], &[]);
    let path = new_directory.path().display();
    let new_settings = format!(
        "tls-port = 'auto'\ntls-cert-file = '{path}/cert'\ntls-key-file = '{path}/key'\n\
         tls-ca-cert-file = '{path}/ca'\nmaxclients = 9\n"
    );
    assert_contains(&node.reload_expecting_failure(&new_settings), "'tls-cert-file'");
    assert_settings(&mut node.server.connect(), &[("maxclients", "16000"), ("tls-cert-file", "cert")]);
    assert!(old_authority.can_ping(&node.server, None));

    new_authority.write_pem_files(new_directory.path());
    node.reload(&new_settings);
    assert!(new_authority.can_ping(&node.server, Some(&new_authority)));
    assert!(!new_authority.can_ping(&node.server, None));
}

#[test]
fn a_reload_adds_changes_and_removes_a_source() {
    let node = ReloadableServer::start("");
    // The source never loads, because the server itself is not PostgreSQL.
    let url = format!("postgres://app:sesame@127.0.0.1:{}/shop", node.server.port);
    for (column, expected) in [("id", "added the source 'users'"), ("name", "changed the source 'users'")] {
        let settings = format!("[sources.users]\nurl = '{url}'\ntable = 'users'\ncolumn = '{column}'");
        assert_contains(&node.reload(&settings), expected);
    }
    let mut client = node.server.connect();
    wait_until("the source to own its key", || client.call("BF.ADD users a").has_error());
    assert_contains(&node.reload("# No settings"), "removed the source 'users'");
    wait_until("the source to release its key", || !client.call("BF.ADD users a").has_error());
    assert!(!node.server.read_log().contains("sesame"));
}

#[test]
fn new_limits_apply_to_open_connections() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let text = "x".repeat(40_000);
    client.assert_ok("MULTI");
    server.connect().assert_ok("CONFIG SET max-transaction-size 64kb max-request-arguments 16");
    client.assert_reply(&format!("ECHO {text}"), "+QUEUED\r\n");
    client.assert_error(&format!("ECHO {text}"), "65536");
    client.send(&encode_arguments(&["EXISTS"; 17]));
    assert_contains(&client.receive().to_error(), "Protocol error");
    client.assert_closed();
}

#[test]
fn config_set_starts_periodic_snapshots() {
    let server = Server::start_empty(&["--snapshot-interval", "0"]);
    let mut client = server.connect();
    client.assert_reply("BF.ADD k a", ":1\r\n");
    client.assert_ok("CONFIG SET snapshot-interval 1");
    server.wait_for_log("took a snapshot");
}

#[test]
fn writes_continue_and_survive_while_appendfsync_changes() {
    let directory = create_temp_dir();
    let server = Server::start(directory.path(), &[]);
    let (mut writer, mut admin) = (server.connect(), server.connect());
    let mut items = Vec::new();
    for mode in ["no", "everysec", "always", "everysec", "no", "always"] {
        let first_index = items.len();
        items.extend((0..200).map(|index| format!("item-{}", first_index + index)));
        let requests = items[first_index..].iter().flat_map(|item| encode_arguments(&["BF.ADD", "k", item]));
        writer.send(&requests.collect::<Vec<_>>());
        admin.assert_ok(&format!("CONFIG SET appendfsync {mode}"));
        assert!(items[first_index..].iter().all(|_| !writer.receive().has_error()));
        assert_settings(&mut admin, &[("appendfsync", mode)]);
    }
    // A transaction holds keyspace locks, for which the snapshot may be waiting.
    let commands = ["BGSAVE", "MULTI", "BF.ADD k a", "KEYS *", "CONFIG SET appendfsync no", "EXEC"];
    admin.send(&commands.map(encode_command).concat());
    assert!(commands.iter().all(|_| !admin.receive().has_error()));
    wait_until("the snapshot", || admin.get_info_number("rdb_bgsave_in_progress") == 0);
    server.kill();
    Server::start(directory.path(), &[]).connect().assert_contains_all("k", &items);
}
