//! Seeing what clients do: `MONITOR`, `CLIENT LIST` and the log.

use std::os::unix::net::UnixStream;

use crate::support::assertions::assert_contains;
use crate::support::auth::{USERS_CONFIG, log_in};
use crate::support::client::Client;
use crate::support::files::create_temp_dir;
use crate::support::http::{format_basic_auth, send_http_request};
use crate::support::resp::{encode_arguments, encode_command};
use crate::support::scripts::eval_script;
use crate::support::server::{Server, start_server_without_log};
use crate::support::wait::wait_until;

fn start_monitor(mut client: Client) -> Client {
    client.assert_ok("MONITOR");
    client
}

/// Returns the next line of `monitor` without its time, whose format it checks.
fn receive_line(monitor: &mut Client) -> String {
    let reply = monitor.receive_raw();
    let (time, line) = reply.strip_prefix('+').unwrap().trim_end().split_once(' ').unwrap();
    assert!(time.parse::<f64>().is_ok() && time.split_once('.').unwrap().1.len() == 6, "{reply}");
    line.into()
}

/// Returns the arguments in the next line of `monitor`.
fn receive_arguments(monitor: &mut Client) -> String {
    receive_line(monitor).split_once("] ").unwrap().1.into()
}

/// The expected lines are those that Redis 8.8 sends for the same requests.
#[test]
fn monitor_shows_pipelines_transactions_and_scripts_in_the_format_of_redis() {
    let directory = create_temp_dir();
    let socket_path = directory.path().join("socket");
    let server = Server::start_empty(&["--unixsocket", socket_path.to_str().unwrap()]);
    let mut monitor = start_monitor(server.connect());
    let mut client = Client::from_stream(UnixStream::connect(&socket_path).unwrap());
    client.call_bytes(&[b"bf.add", b"k", b"a\"\\\n\r\t\x07\x08\x00\xff\x7f '"]);
    let commands = [
        "SELECT 2",
        "BF.ADD k a",
        "BF.ADD k b",
        "NOSUCH a",
        "BF.ADD k",
        "CONFIG GET port",
        "MULTI",
        "BF.EXISTS k a",
        "BF.EXISTS k b",
        "EXEC",
        // A layer of this size makes the command run twice.
        "BF.RESERVE large 0.01 5000000",
    ];
    client.send(&commands.map(encode_command).concat());
    for _ in commands {
        client.receive();
    }
    eval_script(&mut client, "return redis.call('BF.ADD','k','s')");

    let origin = format!("unix:{}", socket_path.display());
    for expected in [
        r#"[0 @] "bf.add" "k" "a\"\\\n\r\t\a\b\x00\xff\x7f '""#,
        r#"[2 @] "SELECT" "2""#,
        r#"[2 @] "BF.ADD" "k" "a""#,
        r#"[2 @] "BF.ADD" "k" "b""#,
        r#"[2 @] "MULTI""#,
        r#"[2 @] "BF.EXISTS" "k" "a""#,
        r#"[2 @] "BF.EXISTS" "k" "b""#,
        r#"[2 @] "EXEC""#,
        r#"[2 @] "BF.RESERVE" "large" "0.01" "5000000""#,
        r#"[2 @] "EVAL" "return redis.call('BF.ADD','k','s')" "0""#,
        r#"[2 lua] "BF.ADD" "k" "s""#,
    ] {
        assert_eq!(receive_line(&mut monitor), expected.replace('@', &origin));
    }
    monitor.assert_reply("PING", "+PONG\r\n");
    assert!(receive_line(&mut monitor).starts_with("[0 127.0.0.1:"));
    monitor.assert_reply("RESET", "+RESET\r\n");
    client.call("PING");
    monitor.assert_reply("DBSIZE", ":1\r\n");
}

