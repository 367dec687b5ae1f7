//! A mirror that sends only the requests that a test asks for.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use sepal_filter::internal::{FeedMessage, MirrorRequest};

use crate::support::client::connect_local_socket;
use crate::support::resp::encode_command;
use crate::support::wait::wait_for;

pub struct RawMirror {
    socket: TcpStream,
    /// The latest message, with its length prefix.
    message_bytes: Vec<u8>,
    next_token: u64,
}

impl RawMirror {
    /// Sends `BF.MIRROR key 1 options`, and acknowledges the full sync.
    #[track_caller]
    pub fn connect(port: u16, key: &str, options: &str) -> Self {
        let mut socket = connect_local_socket(port);
        socket.write_all(&encode_command(&format!("BF.MIRROR {key} 1 {options}"))).unwrap();
        let mut reply = [0; 5];
        socket.read_exact(&mut reply).unwrap();
        assert_eq!(String::from_utf8_lossy(&reply), "+OK\r\n");
        let mut mirror = Self { socket, message_bytes: Vec::new(), next_token: 0 };
        loop {
            if let FeedMessage::Synced { sequence, .. } = mirror.receive_message() {
                mirror.send_request(MirrorRequest::Ack { sequence });
                return mirror;
            }
        }
    }

    /// Returns a mirror that holds a lease.
    #[track_caller]
    pub fn connect_with_lease(port: u16, key: &str, mirror_id: u64) -> Self {
        let mut mirror = Self::connect(port, key, &format!("LEASED {mirror_id}"));
        wait_for("a lease", || matches!(mirror.request_lease(), FeedMessage::Grant { .. }).then_some(()));
        mirror
    }

    /// Sends `Renew`, and returns the next message.
    #[track_caller]
    pub fn request_lease(&mut self) -> FeedMessage<'_> {
        self.next_token += 1;
        self.send_request(MirrorRequest::Renew { token: self.next_token });
        self.receive_message()
    }

    pub fn send_request(&mut self, request: MirrorRequest) {
        let mut bytes = Vec::new();
        request.encode(&mut bytes);
        self.send_bytes(&bytes);
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).unwrap();
    }

    #[track_caller]
    pub fn receive_message(&mut self) -> FeedMessage<'_> {
        self.try_receive_message().expect("the server closed the connection")
    }

    /// Returns `None` if the connection is closed.
    #[track_caller]
    pub fn try_receive_message(&mut self) -> Option<FeedMessage<'_>> {
        let mut prefix = [0; 4];
        if let Err(error) = self.socket.read_exact(&mut prefix) {
            assert_ne!(error.kind(), ErrorKind::WouldBlock, "read from the server timed out");
            return None;
        }
        self.message_bytes = prefix.to_vec();
        self.message_bytes.resize(prefix.len() + u32::from_le_bytes(prefix) as usize, 0);
        self.socket.read_exact(&mut self.message_bytes[prefix.len()..]).unwrap();
        Some(FeedMessage::decode(&self.message_bytes).unwrap().unwrap().0)
    }
}
