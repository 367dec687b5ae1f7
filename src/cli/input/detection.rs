//! Detects structured input that was given without the flag that parses it.
//!
//! If each of its lines were added as one item, no lookup would match. Detection only rejects input and never selects
//! a parser, so a wrong result requires an extra flag but cannot change the items.

use std::net::IpAddr;

use anyhow::bail;

use super::adblock::is_adblock_signature;
use super::hosts::is_hosts_entry;
use super::item::{is_hash_with_count, quote_excerpt};
use super::jsonl::is_json_record;
use super::lines::trim_record;
use super::table::DELIMITERS;

/// The sample ends after this many records, which exclude comments and blank lines, or this many bytes.
const MAX_SAMPLE_RECORDS: usize = 100;
const MAX_SAMPLE_BYTES: usize = 1 << 20;

type RecordPredicate = fn(&[u8]) -> bool;

/// Formats that can be recognized from a single record, each with its description and flags.
const RECORD_FORMATS: [(RecordPredicate, &str, &str); 4] = [
    (is_json_record, "JSON", "--format jsonl --field NAME"),
    (is_hosts_entry, "a hosts file", "--format hosts"),
    (is_hash_with_count, "a list of hashes with counts", "--column 1 --delimiter :"),
    (|record| record.contains(&b'\t'), TABLE_DESCRIPTION, TABLE_FLAGS),
];
const TABLE_DESCRIPTION: &str = "a table";
const TABLE_FLAGS: &str = "--column NAME or --column NUMBER";

struct SampledRecord {
    line_number: u64,
    text: Vec<u8>,
}

/// Samples the first lines of one input file.
#[derive(Default)]
pub(super) struct FormatDetector {
    records: Vec<SampledRecord>,
    sampled_bytes: usize,
}

impl FormatDetector {
    /// Adds `lines` to the sample until it is full, and fails if the sample is not a plain list.
    pub fn check_lines(&mut self, lines: &[u8], first_line_number: u64) -> anyhow::Result<()> {
        let previous_record_count = self.records.len();
        for (line_number, line) in (first_line_number..).zip(lines.split(|&byte| byte == b'\n')) {
            if self.records.len() >= MAX_SAMPLE_RECORDS || self.sampled_bytes >= MAX_SAMPLE_BYTES {
                break;
            }
            self.sampled_bytes += line.len() + 1;
            let text = trim_record(line);
            if is_adblock_signature(text) {
                return reject_input(line_number, text, "an adblock list", "--format adblock");
            }
            if !text.is_empty() && !is_comment(text) {
                self.records.push(SampledRecord { line_number, text: text.into() });
            }
        }
        if self.records.len() == previous_record_count { Ok(()) } else { self.check_records() }
    }

    fn check_records(&self) -> anyhow::Result<()> {
        for (is_match, description, flags) in RECORD_FORMATS {
            if let [first, ..] = self.select_majority(is_match)[..] {
                return reject_input(first.line_number, &first.text, description, flags);
            }
        }
        for delimiter in DELIMITERS {
            let rows = self.select_majority(|record| record.contains(&delimiter));
            let is_row = |record: &SampledRecord| !is_single_value(&record.text, delimiter);
            // One line with a delimiter does not indicate a table. A header does, even above URL-like rows.
            if let [first, _, ..] = rows[..]
                && (rows.iter().filter(|row| is_row(row)).count() * 2 > rows.len()
                    || (is_row(first) && first.line_number == self.records[0].line_number))
            {
                return reject_input(first.line_number, &first.text, TABLE_DESCRIPTION, TABLE_FLAGS);
            }
        }
        Ok(())
    }

    /// The records that satisfy `is_match` if they are more than half of the sample, and otherwise none.
    fn select_majority(&self, is_match: impl Fn(&[u8]) -> bool) -> Vec<&SampledRecord> {
        let matches: Vec<_> = self.records.iter().filter(|record| is_match(&record.text)).collect();
        if matches.len() * 2 > self.records.len() { matches } else { Vec::new() }
    }
}

/// Whether later lines could show that `line` is the comment or header of structured input.
pub(super) fn is_inconclusive(line: &[u8]) -> bool {
    is_comment(line)
        || DELIMITERS.into_iter().any(|delimiter| line.contains(&delimiter) && !is_url(line, delimiter))
}

fn reject_input(line_number: u64, line: &[u8], description: &str, flags: &str) -> anyhow::Result<()> {
    bail!(
        "line {line_number}: {} looks like {description}; read it with {flags}, \
         or take whole lines with --format lines",
        quote_excerpt(line)
    )
}

pub(super) fn is_comment(line: &[u8]) -> bool {
    matches!(line, [b'#' | b'!', ..])
}

/// Whether `delimiter` is part of one value in `record`.
fn is_single_value(record: &[u8], delimiter: u8) -> bool {
    is_url(record, delimiter) || is_prose(record, delimiter)
}

/// Whether `record` is a URL or an absolute path whose first `delimiter` is after the host.
fn is_url(record: &[u8], delimiter: u8) -> bool {
    let first_field = record.split(|&byte| byte == delimiter).next().unwrap_or_default();
    let Ok(first_field) = str::from_utf8(first_field) else { return false };
    let is_in_path = match first_field.split_once("://") {
        Some((_, rest)) => rest.contains(['/', '?', '#']),
        // An address before a slash is a CIDR block.
        None => first_field.split_once('/').is_some_and(|(host, _)| {
            host.is_empty() || (host.contains('.') && host.parse::<IpAddr>().is_err())
        }),
    };
    is_in_path && !record.contains(&b' ')
}

/// Whether `delimiter` is punctuation, as in `Lovelace, Ada`, and not a separator that is padded with a space.
fn is_prose(record: &[u8], delimiter: u8) -> bool {
    let fields = || record.split(|&byte| byte == delimiter);
    let is_spaced_like_prose =
        fields().skip(1).all(|field| field.starts_with(b" ")) && !fields().any(|field| field.ends_with(b" "));
    let is_column_name = |field: &[u8]| field.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'_'));
    let is_identifier = |field: &[u8]| {
        !field.contains(&b' ') && field.iter().any(|&byte| byte.is_ascii_digit() || byte == b'@')
    };
    // User-agent strings list identifiers in parentheses.
    let has_identifier = !record.contains(&b'(') && fields().map(<[u8]>::trim_ascii).any(is_identifier);
    is_spaced_like_prose && !has_identifier && !fields().map(<[u8]>::trim_ascii).all(is_column_name)
}
