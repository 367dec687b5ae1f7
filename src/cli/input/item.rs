//! Extracts and validates the item in a line or field.

use anyhow::{anyhow, bail, ensure};

const BYTE_ORDER_MARK: char = '\u{feff}';
/// The length at which an error message truncates the input that it quotes.
const MAX_EXCERPT_CHARS: usize = 60;
/// An MD5 or NTLM digest without the five-digit prefix that range queries omit.
const MIN_HASH_DIGITS: usize = 27;

/// The handling of ambiguous bytes, which may or may not be intended as part of an item.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Strictness {
    /// Reject the item.
    Strict,
    /// Remove surrounding whitespace, and reject the item for any other ambiguous byte.
    Trim,
    /// Keep all bytes.
    Verbatim,
}

impl Strictness {
    /// Returns the item in `raw`, which is empty if `raw` is blank.
    #[inline]
    pub fn extract_item(self, raw: &[u8]) -> anyhow::Result<&[u8]> {
        let is_valid_edge = |edge: Option<&u8>| edge.is_some_and(|byte| !b" \"".contains(byte));
        let is_printable_ascii =
            || raw.iter().fold(true, |is_printable, byte| is_printable & (b' '..=b'~').contains(byte));
        if self == Self::Verbatim
            || (is_valid_edge(raw.first()) && is_valid_edge(raw.last()) && is_printable_ascii())
        {
            return Ok(raw);
        }
        self.validate_text(raw).map(str::as_bytes)
    }

    /// Like [`Self::extract_item`], but also rejects an ID that a spreadsheet has converted to floating point.
    pub fn extract_cell_item(self, raw: &[u8]) -> anyhow::Result<&[u8]> {
        let item = self.extract_item(raw)?;
        ensure!(
            self == Self::Verbatim || !is_reformatted_integer(item),
            "{} looks like a whole number that a spreadsheet rewrote; export the column as text, \
             or keep it as it is with --verbatim",
            quote_excerpt(item)
        );
        Ok(item)
    }

    fn validate_text(self, raw: &[u8]) -> anyhow::Result<&str> {
        let build_error = |problem: &str, remedy: &str| {
            anyhow!("{} {problem}; {remedy}, or keep it as it is with --verbatim", quote_excerpt(raw))
        };
        if raw.contains(&0) {
            bail!(build_error(
                "has a zero byte, like UTF-16 with no byte-order mark",
                "save the file as UTF-8"
            ));
        }
        let text = str::from_utf8(raw).map_err(|_| build_error("is not UTF-8", "save the file as UTF-8"))?;
        // Concatenated files can each start with a byte-order mark.
        let text = text.trim_start_matches(BYTE_ORDER_MARK);
        let item = text.trim_matches(is_whitespace);
        if !item.is_empty() && item.len() < text.len() && self == Self::Strict {
            bail!(build_error("has spaces around it", "remove them with --trim"));
        }
        if item.contains(is_invalid_character) {
            bail!(build_error("has a control character or a replacement character", "correct it"));
        }
        if item.len() > 1 && item.starts_with('"') && item.ends_with('"') {
            bail!(build_error("is in quotes", "read it as CSV with --column"));
        }
        Ok(item)
    }
}

fn is_invalid_character(character: char) -> bool {
    (character.is_control() && character != '\t') || character == char::REPLACEMENT_CHARACTER
}

/// Fails if a field contains a line break, since items are printed one per line.
pub(super) fn ensure_single_line(field: &[u8]) -> anyhow::Result<()> {
    let is_single_line = memchr::memchr2(b'\n', b'\r', field).is_none();
    ensure!(is_single_line, "{} has a line break, which an item cannot contain", quote_excerpt(field));
    Ok(())
}

/// Whether `text` is a hexadecimal digest, a colon and a count, as in lists of breached passwords.
pub(super) fn is_hash_with_count(text: &[u8]) -> bool {
    let digit_count = text.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
    let is_count = |count: &[u8]| !count.is_empty() && count.iter().all(u8::is_ascii_digit);
    digit_count >= MIN_HASH_DIGITS && text[digit_count..].strip_prefix(b":").is_some_and(is_count)
}

/// Matches values such as `1001.0` and `1.23457E+11`.
fn is_reformatted_integer(item: &[u8]) -> bool {
    let are_digits = |bytes: &[u8]| bytes.iter().all(u8::is_ascii_digit);
    match item {
        [integer_part @ .., b'.' | b',', b'0'] => are_digits(integer_part),
        [b'1'..=b'9', b'.' | b',', fraction @ .., b'E' | b'e', b'+', b'1'..=b'9', b'0'..=b'9'] => {
            are_digits(fraction)
        }
        _ => false,
    }
}

/// Includes the zero-width characters that occur in text copied from web pages.
pub(super) fn is_whitespace(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{200b}' | '\u{2060}' | BYTE_ORDER_MARK)
}

/// Quotes and escapes the start of `raw` for an error message.
pub(super) fn quote_excerpt(raw: &[u8]) -> String {
    let text = String::from_utf8_lossy(raw);
    let excerpt: String = text.chars().take(MAX_EXCERPT_CHARS).collect();
    format!("{excerpt:?}{}", if excerpt.len() < text.len() { "..." } else { "" })
}
