//! Selects the parser for a format, and applies the options that all formats share.

use std::io::{self, BufRead, BufReader, Read};

use super::adblock::AdblockParser;
use super::detection::FormatDetector;
use super::hosts::HostsParser;
use super::item::Strictness;
use super::jsonl::JsonLinesParser;
use super::lines::parse_lines;
use super::plain::PlainListParser;
use super::sink::ItemSink;
use super::table::TableParser;
use super::text::decode_text;

pub(super) enum Format {
    /// No flag states the format, so each line is assumed to be one item.
    Unspecified,
    Lines,
    Hosts,
    Adblock,
    JsonLines {
        field_name: String,
    },
    Table(TableParser),
}

/// Converts the bytes of one input file into items.
pub(super) struct InputParser {
    pub format: Format,
    pub strictness: Strictness,
    pub lines_to_skip: u64,
    pub converts_to_lowercase: bool,
    /// Whether input of an unspecified format is rejected if it appears to be structured.
    pub detects_format: bool,
}

impl InputParser {
    pub fn is_format_unspecified(&self) -> bool {
        matches!(self.format, Format::Unspecified)
    }

    /// Passes the items of `raw` to `sink`, and returns the number of adblock rules that yielded none.
    pub fn parse_file(&self, raw: impl Read, sink: &mut impl ItemSink) -> anyhow::Result<u64> {
        let text = BufReader::new(decode_text(raw)?);
        if self.converts_to_lowercase {
            self.parse_text(text, &mut LowercaseSink { sink, buffer: Vec::new() })
        } else {
            self.parse_text(text, sink)
        }
    }

    fn parse_text(&self, mut text: impl BufRead, sink: &mut impl ItemSink) -> anyhow::Result<u64> {
        let strictness = self.strictness;
        let mut skipped_line_count = 0;
        while skipped_line_count < self.lines_to_skip && text.skip_until(b'\n')? > 0 {
            skipped_line_count += 1;
        }
        match &self.format {
            Format::Unspecified | Format::Lines => {
                let detector =
                    (self.detects_format && self.is_format_unspecified()).then(FormatDetector::default);
                parse_lines(text, skipped_line_count, &mut PlainListParser::new(strictness, detector), sink)?;
            }
            Format::Hosts => parse_lines(text, skipped_line_count, &mut HostsParser { strictness }, sink)?,
            Format::Adblock => {
                let mut parser = AdblockParser { strictness, skipped_rule_count: 0 };
                parse_lines(text, skipped_line_count, &mut parser, sink)?;
                return Ok(parser.skipped_rule_count);
            }
            Format::JsonLines { field_name } => {
                parse_lines(text, skipped_line_count, &mut JsonLinesParser { field_name, strictness }, sink)?;
            }
            Format::Table(parser) => parser.parse_rows(text, skipped_line_count, strictness, sink)?,
        }
        Ok(0)
    }
}

/// Applies Unicode's lower-case mapping to UTF-8 items, and ASCII's to others.
struct LowercaseSink<'a, S> {
    sink: &'a mut S,
    buffer: Vec<u8>,
}

impl<S: ItemSink> ItemSink for LowercaseSink<'_, S> {
    fn write_item(&mut self, item: &[u8]) -> io::Result<()> {
        if !item.is_ascii()
            && let Ok(text) = str::from_utf8(item)
        {
            return self.sink.write_item(text.to_lowercase().as_bytes());
        }
        self.buffer.clear();
        self.buffer.extend(item.iter().map(u8::to_ascii_lowercase));
        self.sink.write_item(&self.buffer)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}
