//! Converts between a key's bytes and the printable text that the metrics and the status page show.

use std::fmt::Write;

const MAX_LABEL_BYTES: usize = 100;

/// Returns `key` as printable text of bounded length. Different keys get different labels.
pub(super) fn format_label(key: &[u8]) -> String {
    let mut label = String::new();
    for chunk in key[..key.len().min(MAX_LABEL_BYTES)].utf8_chunks() {
        for character in chunk.valid().chars() {
            if matches!(character, '"' | '\'') {
                label.push(character);
            } else {
                label.extend(character.escape_debug());
            }
        }
        let _ = write!(label, "{}", chunk.invalid().escape_ascii());
    }
    if key.len() > MAX_LABEL_BYTES {
        let _ = write!(label, "…{:016x}", xxhash_rust::xxh3::xxh3_64(key));
    }
    label
}

/// Decodes the escape sequences that [`format_label`] writes. Any other backslash is kept.
pub(super) fn parse_label(mut label: &str) -> Vec<u8> {
    let mut key = Vec::new();
    while let Some((literal, escape)) = label.split_once('\\') {
        key.extend(literal.bytes());
        label = decode_escape(escape, &mut key).unwrap_or_else(|| {
            key.push(b'\\');
            escape
        });
    }
    key.extend(label.bytes());
    key
}

/// Appends the escape sequence at the start of `text`, which follows a backslash, to `key`. Returns the remaining text.
fn decode_escape<'a>(text: &'a str, key: &mut Vec<u8>) -> Option<&'a str> {
    let (escape_type, mut remaining_text) = text.split_at_checked(1)?;
    let digits;
    match escape_type {
        "\\" => key.push(b'\\'),
        "0" => key.push(0),
        "n" => key.push(b'\n'),
        "r" => key.push(b'\r'),
        "t" => key.push(b'\t'),
        "x" => {
            (digits, remaining_text) = remaining_text.split_at_checked(2)?;
            key.push(u8::from_str_radix(digits, 16).ok()?);
        }
        "u" => {
            (digits, remaining_text) = remaining_text.strip_prefix('{')?.split_once('}')?;
            let character = char::from_u32(u32::from_str_radix(digits, 16).ok()?)?;
            key.extend(character.encode_utf8(&mut [0; 4]).bytes());
        }
        _ => return None,
    }
    Some(remaining_text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(500))]

        #[test]
        fn a_label_parses_to_its_key(bytes in prop::collection::vec(any::<u8>(), 0..20), text in ".{0,20}") {
            let key = [bytes, text.into_bytes()].concat();
            prop_assert_eq!(parse_label(&format_label(&key)), key);
        }
    }

    #[test]
    fn an_invalid_escape_sequence_is_kept() {
        for label in [r"a\*", r"\", r"\é", r"\xg1", r"\x1", r"\u{d800}", r"\u{41"] {
            assert_eq!(parse_label(label), label.as_bytes());
        }
    }
}
