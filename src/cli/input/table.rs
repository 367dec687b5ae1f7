//! Parses a CSV table, and takes the items from one of its columns.

use std::io::{self, BufRead, Read};

use anyhow::{Context, bail, ensure};
use csv::{ByteRecord, ReaderBuilder};

use super::column::Column;
use super::item::{Strictness, ensure_single_line, is_hash_with_count, quote_excerpt};
use super::quotes::QuoteValidator;
use super::sink::ItemSink;
use super::text::{MAX_LINE_BYTES, READ_BUFFER_BYTES};

/// The delimiters that are detected automatically.
pub(super) const DELIMITERS: [u8; 4] = *b",;\t|";
const NO_QUOTES_HINT: &str = "--no-quotes treats quotes as ordinary characters";

#[derive(Debug, thiserror::Error)]
#[error("expected `tab` or one ASCII character other than a quote")]
pub(super) struct InvalidDelimiter;

pub(super) fn parse_delimiter(text: &str) -> Result<u8, InvalidDelimiter> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err(InvalidDelimiter),
    }
}

pub(super) struct TableParser {
    pub column: Column,
    /// Whether the first row is a header even if `column` is an index.
    pub has_header: bool,
    /// `None` selects automatic detection.
    pub delimiter: Option<u8>,
    /// Whether quotes enclose fields. Otherwise they are ordinary characters.
    pub is_quoting_enabled: bool,
}

impl TableParser {
    /// Passes the column's items to `sink`. `skipped_line_count` offsets the line numbers in errors.
    pub fn parse_rows(
        &self,
        mut text: impl BufRead,
        skipped_line_count: u64,
        strictness: Strictness,
        sink: &mut impl ItemSink,
    ) -> anyhow::Result<()> {
        let Preamble { first_line, skipped_line_count, declared_delimiter } =
            Preamble::read(&mut text, skipped_line_count)?;
        let delimiter = match self.delimiter.or(declared_delimiter) {
            Some(delimiter) => Some(delimiter),
            None => self
                .detect_delimiter(&first_line)
                .with_context(|| format!("line {}", skipped_line_count + 1))?,
        };
        // A first row with one field may be a title, unless that field is the column's name.
        let is_delimiter_unknown = delimiter.is_none() && matches!(self.column, Column::Index(_));
        let delimiter = delimiter.unwrap_or(b',');
        let monitored_text = MonitoredReader {
            text: first_line.as_slice().chain(text),
            sink,
            quote_validator: self.is_quoting_enabled.then(|| QuoteValidator::new(delimiter)),
            row_bytes: 0,
            is_at_end: false,
        };
        let mut reader = self
            .create_reader_builder(delimiter)
            .buffer_capacity(READ_BUFFER_BYTES)
            .from_reader(monitored_text);
        let mut row = ByteRecord::new();
        let mut layout = None;
        loop {
            let line_number = skipped_line_count + reader.position().line();
            if !reader.read_byte_record(&mut row).with_context(|| format!("line {line_number}"))? {
                return Ok(());
            }
            let next_line_number = skipped_line_count + reader.position().line();
            let row_end_offset = reader.position().byte();
            let monitored_text = reader.get_mut();
            monitored_text.row_bytes = 0;
            let has_line_end = !monitored_text.is_at_end;
            // The parser skips blank lines, so the row's first line is computed backwards from its end.
            let format_location = || {
                let line_break_count = memchr::memchr_iter(b'\n', row.as_slice()).count() as u64;
                format!("line {}", next_line_number - line_break_count - u64::from(has_line_end))
            };
            monitored_text.check_quotes(row_end_offset).with_context(format_location)?;
            let field = self.select_field(&row, &mut layout).with_context(format_location)?;
            let item = strictness.extract_cell_item(field).with_context(format_location)?;
            if is_delimiter_unknown {
                ensure_no_delimiter(item).with_context(format_location)?;
            }
            if !item.is_empty() {
                monitored_text.sink.write_item(item)?;
            }
        }
    }

    /// Returns the column's field, which is empty for a blank row or the header. The first row sets `layout`.
    fn select_field<'row>(
        &self,
        row: &'row ByteRecord,
        layout: &mut Option<Layout>,
    ) -> anyhow::Result<&'row [u8]> {
        if is_blank(row.as_slice()) {
            return Ok(b"");
        }
        let Some(layout) = layout else {
            let column_index = self.column.find_index(row)?;
            *layout = Some(Layout { column_index, first_row_width: row.len(), first_data_row_width: None });
            let is_header = self.has_header || matches!(self.column, Column::Name(_));
            return if is_header { Ok(b"") } else { self.select_field(row, layout) };
        };
        layout.check_row_width(row)?;
        let index = layout.column_index;
        let field = row.get(index).with_context(|| format!("it ends before column {}", index + 1))?;
        ensure_single_line(field)?;
        Ok(field)
    }

    /// Returns the one of [`DELIMITERS`] that splits `first_line`, if any does. Fails if several do.
    fn detect_delimiter(&self, first_line: &[u8]) -> anyhow::Result<Option<u8>> {
        let try_split = |delimiter| {
            let row = self
                .create_reader_builder(delimiter)
                .from_reader(first_line)
                .into_byte_records()
                .next()?
                .ok()?;
            // The field count is not a valid test: with a wrong delimiter, the parser misses quotes and splits the
            // text inside them.
            let segments = first_line.split(|&byte| self.is_quoting_enabled && byte == b'"');
            let is_outside_quotes = segments.step_by(2).any(|segment| segment.contains(&delimiter));
            is_outside_quotes.then_some((delimiter, row))
        };
        let mut candidates: Vec<_> = DELIMITERS.into_iter().filter_map(try_split).collect();
        if candidates.iter().any(|(_, row)| self.column.find_index(row).is_ok()) {
            candidates.retain(|(_, row)| self.column.find_index(row).is_ok());
        }
        match candidates[..] {
            [] => Ok(None),
            [(delimiter, _)] => Ok(Some(delimiter)),
            [(first, _), (second, _), ..] => bail!(
                "both {:?} and {:?} could be the delimiter; choose with --delimiter",
                char::from(first),
                char::from(second)
            ),
        }
    }

    fn create_reader_builder(&self, delimiter: u8) -> ReaderBuilder {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(delimiter).quoting(self.is_quoting_enabled).has_headers(false).flexible(true);
        builder
    }
}

