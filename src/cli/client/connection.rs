//! One connection to a server: buffers requests and decodes replies.

use std::io::ErrorKind;

use redis_protocol::resp2::decode::decode;
use redis_protocol::resp2::types::OwnedFrame as Frame;
use sepal_net::Stream;

use super::batch::{Batch, BatchResults, ItemRejection};
use super::error::{ClientError, ErrorReply};
use super::reply::Reply;
use super::request::Request;

const READ_BUFFER_BYTES: usize = 64 << 10;
/// Redis's limit on the length of a string.
const MAX_REPLY_BYTES: usize = 512 << 20;

pub(super) struct Connection {
    stream: Box<dyn Stream>,
    output: Vec<u8>,
    /// Receives each read, whose bytes are then appended to `input`.
    read_buffer: Box<[u8]>,
    input: Vec<u8>,
    /// The length of the prefix of `input` that has been decoded.
    decoded_bytes: usize,
}

impl Connection {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        let read_buffer = vec![0; READ_BUFFER_BYTES].into();
        Self { stream, output: Vec::new(), read_buffer, input: Vec::new(), decoded_bytes: 0 }
    }

    pub fn into_stream(self) -> Box<dyn Stream> {
        self.stream
    }

    pub fn queue_request(&mut self, request: &Request, items: &Batch) {
        request.encode_into(items, &mut self.output);
    }

    pub fn flush(&mut self) -> Result<(), ClientError> {
        let result = self.stream.write_all(&self.output).and_then(|()| self.stream.flush());
        self.output.clear();
        result.map_err(ClientError::from_stream_error)
    }

    pub fn read_reply(&mut self) -> Result<Reply, ClientError> {
        loop {
            if let Some((frame, frame_len)) =
                decode(self.undecoded()).map_err(|_| ClientError::InvalidProtocol)?
            {
                self.decoded_bytes += frame_len;
                return match frame {
                    Frame::Error(message) => Err(ErrorReply { message }.into()),
                    frame => Ok(Reply(frame)),
                };
            }
            self.fill_input()?;
        }
    }

    /// Reads an array with one result per item. The elements 0 and 1 bypass the general decoder for speed.
    pub fn read_batch_results(&mut self, item_count: usize) -> Result<BatchResults, ClientError> {
        let mut results = BatchResults { values: Vec::with_capacity(item_count), first_rejection: None };
        let Some(result_count) = self.read_array_header()? else {
            match self.read_reply() {
                Err(ClientError::ErrorReply(reply)) => {
                    results.first_rejection = Some(ItemRejection::ErrorReply(reply));
                }
                Err(error) => return Err(error),
                Ok(_) => return Err(ClientError::UnexpectedReplyType { expected: "an array" }),
            }
            return Ok(results);
        };
        if result_count > item_count {
            return Err(ClientError::WrongResultCount { result_count, item_count });
        }
        while results.values.len() < result_count {
            if let [b':', digit @ (b'0' | b'1'), b'\r', b'\n', ..] = *self.undecoded() {
                self.decoded_bytes += 4;
                results.values.push(digit == b'1');
                continue;
            }
            let rejection = match self.read_reply().and_then(Reply::into_integer) {
                Ok(-1) => ItemRejection::FilterFull,
                Ok(number) => {
                    results.values.push(number > 0);
                    continue;
                }
                Err(ClientError::ErrorReply(reply)) => ItemRejection::ErrorReply(reply),
                Err(error) => return Err(error),
            };
            results.first_rejection.get_or_insert(rejection);
            results.values.push(false);
        }
        if result_count < item_count && results.first_rejection.is_none() {
            return Err(ClientError::WrongResultCount { result_count, item_count });
        }
        Ok(results)
    }

    /// If the next reply is an array, consumes its header and returns its length.
    fn read_array_header(&mut self) -> Result<Option<usize>, ClientError> {
        loop {
            if let Some(line_end) = memchr::memchr(b'\n', self.undecoded()) {
                let [b'*', digits @ .., b'\r'] = &self.undecoded()[..line_end] else { return Ok(None) };
                let len = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
                self.decoded_bytes += line_end + 1;
                return len.ok_or(ClientError::InvalidProtocol).map(Some);
            }
            self.fill_input()?;
        }
    }

    fn undecoded(&self) -> &[u8] {
        &self.input[self.decoded_bytes..]
    }

    fn fill_input(&mut self) -> Result<(), ClientError> {
        self.input.drain(..std::mem::take(&mut self.decoded_bytes));
        if self.input.len() > MAX_REPLY_BYTES {
            return Err(ClientError::ReplyTooLong { max_bytes: MAX_REPLY_BYTES });
        }
        match self.stream.read(&mut self.read_buffer) {
            Ok(0) => return Err(ClientError::ConnectionClosed),
            Ok(byte_count) => self.input.extend_from_slice(&self.read_buffer[..byte_count]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(ClientError::from_stream_error(error)),
        }
        Ok(())
    }
}
