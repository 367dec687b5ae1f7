//! A blocking RESP client. A command that is passed as `&str` is split into arguments at whitespace.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use redis_protocol::{resp2, resp3};

use super::assertions::assert_contains;
use super::resp::{Reply, encode_arguments, encode_command};
use super::wait::TIMEOUT;

const READ_BUFFER_BYTES: usize = 64 << 10;
const ITEMS_PER_COMMAND: usize = 1000;

/// Connects to a local `address`, with read and write timeouts.
pub fn connect_socket(address: impl Into<SocketAddr>) -> TcpStream {
    let stream = TcpStream::connect(address.into()).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.set_write_timeout(Some(TIMEOUT)).unwrap();
    stream
}

pub fn connect_local_socket(port: u16) -> TcpStream {
    connect_socket((Ipv4Addr::LOCALHOST, port))
}

pub trait Transport: Read + Write + Send {}

impl<T: Read + Write + Send> Transport for T {}

pub struct Client {
    stream: Box<dyn Transport>,
    buffer: Vec<u8>,
    consumed_bytes: usize,
    uses_resp3: bool,
}

impl Client {
    pub fn connect(port: u16) -> Self {
        Self::from_stream(connect_local_socket(port))
    }

    pub fn from_stream(stream: impl Transport + 'static) -> Self {
        Self { stream: Box::new(stream), buffer: Vec::new(), consumed_bytes: 0, uses_resp3: false }
    }

    /// Connects and decodes replies as RESP3. The caller must send `HELLO 3` itself.
    pub fn connect_expecting_resp3(port: u16) -> Self {
        Self { uses_resp3: true, ..Self::connect(port) }
    }

    /// Sends `HELLO 3`. Afterwards, only the methods that read raw replies work.
    pub fn switch_to_resp3(&mut self) {
        self.uses_resp3 = true;
        self.send(&encode_command("HELLO 3"));
        assert!(self.receive_raw().starts_with('%'));
    }

    #[track_caller]
    pub fn send(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).unwrap();
    }

    /// Returns whether all of `bytes` were written.
    pub fn try_send(&mut self, bytes: &[u8]) -> bool {
        self.stream.write_all(bytes).is_ok()
    }

    fn read_frame(&mut self) -> io::Result<&[u8]> {
        loop {
            let pending = &self.buffer[self.consumed_bytes..];
            let length = if self.uses_resp3 {
                resp3::decode::complete::decode_range(pending).map(|frame| frame.map(|(_, length)| length))
            } else {
                resp2::decode::decode_range(pending).map(|frame| frame.map(|(_, length)| length))
            };
            if let Some(length) =
                length.unwrap_or_else(|_| panic!("malformed reply: {}", pending.escape_ascii()))
            {
                self.consumed_bytes += length;
                return Ok(&self.buffer[self.consumed_bytes - length..self.consumed_bytes]);
            }
            self.buffer.drain(..std::mem::take(&mut self.consumed_bytes));
            let buffered_bytes = self.buffer.len();
            self.buffer.resize(buffered_bytes + READ_BUFFER_BYTES, 0);
            let read_result = self.stream.read(&mut self.buffer[buffered_bytes..]);
            self.buffer.truncate(buffered_bytes + read_result.as_ref().map_or(0, |&byte_count| byte_count));
            match read_result {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    panic!("read from the server timed out after {TIMEOUT:?}")
                }
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
    }

    /// Returns the next reply without decoding it.
    #[track_caller]
    pub fn receive_raw(&mut self) -> String {
        String::from_utf8(self.read_frame().unwrap().to_vec()).unwrap()
    }

    /// Returns `None` if the connection is closed.
    pub fn try_receive(&mut self) -> Option<Reply> {
        resp2::decode::decode(self.read_frame().ok()?).unwrap().map(|(frame, _)| Reply(frame))
    }

    #[track_caller]
    pub fn receive(&mut self) -> Reply {
        self.try_receive().expect("the connection was closed")
    }

    /// Returns `None` if the connection is closed.
    pub fn try_call(&mut self, command: &str) -> Option<Reply> {
        self.try_call_encoded(&encode_command(command))
    }

    /// Like [`Self::try_call`], for an encoded request.
    pub fn try_call_encoded(&mut self, request: &[u8]) -> Option<Reply> {
        self.stream.write_all(request).ok()?;
        self.try_receive()
    }

    #[track_caller]
    pub fn call(&mut self, command: &str) -> Reply {
        self.try_call(command).expect("the connection was closed")
    }

    #[track_caller]
    pub fn call_bytes(&mut self, arguments: &[&[u8]]) -> Reply {
        self.send(&encode_arguments(arguments));
        self.receive()
    }

    #[track_caller]
    pub fn assert_reply(&mut self, command: &str, expected_reply: &str) {
        self.send(&encode_command(command));
        assert_eq!(self.receive_raw(), expected_reply, "{command}");
    }

    #[track_caller]
    pub fn assert_ok(&mut self, command: &str) {
        self.assert_reply(command, "+OK\r\n");
    }

    #[track_caller]
    pub fn assert_closed(&mut self) {
        assert_eq!(self.try_receive(), None);
        assert_eq!(&self.buffer[self.consumed_bytes..], b"", "the last reply was truncated");
    }

    /// Returns the `INFO` field `name`.
    #[track_caller]
    pub fn get_info_field(&mut self, name: &str) -> String {
        let text = self.call("INFO ALL").to_text();
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_else(|| panic!("no {name} in:\n{text}")).into()
    }

    #[track_caller]
    pub fn get_info_number(&mut self, name: &str) -> usize {
        self.get_info_field(name).parse().unwrap()
    }

    /// Asserts that `command` fails with an error that contains `expected`.
    #[track_caller]
    pub fn assert_error(&mut self, command: &str, expected: &str) {
        assert_contains(&self.call(command).to_error(), expected);
    }

    /// Adds `items` to the Bloom filter `key`, and returns how many were new.
    #[track_caller]
    pub fn add_items(&mut self, key: &str, items: &[String]) -> usize {
        self.call_in_batches("BF.MADD", key, items).iter().map(Reply::as_integer).sum()
    }

    /// Returns the indexes of the `items` that may be present.
    #[track_caller]
    pub fn find_positives(&mut self, key: &str, items: &[String]) -> Vec<usize> {
        let replies = self.call_in_batches("BF.MEXISTS", key, items);
        (0..items.len()).filter(|&index| replies[index].as_integer() == 1).collect()
    }

    #[track_caller]
    pub fn assert_contains_all(&mut self, key: &str, items: &[String]) {
        assert_eq!(self.find_positives(key, items).len(), items.len(), "{key} has false negatives");
    }

    #[track_caller]
    pub fn get_cardinality(&mut self, key: &str) -> usize {
        self.call(&format!("BF.CARD {key}")).as_integer()
    }

    #[track_caller]
    fn call_in_batches(&mut self, command: &str, key: &str, items: &[String]) -> Vec<Reply> {
        let mut replies = Vec::new();
        for batch in items.chunks(ITEMS_PER_COMMAND) {
            replies.extend(self.call(&format!("{command} {key} {}", batch.join(" "))).to_array());
        }
        replies
    }
}
