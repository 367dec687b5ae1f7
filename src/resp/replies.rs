//! Encodes replies directly into a connection's output buffer, in RESP2 or RESP3.
//!
//! A position counts all bytes ever written to the buffer, so it stays valid when sent bytes are drained.

use std::ops::Range;

use super::error_counts::ErrorCounts;
use super::integer::Integer;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Protocol {
    #[default]
    Resp2 = 2,
    Resp3 = 3,
}

#[derive(Default)]
pub(crate) struct ReplyBuffer {
    pub protocol: Protocol,
    bytes: Vec<u8>,
    /// The length of the prefix of `bytes` that has been sent.
    sent_bytes: usize,
    /// The number of sent bytes that have been removed from the front of `bytes`.
    drained_bytes: usize,
    /// The errors that have been written since the owner last took this field.
    pub error_counts: Option<Box<ErrorCounts>>,
}

impl ReplyBuffer {
    pub fn write_ok(&mut self) {
        self.write_status("OK");
    }

    /// Writes a simple string. `text` must not contain CR or LF.
    #[inline]
    pub fn write_status(&mut self, text: &str) {
        self.write_line(b'+', text.as_bytes());
    }

    /// Replaces CR and LF with spaces, because `text` may quote a client's bytes.
    pub fn write_error(&mut self, text: &str) {
        self.error_counts.get_or_insert_default().record_error(text);
        self.write_line(b'-', text.replace(['\r', '\n'], " ").as_bytes());
    }

    pub fn write_integer(&mut self, value: impl Integer) {
        value.with_decimal(|digits| self.write_line(b':', digits));
    }

    pub fn write_bulk(&mut self, bytes: impl AsRef<[u8]>) {
        self.write_header(b'$', bytes.as_ref().len());
        self.bytes.extend_from_slice(bytes.as_ref());
        self.bytes.extend_from_slice(b"\r\n");
    }

    /// Writes text that a client should display unescaped: a verbatim string, or a bulk string in RESP2.
    pub fn write_verbatim(&mut self, text: &str) {
        match self.protocol {
            Protocol::Resp2 => self.write_bulk(text),
            Protocol::Resp3 => {
                self.write_header(b'=', text.len() + 4);
                self.bytes.extend_from_slice(b"txt");
                self.write_line(b':', text.as_bytes());
            }
        }
    }

    pub fn write_double(&mut self, value: f64) {
        let text = format!("{value:?}");
        match self.protocol {
            Protocol::Resp2 => self.write_bulk(text),
            Protocol::Resp3 => self.write_line(b',', text.as_bytes()),
        }
    }

    /// Writes one reply per value: booleans, or 1 and 0 in RESP2.
    #[inline]
    pub fn write_booleans(&mut self, values: &[bool]) {
        match self.protocol {
            Protocol::Resp2 => self.write_bits(values),
            Protocol::Resp3 => self.write_either(values, *b"#f\r\n", *b"#t\r\n"),
        }
    }

    /// Writes one integer per value: 1 or 0.
    #[inline]
    pub fn write_bits(&mut self, values: &[bool]) {
        self.write_either(values, *b":0\r\n", *b":1\r\n");
    }

    /// Writes one integer per value: 1, 0 or -1.
    #[inline]
    pub fn write_signs(&mut self, values: impl Iterator<Item = i8>) {
        for value in values {
            match u8::try_from(value) {
                Ok(digit) => self.bytes.extend_from_slice(&[b':', b'0' + digit, b'\r', b'\n']),
                Err(_) => self.bytes.extend_from_slice(b":-1\r\n"),
            }
        }
    }

    pub fn write_null(&mut self) {
        self.write_null_as(b"$-1\r\n");
    }

    pub fn write_null_array(&mut self) {
        self.write_null_as(b"*-1\r\n");
    }

    /// The caller must then write `len` replies.
    #[inline]
    pub fn write_array_header(&mut self, len: usize) {
        self.write_header(b'*', len);
    }

    /// The caller must then write `len` replies.
    pub fn write_set_header(&mut self, len: usize) {
        self.write_header(if self.protocol == Protocol::Resp2 { b'*' } else { b'~' }, len);
    }

    /// Begins a message that answers no request. The caller must then write `len` replies.
    pub fn write_push_header(&mut self, len: usize) {
        self.write_header(if self.protocol == Protocol::Resp2 { b'*' } else { b'>' }, len);
    }

