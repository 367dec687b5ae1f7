//! Who may open a mirror, invalid requests, the limit on mirrors, and their statistics.

use std::assert_matches;

use sepal_filter::internal::{FeedMessage, MirrorRequest};

use crate::support::assertions::assert_contains;
use crate::support::auth::{USERS_CONFIG, log_in};
use crate::support::environment::raise_open_file_limit;
use crate::support::http::fetch_metrics;
use crate::support::mirrors::raw_mirror::RawMirror;
use crate::support::server::Server;
use crate::support::wait::wait_until;

#[test]
fn a_lease_needs_the_add_role_and_every_mirror_needs_access_to_its_key() {
    let server = Server::start_with_config(USERS_CONFIG);
    server.connect().assert_error("BF.MIRROR shared 1 UNLEASED 1", "NOAUTH");
    log_in(&server, "viewer").assert_error("BF.MIRROR shared 1 LEASED 1", "NOPERM");
    let long_key = "k".repeat((64 << 10) + 1);
    log_in(&server, "viewer").assert_error(&format!("BF.MIRROR {long_key} 1 UNLEASED 1"), "key is longer");
    log_in(&server, "viewer").assert_ok("BF.MIRROR shared 1 UNLEASED 1");
    log_in(&server, "shop").assert_error("BF.MIRROR private 1 UNLEASED 1", "NOPERM");
    log_in(&server, "shop").assert_ok("BF.MIRROR shared 1 LEASED 1");
}

#[test]
fn invalid_arguments_get_an_error_and_invalid_requests_close_the_stream() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    for (arguments, expected) in [
        ("2 LEASED 1", "version 2"),
        ("1 SOMETIMES 1", "syntax"),
        ("1 LEASED -1", "not an integer"),
        ("1 LEASED 1 2", "syntax"),
        ("1 LEASED", "wrong number"),
    ] {
        client.assert_error(&format!("BF.MIRROR users {arguments}"), expected);
    }
    client.assert_ok("MULTI");
    client.assert_error("BF.MIRROR users 1 LEASED 1", "ERR");

    // A position that the server does not know gives a full sync.
    let mut mirror = RawMirror::connect(server.port, "users", &format!("LEASED 1 5 {}", u64::MAX));
    mirror.send_request(MirrorRequest::Ack { sequence: u64::MAX });
    assert_matches!(mirror.receive_message(), FeedMessage::Close { error } if error.contains("has not been sent"));
    assert_eq!(mirror.try_receive_message(), None);
    let mut mirror = RawMirror::connect(server.port, "users", "LEASED 1");
    mirror.send_bytes(&[0xff; MirrorRequest::ENCODED_BYTES]);
    assert_matches!(mirror.receive_message(), FeedMessage::Close { error } if error.contains("unknown"));
}

#[test]
fn hundreds_of_mirrors_share_one_history_up_to_their_limit_and_leave_nothing_behind() {
    const MIRROR_COUNT: u64 = 300;
    raise_open_file_limit();
    let server =
        Server::start_empty(&["--max-mirrors", "300", "--mirror-lease-ms", "10000", "--http-port", "auto"]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE users 0.001 1000");
    client.assert_ok("BF.SEAL users");
    let mut mirrors: Vec<_> =
        (0..MIRROR_COUNT).map(|id| RawMirror::connect_with_lease(server.port, "users", id)).collect();
    client.assert_error("BF.MIRROR users 1 UNLEASED 1", "max-mirrors");
    assert_eq!(client.call("CLIENT LIST").to_text().matches(" mirror=leased\n").count(), mirrors.len());

    client.send(b"BF.ADD users new\r\n");
    for mirror in &mut mirrors {
        let FeedMessage::Changes { sequence, .. } = mirror.receive_message() else {
            panic!("expected Changes")
        };
        mirror.send_request(MirrorRequest::Ack { sequence });
    }
    assert_eq!(client.receive_raw(), ":1\r\n");
    assert!(client.get_info_number("mirror_history_bytes") < 1000);
    assert!(client.get_info_number("mirror_writer_wait_usec") > 0);
    let metrics = fetch_metrics(&server);
    for line in
        ["mirrors 300", "mirror_leases 300", "mirror_full_syncs_total 300", "mirror_writer_waits_total 1"]
    {
        assert_contains(&metrics, &format!("\nsepal_{line}"));
    }

    for mut mirror in mirrors {
        mirror.send_request(MirrorRequest::Release);
    }
    for field in ["connected_mirrors", "mirror_leases", "mirrored_keys", "mirror_history_bytes"] {
        wait_until(field, || client.get_info_number(field) == 0);
    }
}
