//! The state and the steps that loading the manifest, the snapshot and the log have in common.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::damage_tracker::{DamageTracker, LossScope};
use super::progress::RecoveryProgress;
use crate::filter;
use crate::keyspace::{Keyspace, Replayer};
use crate::record::StreamPart;
use crate::storage::data_files::DataFiles;
use crate::storage::error::{Damage, DamageKind, StorageError};
use crate::storage::format::file_names::{get_file_kind, is_data_file, parse_segment_number};
use crate::storage::format::header::{FILE_HEADER_BYTES, FileKind};
use crate::storage::format::reader::FrameReader;
use crate::storage::fs::disk::Disk;

pub(super) struct RecoveryContext<'a> {
    pub files: DataFiles,
    /// The names of the data files, sorted.
    file_names: Vec<String>,
    keyspace: &'a Keyspace,
    progress: &'a RecoveryProgress,
    damage_tracker: Option<&'a mut DamageTracker>,
    replayer: Replayer<'a>,
}

pub(super) struct OpenedFile {
    pub reader: FrameReader,
    /// The segment number in the file header, or `None` if the header is damaged.
    pub header_segment: Option<u64>,
}

impl<'a> RecoveryContext<'a> {
    /// Reads all file headers, which gives the directory id and the total size, and rejects a newer format before any
    /// frame is read. Returns `None` if the directory has no data files.
    pub fn open(
        disk: Arc<dyn Disk>,
        keyspace: &'a Keyspace,
        progress: &'a RecoveryProgress,
        damage_tracker: Option<&'a mut DamageTracker>,
    ) -> Result<Option<Self>, StorageError> {
        let mut files = DataFiles::new(disk);
        let mut file_names = files.list_names()?;
        file_names.retain(|name| is_data_file(name));
        file_names.sort();
        if file_names.is_empty() {
            return Ok(None);
        }
        // In reverse order the snapshot comes first, so its directory id takes precedence.
        for name in file_names.iter().rev() {
            let mut reader = files.open_reader(name)?;
            progress.total_bytes.fetch_add(reader.file_size, Relaxed);
            if let Some(header) = reader.read_file_header(get_file_kind(name))?
                && files.directory_id == 0
            {
                files.directory_id = header.directory_id;
            }
        }
        Ok(Some(Self {
            files,
            file_names,
            keyspace,
            progress,
            damage_tracker,
            replayer: Replayer::new(keyspace),
        }))
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.file_names.iter().any(|file_name| file_name == name)
    }

    /// The numbers of the segments that exist.
    pub fn iter_segments(&self) -> impl Iterator<Item = u64> {
        self.file_names.iter().filter_map(|name| parse_segment_number(name))
    }

    /// Opens a file that must exist, and reports any damage in its header. Returns `None` if the file is missing.
    pub fn open_file(&mut self, name: &str) -> Result<Option<OpenedFile>, StorageError> {
        if !self.has_file(name) {
            self.report_damage(name, 0, DamageKind::MissingFile, LossScope::AnyChanges)?;
            return Ok(None);
        }
        let file_kind = get_file_kind(name);
        let mut reader = self.files.open_reader(name)?;
        let header = reader.read_file_header(file_kind)?;
        let damage_kind = match header {
            None => DamageKind::InvalidFileHeader,
            Some(header) if header.directory_id != self.files.directory_id => DamageKind::WrongDirectoryId,
            Some(header) if parse_segment_number(name).is_some_and(|segment| segment != header.segment) => {
                DamageKind::WrongSegmentNumber { header_segment: header.segment }
            }
            Some(header) => return Ok(Some(OpenedFile { reader, header_segment: Some(header.segment) })),
        };
        // The frames after a damaged header can be intact, unless the segment was truncated or replaced.
        let has_lost_frames =
            file_kind == FileKind::Segment && (header.is_some() || reader.file_size < FILE_HEADER_BYTES);
        let loss_scope = if has_lost_frames { LossScope::AnyChanges } else { LossScope::NoChanges };
        self.report_damage(name, 0, damage_kind, loss_scope)?;
        Ok(Some(OpenedFile { reader, header_segment: None }))
    }

    /// Applies the changes in a frame's `payload`. Returns the damage that they reveal, which the caller must report.
    pub fn apply_changes(
        &mut self,
        part: StreamPart,
        payload: &[u8],
    ) -> Result<Option<DamageKind>, StorageError> {
        if self.progress.is_cancelled.load(Relaxed) {
            return Err(StorageError::Cancelled);
        }
        self.progress.processed_bytes.fetch_add(payload.len() as u64, Relaxed);
        let mut first_error = None;
        let result = self.replayer.recover(part, payload, |change, result| {
            if let Some(tracker) = &mut self.damage_tracker {
                tracker.track_change(change, part, result.is_ok());
                // A change that fails after others were lost is a consequence of damage that is already reported.
                if tracker.has_lost_changes {
                    return;
                }
            }
            if let Err(error) = result {
                first_error.get_or_insert(error);
            }
        });
        match result {
            Ok(()) => Ok(first_error.map(DamageKind::InapplicableChange)),
            Err(error @ filter::Error::OutOfMemory(_)) => Err(StorageError::OutOfMemory(error)),
            Err(error) => Ok(Some(DamageKind::UndecodableChange(error))),
        }
    }

    /// Tells the damage tracker, if there is one, that the log has been read up to `position`.
    pub fn record_position(&mut self, position: u64) {
        if let Some(tracker) = &mut self.damage_tracker {
            tracker.record_position(position, self.keyspace);
        }
    }

    /// Records the damage in the damage tracker, or returns it as an error if there is no tracker.
    pub fn report_damage(
        &mut self,
        file_name: &str,
        offset: u64,
        kind: DamageKind,
        loss_scope: LossScope,
    ) -> Result<(), StorageError> {
        let damage = Damage { path: self.files.get_path(file_name), offset, kind };
        let Some(tracker) = &mut self.damage_tracker else {
            return Err(StorageError::Damaged { damage, directory: self.files.disk.path().into() });
        };
        tracker.record_damage(damage, loss_scope, self.keyspace);
        Ok(())
    }
}