#[test]
fn monitor_shows_no_password_and_shortens_large_requests() {
    let server = start_server_without_log();
    let mut monitor = start_monitor(server.connect());
    let mut client = server.connect();
    client.assert_error("CONFIG SET requirepass secret", "immutable");
    client.assert_error("AUHT secret", "unknown command");
    for (command, expected) in [
        ("AUTH secret", "AUTH ?"),
        ("auth secret secret secret", "auth ? ? ?"),
        ("HELLO 2 SETNAME me auth default SETNAME", "HELLO 2 SETNAME me auth ? ?"),
        ("HELLO 2 AUTH secret", "HELLO 2 AUTH ?"),
        ("HELLO 2 default secret", "HELLO 2 ? ?"),
        ("HELLO AUTH default secret", "HELLO ? ? ?"),
        ("COMMAND GETKEYS AUTH secret", "COMMAND GETKEYS AUTH ?"),
    ] {
        client.call(command);
        assert_eq!(receive_arguments(&mut monitor).replace('"', "").replace("(redacted)", "?"), expected);
    }
    client.call(&format!("ECHO {}", "x".repeat(5000)));
    assert_eq!(
        receive_arguments(&mut monitor),
        format!(r#""ECHO" "{}... (3976 more bytes)""#, "x".repeat(1024))
    );
    client.call(&format!("EXISTS{}", " k".repeat(200)));
    assert_eq!(
        receive_arguments(&mut monitor),
        format!(r#""EXISTS"{} "... (73 more arguments)""#, r#" "k""#.repeat(127))
    );
}

#[test]
fn a_monitor_that_does_not_read_is_disconnected_and_a_reading_one_misses_nothing() {
    let server = start_server_without_log();
    let [mut slow_monitor, mut fast_monitor] = [(); 2].map(|()| start_monitor(server.connect()));
    let mut client = server.connect();
    let key = vec![0xff; 1000];
    let request = encode_arguments(&[&[&b"EXISTS"[..]][..], &[&key[..]; 100]].concat());
    wait_until("the monitor to be disconnected", || {
        assert_eq!(client.try_call_encoded(&request).unwrap().as_integer(), 0);
        assert!(receive_arguments(&mut fast_monitor).starts_with(r#""EXISTS""#));
        server.read_log().contains("closing a monitor")
    });
    while slow_monitor.try_receive().is_some() {}
    assert_eq!(client.get_info_number("evicted_clients"), 1);
    assert_eq!(receive_arguments(&mut fast_monitor), r#""INFO" "ALL""#);
}

#[test]
fn monitors_are_limited_to_16_admins() {
    let server = Server::start_with_config(USERS_CONFIG);
    log_in(&server, "shop").assert_error("MONITOR", "needs the admin role");
    let clients: Vec<_> = (0..16).map(|_| log_in(&server, "boss")).collect();
    let mut extra_client = log_in(&server, "boss");
    let mut monitors: Vec<_> = clients.into_iter().map(start_monitor).collect();
    extra_client.assert_error("MONITOR", "16 monitors");
    monitors[0].assert_ok("AUTH viewer viewer-secret");
    extra_client.assert_ok("MONITOR");
    monitors[0].assert_reply("PING", "+PONG\r\n");
    monitors[0].assert_reply("PING", "+PONG\r\n");
}

#[test]
fn client_list_shows_the_last_command() {
    let server = start_server_without_log();
    let mut admin = server.connect();
    let mut client = server.connect();
    let mut list_clients = || admin.call("CLIENT LIST").to_text();
    wait_until("the new client", || list_clients().contains(" cmd=NULL "));
    for (command, expected) in [
        ("BF.add k a", "bf.add"),
        ("CLIENT SETNAME me", "client|setname"),
        ("NOSUCH", "NULL"),
        ("MULTI", "multi"),
        ("GET a", "get"),
        ("EXEC", "exec"),
        ("MONITOR", "monitor"),
    ] {
        client.call(command);
        assert_contains(&list_clients(), &format!(" cmd={expected} "));
    }
    assert_contains(&list_clients(), " flags=O ");
    assert_contains(&list_clients(), " cmd=client|list ");
}

#[test]
fn failed_logins_denials_and_changes_are_logged_as_single_lines_without_passwords() {
    let server = Server::start_with_config(&format!("http-port = 'auto'\n{USERS_CONFIG}"));
    let mut client = log_in(&server, "shop");
    client.assert_error("AUTH boss wrong-secret", "WRONGPASS");
    client.assert_error("AUTH swapped-secret boss", "WRONGPASS");
    assert_eq!(
        send_http_request(server.get_port("HTTP"), "GET /", &format_basic_auth("viewer:secret")).0,
        401
    );
    client.assert_error("FLUSHALL", "NOPERM");
    client.call_bytes(&[b"GET", b"a\r\nforged\x1b[0m"]);
    log_in(&server, "boss").assert_ok("CONFIG SET maxclients 9");

    let log = server.read_log();
    for expected_parts in [
        &["a login failed: the password is wrong", r#"user="boss""#][..],
        &["a login failed: the password is wrong", r#"user="viewer""#],
        &["a login failed: the user does not exist"],
        &["a command was denied", r#"user="shop" command="flushall""#, "needs the admin role"],
        &["a command was denied", r"a\r\nforged"],
        &["changed 'maxclients' from '16000' to '9'", r#"user="boss""#],
    ] {
        let has_all_parts = |line: &str| expected_parts.iter().all(|part| line.contains(part));
        assert_contains(log.lines().find(|line| has_all_parts(line)).expect(&log), r#"client="127.0.0.1:"#);
    }
    assert!(!log.contains("secret") && !log.contains(['\r', '\x1b']), "{log}");
}

#[test]
fn the_log_counts_the_lines_that_its_rate_limit_suppresses() {
    const ATTEMPT_COUNT: usize = 200;
    let server = Server::start_with_config(USERS_CONFIG);
    let mut client = log_in(&server, "viewer");
    client.send(&encode_command("AUTH boss wrong").repeat(ATTEMPT_COUNT));
    assert!((0..ATTEMPT_COUNT).all(|_| client.receive().has_error()));
    client.assert_error("FLUSHALL", "NOPERM");
    assert_contains(&server.read_log(), "a command was denied");
    wait_until("every attempt to be logged or counted", || {
        let log = server.read_log();
        let reports = log.split("suppressed ").skip(1);
        let suppressed_count: usize =
            reports.filter_map(|text| text.split_once(' ')?.0.parse::<usize>().ok()).sum();
        suppressed_count > 0 && suppressed_count + log.matches("a login failed").count() == ATTEMPT_COUNT
    });
}

#[test]
fn the_level_and_the_format_of_the_log_change_at_run_time() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let mut log_events = |settings: &str| {
        client.assert_ok(&format!("CONFIG SET {settings}"));
        let start_offset = server.read_log().len();
        server.connect().assert_error("AUTH nobody wrong", "WRONGPASS");
        client.assert_ok("SAVE");
        server.read_log().split_off(start_offset)
    };
    for (level, expected_count) in
        [("nothing", 0), ("warning", 1), ("notice", 2), ("verbose", 3), ("debug", 3)]
    {
        let lines = log_events(&format!("loglevel {level}"));
        let is_logged =
            ["a login failed", "took a snapshot", "accepted a connection"].map(|text| lines.contains(text));
        assert_eq!(is_logged, [0, 1, 2].map(|index| index < expected_count), "{level}: {lines}");
    }
    let line = log_events("loglevel warning log-format json");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&line).unwrap()["level"], "WARN");
}
