//! Detects text after a closing quote, which the CSV parser would accept.
//!
//! Such text is the only symptom of an unintended opening quote that a later quote closes. All rows between the two
//! quotes would be parsed as one field.

/// A state machine that scans a table's text incrementally.
pub(super) struct QuoteValidator {
    delimiter: u8,
    state: State,
    scanned_bytes: u64,
    /// The offset of the first byte that is invalid after a closing quote.
    pub first_error_offset: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    FieldStart,
    Unquoted,
    Quoted,
    /// After a quote that closes the field, unless it is doubled.
    AfterQuote,
    /// After a closing quote and at least one space.
    AfterQuoteAndSpaces,
}

impl QuoteValidator {
    pub fn new(delimiter: u8) -> Self {
        Self { delimiter, state: State::FieldStart, scanned_bytes: 0, first_error_offset: None }
    }

    pub fn scan_chunk(&mut self, text: &[u8]) {
        let mut index = 0;
        while let Some(&byte) = text.get(index) {
            self.state = match (self.state, byte) {
                (State::Quoted, b'"') => State::AfterQuote,
                (State::Quoted, _) | (State::FieldStart | State::AfterQuote, b'"') => State::Quoted,
                _ if byte == self.delimiter || byte == b'\n' => State::FieldStart,
                (State::FieldStart | State::Unquoted, _) => State::Unquoted,
                (State::AfterQuote | State::AfterQuoteAndSpaces, b' ') => State::AfterQuoteAndSpaces,
                (State::AfterQuote | State::AfterQuoteAndSpaces, _) => {
                    self.first_error_offset.get_or_insert(self.scanned_bytes + index as u64);
                    State::Unquoted
                }
            };
            index += 1;
            // In these states, only the next quote and the byte before it can affect the result.
            if matches!(self.state, State::Unquoted | State::Quoted) {
                let rest = &text[index..];
                index += memchr::memchr(b'"', rest).unwrap_or(rest.len()).saturating_sub(1);
            }
        }
        self.scanned_bytes += text.len() as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_error_is_found_at_every_split_point() {
        for (text, expected_offset) in [
            ("a,\"b,\"\"c\"\"\n\",12\" disc,\"\"\n\"d\" ,e\n", None),
            ("1,\"Heroes\n2,12\" single\n3,\"x\"y\n", Some(16)),
            ("\"a\"b\n", Some(3)),
            ("\"a\" \"b\"\n", Some(4)),
        ] {
            for split in 0..text.len() {
                let mut validator = QuoteValidator::new(b',');
                validator.scan_chunk(&text.as_bytes()[..split]);
                validator.scan_chunk(&text.as_bytes()[split..]);
                assert_eq!(validator.first_error_offset, expected_offset, "{text:?} split at {split}");
            }
        }
    }
}
