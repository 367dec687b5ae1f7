//! The RESP2 requests and replies of the handshake. A reply's size and depth are limited.

use std::time::Duration;

use crate::connection::Connection;
use crate::error::Error;

/// Enough for `CLUSTER NODES` with thousands of nodes.
const MAX_REPLY_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 4;

pub(crate) enum Reply {
    /// A string or an integer. A null is empty.
    Text(String),
    Error(String),
    Array(Vec<Self>),
}

impl Reply {
    /// Empty unless the reply is a string or an integer.
    pub fn as_text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    /// Empty unless the reply is an array.
    pub fn as_array(&self) -> &[Self] {
        if let Self::Array(elements) = self { elements } else { &[] }
    }
}

/// Sends one request, and reads its reply. Any later input stays in `connection`.
pub(crate) fn call(
    connection: &mut Connection,
    arguments: &[&[u8]],
    timeout: Duration,
) -> Result<Reply, Error> {
    let mut request = format!("*{}\r\n", arguments.len()).into_bytes();
    for argument in arguments {
        request.extend([format!("${}\r\n", argument.len()).as_bytes(), argument, b"\r\n"].concat());
    }
    connection.send(&request)?;
    let mut reader = ReplyReader { connection, timeout, offset: 0 };
    let reply = reader.read_reply(MAX_DEPTH)?;
    reader.connection.consume(reader.offset);
    Ok(reply)
}

struct ReplyReader<'a, 'c> {
    connection: &'a mut Connection<'c>,
    timeout: Duration,
    /// The number of input bytes that have been decoded.
    offset: usize,
}

impl ReplyReader<'_, '_> {
    fn read_reply(&mut self, max_depth: usize) -> Result<Reply, Error> {
        let create_error =
            || Error::Protocol("the reply is not in the Redis protocol; a TLS port needs rediss://".into());
        let type_byte = self.read_text(|input| (!input.is_empty()).then_some(1), 0)?;
        if !"+:-$*".contains(&type_byte) {
            return Err(create_error());
        }
        let line = self.read_text(|input| input.array_windows().position(|pair| pair == b"\r\n"), 2)?;
        let parse_len = || line.parse::<usize>().map_err(|_| create_error());
        Ok(match &*type_byte {
            "+" | ":" => Reply::Text(line),
            "-" => Reply::Error(line),
            _ if line == "-1" => Reply::Text(String::new()),
            "$" => {
                let len = parse_len()?;
                Reply::Text(self.read_text(|input| (input.len().checked_sub(2)? >= len).then_some(len), 2)?)
            }
            _ => {
                let element_depth = max_depth.checked_sub(1).ok_or_else(create_error)?;
                Reply::Array(
                    (0..parse_len()?).map(|_| self.read_reply(element_depth)).collect::<Result<_, _>>()?,
                )
            }
        })
    }

    /// Waits until `find_len` returns the length of the text at the start of the input. Skips `suffix_len` more bytes.
    fn read_text(
        &mut self,
        find_len: impl Fn(&[u8]) -> Option<usize>,
        suffix_len: usize,
    ) -> Result<String, Error> {
        loop {
            let input = &self.connection.input()[self.offset..];
            if let Some(len) = find_len(input) {
                self.offset += len + suffix_len;
                return Ok(String::from_utf8_lossy(&input[..len]).into_owned());
            }
            if self.connection.input().len() > MAX_REPLY_BYTES {
                return Err(Error::Protocol(format!("a reply is longer than {MAX_REPLY_BYTES} bytes")));
            }
            self.connection.receive(self.timeout)?;
        }
    }
}
