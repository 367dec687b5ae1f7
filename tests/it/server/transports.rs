//! Transports other than plaintext IPv4: TLS, IPv6 and Unix sockets.

use std::fs;
use std::net::Ipv6Addr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rcgen::KeyPair;
use rustix::process::Signal;

use crate::support::assertions::assert_contains;
use crate::support::client::{Client, connect_local_socket, connect_socket};
use crate::support::files::create_temp_dir;
use crate::support::process::{RunResult, create_sepal_command, run_command, run_expecting_failure};
use crate::support::resp::encode_arguments;
use crate::support::server::{Server, create_server_command};
use crate::support::tls::CertificateAuthority;
use crate::support::wait::TIMEOUT;

const TLS_FLAGS: [&str; 6] = ["--tls-port", "auto", "--tls-cert-file", "cert", "--tls-key-file", "key"];

/// Starts a server with the PEM files in `tls_dir`.
fn start_tls_server(tls_dir: &Path, flags: &[&str]) -> Server {
    Server::start_empty_with(|dir| {
        let mut command = create_server_command(dir, &[&TLS_FLAGS, flags].concat());
        command.current_dir(tls_dir);
        command
    })
}

#[test]
fn tls_carries_a_pipeline_that_is_larger_than_the_socket_buffers() {
    const ECHO_COUNT: usize = 200;
    let authority = CertificateAuthority::new("ours");
    let tls_dir = create_temp_dir();
    authority.write_pem_files(tls_dir.path());
    let server = start_tls_server(tls_dir.path(), &[]);
    let mut client = authority.connect(&server, None);
    client.assert_reply("BF.ADD k a", ":1\r\n");
    server.connect().assert_reply("BF.EXISTS k a", ":1\r\n");

    let text = "x".repeat(100_000);
    for last_command in ["PING", "QUIT"] {
        client.send(
            &[encode_arguments(&["ECHO", &text]).repeat(ECHO_COUNT), encode_arguments(&[last_command])]
                .concat(),
        );
        for _ in 0..ECHO_COUNT {
            assert!(client.receive().to_text() == text, "the echo differs");
        }
        assert!(!client.receive().has_error());
    }
    client.assert_closed();
}

#[test]
fn client_certificates_are_required_optional_or_ignored() {
    let trusted = CertificateAuthority::new("ours");
    let untrusted = CertificateAuthority::new("theirs");
    let tls_dir = create_temp_dir();
    trusted.write_pem_files(tls_dir.path());
    for (mode, expected) in [
        ("auto", [true, false, false]),
        ("yes", [true, false, false]),
        ("optional", [true, true, false]),
        ("no", [true, true, true]),
    ] {
        let server =
            start_tls_server(tls_dir.path(), &["--tls-ca-cert-file", "ca", "--tls-auth-clients", mode]);
        assert_eq!(
            [Some(&trusted), None, Some(&untrusted)]
                .map(|client_issuer| trusted.can_ping(&server, client_issuer)),
            expected,
            "{mode}"
        );
    }
}

#[test]
fn sighup_reloads_the_certificate_unless_the_new_files_are_invalid() {
    let old_authority = CertificateAuthority::new("old");
    let new_authority = CertificateAuthority::new("new");
    let tls_dir = create_temp_dir();
    old_authority.write_pem_files(tls_dir.path());
    let server = start_tls_server(tls_dir.path(), &[]);
    let mut existing_client = old_authority.connect(&server, None);
    existing_client.assert_reply("PING", "+PONG\r\n");

    fs::write(tls_dir.path().join("cert"), new_authority.issue_certificate().0.pem()).unwrap();
    server.send_signal(Signal::HUP);
    server.wait_for_log("keeping the old TLS files");
    assert!(old_authority.can_ping(&server, None));

    new_authority.write_pem_files(tls_dir.path());
    server.send_signal(Signal::HUP);
    server.wait_for_log("reloaded the TLS files");
    assert!(new_authority.can_ping(&server, None) && !old_authority.can_ping(&server, None));
    existing_client.assert_reply("PING", "+PONG\r\n");
}

#[test]
fn sighup_does_not_terminate_a_server_without_tls() {
    let server = Server::start_empty(&[]);
    server.send_signal(Signal::HUP);
    server.wait_for_log("reloaded the settings");
    server.connect().assert_reply("PING", "+PONG\r\n");
}