/// Fails if `item` appears to be several fields that are separated by a delimiter other than a comma.
fn ensure_no_delimiter(item: &[u8]) -> anyhow::Result<()> {
    ensure!(
        !item.iter().any(|&byte| byte != b',' && DELIMITERS.contains(&byte)),
        "{} seems to have a delimiter, and the first row has none; choose with --delimiter",
        quote_excerpt(item)
    );
    ensure!(
        !is_hash_with_count(item),
        "{} looks like a hash with a count; read it with --column 1 --delimiter :",
        quote_excerpt(item)
    );
    Ok(())
}

/// A row's width is its number of fields.
struct Layout {
    column_index: usize,
    first_row_width: usize,
    first_data_row_width: Option<usize>,
}

impl Layout {
    /// Accepts blank extra fields only if every data row has them, because some programs end each row other than the
    /// header with a delimiter. A single wider row has an unquoted delimiter in a field, even if its last field is
    /// blank.
    fn check_row_width(&mut self, row: &ByteRecord) -> anyhow::Result<()> {
        let data_width = *self.first_data_row_width.get_or_insert(row.len());
        let (is_valid, expected_width) = match self.first_row_width {
            width if data_width <= width => (row.len() <= width, width),
            width if row.len() == data_width => (row.iter().skip(width).all(is_blank), width),
            _ => (false, data_width),
        };
        ensure!(
            is_valid,
            "it has {} fields and a row above has {expected_width}; a field that contains the delimiter needs quotes",
            row.len()
        );
        Ok(())
    }
}

fn is_blank(bytes: &[u8]) -> bool {
    bytes.iter().all(u8::is_ascii_whitespace)
}

/// The result of reading up to the end of a table's first non-blank line.
#[derive(Default)]
struct Preamble {
    first_line: Vec<u8>,
    /// The number of lines before `first_line`.
    skipped_line_count: u64,
    /// The delimiter from Excel's `sep=;` line.
    declared_delimiter: Option<u8>,
}

impl Preamble {
    fn read(text: &mut impl BufRead, skipped_line_count: u64) -> io::Result<Self> {
        let mut preamble = Self { skipped_line_count, ..Self::default() };
        while text.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut preamble.first_line)? > 0 {
            match preamble.first_line[..] {
                [b's', b'e', b'p', b'=', delimiter, b'\n'] => preamble.declared_delimiter = Some(delimiter),
                _ if is_blank(&preamble.first_line) => {}
                _ => break,
            }
            preamble.first_line.clear();
            preamble.skipped_line_count += 1;
        }
        Ok(preamble)
    }
}

/// The CSV parser's reader. It flushes `sink` before each read, validates quotes and limits the length of a row.
struct MonitoredReader<'a, R, S> {
    text: R,
    sink: &'a mut S,
    quote_validator: Option<QuoteValidator>,
    /// The number of bytes read since the previous row ended.
    row_bytes: usize,
    is_at_end: bool,
}

impl<R, S> MonitoredReader<'_, R, S> {
    /// Checks the quotes of the row that the parser has just read, which ends at `row_end_offset`.
    fn check_quotes(&self, row_end_offset: u64) -> anyhow::Result<()> {
        // Every line is terminated, so a row reaches the end of the text only if a quote is open.
        ensure!(!self.is_at_end, "a quote is never closed; {NO_QUOTES_HINT}");
        let error_offset = self.quote_validator.as_ref().and_then(|validator| validator.first_error_offset);
        ensure!(
            error_offset.is_none_or(|offset| offset >= row_end_offset),
            "text follows the quote that closes a field; {NO_QUOTES_HINT}"
        );
        Ok(())
    }
}

impl<R: Read, S: ItemSink> Read for MonitoredReader<'_, R, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.row_bytes > MAX_LINE_BYTES {
            return Err(io::Error::other(format!(
                "the row is longer than {MAX_LINE_BYTES} bytes; a closing quote may be missing"
            )));
        }
        self.sink.flush()?;
        let byte_count = self.text.read(buffer)?;
        if let Some(validator) = &mut self.quote_validator {
            validator.scan_chunk(&buffer[..byte_count]);
        }
        self.row_bytes += byte_count;
        self.is_at_end = byte_count == 0;
        Ok(byte_count)
    }
}
