//! Unsigned LEB128 integers: seven bits per byte from the lowest on, with the high bit set in all but the last byte.

use crate::error::Error;
use crate::field_reader::FieldReader;

const CONTINUATION_BIT: u8 = 0x80;
const OUT_OF_RANGE: Error = Error::Malformed("a varint is too large for its field");

/// Appends `value` to `output` in 1 to 10 bytes.
#[inline]
pub fn encode_varint(mut value: u64, output: &mut Vec<u8>) {
    while value >= CONTINUATION_BIT.into() {
        output.push(value as u8 | CONTINUATION_BIT);
        value >>= 7;
    }
    output.push(value as u8);
}

impl FieldReader<'_> {
    /// Reads a varint.
    ///
    /// # Errors
    /// If the input is too short, or the value does not fit in `T`.
    #[inline]
    pub fn read_varint<T: TryFrom<u64>>(&mut self) -> Result<T, Error> {
        let mut value = 0u128;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.read_u8()?;
            value |= u128::from(byte & !CONTINUATION_BIT) << shift;
            if byte & CONTINUATION_BIT == 0 {
                return u64::try_from(value).ok().and_then(|value| value.try_into().ok()).ok_or(OUT_OF_RANGE);
            }
        }
        Err(OUT_OF_RANGE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_at_each_length_boundary_round_trip() {
        for value in (0..64).flat_map(|shift| [(1u64 << shift) - 1, 1 << shift]).chain([u64::MAX]) {
            let mut bytes = Vec::new();
            encode_varint(value, &mut bytes);
            assert_eq!(bytes.len() as u32, value.checked_ilog2().unwrap_or(0) / 7 + 1);
            assert_eq!(FieldReader::new(&bytes).read_varint(), Ok(value));
            assert!(FieldReader::new(&bytes[..bytes.len() - 1]).read_varint::<u64>().is_err());
        }
    }

    #[test]
    fn a_value_that_does_not_fit_is_rejected() {
        let overflowing_bytes = [&[0xFF; 9][..], &[2]].concat();
        assert_eq!(FieldReader::new(&overflowing_bytes).read_varint::<u64>(), Err(OUT_OF_RANGE));
        assert_eq!(FieldReader::new(&[0x80; 11]).read_varint::<u64>(), Err(OUT_OF_RANGE));
        assert_eq!(FieldReader::new(&[0x80, 0x80, 4]).read_varint::<u16>(), Err(OUT_OF_RANGE));
    }
}