#[test]
fn the_tls_port_closes_plaintext_and_idle_connections() {
    let authority = CertificateAuthority::new("ours");
    let tls_dir = create_temp_dir();
    authority.write_pem_files(tls_dir.path());
    let server = start_tls_server(tls_dir.path(), &["--login-timeout", "2"]);
    let mut plaintext_socket = connect_local_socket(server.get_port("TLS"));
    let mut idle_client = Client::connect(server.get_port("TLS"));
    std::io::Write::write_all(&mut plaintext_socket, &encode_arguments(&["BF.ADD", "k", "a"])).unwrap();
    // The server sends a TLS alert, unless a TCP reset arrives first.
    let _ = std::io::copy(&mut plaintext_socket, &mut std::io::sink());
    idle_client.assert_closed();
    authority.connect(&server, None).assert_reply("DBSIZE", ":0\r\n");
}

#[test]
fn invalid_tls_settings_fail_startup_and_are_named() {
    let dir = create_temp_dir();
    let tls_dir = create_temp_dir();
    CertificateAuthority::new("ours").write_pem_files(tls_dir.path());
    fs::write(tls_dir.path().join("other"), KeyPair::generate().unwrap().serialize_pem()).unwrap();
    for (flags, expected_error) in [
        ("--tls-key-file key", "TLS needs 'tls-cert-file'"),
        ("--tls-cert-file key --tls-key-file key", "key as 'tls-cert-file'"),
        ("--tls-cert-file cert --tls-key-file absent", "absent as 'tls-key-file'"),
        ("--tls-cert-file cert --tls-key-file other", "does not go with"),
        ("--tls-cert-file cert --tls-key-file key --tls-auth-clients yes", "TLS needs 'tls-ca-cert-file'"),
    ] {
        let mut command = create_server_command(dir.path(), &["--tls-port", "auto"]);
        assert_contains(
            &run_expecting_failure(command.args(flags.split(' ')).current_dir(&tls_dir)),
            expected_error,
        );
    }
}

#[test]
fn one_port_serves_several_addresses() {
    let server = Server::start_empty(&["--bind", "127.0.0.1 ::1"]);
    let mut client = Client::from_stream(connect_socket((Ipv6Addr::LOCALHOST, server.port)));
    assert_contains(&client.call("CLIENT INFO").to_text(), "addr=[::1]:");
    server.connect().assert_reply("PING", "+PONG\r\n");
}

#[test]
fn the_cli_connects_over_each_transport() {
    let tls_dir = create_temp_dir();
    CertificateAuthority::new("ours").write_pem_files(tls_dir.path());
    let flags = "--tls-ca-cert-file ca --unixsocket socket --bind 127.0.0.1,::1 --requirepass sesame";
    let server = start_tls_server(tls_dir.path(), &flags.split(' ').collect::<Vec<_>>());
    for (item, flags) in [
        (
            "tls",
            format!(
                "rediss://:sesame@localhost:{} --cacert ca --cert cert --key key",
                server.get_port("TLS")
            ),
        ),
        ("ipv6", format!("redis://:sesame@[::1]:{}", server.port)),
        ("unix", format!("unix://{}/socket?password=sesame", tls_dir.path().display())),
    ] {
        fs::write(tls_dir.path().join("items"), item).unwrap();
        let RunResult { code, output } = run_command(
            create_sepal_command()
                .current_dir(&tls_dir)
                .args(["load", "k", "items", "--url"])
                .args(flags.split(' ')),
        );
        assert_eq!(code, Some(0), "{output}");
        let mut client = server.connect();
        client.assert_ok("AUTH sesame");
        client.assert_reply(&format!("BF.EXISTS k {item}"), ":1\r\n");
    }
}

#[test]
fn a_unix_socket_is_owner_only_is_rebound_after_a_crash_and_replaces_no_other_file() {
    let dir = create_temp_dir();
    let other_dir = create_temp_dir();
    let socket_dir = create_temp_dir();
    let path = socket_dir.path().join("socket");
    let flags = ["--unixsocket", path.to_str().unwrap()];
    let connect = || {
        let stream = UnixStream::connect(&path).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        Client::from_stream(stream)
    };
    let server = Server::start(dir.path(), &flags);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_contains(
        &run_expecting_failure(&mut create_server_command(other_dir.path(), &flags)),
        "cannot listen",
    );
    connect().assert_reply("BF.ADD k a", ":1\r\n");
    server.kill();

    let server = Server::start(dir.path(), &flags);
    connect().assert_reply("BF.EXISTS k a", ":1\r\n");
    server.stop();
    assert!(!path.exists());

    fs::write(&path, "precious").unwrap();
    assert_contains(&run_expecting_failure(&mut create_server_command(dir.path(), &flags)), "cannot listen");
    assert_eq!(fs::read_to_string(&path).unwrap(), "precious");
}
