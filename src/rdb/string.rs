//! Strings, which are stored as raw bytes, as an integer or compressed with LZF.

use std::io::BufRead;

use super::error::RdbError;
use super::input::Input;
use super::lzf::LzfDecoder;

/// The maximum size of the chunks in which a string is read.
pub(super) const MAX_CHUNK_BYTES: usize = 1 << 20;

enum Encoding {
    Raw {
        byte_count: u64,
    },
    /// The string is the decimal text of the integer.
    Integer(i32),
    Lzf {
        compressed_bytes: u64,
        byte_count: u64,
    },
}

/// The start of a string.
pub(super) struct StringPrefix {
    /// At most [`MAX_CHUNK_BYTES`].
    pub bytes: Vec<u8>,
    pub is_truncated: bool,
}

impl<R: BufRead> Input<R> {
    fn read_encoding(&mut self) -> Result<Encoding, RdbError> {
        Ok(match self.read_u8()? {
            0xc0 => Encoding::Integer(i8::from_le_bytes(self.read_array()?).into()),
            0xc1 => Encoding::Integer(i16::from_le_bytes(self.read_array()?).into()),
            0xc2 => Encoding::Integer(i32::from_le_bytes(self.read_array()?)),
            0xc3 => match (self.read_length()?, self.read_length()?) {
                (1.., 0) => return Err(RdbError::InvalidLzf { offset: self.offset() }),
                (compressed_bytes, byte_count) => Encoding::Lzf { compressed_bytes, byte_count },
            },
            first_byte => Encoding::Raw { byte_count: self.read_length_after(first_byte)? },
        })
    }

    /// Skips a string without decompressing it.
    pub fn skip_string(&mut self) -> Result<(), RdbError> {
        match self.read_encoding()? {
            Encoding::Raw { byte_count } => self.skip_bytes(byte_count),
            Encoding::Integer(_) => Ok(()),
            Encoding::Lzf { compressed_bytes, .. } => self.skip_bytes(compressed_bytes),
        }
    }

    pub fn skip_strings(&mut self, string_count: u64) -> Result<(), RdbError> {
        for _ in 0..string_count {
            self.skip_string()?;
        }
        Ok(())
    }

    /// Passes a string to `visit` in chunks of 1 to [`MAX_CHUNK_BYTES`] bytes, and returns its length.
    pub fn read_string_chunks<E: From<RdbError>>(
        &mut self,
        mut visit: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<u64, E> {
        match self.read_encoding()? {
            Encoding::Integer(value) => {
                let text = value.to_string();
                visit(text.as_bytes())?;
                Ok(text.len() as u64)
            }
            Encoding::Raw { byte_count } => {
                let mut chunk = Vec::new();
                for chunk_bytes in split_into_chunk_sizes(byte_count) {
                    chunk.clear();
                    self.append_bytes(chunk_bytes, &mut chunk)?;
                    visit(&chunk)?;
                }
                Ok(byte_count)
            }
            Encoding::Lzf { compressed_bytes, byte_count } => {
                let mut decoder = LzfDecoder::new(compressed_bytes, byte_count);
                for chunk_bytes in split_into_chunk_sizes(byte_count) {
                    visit(decoder.decode(self, chunk_bytes)?)?;
                }
                Ok(byte_count)
            }
        }
    }

    /// Reads an entire string, and keeps its first chunk.
    pub fn read_string_prefix(&mut self) -> Result<StringPrefix, RdbError> {
        let mut bytes = Vec::new();
        let byte_count = self.read_string_chunks(|chunk| {
            if bytes.is_empty() {
                bytes.extend_from_slice(chunk);
            }
            Ok::<_, RdbError>(())
        })?;
        Ok(StringPrefix { is_truncated: byte_count > bytes.len() as u64, bytes })
    }
}

fn split_into_chunk_sizes(byte_count: u64) -> impl Iterator<Item = usize> {
    let starts = (0..byte_count).step_by(MAX_CHUNK_BYTES);
    starts.map(move |start| (byte_count - start).min(MAX_CHUNK_BYTES as u64) as usize)
}
