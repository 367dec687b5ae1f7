//! `sepal rebuild` commits its complete input or changes nothing.

use std::process::Command;

use rustix::process::Signal;

use crate::support::cli::{CliProcess, create_cli_command, run_with_input};
use crate::support::client::Client;
use crate::support::files::{create_temp_dir, create_temp_file};
use crate::support::items::{generate_items, join_lines};
use crate::support::server::Server;
use crate::support::wait::wait_until;

fn start_with_old_filter() -> (Server, Client) {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.call("BF.INSERT f ERROR 1e-9 ITEMS old");
    (server, client)
}

fn create_rebuild_command(server: &Server, flags: &str, script: &str) -> Command {
    let mut command = create_cli_command(server, &format!("rebuild f {flags} -- /bin/sh -c"));
    command.arg(script).env("PATH", std::env::var_os("PATH").unwrap());
    command
}

/// Asserts that the old filter is unchanged, and that no unfinished rebuild blocks a new one.
#[track_caller]
fn assert_unchanged(client: &mut Client) {
    client.assert_reply("BF.MEXISTS f old new", "*2\r\n:1\r\n:0\r\n");
    let token = client.call("BF.REBUILD f BEGIN").to_text();
    client.assert_ok(&format!("BF.REBUILD f ABORT {token}"));
}

#[test]
fn a_rebuild_from_a_file_is_sized_for_that_file() {
    let (server, mut client) = start_with_old_filter();
    let all_items = generate_items("user-", 0..20_000);
    run_with_input(
        create_cli_command(&server, "rebuild f").arg(create_temp_file(join_lines(&all_items)).path()),
        "",
    )
    .assert_success("Items loaded: 20000.");
    client.assert_contains_all("f", &all_items);
    client.assert_reply("BF.EXISTS f old", ":0\r\n");
    assert_eq!(client.call("BF.INFO f").get_field("Capacity").as_integer(), 25_000);
}

#[test]
fn an_add_made_while_the_command_runs_is_kept() {
    let (server, mut client) = start_with_old_filter();
    let dir = create_temp_dir();
    let mut command = create_rebuild_command(&server, "", ": > started; read item; echo $item");
    let mut rebuild = CliProcess::start(command.current_dir(dir.path()));
    wait_until("the command to start", || dir.path().join("started").exists());
    client.call("BF.ADD f live");
    client.assert_reply("BF.EXISTS f old", ":1\r\n");
    rebuild.write("new\n");
    rebuild.finish().assert_success("Items loaded: 1.");
    client.assert_reply("BF.MEXISTS f old live new", "*3\r\n:0\r\n:1\r\n:1\r\n");
}

#[test]
fn a_command_may_print_more_than_was_expected() {
    let server = Server::start_empty(&[]);
    run_with_input(&mut create_rebuild_command(&server, "", "seq 0 299999"), "")
        .assert_success("had to grow");
    server.connect().assert_contains_all("f", &generate_items("", 0..300_000));
}

#[test]
fn a_command_gets_all_of_a_redirected_standard_input() {
    let server = Server::start_empty(&[]);
    let file = create_temp_file("b\nc\n");
    let redirect = |command: &mut Command| _ = command.stdin(file.reopen().unwrap());
    CliProcess::start_with(&mut create_rebuild_command(&server, "", "echo a; cat"), redirect)
        .finish()
        .assert_success("loaded: 3.");
}

#[test]
fn any_failure_leaves_the_old_filter() {
    let (server, mut client) = start_with_old_filter();
    for (flags, script, message) in [
        ("", "echo new; exit 3", "exit status: 3"),
        ("", "echo new; exec >&-; sleep 0.2; exit 4", "exit status: 4"),
        ("", "echo new; kill -9 $$", "the command failed"),
        ("", "echo new; echo ' x'", "line 2"),
        ("", "echo '0.0.0.0 new'", "--format hosts"),
        ("", "true", "--allow-empty"),
        ("--capacity 100 --nonscaling", "echo new; seq 100000", "filter is full"),
    ] {
        run_with_input(&mut create_rebuild_command(&server, flags, script), "").assert_failure(message);
        assert_unchanged(&mut client);
    }
    run_with_input(&mut create_cli_command(&server, "rebuild f -- /no/such/program"), "")
        .assert_failure("cannot run /no/such/program");
    assert_unchanged(&mut client);
}

