//! Bounds-checked decoding of little-endian fields.

use crate::error::Error;

const TRUNCATED: Error = Error::Malformed("the data ends in the middle of a field");

/// Reads little-endian fields from untrusted bytes. Each read returns [`Error::Malformed`] if the input is too short.
pub struct FieldReader<'a> {
    remaining: &'a [u8],
}

#[expect(clippy::missing_errors_doc, reason = "the type's documentation covers every method")]
impl<'a> FieldReader<'a> {
    /// Starts at the first of `bytes`.
    #[inline]
    #[must_use]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { remaining: bytes }
    }

    /// The bytes that have not been read.
    #[inline]
    #[must_use]
    pub fn remaining(&self) -> &'a [u8] {
        self.remaining
    }

    /// Whether every byte has been read.
    #[inline]
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.remaining.is_empty()
    }

    /// Reads `len` bytes.
    #[inline]
    pub fn read_bytes(&mut self, len: usize) -> Result<&'a [u8], Error> {
        self.remaining.split_off(..len).ok_or(TRUNCATED)
    }

    /// Reads a 32-bit length and that many bytes.
    #[inline]
    pub fn read_length_prefixed(&mut self) -> Result<&'a [u8], Error> {
        let len = self.read_u32()?;
        self.read_bytes(len as usize)
    }

    /// Reads `N` bytes.
    #[inline]
    pub fn read_array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (array, remaining) = self.remaining.split_first_chunk().ok_or(TRUNCATED)?;
        self.remaining = remaining;
        Ok(*array)
    }

    /// Reads one byte, which must be 0 or 1.
    #[inline]
    pub fn read_bool(&mut self) -> Result<bool, Error> {
        self.read_u8()?.try_into().map_err(|_| Error::Malformed("a boolean field is neither 0 nor 1"))
    }

    /// Reads a `u8`.
    #[inline]
    pub fn read_u8(&mut self) -> Result<u8, Error> {
        self.read_array().map(u8::from_le_bytes)
    }

    /// Reads a `u16`.
    #[inline]
    pub fn read_u16(&mut self) -> Result<u16, Error> {
        self.read_array().map(u16::from_le_bytes)
    }

    /// Reads a `u32`.
    #[inline]
    pub fn read_u32(&mut self) -> Result<u32, Error> {
        self.read_array().map(u32::from_le_bytes)
    }

    /// Reads a `u64`.
    #[inline]
    pub fn read_u64(&mut self) -> Result<u64, Error> {
        self.read_array().map(u64::from_le_bytes)
    }

    /// Reads an `f64`.
    #[inline]
    pub fn read_f64(&mut self) -> Result<f64, Error> {
        self.read_array().map(f64::from_le_bytes)
    }
}
