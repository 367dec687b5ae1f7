//! Which replies wait for a leased mirror, and for how long.

use std::assert_matches;
use std::io::ErrorKind;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use sepal_filter::internal::{FeedMessage, MirrorRequest};

use crate::support::client::{Client, connect_local_socket};
use crate::support::files::create_temp_dir;
use crate::support::mirrors::connect_ready_mirror;
use crate::support::mirrors::raw_mirror::RawMirror;
use crate::support::resp::{encode_arguments, encode_command};
use crate::support::server::Server;
use crate::support::wait::{wait_for, wait_until};

/// No lease of this length expires during a test that passes.
const LONG_LEASE: [&str; 2] = ["--mirror-lease-ms", "10000"];

/// A write whose reply has not been read.
struct PendingWrite {
    client: Client,
    socket: TcpStream,
}

impl PendingWrite {
    /// `commands` are separated by semicolons. Several commands form a transaction.
    fn send(server: &Server, commands: &str) -> Self {
        let socket = connect_local_socket(server.port);
        let mut client = Client::from_stream(socket.try_clone().unwrap());
        if let Some(script) = commands.strip_prefix("EVAL ") {
            client.send(&encode_arguments(&["EVAL", script, "0"]));
        } else if commands.contains(';') {
            client.assert_ok("MULTI");
            commands.split(';').for_each(|command| client.assert_reply(command, "+QUEUED\r\n"));
            client.send(&encode_command("EXEC"));
        } else {
            client.send(&encode_command(commands));
        }
        Self { client, socket }
    }

