//! The version of the RDB format, which determines the meaning of the higher type codes and of some opcodes.

use super::error::RdbError;

pub(super) const MAGIC_BYTES: usize = 9;
const MAX_REDIS_VERSION: u16 = 17;
const MIN_VALKEY_VERSION: u16 = 80;
const MAX_VALKEY_VERSION: u16 = 81;

/// A payload holds only a string or a module value, so the versions before Redis 7.0 are also supported.
pub(super) fn is_supported_payload_version(number: u16) -> bool {
    matches!(number, 1..=MAX_REDIS_VERSION | MIN_VALKEY_VERSION..=MAX_VALKEY_VERSION)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Version {
    /// Valkey 7 and 8 also write this format.
    Redis(u16),
    Valkey(u16),
}

impl Version {
    /// Parses the first [`MAGIC_BYTES`] of a file, or all bytes of a shorter file.
    pub fn from_magic(magic: &[u8]) -> Result<Self, RdbError> {
        let parse_number = |prefix: &[u8]| -> Option<u16> {
            let digits = magic.strip_prefix(prefix)?;
            str::from_utf8(digits).ok()?.parse().ok()
        };
        let is_prefix_of = |name: &[u8]| magic.iter().zip(name).all(|(left, right)| left == right);
        match magic {
            [] => return Err(RdbError::Empty),
            [b'V', b'C', b'S', ..] => return Err(RdbError::ValkeyCompression),
            // An AOF starts with a command or a timestamp annotation, and its manifest with a `file` line.
            [b'*', b'1'..=b'9', ..] | [b'#', b'T', b'S', b':', ..] | [b'f', b'i', b'l', b'e', b' ', ..] => {
                return Err(RdbError::AppendOnlyFile);
            }
            _ if magic.len() < MAGIC_BYTES && (is_prefix_of(b"REDIS") || is_prefix_of(b"VALKEY")) => {
                return Err(RdbError::Truncated { offset: magic.len() as u64 });
            }
            _ => {}
        }
        match (parse_number(b"REDIS"), parse_number(b"VALKEY")) {
            (Some(number @ 10..=MAX_REDIS_VERSION), _) => Ok(Self::Redis(number)),
            (_, Some(number @ MIN_VALKEY_VERSION..=MAX_VALKEY_VERSION)) => Ok(Self::Valkey(number)),
            (Some(number), _) | (_, Some(number)) => Err(RdbError::UnsupportedVersion { number }),
            (None, None) => Err(RdbError::UnknownMagic),
        }
    }
}
