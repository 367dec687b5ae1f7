//! Closing a mirror, restarts of the server and broken connections.

use std::assert_matches;
use std::time::Duration;

use sepal_mirror::{Answer, Error, MirrorOptions, State};

use crate::support::auth::{USERS_CONFIG, log_in};
use crate::support::cli::format_url;
use crate::support::files::create_temp_dir;
use crate::support::mirrors::client::{
    assert_follows_add, create_guard_filter, start_ready_mirror, wait_for_answers, wait_for_state,
};
use crate::support::process::create_sepal_command;
use crate::support::server::Server;
use crate::support::wait::{TIMEOUT, wait_until};

#[test]
fn closing_or_dropping_a_mirror_gives_its_lease_back() {
    let server = Server::start_empty(&["--mirror-lease-ms", "10000"]);
    let mut client = server.connect();
    create_guard_filter(&mut client, "users");
    let [closed, dropped] =
        [(); 2].map(|()| start_ready_mirror(&format_url(server.port), "users", MirrorOptions::default()));
    assert_eq!(client.get_info_number("mirror_leases"), 2);
    let mut answers = [Answer::Unknown; 2];
    closed.guard_many_into(&["member", "absent"], &mut answers);
    assert_eq!(answers, [Answer::MaybePresent, Answer::Absent]);

    closed.close();
    closed.close();
    drop(dropped);
    assert_eq!(closed.guard_many(["member", "absent"]), [Answer::Unknown; 2]);
    assert_eq!(
        (closed.status().state, closed.wait_until_ready(TIMEOUT)),
        (State::Closed, Err(Error::Closed))
    );
    client.assert_reply("BF.ADD users late", ":1\r\n");
    assert_eq!(client.get_info_number("mirror_missed_leases"), 0);
    wait_until("the connections to close", || client.get_info_number("connected_mirrors") == 0);
}

#[test]
fn a_mirror_fails_open_while_its_server_is_down_and_follows_the_restart() {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &[]);
    let port = server.port;
    create_guard_filter(&mut server.connect(), "users");
    let leased = start_ready_mirror(&format_url(port), "users", MirrorOptions::default());
    let [briefly_stale, long_stale] = [Duration::from_millis(300), Duration::from_hours(1)].map(|limit| {
        start_ready_mirror(&format_url(port), "users", MirrorOptions::default().max_staleness(limit))
    });

    server.kill();
    for mirror in [&leased, &briefly_stale] {
        wait_for_state(mirror, State::Connecting);
        assert_eq!(mirror.guard(b"absent"), Answer::Unknown);
        assert_matches!(mirror.wait_until_ready(Duration::ZERO), Err(Error::Connection { .. }));
    }
    assert_eq!(long_stale.guard_many(["member", "absent"]), [Answer::MaybePresent, Answer::Absent]);

    let mut command = create_sepal_command();
    let server = Server::spawn(command.args(["--port", &port.to_string(), "--dir"]).arg(dir.path()))
        .wait_until_loaded();
    let mut client = server.connect();
    client.assert_ok("BF.SEAL users");
    assert_follows_add(&leased, &mut client, "users", "late");
    for mirror in [&briefly_stale, &long_stale] {
        wait_until("the add to arrive", || mirror.guard(b"late") == Answer::MaybePresent);
    }
}

#[test]
fn a_mirror_with_max_staleness_holds_no_lease_and_resumes_with_the_missed_changes() {
    let server = Server::start_with_config(USERS_CONFIG);
    let mut client = log_in(&server, "boss");
    create_guard_filter(&mut client, "blocked");
    let url = format!("redis://viewer:viewer-secret@127.0.0.1:{}", server.port);
    let mirror =
        start_ready_mirror(&url, "blocked", MirrorOptions::default().max_staleness(Duration::from_hours(1)));
    assert_eq!(client.get_info_number("mirror_leases"), 0);

    client.assert_ok("CONFIG SET max-mirrors 0");
    client.assert_reply("CLIENT KILL USER viewer", ":1\r\n");
    wait_until("a reconnection to be refused", || {
        mirror.status().last_error.is_some_and(|error| error.to_string().contains("max-mirrors"))
    });
    client.assert_reply("BF.ADD blocked missed", ":1\r\n");
    let items = ["member", "missed"].map(String::from);
    assert_eq!(wait_for_answers(&mirror, &items), [Answer::MaybePresent, Answer::Absent]);

    client.assert_ok("CONFIG SET max-mirrors 1");
    wait_until("the missed add to arrive", || mirror.might_contain(b"missed"));
    let status = mirror.status();
    assert_eq!((status.state, status.sync_count, status.resume_count), (State::Ready, 1, 1));
    assert_eq!(client.get_info_number("mirror_writer_waits"), 0);
}
