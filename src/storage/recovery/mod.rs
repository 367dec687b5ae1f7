//! Loads a data directory into a keyspace: the manifest, then the snapshot, then the log.
//!
//! A starting server and `sepal verify` run the same code. The server stops at the first damage, whereas `verify`
//! records it in a [`DamageTracker`] and continues. Loading changes no file. Only [`log_tail`] does, and a server
//! calls it after the entire directory has been loaded.

mod context;
pub(super) mod damage_tracker;
pub(super) mod log;
pub(super) mod log_tail;
pub(super) mod progress;
mod snapshot;

use std::sync::Arc;

use super::data_files::DataFiles;
use super::error::{DamageKind, StorageError};
use super::format::file_names::{MANIFEST_FILE, format_segment_name};
use super::format::header::FILE_HEADER_BYTES;
use super::format::reader::ReadOutcome;
use super::fs::disk::{Disk, OpenMode};
use super::manifest::{Manifest, RunState};
use crate::keyspace::Keyspace;
use context::{OpenedFile, RecoveryContext};
use damage_tracker::{DamageTracker, LossScope};
use log::{ReplayedLog, replay_log};
use progress::RecoveryProgress;
use snapshot::load_snapshot;

/// The state of a loaded directory, apart from its filters.
pub(super) struct RecoveredDirectory {
    pub files: DataFiles,
    pub manifest: Manifest,
    /// The first segment after the snapshot.
    pub first_segment: u64,
    /// The position at which the snapshot ends.
    pub snapshot_position: u64,
    pub replayed_log: ReplayedLog,
}

/// Returns `None` if the directory has no data files. Without a `damage_tracker`, any damage is an error.
pub(super) fn load_directory(
    disk: Arc<dyn Disk>,
    keyspace: &Keyspace,
    progress: &RecoveryProgress,
    damage_tracker: Option<&mut DamageTracker>,
) -> Result<Option<RecoveredDirectory>, StorageError> {
    let Some(mut context) = RecoveryContext::open(disk, keyspace, progress, damage_tracker)? else {
        return Ok(None);
    };
    let stored_manifest = read_manifest(&mut context)?;
    let snapshot = load_snapshot(&mut context)?;
    keyspace.journal.reset_replay_cell_bytes();
    if let Some(position) = snapshot.end_position {
        context.record_position(position);
    }

    let first_segment = snapshot.next_segment.or_else(|| context.iter_segments().min()).unwrap_or(1);
    let manifest = resolve_manifest(&mut context, stored_manifest, first_segment)?;
    let last_listed_segment = stored_manifest.map_or(0, |manifest| manifest.last_segment);
    let last_segment = manifest.last_segment.max(check_unlisted_segments(&mut context, last_listed_segment)?);
    let replayed_log =
        replay_log(&mut context, first_segment..=last_segment, snapshot.end_position, manifest)?;
    let snapshot_position = snapshot.end_position.unwrap_or(0);
    Ok(Some(RecoveredDirectory {
        files: context.files,
        manifest,
        first_segment,
        snapshot_position,
        replayed_log,
    }))
}

/// Returns `None` if the manifest is missing or damaged.
fn read_manifest(context: &mut RecoveryContext) -> Result<Option<Manifest>, StorageError> {
    if !context.has_file(MANIFEST_FILE) {
        return Ok(None);
    }
    let Some(OpenedFile { mut reader, header_segment: Some(last_segment) }) =
        context.open_file(MANIFEST_FILE)?
    else {
        return Ok(None);
    };
    let identities = [context.files.disk.identity(), reader.file.identity()?];
    if let ReadOutcome::Frame(_, payload) = reader.read_frame(context.files.directory_id)?
        && let Some(manifest) = Manifest::decode(last_segment, payload, identities)
    {
        return Ok(Some(manifest));
    }
    context.report_damage(
        MANIFEST_FILE,
        FILE_HEADER_BYTES,
        DamageKind::InvalidManifest,
        LossScope::NoChanges,
    )?;
    Ok(None)
}

/// Returns `stored_manifest` if it is usable. Otherwise the log consists of the segments that exist, and beside a
/// restored snapshot there are none.
fn resolve_manifest(
    context: &mut RecoveryContext,
    stored_manifest: Option<Manifest>,
    first_segment: u64,
) -> Result<Manifest, StorageError> {
    if let Some(manifest) = stored_manifest {
        if manifest.last_segment >= first_segment {
            return Ok(manifest);
        }
        context.report_damage(MANIFEST_FILE, 0, DamageKind::OutdatedManifest, LossScope::AnyChanges)?;
    }
    let last_segment = context.iter_segments().max().unwrap_or(0).max(first_segment.saturating_sub(1));
    Ok(Manifest::new(last_segment, RunState::Restored))
}

/// A crash can leave an empty segment after `last_listed_segment`, but frames in such a segment prove that the manifest
/// is missing or outdated. Reports each of those segments, and returns the highest, or 0 if there is none.
fn check_unlisted_segments(
    context: &mut RecoveryContext,
    last_listed_segment: u64,
) -> Result<u64, StorageError> {
    let unlisted_segments: Vec<_> =
        context.iter_segments().filter(|&segment| segment > last_listed_segment).collect();
    let mut last_nonempty_segment = 0;
    for segment in unlisted_segments {
        let segment_name = format_segment_name(segment);
        if context.files.open_file(&segment_name, OpenMode::ReadOnly)?.size()? > FILE_HEADER_BYTES {
            let kind = DamageKind::UnlistedSegment { segment_name };
            context.report_damage(MANIFEST_FILE, 0, kind, LossScope::NoChanges)?;
            last_nonempty_segment = last_nonempty_segment.max(segment);
        }
    }
    Ok(last_nonempty_segment)
}
