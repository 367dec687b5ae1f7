//! Plain lists, in which each line is one item.

use super::detection::FormatDetector;
use super::item::Strictness;
use super::lines::LineParser;
use super::sink::ItemSink;

pub(super) struct PlainListParser {
    strictness: Strictness,
    detector: Option<FormatDetector>,
    /// Whether the lines of the current chunk need no validation. One test per chunk is far cheaper than one per line.
    is_chunk_valid: bool,
}

impl PlainListParser {
    pub fn new(strictness: Strictness, detector: Option<FormatDetector>) -> Self {
        Self { strictness, detector, is_chunk_valid: false }
    }
}

impl LineParser for PlainListParser {
    fn begin_chunk(&mut self, lines: &[u8], first_line_number: u64) -> anyhow::Result<()> {
        self.is_chunk_valid = has_only_unambiguous_bytes(lines);
        self.detector.as_mut().map_or(Ok(()), |detector| detector.check_lines(lines, first_line_number))
    }

    #[inline]
    fn parse_line(&mut self, line: &[u8], sink: &mut impl ItemSink) -> anyhow::Result<()> {
        let item = if self.is_chunk_valid { line } else { self.strictness.extract_item(line)? };
        if !item.is_empty() {
            sink.write_item(item)?;
        }
        Ok(())
    }
}

/// Whether every line is a valid item without changes. The loop is branchless so that the compiler vectorizes it,
/// which it does not do with `matches!` and a `bool` accumulator.
#[expect(clippy::needless_bitwise_bool, reason = "a short-circuit operator is a branch")]
fn has_only_unambiguous_bytes(lines: &[u8]) -> bool {
    let is_allowed = |byte: u8| (byte == b'\n') | ((byte.wrapping_sub(b'!') <= b'~' - b'!') & (byte != b'"'));
    lines.iter().fold(0, |violations, &byte| violations | u8::from(!is_allowed(byte))) == 0
}