    fn has_reply(&self) -> bool {
        self.socket.set_nonblocking(true).unwrap();
        let result = self.socket.peek(&mut [0]);
        self.socket.set_nonblocking(false).unwrap();
        !result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

fn create_sealed_filter(client: &mut Client) {
    client.assert_ok("BF.RESERVE users 0.001 1000 COUNTING");
    client.assert_reply("BF.ADD users old", ":1\r\n");
    client.assert_ok("BF.SEAL users");
}

/// Returns once the log has every earlier write, so that only a mirror can still delay their replies.
fn commit_other_writes(client: &mut Client) {
    for _ in 0..3 {
        assert!(!client.call("SET other-key 1").has_error());
    }
}

#[test]
fn every_write_to_the_key_waits_until_the_mirror_has_applied_it_or_released_its_lease() {
    let server = Server::start_empty(&LONG_LEASE);
    let mut client = server.connect();
    for commands in [
        "BF.ADD users new",
        "BF.MADD users first second",
        "BF.ADD other new; BF.ADD users new",
        "EVAL redis.call('BF.ADD', 'users', 'new') return 1",
        "BF.DEL users old",
        "BF.UNSEAL users",
        "EXPIRE users 1000",
        "BF.RESET users",
        "DEL users",
        "SET users 1",
        "RENAME users other",
        "BF.ADD other new; RENAME other users",
        "BF.ADD other new; COPY other users REPLACE",
        "FLUSHDB",
        "FLUSHALL",
        "SWAPDB 0 1",
    ] {
        client.assert_ok("FLUSHALL");
        create_sealed_filter(&mut client);
        let mut mirror = RawMirror::connect_with_lease(server.port, "users", 1);
        let mut write = PendingWrite::send(&server, commands);
        let request = match mirror.receive_message() {
            FeedMessage::Changes { sequence, .. } => MirrorRequest::Ack { sequence },
            FeedMessage::Reset => MirrorRequest::Release,
            message => panic!("{commands}: {message:?}"),
        };
        commit_other_writes(&mut client);
        assert!(!write.has_reply(), "{commands}");
        mirror.send_request(request);
        assert!(!write.client.receive().has_error(), "{commands}");
        mirror.send_request(MirrorRequest::Release);
    }
    assert_eq!(client.get_info_number("mirror_missed_leases"), 0);
}

#[test]
fn an_add_that_finds_its_item_present_waits_but_writes_to_other_keys_do_not() {
    let server = Server::start_empty(&LONG_LEASE);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE users 0.001 1000");
    client.assert_ok("BF.SEAL users");
    let mut mirrors = [1, 2].map(|id| RawMirror::connect_with_lease(server.port, "users", id));
    let mut first_add = PendingWrite::send(&server, "BF.ADD users new");
    let FeedMessage::Changes { sequence, .. } = mirrors[0].receive_message() else {
        panic!("expected Changes")
    };
    mirrors[0].send_request(MirrorRequest::Ack { sequence });
    let mut second_add = PendingWrite::send(&server, "BF.ADD users new");

    // Some of these keys share the stripe of `users`, and so does its name in another database.
    client.send(
        &(0..5000).flat_map(|index| encode_command(&format!("BF.ADD key-{index} new"))).collect::<Vec<_>>(),
    );
    (0..5000).for_each(|_| assert_eq!(client.receive_raw(), ":1\r\n"));
    client.assert_ok("SELECT 1");
    client.assert_reply("BF.ADD users new", ":1\r\n");
    client.assert_ok("FLUSHDB");
    client.assert_ok("SWAPDB 1 2");
    assert!(!first_add.has_reply() && !second_add.has_reply());
    assert_eq!(client.get_info_number("mirror_writer_waits"), 0);

    assert_matches!(mirrors[1].receive_message(), FeedMessage::Changes { .. });
    mirrors[1].send_request(MirrorRequest::Ack { sequence });
    assert_eq!([first_add.client.receive_raw(), second_add.client.receive_raw()], [":1\r\n", ":0\r\n"]);
    assert_eq!(client.get_info_number("mirror_missed_leases"), 0);
}

#[test]
fn a_dead_mirror_delays_writers_once_and_gets_each_next_lease_later() {
    let server = Server::start_empty(&["--mirror-lease-ms", "400"]);
    let mut client = server.connect();
    create_sealed_filter(&mut client);
    for (miss_count, backoff_ms) in [(1, 500), (2, 1000)] {
        let mut mirror = RawMirror::connect_with_lease(server.port, "users", 7);
        let renewal_time = Instant::now();
        assert_matches!(mirror.request_lease(), FeedMessage::Grant { lease_us: 400_000, .. });
        drop(mirror);
        client.assert_reply(&format!("BF.ADD users first-{miss_count}"), ":1\r\n");
        assert!(renewal_time.elapsed() >= Duration::from_millis(400));
        client.assert_reply(&format!("BF.ADD users second-{miss_count}"), ":1\r\n");
        assert_eq!(client.get_info_number("mirror_writer_waits"), miss_count);
        assert_eq!(client.get_info_number("mirror_missed_leases"), miss_count);

        RawMirror::connect_with_lease(server.port, "users", 7).send_request(MirrorRequest::Release);
        assert!(renewal_time.elapsed() >= Duration::from_millis(400 + backoff_ms));
    }
}

#[test]
fn a_grant_follows_earlier_changes_and_a_mirror_that_acknowledges_nothing_loses_its_lease() {
    let server = Server::start_empty(&LONG_LEASE);
    create_sealed_filter(&mut server.connect());
    let mut mirror = RawMirror::connect(server.port, "users", "LEASED 1");
    server.connect().assert_reply("BF.DEL users old", ":1\r\n");
    assert_matches!(mirror.request_lease(), FeedMessage::Changes { .. });
    assert_matches!(mirror.receive_message(), FeedMessage::Grant { .. });
    assert_matches!(mirror.request_lease(), FeedMessage::Deny { reason, .. } if reason.contains("not acknowledged"));
}

#[test]
fn a_closed_mirror_an_unleased_mirror_and_a_mirror_of_an_unsealed_filter_delay_no_write() {
    let server = Server::start_empty(&LONG_LEASE);
    let mut client = server.connect();
    create_sealed_filter(&mut client);
    connect_ready_mirror(server.port, "users", None).close();
    wait_until("the lease to be released", || client.get_info_number("mirror_leases") == 0);
    let mut unleased_mirror = RawMirror::connect(server.port, "users", "UNLEASED 1");
    assert_matches!(unleased_mirror.request_lease(), FeedMessage::Grant { lease_us: 0, .. });
    client.assert_ok("BF.UNSEAL users");
    let mut leased_mirror = RawMirror::connect(server.port, "users", "LEASED 2");
    assert_matches!(leased_mirror.request_lease(), FeedMessage::Deny { reason, .. } if reason.contains("sealed"));
    client.assert_reply("BF.ADD users new", ":1\r\n");
    assert_eq!(client.get_info_number("mirror_writer_waits"), 0);
}

#[test]
fn a_restarted_server_waits_only_for_leases_that_may_be_valid() {
    for (appendonly, takes_snapshot) in [("yes", false), ("yes", true), ("no", false)] {
        let dir = create_temp_dir();
        let start_server =
            || Server::start(dir.path(), &["--mirror-lease-ms", "700", "--appendonly", appendonly]);
        start_server().kill();
        let server = start_server();
        create_sealed_filter(&mut server.connect());
        assert_eq!(server.connect().get_info_number("mirror_writer_waits"), 0);

        let _mirror = RawMirror::connect_with_lease(server.port, "users", 1);
        if takes_snapshot {
            server.connect().assert_ok("SAVE");
        }
        server.kill();
        let kill_time = Instant::now();
        // The wait has the length of the old leases, and not that of the new setting.
        let server = Server::start(dir.path(), &["--mirror-lease-ms", "50", "--appendonly", appendonly]);
        assert!(!server.connect().call("BF.ADD users new").has_error());
        assert!(kill_time.elapsed() >= Duration::from_millis(700), "appendonly {appendonly}");
    }
}

#[test]
fn a_server_whose_mirrors_released_their_leases_at_its_shutdown_restarts_without_a_wait() {
    let dir = create_temp_dir();
    let server = Server::start(dir.path(), &LONG_LEASE);
    create_sealed_filter(&mut server.connect());
    let mirror = connect_ready_mirror(server.port, "users", None);
    server.stop();
    let error = wait_for("the mirror to report the shutdown", || mirror.status().last_error);
    assert!(mirror.might_contain(b"absent"), "{error}");

    let server = Server::start(dir.path(), &[]);
    let mut client = server.connect();
    client.assert_reply("BF.ADD users new", ":1\r\n");
    assert_eq!(client.get_info_number("mirror_writer_waits"), 0);
}
