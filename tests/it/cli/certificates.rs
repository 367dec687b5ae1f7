//! Self-signed and X.509 version 1 certificates, at both ends of a connection.

use std::fs;
use std::path::Path;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, IsCa, KeyPair, date_time_ymd};

use crate::support::assertions::assert_contains;
use crate::support::cli::{CliResult, create_cli_command_for_url, run_with_input};
use crate::support::files::create_temp_dir;
use crate::support::process::{Process, RunResult, capture_output, run_command, run_expecting_failure};
use crate::support::server::{Server, create_server_command};
use crate::support::wait::wait_for;

/// Writes `NAME.pem` and `NAME.key`: a self-signed certificate for `localhost` with `CA:TRUE`.
fn write_self_signed(directory: &Path, name: &str, customize: fn(&mut CertificateParams)) {
    let mut params = CertificateParams::new(["localhost".into()]).unwrap();
    let key = KeyPair::generate().unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    customize(&mut params);
    fs::write(directory.join(format!("{name}.pem")), params.self_signed(&key).unwrap().pem()).unwrap();
    fs::write(directory.join(format!("{name}.key")), key.serialize_pem()).unwrap();
}

fn build_server_command(data_directory: &Path, directory: &Path, name: &str, flags: &str) -> Command {
    let flags = format!("--tls-port auto --tls-cert-file {name}.pem --tls-key-file {name}.key {flags}");
    let mut command = create_server_command(data_directory, &flags.split_whitespace().collect::<Vec<_>>());
    command.current_dir(directory);
    command
}

fn start_server(directory: &Path, name: &str, flags: &str) -> Server {
    Server::start_empty_with(|data_directory| build_server_command(data_directory, directory, name, flags))
}

fn load_item(directory: &Path, host: &str, port: u16, flags: &str) -> CliResult {
    run_with_input(
        create_cli_command_for_url(&format!("rediss://{host}:{port}"), &format!("load f {flags}"))
            .current_dir(directory),
        "a\n",
    )
}

fn run_openssl(directory: &Path, arguments: &str) {
    capture_output(Command::new("openssl").args(arguments.split(' ')).current_dir(directory));
}

#[test]
fn a_trusted_self_signed_certificate_is_still_checked_for_name_validity_and_purpose() {
    let temp_dir = create_temp_dir();
    let directory = temp_dir.path();
    write_self_signed(directory, "valid", |_| {});
    write_self_signed(directory, "other", |_| {});
    let server = start_server(directory, "valid", "");
    let port = server.get_port("TLS");
    load_item(directory, "localhost", port, "--cacert valid.pem").assert_success("Items loaded: 1.");
    load_item(directory, "127.0.0.1", port, "--cacert valid.pem").assert_failure("not valid for name");
    load_item(directory, "localhost", port, "--cacert other.pem").assert_failure("UnknownIssuer");

    write_self_signed(directory, "expired", |params| params.not_after = date_time_ymd(2001, 1, 1));
    write_self_signed(directory, "future", |params| params.not_before = date_time_ymd(4000, 1, 1));
    write_self_signed(directory, "signing", |params| {
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::CodeSigning];
    });
    for (name, message) in
        [("expired", "expired:"), ("future", "not valid yet"), ("signing", "InvalidPurpose")]
    {
        let server = start_server(directory, name, "");
        load_item(directory, "localhost", server.get_port("TLS"), &format!("--cacert {name}.pem"))
            .assert_failure(message);

        let server = start_server(directory, "valid", &format!("--tls-ca-cert-file {name}.pem"));
        let flags = format!("--cacert valid.pem --cert {name}.pem --key {name}.key");
        load_item(directory, "localhost", server.get_port("TLS"), &flags).assert_failure("");
        server.wait_for_log(message);
    }
}

#[test]
#[ignore = "needs openssl"]
fn certificates_from_openssl_req_work_at_both_ends() {
    let temp_dir = create_temp_dir();
    let directory = temp_dir.path();
    for (name, subject) in [
        ("server", "/CN=localhost"),
        ("client", "/CN=client"),
        ("untrusted", "/CN=client"),
        ("alternative", "/CN=localhost -addext subjectAltName=IP:127.0.0.1"),
    ] {
        run_openssl(
            directory,
            &format!("req -x509 -nodes -keyout {name}.key -out {name}.pem -subj {subject}"),
        );
    }
    let flags = "--cacert server.pem --cert client.pem --key client.key";
    let server = start_server(directory, "server", "--tls-ca-cert-file client.pem");
    let port = server.get_port("TLS");
    load_item(directory, "localhost", port, flags).assert_success("Items loaded: 1.");
    load_item(directory, "127.0.0.1", port, flags).assert_failure("not valid for name");
    load_item(directory, "localhost", port, &flags.replace("client", "untrusted"))
        .assert_failure("UnknownCA");
    load_item(directory, "localhost", port, &flags.replace("client.key", "server.key"))
        .assert_failure("does not go with");

    // If a certificate has a subjectAltName, its common name is ignored.
    let server = start_server(directory, "alternative", "");
    load_item(directory, "127.0.0.1", server.get_port("TLS"), "--cacert alternative.pem").assert_success("");
    load_item(directory, "localhost", server.get_port("TLS"), "--cacert alternative.pem")
        .assert_failure("not valid for");
}

#[test]
#[ignore = "needs openssl and redis-cli"]
fn a_version_1_certificate_is_rejected_with_its_version() {
    const MESSAGE: &str = "X.509 version 1";
    let temp_dir = create_temp_dir();
    let data_directory = create_temp_dir();
    let directory = temp_dir.path();
    run_openssl(directory, "req -x509 -nodes -keyout ca.key -out ca.pem -subj /CN=localhost");
    run_openssl(directory, "req -new -nodes -keyout v1.key -out v1.csr -subj /CN=localhost");
    // OpenSSL 3.2 and later write version 3 unless told otherwise, and earlier versions lack the option.
    let arguments = if capture_output(Command::new("openssl").args(["req", "-help"])).contains("-x509v1") {
        "req -x509v1 -config /dev/null -in v1.csr -key v1.key -out v1.pem"
    } else {
        "x509 -req -in v1.csr -signkey v1.key -out v1.pem"
    };
    run_openssl(directory, arguments);
    assert_contains(
        &run_expecting_failure(&mut build_server_command(data_directory.path(), directory, "v1", "")),
        MESSAGE,
    );

    let server = start_server(directory, "ca", "--tls-ca-cert-file v1.pem");
    let port = server.get_port("TLS");
    load_item(directory, "localhost", port, "--cacert ca.pem --cert v1.pem --key v1.key")
        .assert_failure(MESSAGE);
    let arguments = format!("-h 127.0.0.1 -p {port} --tls --cacert ca.pem --cert v1.pem --key v1.key PING");
    let RunResult { output, .. } =
        run_command(Command::new("redis-cli").args(arguments.split(' ')).current_dir(directory));
    assert!(!output.contains("PONG"), "{output}");
    server.wait_for_log(MESSAGE);

    let arguments = "s_server -www -accept 127.0.0.1:0 -cert v1.pem -key v1.key";
    let peer = Process::spawn(Command::new("openssl").args(arguments.split(' ')).current_dir(directory));
    let port = wait_for("openssl to listen", || {
        peer.read_output().split_once("ACCEPT 127.0.0.1:")?.1.split_once('\n')?.0.parse().ok()
    });
    load_item(directory, "localhost", port, "--cacert v1.pem").assert_failure(MESSAGE);
}