#[test]
fn a_pipe_is_rejected_unless_standard_input_is_requested() {
    let (server, mut client) = start_with_old_filter();
    // A shell's process substitution passes a path under /dev/fd.
    for arguments in ["rebuild f", "rebuild f --capacity 100", "rebuild f /dev/fd/0"] {
        run_with_input(&mut create_cli_command(&server, arguments), "new\n").assert_failure("-- COMMAND");
        assert_unchanged(&mut client);
    }
    run_with_input(&mut create_cli_command(&server, "rebuild f -"), "new\n")
        .assert_success("Items loaded: 1.");
    client.assert_reply("BF.MEXISTS f old new", "*2\r\n:0\r\n:1\r\n");

    let file = create_temp_file("a\nb\n");
    let redirect = |command: &mut Command| _ = command.stdin(file.reopen().unwrap());
    CliProcess::start_with(&mut create_cli_command(&server, "rebuild f"), redirect)
        .finish()
        .assert_success("Items loaded: 2.");
}

#[test]
fn an_empty_result_is_committed_on_request() {
    let (server, mut client) = start_with_old_filter();
    run_with_input(&mut create_rebuild_command(&server, "--allow-empty", "true"), "")
        .assert_success("Items loaded: 0.");
    client.assert_reply("BF.EXISTS f old", ":0\r\n");
}

#[test]
fn a_signal_aborts_the_rebuild_and_stops_the_command() {
    let (server, mut client) = start_with_old_filter();
    // A wrapper such as `timeout` may forward a signal that the process has already received.
    for signals in [&[Signal::INT][..], &[Signal::TERM], &[Signal::INT, Signal::TERM]] {
        let dir = create_temp_dir();
        let script =
            "trap ': > stopped; exit' TERM; echo new; : > started; for i in $(seq 1200); do sleep 0.05; done";
        let rebuild = CliProcess::start(create_rebuild_command(&server, "", script).current_dir(dir.path()));
        wait_until("the command to start", || dir.path().join("started").exists());
        for &signal in signals {
            rebuild.send_signal(signal);
        }
        rebuild.wait_for_exit().assert_failure("interrupted");
        wait_until("the command to stop", || dir.path().join("stopped").exists());
        assert_unchanged(&mut client);
    }
}

/// Ctrl-C also terminates the program that writes to the pipe, which ends the input.
#[test]
fn input_that_ends_just_after_a_signal_is_not_committed() {
    let (server, mut client) = start_with_old_filter();
    let baseline_bytes = client.get_info_number("used_memory");
    for _ in 0..20 {
        let mut rebuild = CliProcess::start(&mut create_cli_command(&server, "rebuild f -"));
        rebuild.write("new\n");
        wait_until("the rebuild to begin", || client.get_info_number("used_memory") > baseline_bytes);
        rebuild.send_signal(Signal::INT);
        rebuild.finish().assert_failure("interrupted");
        assert_unchanged(&mut client);
    }
}

#[test]
fn the_command_does_not_start_unless_the_rebuild_began() {
    let (server, mut client) = start_with_old_filter();
    let dir = create_temp_dir();
    let token = client.call("BF.REBUILD f BEGIN").to_text();
    run_with_input(create_rebuild_command(&server, "", ": > started").current_dir(dir.path()), "")
        .assert_failure("cannot begin");
    assert!(!dir.path().join("started").exists());
    client.assert_ok(&format!("BF.REBUILD f ABORT {token}"));
}

#[test]
fn a_stream_is_sized_from_the_existing_filter_and_keeps_its_kind() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_ok("CF.RESERVE f 300000");
    run_with_input(&mut create_cli_command(&server, "load f"), join_lines(&generate_items("", 0..200_000)))
        .assert_success("");
    run_with_input(&mut create_rebuild_command(&server, "", "echo new"), "")
        .assert_success("Sized for: 250000.");
    client.assert_reply("CF.MEXISTS f new 1", "*2\r\n:1\r\n:0\r\n");
}
