//! Loads the snapshot. It was synced before it got its name, so any invalid frame in it is damage.

use super::context::{OpenedFile, RecoveryContext};
use super::damage_tracker::LossScope;
use crate::record::StreamPart;
use crate::storage::error::{DamageKind, StorageError};
use crate::storage::format::file_names::SNAPSHOT_FILE;
use crate::storage::format::header::FrameKind;
use crate::storage::format::reader::ReadOutcome;

/// Where the log continues after the snapshot. A field is `None` if damage has made it unreadable.
#[derive(Default)]
pub(super) struct LoadedSnapshot {
    pub next_segment: Option<u64>,
    pub end_position: Option<u64>,
}

pub(super) fn load_snapshot(context: &mut RecoveryContext) -> Result<LoadedSnapshot, StorageError> {
    let Some(OpenedFile { mut reader, header_segment: next_segment }) = context.open_file(SNAPSHOT_FILE)?
    else {
        return Ok(LoadedSnapshot::default());
    };
    // This is `None` after an invalid frame, whose length is unknown.
    let mut expected_position = Some(0);
    loop {
        let offset = reader.offset;
        let outcome = reader.read_frame(context.files.directory_id)?;
        let ReadOutcome::Frame(header, payload) = outcome else {
            context.report_damage(
                SNAPSHOT_FILE,
                offset,
                outcome.to_damage_kind(),
                get_loss_scope(&outcome),
            )?;
            if reader.offset == reader.file_size {
                return Ok(LoadedSnapshot { next_segment, end_position: None });
            }
            expected_position = None;
            continue;
        };
        if expected_position.is_some_and(|position| position != header.position) {
            context.report_damage(
                SNAPSHOT_FILE,
                offset,
                DamageKind::FrameOutOfSequence,
                LossScope::AnyChanges,
            )?;
        }
        expected_position = Some(header.end_position());

        let part = match header.kind {
            FrameKind::Image => StreamPart::Image,
            FrameKind::Live => StreamPart::Live,
            FrameKind::End => {
                let end_position = payload.try_into().ok().map(u64::from_le_bytes);
                if end_position.is_none() || reader.offset != reader.file_size {
                    context.report_damage(
                        SNAPSHOT_FILE,
                        offset,
                        DamageKind::InvalidEndFrame,
                        LossScope::NoChanges,
                    )?;
                }
                return Ok(LoadedSnapshot { next_segment, end_position });
            }
        };
        if let Some(kind) = context.apply_changes(part, payload)? {
            context.report_damage(SNAPSHOT_FILE, offset, kind, LossScope::AnyChanges)?;
        }
    }
}

fn get_loss_scope(invalid_frame: &ReadOutcome) -> LossScope {
    match invalid_frame {
        ReadOutcome::InvalidPayload(header) if header.kind == FrameKind::Image => LossScope::ImagePiece,
        ReadOutcome::InvalidPayload(header) if header.kind == FrameKind::End => LossScope::NoChanges,
        _ => LossScope::AnyChanges,
    }
}
