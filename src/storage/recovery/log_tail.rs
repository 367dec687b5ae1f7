//! Prepares a replayed log for appending.

use std::ops::RangeInclusive;

use super::log::{LogOffset, ReplayedLog};
use crate::storage::data_files::DataFiles;
use crate::storage::error::StorageError;
use crate::storage::format::file_names::format_segment_name;
use crate::storage::format::header::FILE_HEADER_BYTES;
use crate::storage::format::writer::FrameWriter;
use crate::storage::fs::disk::OpenMode;
use crate::storage::fs::handle::FileHandle;

const REWRITE_BUFFER_BYTES: u64 = 1 << 20;

/// Truncates a torn tail and all filler, and makes the rest of the log durable. Returns a writer for the last segment.
pub(in crate::storage) fn recover_log_tail(
    files: &DataFiles,
    segments: RangeInclusive<u64>,
    log: &ReplayedLog,
) -> Result<FrameWriter, StorageError> {
    let last_segment = *segments.end();
    // The last segment goes first. If a crash left frames after a truncated segment, they would look like damage.
    for segment in segments.rev() {
        let file = files.open_file(&format_segment_name(segment), OpenMode::ReadWrite)?;
        let file_size = file.size()?;
        let torn_offset = get_offset_in_segment(log.torn_tail_start, segment);
        if let Some(end_offset) = torn_offset.or(log.segment_end_offsets.get(&segment).copied())
            && end_offset < file_size
        {
            if torn_offset.is_some() {
                tracing::warn!("truncating a torn tail at offset {end_offset} of {}", file.path().display());
            }
            file.truncate(end_offset)?;
        }
        if let Some(unsynced_offset) = get_offset_in_segment(log.unsynced_start, segment) {
            rewrite_from(&file, unsynced_offset)?;
        }
        file.sync()?;
    }
    let file = files.open_file(&format_segment_name(last_segment), OpenMode::ReadWrite)?;
    let file_size = file.size()?;
    Ok(FrameWriter::new(file, file_size, files.directory_id))
}

/// The first offset in `segment` that belongs to the part of the log from `start` on, if any does.
fn get_offset_in_segment(start: Option<LogOffset>, segment: u64) -> Option<u64> {
    let start = start.filter(|start| start.segment <= segment)?;
    Some(if start.segment == segment { start.offset } else { FILE_HEADER_BYTES })
}

/// Overwrites `file` from `start_offset` on with its own contents, so that those pages are dirty. If a sync failed in
/// the last run, the kernel still serves them from the page cache but would never try to store them again.
fn rewrite_from(file: &FileHandle, start_offset: u64) -> Result<(), StorageError> {
    let file_size = file.size()?;
    let mut buffer = Vec::new();
    for offset in (start_offset..file_size).step_by(REWRITE_BUFFER_BYTES as usize) {
        buffer.resize(REWRITE_BUFFER_BYTES.min(file_size - offset) as usize, 0);
        file.read_at(offset, &mut buffer)?;
        file.write_at(offset, &[], &buffer)?;
    }
    Ok(())
}
