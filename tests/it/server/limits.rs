//! Per-client resource limits, and fairness to other clients.

use std::io::{Read, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

use crate::support::assertions::assert_contains;
use crate::support::client::{Client, connect_local_socket};
use crate::support::environment::{MIB, raise_open_file_limit};
use crate::support::items::generate_items;
use crate::support::resp::{Reply, encode_arguments, encode_command};
use crate::support::server::Server;
use crate::support::threads::StopOnDrop;
use crate::support::wait::wait_until;

/// An allocation beyond this limit aborts the server. The allocator reserves far more than it touches.
const MEMORY_LIMIT_BYTES: usize = 512 * MIB;
/// A flooding client sends this many bytes unless the server disconnects it.
const FLOOD_BYTES: usize = 2 * MEMORY_LIMIT_BYTES;

fn start_limited_server(flags: &[&str]) -> Server {
    Server::start_after_shell_setup(
        &format!("ulimit -d {}", MEMORY_LIMIT_BYTES >> 10),
        &[&["--threads", "1"], flags].concat(),
    )
}

/// Sends `chunk` repeatedly without reading. Returns whether the server closed the connection.
fn flood_until_disconnected(client: &mut Client, chunk: &[u8]) -> bool {
    !(0..FLOOD_BYTES / chunk.len()).all(|_| client.try_send(chunk))
}

fn encode_large_echo() -> Vec<u8> {
    encode_arguments(&["ECHO", &"x".repeat(100_000)])
}

#[track_caller]
fn assert_rejected(mut client: Client, expected_error: &str) {
    assert_contains(&client.receive().to_error(), expected_error);
    client.assert_closed();
}

#[track_caller]
fn wait_until_buffers_released(server: &Server) {
    let mut client = server.connect();
    wait_until("the buffers to be released", || client.get_info_field("mem_clients_normal") == "0");
}

#[test]
fn an_oversized_request_is_rejected_before_its_body_is_sent() {
    let lowered_limits = ["--max-request-size", "1mb", "--max-request-arguments", "100"];
    for (flags, max_bytes, max_arguments) in [(&[][..], 512 * MIB, 8 * MIB), (&lowered_limits, MIB, 100)] {
        let server = start_limited_server(flags);
        for (request_prefix, expected_error) in [
            (format!("*2\r\n$4\r\nECHO\r\n${max_bytes}\r\n"), format!("{max_bytes} bytes")),
            (format!("*{}\r\n", max_arguments + 1), format!("{max_arguments} arguments")),
        ] {
            let mut client = server.connect();
            client.send(request_prefix.as_bytes());
            assert_rejected(client, &expected_error);
        }
        server.connect().assert_reply(&format!("EXISTS{}", " k".repeat(99)), ":0\r\n");
    }
}

#[test]
fn a_declared_length_allocates_no_memory() {
    let server = start_limited_server(&[]);
    let mut clients: Vec<_> = (0..50).map(|_| server.connect()).collect();
    for client in &mut clients {
        client.send(b"PING\r\n*8000000\r\n$500000000\r\nabc");
        assert_eq!(client.receive().to_text(), "PONG");
    }
    assert_eq!(server.connect().get_info_field("mem_clients_normal"), "0");
}

#[test]
fn short_requests_cannot_expand_into_huge_ones() {
    let server = start_limited_server(&["--max-request-size", "8mb"]);
    let mut client = server.connect();
    client.assert_error(&format!("COMMAND DOCS{}", " client".repeat(500_000)), "at most 1024");
    let script = "local a = string.rep('a', 1e6) return redis.call('EXISTS', unpack(table.create(2000, a)))";
    assert_contains(&client.call_bytes(&[b"EVAL", script.as_bytes(), b"0"]).to_error(), "max-request-size");
}

#[test]
fn an_oversized_transaction_is_rejected_and_runs_nothing() {
    let server = start_limited_server(&["--max-transaction-size", "2mb"]);
    let mut client = server.connect();
    let item = vec![b'x'; MIB - 100];
    client.assert_ok("MULTI");
    let replies: Vec<_> =
        (0..FLOOD_BYTES / MIB).map(|_| client.call_bytes(&[b"BF.ADD", b"k", &item])).collect();
    assert_contains(&replies[2].to_error(), "max-transaction-size");
    client.assert_error("EXEC", "EXECABORT");
    client.assert_reply("DBSIZE", ":0\r\n");
}

#[test]
fn a_pipelined_transaction_gets_one_error_at_the_request_that_exceeds_the_limit() {
    const REQUEST_COUNT: usize = 1100;
    let server = start_limited_server(&["--max-transaction-size", "1mb"]);
    let mut client = server.connect();
    client.assert_ok("MULTI");
    client.send(&encode_arguments(&["BF.ADD", "k", &"x".repeat(1000)]).repeat(REQUEST_COUNT));
    let replies: Vec<_> = (0..REQUEST_COUNT).map(|_| client.receive_raw()).collect();
    let error_indexes: Vec<_> = (0..REQUEST_COUNT).filter(|&index| replies[index] != "+QUEUED\r\n").collect();
    // A request takes 28 bytes in addition to the arguments that it stores.
    std::assert_matches!(error_indexes[..], [1013..=1020]);
    assert_contains(&replies[error_indexes[0]], "max-transaction-size");
    client.assert_error("EXEC", "EXECABORT");
    client.assert_reply("DBSIZE", ":0\r\n");
}

#[test]
fn max_transaction_size_limits_the_writes_of_a_script() {
    let server = start_limited_server(&["--max-transaction-size", "2mb"]);
    let mut client = server.connect();
    let script = b"for i = 1, 1e6 do redis.call('BF.ADD', KEYS[1], i) end";
    let reply = client.call_bytes(&[b"EVAL", script, b"1", &vec![b'k'; 60_000]]);
    assert_contains(&reply.to_error(), "max-transaction-size");
}

#[test]
fn renaming_to_a_longer_key_counts_toward_maxmemory() {
    let server = start_limited_server(&["--maxmemory", "2mb"]);
    let mut client = server.connect();
    let names = generate_items("", 0..100);
    for name in &names {
        client.assert_ok(&format!("BF.RESERVE {name} 0.01 10"));
    }
    let mut replies = names.iter().map(|name| client.call(&format!("RENAME {name} {name:x<60000}")));
    assert_contains(&replies.find(Reply::has_error).unwrap().to_error(), "OOM");
    client.assert_reply("DBSIZE", ":100\r\n");
}

#[test]
fn a_client_that_never_reads_is_evicted() {
    for limit in ["max-reply-backlog", "maxmemory"] {
        let server = start_limited_server(&[&format!("--{limit}"), "32mb"]);
        assert!(flood_until_disconnected(&mut server.connect(), &encode_large_echo()));
        server.wait_for_log(limit);
        assert_eq!(server.connect().get_info_field("evicted_clients"), "1");
        wait_until_buffers_released(&server);
    }
}

#[test]
fn a_transaction_that_exceeds_the_reply_backlog_still_runs_completely() {
    let server = start_limited_server(&["--max-reply-backlog", "8mb"]);
    let mut client = server.connect();
    client.assert_ok("BF.RESERVE large 0.01 1000000");
    let cursor = client.call("BF.SCANDUMP large 0").to_array()[0].as_integer();
    let dumps = encode_command(&format!("BF.SCANDUMP large {cursor}")).repeat(FLOOD_BYTES / MIB);
    client.send(
        &[encode_command("MULTI"), dumps, encode_command("BF.ADD k last"), encode_command("EXEC")].concat(),
    );
    server.wait_for_log("max-reply-backlog");
    server.connect().assert_reply("BF.EXISTS k last", ":1\r\n");
}

#[test]
fn requests_and_transactions_count_toward_maxmemory() {
    let server = start_limited_server(&["--maxmemory", "64mb"]);
    let mut client = server.connect();
    let mut observer = server.connect();
    client.send(b"*2\r\n$4\r\nECHO\r\n$500000000\r\n");
    client.send(&vec![b'x'; 20 * MIB]);
    wait_until("the request to be counted", || observer.get_info_number("used_memory") > 19 * MIB);
    observer.assert_error("BF.RESERVE k 0.01 40000000", "OOM");
    client.try_send(&vec![b'x'; 60 * MIB]);
    assert_rejected(client, "OOM");
    wait_until_buffers_released(&server);

    let mut client = server.connect();
    let item = vec![b'x'; MIB];
    client.assert_ok("MULTI");
    let first_error = (0..FLOOD_BYTES / MIB).find_map(|_| {
        client.try_send(&encode_arguments(&[&b"BF.ADD"[..], b"k", &item]));
        Some(client.receive()).filter(Reply::has_error)
    });
    assert_contains(&first_error.unwrap().to_error(), "OOM");
    wait_until_buffers_released(&server);
    observer.assert_ok("BF.RESERVE k 0.01 40000000");
}

#[test]
fn a_server_at_maxmemory_still_serves_large_lookups() {
    let server = start_limited_server(&[]);
    let mut client = server.connect();
    let members = generate_items("member-", 0..50_000);
    client.add_items("k", &members);
    client.assert_ok("CONFIG SET maxmemory 1");
    assert_eq!(client.call(&format!("BF.MEXISTS k {}", members.join(" "))).count_ones(), members.len());
}

#[test]
fn unauthenticated_clients_have_a_request_size_limit_and_a_login_timeout() {
    let server = start_limited_server(&["--requirepass", "sesame", "--login-timeout", "2"]);
    // The limit does not apply to a request that is pipelined directly after `AUTH`.
    let mut authenticated = server.connect();
    authenticated.send(&[encode_command("AUTH sesame"), encode_large_echo()].concat());
    assert!(!authenticated.receive().has_error() && !authenticated.receive().has_error());

    for request_prefix in ["*2\r\n$4\r\nAUTH\r\n$20000\r\n", "*2000\r\n", &"x".repeat(20_000)] {
        let mut unauthenticated = server.connect();
        unauthenticated.send(request_prefix.as_bytes());
        assert_rejected(unauthenticated, "NOAUTH Authentication required. Until then");
    }
    let mut reset_client = server.connect();
    reset_client.assert_ok("AUTH sesame");
    reset_client.assert_reply("RESET", "+RESET\r\n");
    for unauthenticated in [server.connect(), reset_client] {
        assert_rejected(unauthenticated, "login-timeout");
    }
    authenticated.assert_reply("PING", "+PONG\r\n");
}

#[test]
fn a_closing_client_that_does_not_read_is_dropped() {
    let server = start_limited_server(&[]);
    let mut client = server.connect();
    let mut observer = server.connect();
    client.send(&[encode_large_echo().repeat(400), encode_command("QUIT")].concat());
    wait_until("the client to quit", || observer.call("CLIENT LIST").to_text().lines().count() == 1);
    wait_until("the connection to be closed", || observer.get_info_field("connected_clients") == "1");
    wait_until_buffers_released(&server);
}

#[test]
fn clients_beyond_maxclients_are_rejected_with_an_error() {
    let server = start_limited_server(&["--maxclients", "2"]);
    let mut first = server.connect();
    let second = server.connect();
    assert_rejected(server.connect(), "max number of clients reached");
    assert_eq!(first.get_info_field("rejected_connections"), "1");
    drop(second);
    wait_until("the second client to disconnect", || first.get_info_field("connected_clients") == "1");
    let mut second = server.connect();
    second.assert_ok("CONFIG SET maxclients 3");
    server.connect().assert_reply("PING", "+PONG\r\n");
}

#[test]
fn file_descriptors_are_reserved_for_storage() {
    let server = Server::start_after_shell_setup("ulimit -n 256", &["--threads", "1"]);
    server.wait_for_log("the limit on open files allows only");
    let mut client = server.connect();
    let mut connections: Vec<_> = (0..300).map(|_| server.connect()).collect();
    assert_contains(&connections[299].receive().to_error(), "max number of clients reached");
    client.assert_reply("BF.ADD k a", ":1\r\n");
    client.assert_ok("SAVE");
}

#[test]
fn running_out_of_descriptors_only_delays_new_clients() {
    let server = Server::start_after_shell_setup("ulimit -n 32", &["--threads", "1", "--http-port", "auto"]);
    let mut client = server.connect();
    client.assert_reply("BF.ADD k a", ":1\r\n");
    let connections: Vec<_> = (0..40).map(|_| connect_local_socket(server.get_port("HTTP"))).collect();
    server.wait_for_log("cannot accept connections, retrying");
    client.assert_reply("BF.ADD k b", ":1\r\n");
    let mut late_client = server.connect();
    drop(connections);
    late_client.assert_reply("BF.CARD k", ":2\r\n");
}

#[test]
fn ten_thousand_idle_connections_use_under_10_kb_each() {
    const CONNECTION_COUNT: usize = 10_000;
    raise_open_file_limit();
    let server = start_limited_server(&[]);
    let mut observer = server.connect();
    observer.assert_reply("BF.ADD k a", ":1\r\n");
    let baseline_bytes = observer.get_info_number("used_memory_rss");
    let connect = |_| {
        let mut socket = connect_local_socket(server.port);
        let mut reply = [0; 4];
        socket.write_all(&encode_command("BF.EXISTS k a")).unwrap();
        socket.read_exact(&mut reply).unwrap();
        assert_eq!(&reply, b":1\r\n");
        socket
    };
    let connections: Vec<_> = (0..CONNECTION_COUNT).map(connect).collect();
    let bytes_per_connection =
        (observer.get_info_number("used_memory_rss") - baseline_bytes) / connections.len();
    println!("{bytes_per_connection} bytes per idle connection");
    assert!(bytes_per_connection < 10_000, "{bytes_per_connection} bytes per idle connection");
}

#[test]
fn an_idle_connection_releases_its_buffers() {
    let server = start_limited_server(&[]);
    let mut client = server.connect();
    client.call_bytes(&[b"ECHO", &vec![b'x'; 8 * MIB]]);
    wait_until_buffers_released(&server);
    client.assert_reply("PING", "+PONG\r\n");
}

#[test]
fn slow_non_reading_and_flooding_clients_do_not_stall_their_thread() {
    let server = start_limited_server(&[]);
    let mut client = server.connect();
    let mut slow_sender = server.connect();
    let mut non_reader = server.connect();
    client.assert_reply("BF.ADD k a", ":1\r\n");
    non_reader.send(&encode_large_echo().repeat(200));

    let batch = encode_command(&format!("BF.MEXISTS k {}", generate_items("item-", 0..20_000).join(" ")));
    let mut flood_socket = connect_local_socket(server.port);
    let should_stop = AtomicBool::new(false);
    let batch_count = AtomicUsize::new(0);
    let mut replies = flood_socket.try_clone().unwrap();
    thread::scope(|scope| {
        let _stop_guard = StopOnDrop(&should_stop);
        scope.spawn(move || std::io::copy(&mut replies, &mut std::io::sink()).unwrap());
        scope.spawn(|| {
            // The flood ends only after the other clients are served, which proves that they are served
            // during it.
            while !should_stop.load(Relaxed) {
                flood_socket.write_all(&batch).unwrap();
                batch_count.fetch_add(1, Relaxed);
            }
            flood_socket.shutdown(std::net::Shutdown::Write).unwrap();
        });
        wait_until("the flood to fill the socket", || batch_count.load(Relaxed) > 20);
        for byte in encode_command("BF.EXISTS k a") {
            slow_sender.send(&[byte]);
            client.assert_reply("BF.EXISTS k a", ":1\r\n");
        }
        assert_eq!(slow_sender.receive().as_integer(), 1);
    });
}
