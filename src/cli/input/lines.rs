//! Splits text into lines for a [`LineParser`].

use std::io::Read;

use anyhow::{Context, ensure};

use super::sink::ItemSink;
use super::text::{MAX_LINE_BYTES, READ_BUFFER_BYTES};

/// A format whose records are lines.
pub(super) trait LineParser {
    /// Receives the complete lines of each read before any of them is parsed.
    fn begin_chunk(&mut self, _lines: &[u8], _first_line_number: u64) -> anyhow::Result<()> {
        Ok(())
    }

    /// Passes the items of `line`, which has no terminator, to `sink`.
    fn parse_line(&mut self, line: &[u8], sink: &mut impl ItemSink) -> anyhow::Result<()>;
}

/// Passes each line of `text` to `parser`. `skipped_line_count` offsets the line numbers in errors.
pub(super) fn parse_lines(
    mut text: impl Read,
    skipped_line_count: u64,
    parser: &mut impl LineParser,
    sink: &mut impl ItemSink,
) -> anyhow::Result<()> {
    let mut buffer = vec![0; MAX_LINE_BYTES + 1];
    let mut line_number = skipped_line_count + 1;
    // The length of the incomplete line at the start of `buffer`.
    let mut partial_len = 0;
    loop {
        ensure!(
            partial_len <= MAX_LINE_BYTES,
            "line {line_number}: it is longer than {MAX_LINE_BYTES} bytes"
        );
        sink.flush()?;
        let read_end = buffer.len().min(partial_len + READ_BUFFER_BYTES);
        let byte_count =
            text.read(&mut buffer[partial_len..read_end]).with_context(|| format!("line {line_number}"))?;
        if byte_count == 0 {
            return Ok(());
        }
        let filled_len = partial_len + byte_count;
        let new_bytes = &buffer[partial_len..filled_len];
        if let Some(last_offset) = memchr::memrchr(b'\n', new_bytes) {
            parser.begin_chunk(&buffer[..partial_len + last_offset], line_number)?;
        }
        let mut line_start = 0;
        for line_end in memchr::memchr_iter(b'\n', new_bytes).map(|offset| partial_len + offset) {
            parser
                .parse_line(&buffer[line_start..line_end], sink)
                .with_context(|| format!("line {line_number}"))?;
            line_start = line_end + 1;
            line_number += 1;
        }
        buffer.copy_within(line_start..filled_len, 0);
        partial_len = filled_len - line_start;
    }
}

/// Removes the whitespace around a record, and the byte-order mark at the start of a concatenated file.
pub(super) fn trim_record(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}
