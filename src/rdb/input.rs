//! A byte stream with an offset and a running CRC-64, and the encoding of lengths.

use std::io::{BufRead, ErrorKind};

use crc_fast::{CrcAlgorithm, Digest};

use super::error::RdbError;

pub(super) fn compute_crc64(bytes: &[u8]) -> u64 {
    crc_fast::checksum(CrcAlgorithm::Crc64Redis, bytes)
}

pub(super) struct Input<R> {
    reader: R,
    offset: u64,
    digest: Digest,
    /// The number of bytes in `reader`'s buffer that have been read, but are neither consumed nor in `digest`. Most
    /// reads are a few bytes long, and the CRC is much faster on an entire buffer.
    pending_bytes: usize,
    /// The number of bytes in `reader`'s buffer, including `pending_bytes`.
    buffered_bytes: usize,
}

impl<R: BufRead> Input<R> {
    pub fn new(reader: R) -> Self {
        let digest = Digest::new(CrcAlgorithm::Crc64Redis);
        Self { reader, offset: 0, digest, pending_bytes: 0, buffered_bytes: 0 }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Returns the CRC-64 of all bytes before the current offset.
    pub fn compute_checksum(&mut self) -> Result<u64, RdbError> {
        self.consume_pending_bytes()?;
        Ok(self.digest.finalize())
    }

    fn consume_pending_bytes(&mut self) -> Result<(), RdbError> {
        if self.pending_bytes > 0 {
            let buffer =
                self.reader.fill_buf().map_err(|source| RdbError::Io { offset: self.offset, source })?;
            self.digest.update(&buffer[..self.pending_bytes]);
            self.reader.consume(self.pending_bytes);
            self.buffered_bytes -= std::mem::take(&mut self.pending_bytes);
        }
        Ok(())
    }

    pub fn is_at_end(&mut self) -> Result<bool, RdbError> {
        if self.pending_bytes < self.buffered_bytes {
            return Ok(false);
        }
        self.consume_pending_bytes()?;
        loop {
            match self.reader.fill_buf() {
                Ok(buffer) => {
                    self.buffered_bytes = buffer.len();
                    return Ok(buffer.is_empty());
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(source) => return Err(RdbError::Io { offset: self.offset, source }),
            }
        }
    }

    /// Reads between 1 and `max_bytes` bytes without copying them.
    fn read_slice(&mut self, max_bytes: u64) -> Result<&[u8], RdbError> {
        let offset = self.offset;
        if self.is_at_end()? {
            return Err(RdbError::Truncated { offset });
        }
        let start = self.pending_bytes;
        let byte_count = max_bytes.min((self.buffered_bytes - start) as u64);
        self.pending_bytes += byte_count as usize;
        self.offset += byte_count;
        let buffer = self.reader.fill_buf().map_err(|source| RdbError::Io { offset, source })?;
        Ok(&buffer[start..self.pending_bytes])
    }

    /// Appends exactly `byte_count` bytes to `output`. The caller must bound `byte_count`.
    pub fn append_bytes(&mut self, byte_count: usize, output: &mut Vec<u8>) -> Result<(), RdbError> {
        let end = output.len() + byte_count;
        while output.len() < end {
            output.extend_from_slice(self.read_slice((end - output.len()) as u64)?);
        }
        Ok(())
    }

    /// Reads `max_bytes` bytes, or fewer if the input ends first.
    pub fn read_up_to(&mut self, max_bytes: usize) -> Result<Vec<u8>, RdbError> {
        let mut bytes = Vec::new();
        while bytes.len() < max_bytes && !self.is_at_end()? {
            bytes.push(self.read_u8()?);
        }
        Ok(bytes)
    }

    pub fn skip_bytes(&mut self, mut byte_count: u64) -> Result<(), RdbError> {
        while byte_count > 0 {
            byte_count -= self.read_slice(byte_count)?.len() as u64;
        }
        Ok(())
    }

    pub fn read_u8(&mut self) -> Result<u8, RdbError> {
        Ok(self.read_slice(1)?[0])
    }

    pub fn read_array<const LEN: usize>(&mut self) -> Result<[u8; LEN], RdbError> {
        let mut bytes = [0; LEN];
        for byte in &mut bytes {
            *byte = self.read_u8()?;
        }
        Ok(bytes)
    }

    /// Reads the variable-length integer that the format uses for lengths, counts and identifiers.
    pub fn read_length(&mut self) -> Result<u64, RdbError> {
        let first_byte = self.read_u8()?;
        self.read_length_after(first_byte)
    }

    /// Reads the rest of a length whose `first_byte` has just been read.
    pub fn read_length_after(&mut self, first_byte: u8) -> Result<u64, RdbError> {
        match first_byte {
            0x00..=0x3f => Ok(first_byte.into()),
            0x40..=0x7f => Ok(u16::from_be_bytes([first_byte & 0x3f, self.read_u8()?]).into()),
            0x80 => Ok(u32::from_be_bytes(self.read_array()?).into()),
            0x81 => Ok(u64::from_be_bytes(self.read_array()?)),
            byte => Err(RdbError::InvalidEncoding { offset: self.offset - 1, byte }),
        }
    }

    pub fn skip_lengths(&mut self, length_count: u64) -> Result<(), RdbError> {
        for _ in 0..length_count {
            self.read_length()?;
        }
        Ok(())
    }

    /// Reads a count, and calls `skip_element` that many times. Each call must read at least one byte, so that the
    /// size of the input bounds the loop.
    pub fn skip_sequence(
        &mut self,
        mut skip_element: impl FnMut(&mut Self) -> Result<(), RdbError>,
    ) -> Result<(), RdbError> {
        for _ in 0..self.read_length()? {
            skip_element(self)?;
        }
        Ok(())
    }
}
