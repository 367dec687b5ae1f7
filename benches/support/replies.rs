//! Counts and checks replies without decoding them.
//!
//! The measured commands return integers, booleans, simple strings and arrays of these types. Each value is
//! one line, so the first two bytes of a line identify an error or a negative reply (`0` or false).

use anyhow::{Result, bail};

/// A block is short enough to count in 8-bit lanes, which lets the compiler use vector instructions.
const BLOCK_BYTES: usize = 224;

#[derive(Default)]
pub(crate) struct ReplyCounts {
    pub(crate) line_count: u64,
    pub(crate) negative_count: u64,
}

/// Counts the replies in `bytes[1..]`, and fails on an error reply. `bytes[0]` must be the last byte of the
/// previous read, because a read can end in the middle of a line.
pub(crate) fn count_replies(bytes: &[u8]) -> Result<ReplyCounts> {
    // An index into `bytes[1..]` is also the index of the preceding byte in `bytes`.
    for previous_index in memchr::memchr_iter(b'-', &bytes[1..]) {
        if bytes[previous_index] == b'\n' {
            let message = String::from_utf8_lossy(&bytes[previous_index + 2..]);
            bail!("error reply: {}", message.lines().next().unwrap_or_default());
        }
    }
    let mut counts = ReplyCounts::default();
    for (previous_bytes, block) in bytes.chunks(BLOCK_BYTES).zip(bytes[1..].chunks(BLOCK_BYTES)) {
        let mut line_count = 0u8;
        let mut negative_count = 0u8;
        for (&previous, &byte) in previous_bytes.iter().zip(block) {
            line_count += u8::from(byte == b'\n');
            negative_count +=
                u8::from(previous == b':' && byte == b'0') | u8::from(previous == b'#' && byte == b'f');
        }
        counts.line_count += u64::from(line_count);
        counts.negative_count += u64::from(negative_count);
    }
    Ok(counts)
}
