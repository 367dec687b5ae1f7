//! The values of modules: an identifier, then tagged fields. The tags make any module's value skippable.

use std::io::BufRead;

use super::error::RdbError;
use super::input::Input;

pub(super) const END_TAG: u64 = 0;
const SIGNED_TAG: u64 = 1;
pub(super) const UNSIGNED_TAG: u64 = 2;
const FLOAT_TAG: u64 = 3;
pub(super) const DOUBLE_TAG: u64 = 4;
pub(super) const STRING_TAG: u64 = 5;

const NAME_ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
const VERSION_BITS: usize = 10;

/// The module type of the filters that RedisBloom cannot represent.
pub(super) const SEPAL_MODULE_ID: ModuleId = ModuleId::new(b"sepalfltr", 1);

/// The name of a module's type as nine 6-bit characters, above the version of its encoding.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ModuleId(pub u64);

impl ModuleId {
    /// `name` must consist of characters of [`NAME_ALPHABET`].
    pub const fn new(name: &[u8; 9], encoding_version: u16) -> Self {
        let mut packed_name = 0;
        let mut index = 0;
        while index < name.len() {
            let mut digit = 0;
            while NAME_ALPHABET[digit] != name[index] {
                digit += 1;
            }
            packed_name = packed_name << 6 | digit as u64;
            index += 1;
        }
        Self(packed_name << VERSION_BITS | encoding_version as u64)
    }

    pub fn decode_name(self) -> [u8; 9] {
        std::array::from_fn(|index| NAME_ALPHABET[(self.0 >> (VERSION_BITS + 6 * (8 - index))) as usize % 64])
    }

    pub fn encoding_version(self) -> u16 {
        self.0 as u16 % (1 << VERSION_BITS)
    }
}

impl<R: BufRead> Input<R> {
    fn expect_tag(&mut self, expected_tag: u64) -> Result<(), RdbError> {
        let offset = self.offset();
        match self.read_length()? {
            tag if tag == expected_tag => Ok(()),
            tag => Err(RdbError::UnexpectedTag { offset, tag }),
        }
    }

    pub fn read_unsigned_field(&mut self) -> Result<u64, RdbError> {
        self.expect_tag(UNSIGNED_TAG)?;
        self.read_length()
    }

    pub fn read_double_field(&mut self) -> Result<f64, RdbError> {
        self.expect_tag(DOUBLE_TAG)?;
        Ok(f64::from_le_bytes(self.read_array()?))
    }

    /// Passes the field to `visit` in chunks, and returns its length.
    pub fn read_string_field<E: From<RdbError>>(
        &mut self,
        visit: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<u64, E> {
        self.expect_tag(STRING_TAG)?;
        self.read_string_chunks(visit)
    }

    pub fn expect_end_of_fields(&mut self) -> Result<(), RdbError> {
        self.expect_tag(END_TAG)
    }

    /// Skips the remaining fields of a value, and its end tag.
    pub fn skip_fields(&mut self) -> Result<(), RdbError> {
        loop {
            let offset = self.offset();
            match self.read_length()? {
                END_TAG => return Ok(()),
                SIGNED_TAG | UNSIGNED_TAG => self.skip_lengths(1)?,
                FLOAT_TAG => self.skip_bytes(4)?,
                DOUBLE_TAG => self.skip_bytes(8)?,
                STRING_TAG => self.skip_string()?,
                tag => return Err(RdbError::UnexpectedTag { offset, tag }),
            }
        }
    }
}
