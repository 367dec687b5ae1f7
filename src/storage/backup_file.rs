//! The files of `sepal backup`, which have the header and the frames of a snapshot.
//!
//! The header has the backup's id and the file's index, so a file from another backup or under another name is
//! rejected. Unlike recovery, a reader stops at the first flaw.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use super::error::{Damage, DamageKind, IoOperation, StorageError};
use super::format::header::{
    FILE_HEADER_BYTES, FORMAT_VERSION, FRAME_HEADER_BYTES, FileHeader, FileKind, FrameKind,
};
use super::format::reader::{FrameReader, ReadOutcome};
use super::format::writer::FrameWriter;
use super::fs::handle::FileHandle;
use crate::record::StreamPart;

#[derive(Debug, thiserror::Error)]
pub(crate) enum BackupFileError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Damaged(#[from] Damage),
}

/// The position of a file in a backup.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct BackupFileId {
    pub backup_id: u64,
    pub file_index: u64,
}

pub(crate) struct BackupFileWriter {
    writer: FrameWriter,
    position: u64,
}

impl BackupFileWriter {
    /// Truncates the file if it exists. Only its owner can read a new file.
    pub fn create(path: &Path, id: BackupFileId) -> Result<Self, StorageError> {
        let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path);
        let file = FileHandle::new(
            Arc::new(file.map_err(|cause| IoOperation::Create.into_error(path, cause))?),
            path,
        );
        let header = FileHeader {
            kind: FileKind::Backup,
            version: FORMAT_VERSION,
            directory_id: id.backup_id,
            segment: id.file_index,
        };
        file.write_at(0, &header.encode(), &[])?;
        Ok(Self { writer: FrameWriter::new(file, FILE_HEADER_BYTES, id.backup_id), position: 0 })
    }

    pub fn append_part(&mut self, part: StreamPart, changes: &[u8]) -> Result<(), StorageError> {
        let kind = if part == StreamPart::Image { FrameKind::Image } else { FrameKind::Live };
        self.writer.append_frame(kind, self.position, 0, changes)?;
        self.position += changes.len() as u64;
        Ok(())
    }

    /// Appends the end frame, syncs the file, and returns its size.
    pub fn finish(mut self, end_payload: &[u8]) -> Result<u64, StorageError> {
        self.writer.append_frame(FrameKind::End, self.position, 0, end_payload)?;
        self.writer.file.sync()?;
        Ok(self.writer.offset())
    }
}

pub(crate) enum BackupFrame<'a> {
    Changes(StreamPart, &'a [u8]),
    /// The file's last frame.
    End(&'a [u8]),
}

pub(crate) struct BackupFileReader {
    reader: FrameReader,
    pub id: BackupFileId,
    position: u64,
}

impl BackupFileReader {
    pub fn open(path: &Path) -> Result<Self, BackupFileError> {
        let file = File::open(path).map_err(|cause| IoOperation::Open.into_error(path, cause))?;
        let mut reader = FrameReader::new(FileHandle::new(Arc::new(file), path))?;
        let invalid_header = || Damage { path: path.into(), offset: 0, kind: DamageKind::InvalidFileHeader };
        let header = reader.read_file_header(FileKind::Backup)?.ok_or_else(invalid_header)?;
        let id = BackupFileId { backup_id: header.directory_id, file_index: header.segment };
        Ok(Self { reader, id, position: 0 })
    }

    /// The file offset of the next frame.
    pub fn offset(&self) -> u64 {
        self.reader.offset
    }

    pub fn read_frame(&mut self) -> Result<BackupFrame<'_>, BackupFileError> {
        let FrameReader { offset, file_size, .. } = self.reader;
        let file = self.reader.file.clone();
        let report_damage = |kind| Err(Damage { path: file.path().into(), offset, kind }.into());
        match self.reader.read_frame(self.id.backup_id)? {
            ReadOutcome::Frame(header, payload) if header.position == self.position => {
                self.position = header.end_position();
                let is_last_frame = offset + FRAME_HEADER_BYTES + header.payload_bytes == file_size;
                match header.kind {
                    FrameKind::Live => Ok(BackupFrame::Changes(StreamPart::Live, payload)),
                    FrameKind::Image => Ok(BackupFrame::Changes(StreamPart::Image, payload)),
                    FrameKind::End if is_last_frame => Ok(BackupFrame::End(payload)),
                    FrameKind::End => report_damage(DamageKind::InvalidEndFrame),
                }
            }
            outcome => report_damage(outcome.to_damage_kind()),
        }
    }
}
