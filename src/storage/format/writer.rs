//! Appends frames to a file.

use super::header::{FILLER, FRAME_HEADER_BYTES, FrameHeader, FrameKind};
use crate::storage::error::StorageError;
use crate::storage::fs::handle::FileHandle;

/// A segment is preallocated in steps of about a quarter of its size, within these bounds.
const MIN_PREALLOCATION_BYTES: u64 = 512;
const MAX_PREALLOCATION_BYTES: u64 = 512 << 10;
/// If the mean frame is larger than this, writing filler costs more time than it saves.
const MAX_MEAN_FRAME_BYTES: u64 = 32 << 10;

pub(in crate::storage) struct FrameWriter {
    pub file: FileHandle,
    directory_id: u64,
    /// The offset of the next frame.
    offset: u64,
    /// The offset up to which filler has been written.
    filler_end_offset: u64,
    /// A moving average of the frame sizes that [`preallocate`](Self::preallocate) was called for.
    mean_frame_bytes: u64,
}

impl FrameWriter {
    /// `file_size` is the current size of `file`, which must not end in filler.
    pub fn new(file: FileHandle, file_size: u64, directory_id: u64) -> Self {
        Self { file, directory_id, offset: file_size, filler_end_offset: file_size, mean_frame_bytes: 0 }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// After an error, the next frame is written at the same offset.
    pub fn append_frame(
        &mut self,
        kind: FrameKind,
        position: u64,
        synced_position: u64,
        payload: &[u8],
    ) -> Result<(), StorageError> {
        let header = FrameHeader::new(kind, position, synced_position, payload).encode(self.directory_id);
        self.file.write_at(self.offset, &header, payload)?;
        self.offset += (header.len() + payload.len()) as u64;
        Ok(())
    }

    /// Extends the file with filler if a small frame with `payload_bytes` would otherwise extend it. A frame that
    /// overwrites filler syncs faster, because the file system has no new size or blocks to record.
    pub fn preallocate(&mut self, payload_bytes: usize) -> Result<(), StorageError> {
        let frame_bytes = FRAME_HEADER_BYTES + payload_bytes as u64;
        let frame_end_offset = self.offset + frame_bytes;
        let step_bytes =
            (self.offset / 4).next_power_of_two().clamp(MIN_PREALLOCATION_BYTES, MAX_PREALLOCATION_BYTES);
        self.mean_frame_bytes = (7 * self.mean_frame_bytes + frame_bytes) / 8;
        let are_frames_small = frame_bytes <= step_bytes / 2 && self.mean_frame_bytes <= MAX_MEAN_FRAME_BYTES;
        if frame_end_offset > self.filler_end_offset && are_frames_small {
            let start_offset = self.filler_end_offset.max(self.offset);
            let end_offset = frame_end_offset.next_multiple_of(step_bytes);
            self.file.write_at(start_offset, &[], &vec![FILLER; (end_offset - start_offset) as usize])?;
            self.filler_end_offset = end_offset;
        }
        Ok(())
    }

    /// Does not sync. A crash may restore the filler, which is harmless.
    pub fn truncate_filler(&mut self) -> Result<(), StorageError> {
        if self.filler_end_offset > self.offset {
            self.file.truncate(self.offset)?;
            self.filler_end_offset = self.offset;
        }
        Ok(())
    }
}
