//! Running scripts and transactions.

use super::client::Client;
use super::resp::{Reply, encode_arguments};
use super::server::Server;
use super::wait::wait_until;

/// Returns a server with two event loops, and a client on each of them.
pub fn start_server_with_two_loops() -> (Server, Client, Client) {
    let server = Server::start_empty(&["--threads", "2"]);
    let mut first_client = server.connect();
    // A new connection goes to the loop that has the fewest.
    wait_until("earlier connections to close", || first_client.get_info_number("connected_clients") == 1);
    let second_client = server.connect();
    (server, first_client, second_client)
}

#[track_caller]
pub fn eval_script(client: &mut Client, script: &str) -> Reply {
    client.call_bytes(&[b"EVAL", script.as_bytes(), b"0"])
}

#[track_caller]
pub fn assert_script_reply(client: &mut Client, script: &str, expected_reply: &str) {
    client.send(&encode_arguments(&["EVAL", script, "0"]));
    assert_eq!(client.receive_raw(), expected_reply, "{script}");
}

/// Runs `commands` between `MULTI` and `EXEC`, and returns their replies.
pub fn run_transaction(client: &mut Client, commands: &[&str]) -> Vec<Reply> {
    client.assert_ok("MULTI");
    for command in commands {
        client.assert_reply(command, "+QUEUED\r\n");
    }
    client.call("EXEC").to_array()
}
