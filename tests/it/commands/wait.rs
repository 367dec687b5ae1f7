//! `WAIT` on a standalone server, which has no replicas.

use std::time::{Duration, Instant};

use crate::support::resp::encode_command;
use crate::support::scripts::{assert_script_reply, run_transaction};
use crate::support::server::Server;
use crate::support::wait::wait_until;

#[test]
fn wait_blocks_until_its_timeout_only_outside_transactions_and_scripts() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    client.assert_reply("WAIT 0 0", ":0\r\n");
    assert_eq!(run_transaction(&mut client, &["WAIT 1 0"])[0].as_integer(), 0);
    assert_script_reply(&mut client, "return redis.call('WAIT', 1, 0)", ":0\r\n");
    client.assert_error("WAIT x 0", "value is not an integer");
    client.assert_error("WAIT 1 x", "timeout is not an integer");
    client.assert_error("WAIT 1 -1", "timeout is negative");

    let start_time = Instant::now();
    client.send(&[encode_command("BF.ADD k a"), encode_command("WAIT 1 200")].concat());
    assert_eq!(client.receive_raw(), ":1\r\n");
    // This request arrives while the connection is blocked.
    client.send(&encode_command("PING"));
    assert_eq!([client.receive_raw(), client.receive_raw()], [":0\r\n", "+PONG\r\n"]);
    assert!(start_time.elapsed() >= Duration::from_millis(200));
}

#[test]
fn an_unlimited_wait_ends_with_its_connection_and_blocks_no_other_client() {
    let server = Server::start_empty(&["--threads", "1"]);
    let mut admin = server.connect();
    let connect_and_block = |timeout_ms: i64| {
        let mut client = server.connect();
        client.send(&[encode_command("CLIENT ID"), encode_command(&format!("WAIT 1 {timeout_ms}"))].concat());
        (client.receive().as_integer(), client)
    };
    drop(connect_and_block(0));
    wait_until("the connection to close", || admin.get_info_number("connected_clients") == 1);

    let (client_id, mut killed_client) = connect_and_block(i64::MAX);
    admin.assert_reply(&format!("CLIENT KILL ID {client_id}"), ":1\r\n");
    killed_client.assert_closed();

    let (_, mut blocked_client) = connect_and_block(0);
    admin.send(&encode_command("SHUTDOWN"));
    blocked_client.assert_closed();
}
