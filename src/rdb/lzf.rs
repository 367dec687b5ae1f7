//! A streaming LZF decoder. The LZF crates need the entire output in memory, and one string can be gigabytes long.

use std::io::BufRead;

use super::error::RdbError;
use super::input::Input;

/// The maximum distance of a back reference.
const WINDOW_BYTES: usize = 8 << 10;
/// A lower control byte starts a literal run, and any other a back reference.
const MIN_REFERENCE_CONTROL: u8 = 32;
/// The length code after which another byte extends the length.
const EXTENDED_LENGTH_CODE: usize = 7;

pub(super) struct LzfDecoder {
    /// The number of compressed bytes that have not been read.
    input_bytes: u64,
    /// The number of bytes that have not been decoded.
    output_bytes: u64,
    /// Up to [`WINDOW_BYTES`] that have been returned, followed by decoded bytes that have not.
    buffer: Vec<u8>,
    /// The length of the prefix of `buffer` that has been returned.
    returned_bytes: usize,
}

impl LzfDecoder {
    pub fn new(input_bytes: u64, output_bytes: u64) -> Self {
        Self { input_bytes, output_bytes, buffer: Vec::new(), returned_bytes: 0 }
    }

    /// Returns the next `byte_count` bytes, which must not exceed the rest of the output.
    pub fn decode(&mut self, input: &mut Input<impl BufRead>, byte_count: usize) -> Result<&[u8], RdbError> {
        let start = self.returned_bytes.min(WINDOW_BYTES);
        self.buffer.drain(..self.returned_bytes - start);
        self.returned_bytes = start + byte_count;
        while self.buffer.len() < self.returned_bytes {
            self.decode_instruction(input)?;
        }
        if self.output_bytes == 0 && self.input_bytes > 0 {
            return Err(RdbError::InvalidLzf { offset: input.offset() });
        }
        Ok(&self.buffer[start..self.returned_bytes])
    }

    fn decode_instruction(&mut self, input: &mut Input<impl BufRead>) -> Result<(), RdbError> {
        let offset = input.offset();
        let create_error = || RdbError::InvalidLzf { offset };
        let previous_len = self.buffer.len();
        let control = input.read_u8()?;
        if control < MIN_REFERENCE_CONTROL {
            input.append_bytes(usize::from(control) + 1, &mut self.buffer)?;
        } else {
            let mut length_code = usize::from(control >> 5);
            if length_code == EXTENDED_LENGTH_CODE {
                length_code += usize::from(input.read_u8()?);
            }
            let distance = usize::from(u16::from_be_bytes([control & 0x1f, input.read_u8()?])) + 1;
            let start = previous_len.checked_sub(distance).ok_or_else(create_error)?;
            let end = previous_len + length_code + 2;
            // A reference that overlaps its own output repeats with a period of `distance`, so each copy can double.
            while self.buffer.len() < end {
                let copy_bytes = (self.buffer.len() - start).min(end - self.buffer.len());
                self.buffer.extend_from_within(start..start + copy_bytes);
            }
        }
        let decoded_bytes = (self.buffer.len() - previous_len) as u64;
        self.input_bytes = self.input_bytes.checked_sub(input.offset() - offset).ok_or_else(create_error)?;
        self.output_bytes = self.output_bytes.checked_sub(decoded_bytes).ok_or_else(create_error)?;
        Ok(())
    }
}
