//! A proxy that lets a test run commands between two requests of the CLI, or reply instead of the server.

use std::net::TcpListener;
use std::thread;

use redis_protocol::resp2::encode::encode;
use redis_protocol::resp2::types::Resp2Frame;

use super::client::Client;
use super::dumps::Chunk;
use super::resp::{Reply, encode_arguments};

/// Returns the port of a proxy that serves one connection at a time. `intercept` gets each request as space-separated
/// text, once the previous request has its reply, and returns either a reply or `None` to forward the request.
pub fn start_proxy(
    server_port: u16,
    mut intercept: impl FnMut(&str) -> Option<Vec<u8>> + Send + 'static,
) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for socket in listener.incoming().map(Result::unwrap) {
            socket.set_nodelay(true).unwrap();
            relay_requests(Client::from_stream(socket), Client::connect(server_port), &mut intercept);
        }
    });
    port
}

fn relay_requests(
    mut downstream: Client,
    mut upstream: Client,
    intercept: &mut impl FnMut(&str) -> Option<Vec<u8>>,
) {
    while let Some(request) = downstream.try_receive() {
        let arguments = request.to_array();
        let reply =
            intercept(&arguments.iter().map(Reply::to_text).collect::<Vec<_>>().join(" ")).or_else(|| {
                let request = encode_arguments(&arguments.iter().map(Reply::as_bytes).collect::<Vec<_>>());
                upstream.try_call_encoded(&request).as_ref().map(encode_reply)
            });
        if !reply.is_some_and(|reply| downstream.try_send(&reply)) {
            return;
        }
    }
}

fn encode_reply(Reply(frame): &Reply) -> Vec<u8> {
    let mut bytes = vec![0; frame.encode_len(false)];
    encode(&mut bytes, frame, false).unwrap();
    bytes
}

/// Starts a proxy that runs `commands` on the server once, just before a request that starts with `prefix`.
/// The first `skip_count` matching requests are ignored.
pub fn start_proxy_with_writes(server_port: u16, prefix: &str, skip_count: usize, commands: &[&str]) -> u16 {
    let prefix = prefix.to_owned();
    let commands = commands.iter().map(ToString::to_string).collect::<Vec<_>>();
    let mut match_count = 0;
    start_proxy(server_port, move |request| {
        if request.starts_with(&prefix) {
            match_count += 1;
            if match_count == skip_count + 1 {
                for command in &commands {
                    assert!(!Client::connect(server_port).call(command).has_error(), "{command}");
                }
            }
        }
        None
    })
}

pub fn encode_bulk(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [format!("${}\r\n", bytes.as_ref().len()).as_bytes(), bytes.as_ref(), b"\r\n"].concat()
}

/// Encodes the reply to `SCANDUMP key cursor` from a server whose dump is `chunks`.
pub fn encode_scandump_reply(request: &str, chunks: &[Chunk]) -> Vec<u8> {
    let cursor: usize = request.rsplit(' ').next().unwrap().parse().unwrap();
    let Chunk { cursor: next_cursor, data } =
        chunks.iter().find(|chunk| chunk.cursor > cursor).cloned().unwrap_or_default();
    [format!("*2\r\n:{next_cursor}\r\n").into_bytes(), encode_bulk(data)].concat()
}
