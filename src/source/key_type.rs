//! The supported column types, and one byte string for all the texts that PostgreSQL treats as the same value.
//!
//! Rows and lookups pass through the same function. It rejects a text that it cannot interpret, such as `4.2e1` for an
//! integer, and the lookup then answers -1, since the database might still match it to a row.

/// The types' output does not depend on any session setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeyType {
    Integer,
    Uuid,
    Text,
    /// `char(n)`, whose comparisons ignore trailing spaces.
    PaddedText,
}

#[derive(Debug, PartialEq)]
pub(super) enum NormalizedKey<'a> {
    Number([u8; 16]),
    Text(&'a [u8]),
}

impl AsRef<[u8]> for NormalizedKey<'_> {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Number(bytes) => bytes,
            Self::Text(bytes) => bytes,
        }
    }
}

impl KeyType {
    /// The OIDs of built-in types are the same in every version of PostgreSQL.
    pub fn from_type_oid(oid: u32) -> Option<Self> {
        match oid {
            20 | 21 | 23 => Some(Self::Integer),
            2950 => Some(Self::Uuid),
            25 | 1043 => Some(Self::Text),
            1042 => Some(Self::PaddedText),
            _ => None,
        }
    }

    pub fn normalize_key(self, bytes: &[u8]) -> Option<NormalizedKey<'_>> {
        let text = str::from_utf8(bytes).ok()?;
        Some(match self {
            Self::Integer => {
                NormalizedKey::Number(i128::from(text.trim_ascii().parse::<i64>().ok()?).to_le_bytes())
            }
            Self::Uuid => NormalizedKey::Number(parse_uuid(text)?.to_le_bytes()),
            Self::Text => NormalizedKey::Text(bytes),
            Self::PaddedText => NormalizedKey::Text(text.trim_end_matches(' ').as_bytes()),
        })
    }
}

/// Accepts 32 hexadecimal digits in either case, with any hyphens and braces.
fn parse_uuid(text: &str) -> Option<u128> {
    let (mut value, mut digit_count) = (0, 0usize);
    for byte in text.bytes().filter(|byte| !b"-{}".contains(byte)) {
        value = value << 4 | u128::from(char::from(byte).to_digit(16)?);
        digit_count += 1;
    }
    (digit_count == 32).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";

    #[test]
    fn texts_of_one_value_have_one_key() {
        for (key_type, printed, text, is_equal) in [
            (KeyType::Integer, "42", " +042\n", true),
            (KeyType::Integer, "0", "-0", true),
            (KeyType::Integer, "42", "-42", false),
            (KeyType::Uuid, UUID, "{A0EEBC999C0B4EF8BB6D6BB9BD380A11}", true),
            (KeyType::Uuid, UUID, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a12", false),
            (KeyType::PaddedText, "ab  ", "ab", true),
            (KeyType::Text, "ab  ", "ab", false),
        ] {
            let [first, second] =
                [printed, text].map(|text| key_type.normalize_key(text.as_bytes()).unwrap());
            assert_eq!(first == second, is_equal, "{text}");
        }
    }

    #[test]
    fn other_notations_have_no_key() {
        for text in ["", "42.0", "4.2e1", "0x2A", "4_2", "9223372036854775808"] {
            assert_eq!(KeyType::Integer.normalize_key(text.as_bytes()), None, "{text}");
        }
        for text in [&UUID[1..], &format!("{UUID}0"), &format!("urn:uuid:{UUID}")] {
            assert_eq!(KeyType::Uuid.normalize_key(text.as_bytes()), None, "{text}");
        }
        assert_eq!(KeyType::Text.normalize_key(b"caf\xe9"), None);
    }
}
