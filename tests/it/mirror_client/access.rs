//! URLs, options, transports, users and key patterns.

use std::assert_matches;
use std::time::Duration;

use sepal_mirror::{Error, Mirror, MirrorOptions};

use crate::support::assertions::assert_contains;
use crate::support::auth::{USERS_CONFIG, log_in};
use crate::support::cli::format_url;
use crate::support::files::create_temp_dir;
use crate::support::items::generate_items;
use crate::support::mirrors::client::{
    assert_follows_add, assert_matches_server, create_guard_filter, start_ready_mirror,
};
use crate::support::server::{Server, create_server_command, start_server_without_log};
use crate::support::tls::CertificateAuthority;
use crate::support::wait::{TIMEOUT, wait_for};

#[test]
fn invalid_arguments_are_rejected_without_quoting_the_url() {
    let default = MirrorOptions::default;
    for (url, options, expected) in [
        ("http://:secret@127.0.0.1:0", default(), "the scheme must be"),
        ("redis://me:1/secret@127.0.0.1:0", default(), "the database must be a number"),
        ("redis://:secret@127.0.0.1:0", default().max_staleness(Duration::ZERO), "max_staleness"),
        ("redis://:secret@127.0.0.1:0", default().timeout(Duration::MAX), "timeout"),
        ("redis://:secret@127.0.0.1:0", default().max_bytes(0), "max_bytes"),
        ("redis://:secret@127.0.0.1:0", default().tls_ca_cert_file("ca"), "rediss://"),
        ("rediss://:secret@127.0.0.1:0", default().tls_cert_file("cert"), "together"),
    ] {
        let error = Mirror::connect(url, "key", options).unwrap_err();
        assert_contains(&error.to_string(), expected);
        assert!(!format!("{error} {error:?}").contains("secret"));
    }
}

#[test]
fn a_lease_needs_a_role_that_may_add_and_a_matching_key_pattern() {
    let server = Server::start_with_config(USERS_CONFIG);
    let mut client = log_in(&server, "boss");
    create_guard_filter(&mut client, "shop:users");
    create_guard_filter(&mut client, "private");
    let wait_until_ready = |credentials: &str, key, max_staleness| {
        let url = format!("redis://{credentials}127.0.0.1:{}", server.port);
        let mirror =
            Mirror::connect(&url, key, MirrorOptions::default().max_staleness(max_staleness)).unwrap();
        let result = mirror.wait_until_ready(TIMEOUT);
        let text = format!("{mirror:?} {result:?} {:?}", mirror.status());
        assert!(!text.contains("secret"), "{text}");
        result
    };
    let unleased = Some(Duration::MAX);
    assert_eq!(wait_until_ready("shop:shop-secret@", "shop:users", None), Ok(()));
    assert_eq!(wait_until_ready("viewer:viewer-secret@", "private", unleased), Ok(()));
    assert_matches!(
        wait_until_ready("viewer:viewer-secret@", "private", None),
        Err(Error::PermissionDenied(_))
    );
    assert_matches!(
        wait_until_ready("shop:shop-secret@", "private", unleased),
        Err(Error::PermissionDenied(_))
    );
    assert_matches!(
        wait_until_ready("shop:wrong-secret@", "shop:users", None),
        Err(Error::PasswordRejected { .. })
    );
    assert_eq!(wait_until_ready("", "shop:users", None), Err(Error::PasswordRequired));
}

#[test]
fn a_mirror_connects_over_tls_and_a_unix_socket_to_any_database() {
    let (tls_dir, other_dir) = (create_temp_dir(), create_temp_dir());
    CertificateAuthority::new("ours").write_pem_files(tls_dir.path());
    CertificateAuthority::new("other").write_pem_files(other_dir.path());
    let flags =
        "--tls-port auto --tls-cert-file cert --tls-key-file key --tls-ca-cert-file ca --unixsocket socket";
    let server = Server::start_empty_with(|dir| {
        let mut command = create_server_command(dir, &flags.split(' ').collect::<Vec<_>>());
        command.current_dir(tls_dir.path());
        command
    });
    let mut client = server.connect();
    let items = generate_items("item-", 0..4000);
    client.assert_ok("SELECT 3");
    client.assert_ok("BF.RESERVE users 1e-9 500000");
    client.add_items("users", &items[..2000]);
    client.assert_ok("BF.SEAL users");

    let get_path = |name| tls_dir.path().join(name);
    let tls_url = format!("rediss://localhost:{}/3", server.get_port("TLS"));
    let tls_options = MirrorOptions::default().tls_cert_file(get_path("cert")).tls_key_file(get_path("key"));
    for (url, options, item) in [
        (tls_url.clone(), tls_options.clone().tls_ca_cert_file(get_path("ca")), "tls"),
        (format!("unix://{}?db=3", get_path("socket").display()), MirrorOptions::default(), "unix"),
    ] {
        let mirror = start_ready_mirror(&url, "users", options);
        assert_matches_server(&mirror, &mut client, "users", &items);
        assert_follows_add(&mirror, &mut client, "users", item);
    }

    let mirror =
        Mirror::connect(&tls_url, "users", tls_options.tls_ca_cert_file(other_dir.path().join("ca")))
            .unwrap();
    let error = wait_for("the handshake to fail", || mirror.status().last_error);
    assert_contains(&error.to_string(), "the TLS handshake failed: invalid peer certificate");
}

#[test]
fn a_filter_that_outgrows_max_bytes_is_freed() {
    let server = start_server_without_log();
    let mut client = server.connect();
    create_guard_filter(&mut client, "users");
    let options = MirrorOptions::default().max_bytes(20_000);
    let mirror = start_ready_mirror(&format_url(server.port), "users", options.clone());
    client.add_items("users", &generate_items("item-", 0..10_000));
    let late_mirror = Mirror::connect(&format_url(server.port), "users", options).unwrap();
    for mirror in [mirror, late_mirror] {
        assert_matches!(mirror.wait_until_ready(TIMEOUT), Err(Error::TooLarge { max_bytes: 20_000, .. }));
        assert_eq!(mirror.status().byte_count, 0);
    }
}
