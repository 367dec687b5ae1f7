//! The CLI's client, against the real server and against mock servers.

use std::io::Read;

use rustix::process::Signal;

use crate::support::cli::{CliProcess, create_cli_command, create_cli_command_for_url, run_with_input};
use crate::support::files::{create_temp_dir, create_temp_file};
use crate::support::items::{generate_items, join_lines};
use crate::support::mock_server::{
    MockScript, bind_listener, create_mock_script, serve_mock_script, start_mock_server,
};
use crate::support::server::Server;
use crate::support::wait::wait_until;

/// The first item is longer than an archive's magic number, which is read separately, so both items are sent
/// in one batch.
const ROLE_STEP: (&str, &str) = ("ROLE", "*3\r\n$6\r\nmaster\r\n:0\r\n*0");
const ITEMS: &str = "first\nsecond\n";

fn create_lookup_script() -> MockScript {
    create_mock_script([
        ROLE_STEP,
        ("TYPE f", "+MBbloom--"),
        ("BF.MEXISTS f first second", "*2\r\n:0\r\n:1"),
        ("EXISTS f", ":1"),
    ])
}

#[test]
fn the_url_or_the_environment_authenticates_and_no_password_is_printed() {
    let server = Server::start_with_password("p@ss");
    let url = |credentials: &str| format!("redis://{credentials}127.0.0.1:{}/3", server.port);
    run_with_input(&mut create_cli_command_for_url(&url("default:p%40ss@"), "load f"), "a\n")
        .assert_success("");
    assert_eq!(
        run_with_input(create_cli_command_for_url(&url(""), "check f").env("REDISCLI_AUTH", "p@ss"), "a\n")
            .assert_success(""),
        "a\n"
    );
    run_with_input(create_cli_command(&server, "check f").env("REDISCLI_AUTH", "p@ss"), "a\n")
        .assert_failure("no filter");
    run_with_input(&mut create_cli_command(&server, "check f"), "").assert_failure("needs a password");
    run_with_input(&mut create_cli_command_for_url(&url(":mistaken@"), "check f"), "")
        .assert_failure("refused the password (WRONGPASS)");

    let (address, _) = start_mock_server(create_mock_script([(
        "AUTH secret",
        "-ERR unknown command 'AUTH', with 'secret'",
    )]));
    let result =
        run_with_input(&mut create_cli_command_for_url(&format!("redis://:secret@{address}"), "check f"), "");
    result.assert_failure("refused the password (ERR)");
    assert!(!result.stderr.contains("secret"));
}

#[test]
fn the_client_retries_on_loading_and_follows_moved() {
    let auth_script = create_mock_script([("AUTH pw", "+OK")]);
    let (owner, _) = start_mock_server([&auth_script, &create_lookup_script()[1..]].concat());
    let moved = create_mock_script([
        ROLE_STEP,
        ("TYPE f", "-LOADING not yet"),
        ("TYPE f", &format!("-MOVED 3168 {owner}")),
    ]);
    let (first, _) = start_mock_server([auth_script, moved].concat());
    let result =
        run_with_input(&mut create_cli_command_for_url(&format!("redis://:pw@{first}"), "check f"), ITEMS);
    assert_eq!(result.assert_success("to load its data"), "second\n");
}

#[test]
fn an_unresponsive_server_times_out() {
    let (_listener, port) = bind_listener();
    run_with_input(
        &mut create_cli_command_for_url(&format!("redis://127.0.0.1:{port}"), "check f --timeout 1"),
        "",
    )
    .assert_failure("--timeout");
}

#[test]
fn a_repeated_signal_terminates_a_blocked_process() {
    let (listener, port) = bind_listener();
    let mut dedupe =
        CliProcess::start(&mut create_cli_command_for_url(&format!("redis://127.0.0.1:{port}"), "dedupe f"));
    let (mut stream, _) = listener.accept().unwrap();
    serve_mock_script(&mut stream, &create_mock_script([ROLE_STEP, ("TYPE f", "+MBbloom--")]));
    dedupe.write("a\n");
    stream.read_exact(&mut [0]).unwrap();
    wait_until("the process to exit", || {
        dedupe.send_signal(Signal::INT);
        dedupe.child.try_wait().unwrap().is_some()
    });
    dedupe.wait_for_exit().assert_failure("");
}

#[test]
fn replies_that_do_not_match_the_request_are_errors() {
    for (kind, reply, message) in [
        ("+string", "", "is not a filter"),
        ("HTTP/1.1 400", "", "not in the Redis protocol"),
        ("+MBbloom--", "*1\r\n:1", "1 answers for 2 items"),
        ("+MBbloom--", "*3\r\n:1\r\n:1\r\n:1", "3 answers for 2 items"),
        ("+MBbloom--", "+OK", "not an array"),
    ] {
        let mut steps = create_mock_script([
            ROLE_STEP,
            ("TYPE f", kind),
            ("BF.MEXISTS f first second", reply),
            ("EXISTS f", ":1"),
        ]);
        steps.truncate(if reply.is_empty() { 2 } else { 4 });
        let (address, _) = start_mock_server(steps);
        assert_eq!(
            run_with_input(&mut create_cli_command_for_url(&format!("redis://{address}"), "check f"), ITEMS)
                .assert_failure(message),
            ""
        );
    }
}

#[test]
fn a_unix_socket_is_reached_by_its_path() {
    let dir = create_temp_dir();
    let path = dir.path().join("socket").display().to_string();
    let server = Server::start_empty(&["--unixsocket", &path]);
    run_with_input(&mut create_cli_command_for_url(&format!("unix://{path}?db=2"), "load f"), "a\n")
        .assert_success("");
    let mut client = server.connect();
    client.assert_ok("SELECT 2");
    client.assert_reply("BF.EXISTS f a", ":1\r\n");
}

#[test]
fn tls_checks_the_server_and_presents_the_client_certificate() {
    let [[client_cert, client_key], [server_cert, server_key]] = &[(); 2].map(|()| {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        [identity.cert.pem(), identity.signing_key.serialize_pem()].map(create_temp_file)
    });
    let [client_cert, client_key, server_cert, server_key] =
        [client_cert, client_key, server_cert, server_key].map(|file| file.path().display());
    let flags = format!(
        "--tls-port auto --tls-cert-file {server_cert} --tls-key-file {server_key} --tls-ca-cert-file {client_cert}"
    );
    let server = Server::start_empty(&flags.split(' ').collect::<Vec<_>>());
    let port = server.connect().call("CONFIG GET tls-port").get_field("tls-port").to_text();
    let input = join_lines(&generate_items("item-", 0..200_000));
    let run_dedupe = |flags: String| {
        run_with_input(
            &mut create_cli_command_for_url(
                &format!("rediss://127.0.0.1:{port}"),
                &format!("dedupe f {flags}"),
            ),
            &input,
        )
    };
    let identity = format!("--cert {client_cert} --key {client_key}");
    run_dedupe(format!("{identity} --cacert {client_cert}")).assert_failure("invalid peer certificate");
    run_dedupe(format!("--cacert {server_cert}")).assert_failure("CertificateRequired");
    assert!(
        run_dedupe(format!("{identity} --cacert {server_cert} --error 1e-12")).assert_success("") == input,
        "the output differs"
    );
    run_with_input(&mut create_cli_command_for_url(&format!("redis://127.0.0.1:{port}"), "check f"), "")
        .assert_failure("rediss://");
}
