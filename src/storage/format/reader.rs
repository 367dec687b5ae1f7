//! Reads the frames of a file in order, and continues after invalid ones.

use std::ops::Range;

use super::header::{
    FILE_HEADER_BYTES, FILLER, FORMAT_VERSION, FRAME_HEADER_BYTES, FileHeader, FileKind, FrameHeader,
};
use crate::storage::error::{DamageKind, StorageError};
use crate::storage::fs::handle::FileHandle;

const READ_AHEAD_BYTES: u64 = 64 << 10;
/// This many consecutive filler bytes are taken to be filler rather than data.
const FILLER_PATTERN: [u8; 16] = [FILLER; 16];

pub(in crate::storage) enum ReadOutcome<'a> {
    /// A valid frame and its payload.
    Frame(FrameHeader, &'a [u8]),
    EndOfFile,
    /// The file ends, or its trailing filler begins, inside a frame.
    Truncated,
    /// The header fails its checksum. The reader has advanced to the next valid header, if there is one.
    InvalidHeader,
    /// The payload fails its checksum.
    InvalidPayload(FrameHeader),
}

impl ReadOutcome<'_> {
    /// The damage to report if the caller expected a different frame here.
    pub fn to_damage_kind(&self) -> DamageKind {
        match self {
            Self::Frame(..) => DamageKind::FrameOutOfSequence,
            Self::EndOfFile | Self::Truncated => DamageKind::Truncated,
            Self::InvalidHeader => DamageKind::InvalidFrameHeader,
            Self::InvalidPayload(_) => DamageKind::InvalidFramePayload,
        }
    }
}

pub(in crate::storage) struct FrameReader {
    pub file: FileHandle,
    pub file_size: u64,
    /// The offset of the next frame.
    pub offset: u64,
    /// `file_size` without trailing filler. A frame can extend past this if its own last bytes equal [`FILLER`].
    data_size: u64,
    /// Never shrinks, so that its bytes are zeroed only once.
    buffer: Vec<u8>,
    /// The range of the file that is at the start of `buffer`.
    buffered_range: Range<u64>,
}

impl FrameReader {
    pub fn new(file: FileHandle) -> Result<Self, StorageError> {
        let file_size = file.size()?;
        let offset = FILE_HEADER_BYTES.min(file_size);
        let mut reader =
            Self { file, file_size, offset, data_size: file_size, buffer: Vec::new(), buffered_range: 0..0 };
        reader.data_size = reader.find_trailing_filler()?;
        Ok(reader)
    }

    /// Returns `None` if the header is damaged, and an error if it has a newer format version.
    pub fn read_file_header(&mut self, kind: FileKind) -> Result<Option<FileHeader>, StorageError> {
        match self.read_bytes(0, FILE_HEADER_BYTES)?.and_then(|bytes| FileHeader::decode(bytes, kind)) {
            Some(FileHeader { version, .. }) if version > FORMAT_VERSION => {
                Err(StorageError::UnsupportedVersion { path: self.file.path().into(), version })
            }
            header => Ok(header),
        }
    }

    pub fn read_frame(&mut self, directory_id: u64) -> Result<ReadOutcome<'_>, StorageError> {
        let header_offset = self.offset;
        let data_size = self.data_size;
        self.offset = self.file_size;
        if header_offset >= data_size {
            return Ok(ReadOutcome::EndOfFile);
        }
        let payload_offset = header_offset + FRAME_HEADER_BYTES;
        let header_bytes = self.read_bytes(header_offset, FRAME_HEADER_BYTES)?;
        let Some(header) = header_bytes.and_then(|bytes| FrameHeader::decode(bytes, directory_id)) else {
            self.offset = self.find_valid_header(header_offset + 1, directory_id)?;
            return Ok(if payload_offset > data_size {
                ReadOutcome::Truncated
            } else {
                ReadOutcome::InvalidHeader
            });
        };
        let end_offset = payload_offset + header.payload_bytes;
        self.offset = end_offset.min(self.file_size);
        Ok(match self.read_bytes(payload_offset, header.payload_bytes)? {
            Some(payload) if header.matches_payload(payload) => ReadOutcome::Frame(header, payload),
            _ if end_offset > data_size => ReadOutcome::Truncated,
            _ => ReadOutcome::InvalidPayload(header),
        })
    }

    /// Whether [`FILLER_PATTERN`] occurs between `offset` and the next valid frame header.
    pub fn has_filler_before_next_header(
        &mut self,
        offset: u64,
        directory_id: u64,
    ) -> Result<bool, StorageError> {
        // Trailing filler is excluded, because it follows a last frame whether or not that frame is damaged.
        let end_offset = self.find_valid_header(offset + 1, directory_id)?.min(self.data_size).max(offset);
        let bytes = self.read_bytes(offset, end_offset - offset)?;
        Ok(bytes.is_some_and(|bytes| memchr::memmem::find(bytes, &FILLER_PATTERN).is_some()))
    }

    /// Returns the offset after the last byte that is not filler.
    fn find_trailing_filler(&mut self) -> Result<u64, StorageError> {
        let mut end_offset = self.file_size;
        loop {
            let start_offset = end_offset.saturating_sub(READ_AHEAD_BYTES);
            let bytes = self.read_bytes(start_offset, end_offset - start_offset)?.unwrap_or_default();
            match bytes.iter().rposition(|&byte| byte != FILLER) {
                Some(index) => return Ok(start_offset + index as u64 + 1),
                None if start_offset == 0 => return Ok(0),
                None => end_offset = start_offset,
            }
        }
    }

    /// Returns the offset of the first valid frame header at or after `offset`, or else the file size.
    fn find_valid_header(&mut self, mut offset: u64, directory_id: u64) -> Result<u64, StorageError> {
        while let Some(bytes) = self.read_bytes(offset, FRAME_HEADER_BYTES)? {
            if FrameHeader::decode(bytes, directory_id).is_some() {
                return Ok(offset);
            }
            offset += 1;
        }
        Ok(self.file_size)
    }

    /// Returns `None` if the file is too short, so that a length from a damaged file is never allocated.
    fn read_bytes(&mut self, offset: u64, len: u64) -> Result<Option<&[u8]>, StorageError> {
        if offset + len > self.file_size {
            return Ok(None);
        }
        if offset < self.buffered_range.start || offset + len > self.buffered_range.end {
            self.refill_buffer(offset, len)?;
        }
        let start_index = (offset - self.buffered_range.start) as usize;
        Ok(Some(&self.buffer[start_index..start_index + len as usize]))
    }

    /// Buffers at least `len` bytes from `offset` on, without reading any buffered byte again.
    fn refill_buffer(&mut self, offset: u64, len: u64) -> Result<(), StorageError> {
        let Range { start, end } = self.buffered_range;
        let mut reused_bytes = 0;
        if self.buffered_range.contains(&offset) {
            reused_bytes = (end - offset) as usize;
            self.buffer.copy_within((offset - start) as usize..(end - start) as usize, 0);
        }
        let buffered_bytes =
            (len + FRAME_HEADER_BYTES).max(READ_AHEAD_BYTES).min(self.file_size - offset) as usize;
        self.buffer.resize(self.buffer.len().max(buffered_bytes), 0);
        self.buffered_range = 0..0;
        self.file.read_at(offset + reused_bytes as u64, &mut self.buffer[reused_bytes..buffered_bytes])?;
        self.buffered_range = offset..offset + buffered_bytes as u64;
        Ok(())
    }
}
