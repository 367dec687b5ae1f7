//! A mock server that expects a fixed sequence of commands.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread::{self, JoinHandle};

use super::resp::encode_command;

/// The commands that a mock server expects, each with its reply.
pub type MockScript = Vec<(&'static str, String)>;

pub fn create_mock_script<const N: usize>(steps: [(&'static str, &str); N]) -> MockScript {
    steps.map(|(command, reply)| (command, format!("{reply}\r\n"))).into()
}

pub fn serve_mock_script(mut stream: impl Read + Write, script: &MockScript) {
    for (command, reply) in script {
        let mut received = vec![0; encode_command(command).len()];
        stream.read_exact(&mut received).unwrap();
        assert_eq!(received.escape_ascii().to_string(), encode_command(command).escape_ascii().to_string());
        stream.write_all(reply.as_bytes()).and_then(|()| stream.flush()).unwrap();
    }
}

pub fn bind_listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// Starts a server that serves `script` to one client. Returns its address and its thread.
pub fn start_mock_server(script: MockScript) -> (String, JoinHandle<()>) {
    let (listener, port) = bind_listener();
    (
        format!("127.0.0.1:{port}"),
        thread::spawn(move || serve_mock_script(listener.accept().unwrap().0, &script)),
    )
}
