//! An incremental, in-place parser of requests: arrays of bulk strings, or inline text.
//!
//! The scanner resumes a partial request where it stopped, so its cost is linear however the input is split into
//! reads. It never allocates according to a length that the client declares.

mod fast_paths;
#[cfg(test)]
mod tests;

use super::inline::unquote_argument;
use super::integer::parse_integer;
use super::limits::RequestLimits;
use super::protocol_error::ProtocolError;
use super::requests::{RequestBatch, Span};
use fast_paths::{scan_same_layout_requests, scan_short_bulks};

const MAX_INLINE_BYTES: usize = 64 << 10;
/// A type byte, the longest `i64` and CRLF.
const MAX_HEADER_BYTES: usize = 23;

#[derive(Default)]
pub(crate) struct Scanner {
    pub limits: RequestLimits,
    requests: RequestBatch,
    /// The offset of the first incomplete request.
    start: usize,
    /// The offset at which scanning resumes.
    cursor: usize,
    /// The number of arguments of the current array that have not been scanned.
    remaining_args: usize,
}

impl Scanner {
    /// The receive buffer. Callers must only append to it.
    pub fn buffer_mut(&mut self) -> &mut Vec<u8> {
        &mut self.requests.bytes
    }

    /// The complete requests that have been scanned and not consumed.
    pub fn requests(&self) -> &RequestBatch {
        &self.requests
    }

    /// Scans the appended bytes. After an error, the requests that precede it remain valid.
    pub fn scan(&mut self) -> Result<(), ProtocolError> {
        while let Some(&type_byte) = self.requests.bytes.get(self.start) {
            let is_complete = if type_byte == b'*' { self.scan_array()? } else { self.scan_inline()? };
            if !is_complete {
                break;
            }
            let RequestBatch { bytes, spans, ends } = &mut self.requests;
            if spans.len() as u32 > ends.last().copied().unwrap_or(0) {
                ends.push(spans.len() as u32);
            }
            if type_byte == b'*' {
                self.cursor = scan_same_layout_requests(bytes, spans, ends, self.start, self.cursor);
            }
            self.start = self.cursor;
        }
        Ok(())
    }

    /// Removes the complete requests from the buffer.
    pub fn consume(&mut self) {
        if self.start == 0 {
            return;
        }
        let RequestBatch { bytes, spans, ends } = &mut self.requests;
        bytes.drain(..self.start);
        spans.drain(..ends.last().map_or(0, |&end| end as usize));
        ends.clear();
        for span in spans {
            span.start -= self.start as u32;
        }
        self.cursor -= self.start;
        self.start = 0;
    }

    pub fn shrink(&mut self) {
        let RequestBatch { bytes, spans, ends } = &mut self.requests;
        bytes.shrink_to_fit();
        spans.shrink_to_fit();
        ends.shrink_to_fit();
    }

    /// Returns whether the request is complete.
    fn scan_array(&mut self) -> Result<bool, ProtocolError> {
        let RequestBatch { bytes, spans, .. } = &mut self.requests;
        let bytes = bytes.as_slice();
        if self.remaining_args == 0 {
            let Some((count, header_len)) =
                parse_length(&bytes[self.cursor..], ProtocolError::InvalidArrayLength)?
            else {
                return Ok(false);
            };
            if count > self.limits.max_arguments as i64 {
                return Err(ProtocolError::TooManyArguments(self.limits.max_arguments));
            }
            self.cursor += header_len;
            self.remaining_args = count.max(0) as usize;
        }
        let max_end = self.start + self.limits.max_bytes;
        loop {
            let allowed_bytes = &bytes[..bytes.len().min(max_end)];
            (self.cursor, self.remaining_args) =
                scan_short_bulks(allowed_bytes, spans, self.cursor, self.remaining_args);
            if self.remaining_args == 0 {
                return Ok(true);
            }
            let Some(span) = parse_bulk(bytes, self.cursor, max_end, self.limits.max_bytes)? else {
                return Ok(false);
            };
            spans.push(span);
            self.cursor = span.start as usize + span.len as usize + b"\r\n".len();
            self.remaining_args -= 1;
        }
    }

    /// Returns whether the request is complete.
    fn scan_inline(&mut self) -> Result<bool, ProtocolError> {
        let RequestBatch { bytes, spans, .. } = &mut self.requests;
        let end = memchr::memchr(b'\n', &bytes[self.cursor..]).map(|offset| self.cursor + offset);
        if end.unwrap_or(bytes.len()) - self.start > MAX_INLINE_BYTES.min(self.limits.max_bytes) {
            return Err(ProtocolError::InlineTooLong);
        }
        let Some(end) = end else {
            self.cursor = bytes.len();
            return Ok(false);
        };
        let mut offset = self.start;
        let first_span = spans.len();
        while offset < end {
            if bytes[offset].is_ascii_whitespace() {
                offset += 1;
            } else {
                let argument = unquote_argument(&mut bytes[offset..end])?;
                spans.push(Span::new(offset, argument.len));
                offset += argument.encoded_len;
            }
        }
        if spans.len() - first_span > self.limits.max_arguments {
            // The arguments have been unquoted in place, so this request cannot be scanned again.
            return Err(ProtocolError::TooManyInlineArguments(self.limits.max_arguments));
        }
        self.cursor = end + 1;
        Ok(true)
    }
}

/// Parses the bulk string at `offset`, or returns `None` if it is incomplete. If it would end after `max_end`, its
/// request exceeds `max_bytes`.
fn parse_bulk(
    bytes: &[u8],
    offset: usize,
    max_end: usize,
    max_bytes: usize,
) -> Result<Option<Span>, ProtocolError> {
    let rest = &bytes[offset..];
    match rest.first() {
        Some(b'$') => {}
        Some(&other) => return Err(ProtocolError::ExpectedBulk(other)),
        None => return Ok(None),
    }
    let Some((len, header_len)) = parse_length(rest, ProtocolError::InvalidBulkLength)? else {
        return Ok(None);
    };
    let len = usize::try_from(len).map_err(|_| ProtocolError::InvalidBulkLength)?;
    let stride = header_len + len + 2;
    if offset + stride > max_end {
        return Err(ProtocolError::RequestTooLarge(max_bytes));
    }
    match rest.get(stride - 2..stride) {
        Some(b"\r\n") => Ok(Some(Span::new(offset + header_len, len))),
        Some(_) => Err(ProtocolError::UnterminatedBulk),
        None => Ok(None),
    }
}

/// Parses the integer after a type byte. Returns it with the length of its line, or `None` if the line is
/// incomplete. Returns `error` if the line is malformed.
#[expect(clippy::inline_always, reason = "returning its result through memory shows in profiles")]
#[inline(always)]
fn parse_length(bytes: &[u8], error: ProtocolError) -> Result<Option<(i64, usize)>, ProtocolError> {
    match *bytes {
        [_, digit @ b'0'..=b'9', b'\r', b'\n', ..] => Ok(Some(((digit - b'0').into(), 4))),
        _ => parse_long_length(bytes, error),
    }
}

fn parse_long_length(bytes: &[u8], error: ProtocolError) -> Result<Option<(i64, usize)>, ProtocolError> {
    match bytes.iter().take(MAX_HEADER_BYTES).position(|&byte| byte == b'\n') {
        Some(end) => {
            let value = bytes[1..end].strip_suffix(b"\r").and_then(parse_integer).ok_or(error)?;
            Ok(Some((value, end + 1)))
        }
        None if bytes.len() < MAX_HEADER_BYTES => Ok(None),
        None => Err(error),
    }
}
