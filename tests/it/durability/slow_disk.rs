//! A stalled disk, simulated by having strace block one of the server's system calls.

use std::io::Write;
use std::net::TcpStream;

use crate::support::client::{Client, connect_local_socket};
use crate::support::process::Process;
use crate::support::resp::encode_command;
use crate::support::server::Server;
use crate::support::strace::block_syscalls;
use crate::support::wait::wait_until;

/// Blocks `syscall` in every thread of `server` until the returned process is dropped.
fn block_server_syscall(server: &Server, syscall: &str) -> Process {
    block_syscalls(&["-f", "-p", &server.pid().as_raw_nonzero().to_string()], syscall)
}

fn has_reply(socket: &TcpStream) -> bool {
    socket.set_nonblocking(true).unwrap();
    let has_reply = socket.peek(&mut [0]).is_ok();
    socket.set_nonblocking(false).unwrap();
    has_reply
}

fn send_on_new_socket(server: &Server, command: &str) -> TcpStream {
    let mut socket = connect_local_socket(server.port);
    socket.write_all(&encode_command(command)).unwrap();
    socket
}

#[test]
#[ignore = "needs strace, and permission to trace"]
fn a_blocked_log_write_delays_writers_but_not_readers_on_the_same_thread() {
    for appendfsync in ["everysec", "always"] {
        let server = Server::start_empty(&["--threads", "1", "--appendfsync", appendfsync]);
        let mut writer = server.connect();
        let mut reader = server.connect();
        writer.assert_reply("BF.ADD k before", ":1\r\n");

        let strace = block_server_syscall(&server, "pwritev");
        writer.send(&encode_command("BF.ADD k during"));
        wait_until("the write to hang", || strace.read_output().contains("pwritev("));
        reader.assert_reply("BF.EXISTS k before", ":1\r\n");
        server.connect().assert_reply("BF.EXISTS k before", ":1\r\n");
        assert!(
            !strace.read_output().contains("DELAYED"),
            "the write completed although it must still be blocked"
        );

        drop(strace);
        assert_eq!(writer.receive().as_integer(), 1);
        writer.assert_reply("BF.ADD k after", ":1\r\n");
    }
}

#[test]
#[ignore = "needs strace, and permission to trace"]
fn a_blocked_log_write_or_sync_delays_only_dependent_replies_by_default() {
    let server = Server::start_empty(&["--threads", "1"]);
    let mut observer = server.connect();
    let other_keys = ["a", "b", "c", "d"];
    for key in other_keys.iter().chain(&["k"]) {
        observer.assert_reply(&format!("BF.INSERT {key} ERROR 1e-9 ITEMS before"), "*1\r\n:1\r\n");
    }

    let strace = block_server_syscall(&server, "fdatasync");
    let mut writer = send_on_new_socket(&server, "BF.ADD k first");
    wait_until("the sync to hang", || strace.read_output().contains("fdatasync("));
    wait_until("the first add to run", || observer.call("BF.EXISTS k first").as_integer() == 1);
    let duplicate_writer = send_on_new_socket(&server, "BF.ADD k first");
    writer.write_all(&["BF.EXISTS k before", "BF.ADD k second"].map(encode_command).concat()).unwrap();
    wait_until("the second add to run", || observer.call("BF.EXISTS k second").as_integer() == 1);
    // Some of these keys may share a stripe with `k`, but it is unlikely that all do.
    let other_writers = other_keys.map(|key| send_on_new_socket(&server, &format!("BF.ADD {key} before")));
    wait_until("an add of a synced item to get a reply", || other_writers.iter().any(has_reply));
    assert!(!has_reply(&writer) && !has_reply(&duplicate_writer), "an unsynced add was acknowledged");

    drop(strace);
    let mut writer = Client::from_stream(writer);
    assert_eq!([(); 3].map(|()| writer.receive().as_integer()), [1; 3]);
    assert_eq!(Client::from_stream(duplicate_writer).receive().as_integer(), 0);
}