    /// The caller must then write `len` key-value pairs.
    pub fn write_map_header(&mut self, len: usize) {
        match self.protocol {
            Protocol::Resp2 => self.write_header(b'*', len * 2),
            Protocol::Resp3 => self.write_header(b'%', len),
        }
    }

    /// Returns `self`, so that the call that writes the value can be chained.
    pub fn write_map_key(&mut self, key: &str) -> &mut Self {
        self.write_bulk(key);
        self
    }

    /// The number of bytes written so far, which serves as a position in the output.
    #[inline]
    pub fn position(&self) -> usize {
        self.drained_bytes + self.bytes.len()
    }

    /// Inserts the output of `write` at `position`, which must not have been sent.
    pub fn insert_at(&mut self, position: usize, write: impl FnOnce(&mut Self)) {
        let end = self.bytes.len();
        write(self);
        let inserted_len = self.bytes.len() - end;
        self.bytes[position - self.drained_bytes..].rotate_right(inserted_len);
    }

    /// Discards everything written since `position`, which must not have been sent.
    pub fn truncate(&mut self, position: usize) {
        self.bytes.truncate(position - self.drained_bytes);
    }

    /// Replaces each `(range, reply_count)` with `reply_count` copies of `error`. The ranges are unsent positions in
    /// ascending order.
    pub fn replace_with_errors(&mut self, ranges: impl Iterator<Item = (Range<usize>, usize)>, error: &str) {
        let old_bytes = std::mem::take(&mut self.bytes);
        let mut copy_start = 0;
        for (range, reply_count) in ranges {
            self.bytes.extend_from_slice(&old_bytes[copy_start..range.start - self.drained_bytes]);
            for _ in 0..reply_count {
                self.write_error(error);
            }
            copy_start = range.end - self.drained_bytes;
        }
        self.bytes.extend_from_slice(&old_bytes[copy_start..]);
    }

    #[inline]
    pub fn unsent(&self) -> &[u8] {
        &self.bytes[self.sent_bytes..]
    }

    /// The unsent bytes that precede `position`.
    #[inline]
    pub fn unsent_before(&self, position: usize) -> &[u8] {
        &self.bytes[self.sent_bytes..position - self.drained_bytes]
    }

    /// Marks the first `len` unsent bytes as sent.
    pub fn advance(&mut self, len: usize) {
        self.sent_bytes += len;
        // Moving the unsent bytes only when they are at most half of the buffer keeps the total cost linear.
        if self.sent_bytes >= self.unsent().len() {
            self.bytes.drain(..self.sent_bytes);
            self.drained_bytes += std::mem::take(&mut self.sent_bytes);
        }
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
    }

    #[inline]
    fn write_either(&mut self, values: &[bool], if_false: [u8; 4], if_true: [u8; 4]) {
        let if_false = u32::from_ne_bytes(if_false);
        let difference = if_false ^ u32::from_ne_bytes(if_true);
        let encode = |value: bool| (if_false ^ (difference & u32::from(value).wrapping_neg())).to_ne_bytes();
        if let [value] = *values {
            return self.bytes.extend_from_slice(&encode(value));
        }
        // The compiler vectorises a loop over a slice, but not one that appends.
        let start = self.bytes.len();
        self.bytes.resize(start + size_of::<u32>() * values.len(), 0);
        for (reply, &value) in self.bytes[start..].as_chunks_mut().0.iter_mut().zip(values) {
            *reply = encode(value);
        }
    }

    fn write_null_as(&mut self, resp2_encoding: &[u8]) {
        self.bytes.extend_from_slice(if self.protocol == Protocol::Resp2 {
            resp2_encoding
        } else {
            b"_\r\n"
        });
    }

    #[inline]
    fn write_header(&mut self, type_byte: u8, len: usize) {
        len.with_decimal(|digits| self.write_line(type_byte, digits));
    }

    #[inline]
    fn write_line(&mut self, type_byte: u8, text: &[u8]) {
        // Most lines have one or two bytes, and a fixed-size copy needs no `memcpy` call.
        match *text {
            [byte] => self.bytes.extend_from_slice(&[type_byte, byte, b'\r', b'\n']),
            [first, second] => self.bytes.extend_from_slice(&[type_byte, first, second, b'\r', b'\n']),
            _ => {
                self.bytes.push(type_byte);
                self.bytes.extend_from_slice(text);
                self.bytes.extend_from_slice(b"\r\n");
            }
        }
    }
}
