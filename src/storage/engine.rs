//! The life cycle of a server's data directory: opening it, taking snapshots, and closing it.
//!
//! A crash may interrupt opening or closing at any step. The manifest's run state therefore changes last, so that until
//! then the next start makes the same decisions.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use parking_lot::Mutex;

use super::data_files::DataFiles;
use super::durability::Durability;
use super::error::{IoOperation, StorageError};
use super::format::file_names::format_segment_name;
use super::fs::disk::Disk;
use super::manifest::{Manifest, RunState};
use super::recovery::log::ReplayedLog;
use super::recovery::log_tail::recover_log_tail;
use super::recovery::progress::RecoveryProgress;
use super::recovery::{RecoveredDirectory, load_directory};
use super::snapshot::tracker::{SnapshotResult, SnapshotTracker};
use super::snapshot::writer::write_snapshot;
use super::wal::log::Log;
use crate::keyspace::{Keyspace, StreamEnd, Subscription};
use crate::record::Change;

/// An open data directory.
pub(crate) struct Storage {
    files: DataFiles,
    pub(super) keyspace: Arc<Keyspace>,
    /// Keeps a snapshot from overlapping with another one, or with recording a clean stop. Locked before `manifest`.
    snapshot_lock: Mutex<()>,
    /// Its holder waits for the disk, but never for a keyspace lock.
    manifest: Mutex<Manifest>,
    pub log: Log,
    pub snapshots: SnapshotTracker,
}

impl Storage {
    /// Loads the directory into `keyspace`, which must be empty. A directory without data files is initialized.
    pub fn open(
        disk: Arc<dyn Disk>,
        keyspace: Arc<Keyspace>,
        durability: Durability,
        progress: &RecoveryProgress,
    ) -> Result<Self, StorageError> {
        let boot_id = disk.boot_id();
        let RecoveredDirectory { files, mut manifest, first_segment, snapshot_position, replayed_log } =
            match load_directory(Arc::clone(&disk), &keyspace, progress, None)? {
                Some(directory) => directory,
                None => initialize_directory(disk, &keyspace)?,
            };
        // The last run may have renamed a new snapshot and crashed before it synced the directory.
        files.sync_directory()?;
        files.remove_obsolete_files(first_segment)?;
        if manifest.run_state == RunState::Restored {
            manifest.last_segment = manifest.last_segment.max(first_segment);
            if !files.list_names()?.contains(&format_segment_name(manifest.last_segment)) {
                files.create_segment(manifest.last_segment)?;
            }
            manifest.persist(&files)?;
        }
        let last_segment = manifest.last_segment;
        let frame_writer = recover_log_tail(&files, first_segment..=last_segment, &replayed_log)?;
        let end_position = replayed_log.end_position;
        let log = Log::new(Arc::clone(&keyspace), durability, frame_writer, last_segment, end_position);

        // A new directory has the run state of a restored one, but has never contained a change that could be lost.
        let is_new = manifest.run_state == RunState::Restored && end_position == 0;
        let new_loss_cause = if is_new { None } else { manifest.detect_possible_loss(boot_id) };
        if let Some(cause) = new_loss_cause {
            keyspace.mark_possible_loss(cause);
            log.write_and_sync()?;
        }
        let manifest =
            Manifest::new(last_segment, RunState::Started { boot_id, durability }).persist(&files)?;
        // A new loss is reported even if there is no filter to mark, because entire filters may be missing.
        if let Some(cause) = new_loss_cause.or(keyspace.possible_loss.active_event().map(|event| event.cause))
        {
            let marked_filters = keyspace.possible_loss.marked_filter_count();
            tracing::warn!(
                %cause,
                marked_filters,
                "filters may lack adds that were acknowledged; refill them from their source"
            );
        }
        let snapshots = SnapshotTracker::new(snapshot_position);
        Ok(Self {
            files,
            keyspace,
            snapshot_lock: Mutex::new(()),
            manifest: Mutex::new(manifest),
            log,
            snapshots,
        })
    }

    /// Changes between two modes that have a log, and syncs all earlier writes. After an error, the log is at least as
    /// durable as before. Calls must not overlap.
    pub fn set_durability(&self, durability: Durability) -> Result<(), StorageError> {
        if let Some(fault) = self.log.fault() {
            return Err(StorageError::LogFailed(fault));
        }
        let old_durability = self.log.durability();
        if durability < old_durability {
            let old_run_state = self.manifest.lock().run_state;
            return self.lower_durability(durability).inspect_err(|_| self.restore_durability(old_run_state));
        }
        self.log.set_durability(durability)?;
        let result = self.log.write_and_sync().and_then(|()| self.record_durability(durability));
        if result.is_err() {
            let _ = self.lower_durability(old_durability);
        }
        result
    }

    /// The manifest must never name a more durable mode than that of an acknowledged write that is not yet synced, or
    /// the next start would miss a possible loss. It therefore changes first here, and last when the mode is raised.
    fn lower_durability(&self, durability: Durability) -> Result<(), StorageError> {
        self.record_durability(durability)?;
        self.log.set_durability(durability)
    }

    /// Reverts the manifest after a failed attempt to lower the mode. The mode comes from `old_run_state` and not from the
    /// log, which can be in a higher mode than its earlier writes after a failed attempt to raise it.
    fn restore_durability(&self, old_run_state: RunState) {
        if let RunState::Started { durability, .. } = old_run_state
            && let Err(error) = self.record_durability(durability)
        {
            tracing::warn!(
                "cannot restore 'appendfsync' in the manifest, so a machine crash may be reported as a possible loss: {error}"
            );
        }
    }

    fn record_durability(&self, durability: Durability) -> Result<(), StorageError> {
        let mut manifest = self.manifest.lock();
        if let RunState::Started { boot_id, .. } = manifest.run_state {
            *manifest = Manifest::new(manifest.last_segment, RunState::Started { boot_id, durability })
                .persist(&self.files)?;
        }
        Ok(())
    }

    /// Takes a snapshot, removes the segments that it makes obsolete, and sends the result to its requesters.
    pub(super) fn take_snapshot(&self) -> SnapshotResult {
        let _snapshot_guard = self.snapshot_lock.lock();
        let result_senders = self.snapshots.record_start();
        let started_at = Instant::now();
        let result = match self.replace_snapshot() {
            Ok(position) => {
                let duration = started_at.elapsed();
                self.snapshots.record_success(position, self.keyspace.journal.replay_cell_bytes(), duration);
                tracing::info!("took a snapshot in {duration:.3?}");
                Ok(())
            }
            Err(error) => {
                let error = Arc::new(error);
                self.snapshots.record_failure(Arc::clone(&error));
                if !matches!(*error, StorageError::Cancelled) {
                    tracing::error!("the snapshot failed: {error}");
                }
                Err(error)
            }
        };
        for sender in result_senders {
            let _ = sender.send(result.clone());
        }
        result
    }

    /// Syncs all changes and records a clean stop. `save` forces or forbids a final snapshot. With `None`, one is taken
    /// only if there is no usable log.
    pub(super) fn close(&self, save: Option<bool>) -> Result<(), StorageError> {
        let end_position = self.keyspace.journal.end_position();
        let is_log_complete = self.log.write_and_sync().is_ok() && self.log.durability().has_log();
        let is_snapshot_current = || self.snapshots.status().position == end_position;
        let needs_snapshot = !is_log_complete && (!is_snapshot_current() || self.log.requires_snapshot());
        if save.unwrap_or(needs_snapshot) {
            self.take_snapshot().map_err(StorageError::SnapshotFailed)?;
        }
        self.log.write_and_sync()?;
        self.log.truncate_filler()?;
        // Without a log, a stop that skips its snapshot loses writes. The run state then stays `Started`, so that the
        // next start reports a possible loss.
        if is_log_complete || is_snapshot_current() {
            let _snapshot_guard = self.snapshot_lock.lock();
            let mut manifest = self.manifest.lock();
            *manifest = Manifest::new(manifest.last_segment, RunState::Stopped { end_position })
                .persist(&self.files)?;
        }
        Ok(())
    }

    /// The directory is valid between any two steps. Returns the position at which the new snapshot ends.
    fn replace_snapshot(&self) -> Result<u64, StorageError> {
        // An attempt that failed before it rotated the log has left an empty segment with this number.
        let next_segment = self.log.current_segment() + 1;
        let next_writer = self.files.create_segment(next_segment)?;
        let mut manifest = self.manifest.lock();
        *manifest = Manifest::new(next_segment, manifest.run_state).persist(&self.files)?;
        drop(manifest);

        let rotate_log = |subscription| self.log.rotate_segment(next_writer, next_segment, subscription);
        let position = write_snapshot(
            &self.files,
            &self.keyspace,
            next_segment,
            &self.snapshots.is_cancelled,
            rotate_log,
        )?;
        self.log.record_durable_snapshot(next_segment, position);
        self.files.remove_obsolete_files(next_segment)?;
        Ok(position)
    }
}

/// Generates the directory id and the keyspace's default seed, unless they are set.
pub(super) fn initialize_ids(files: &mut DataFiles, keyspace: &Keyspace) -> Result<(), StorageError> {
    let generate_nonzero_id = || match getrandom::u64() {
        Ok(value) => Ok(value.max(1)),
        Err(cause) => Err(IoOperation::GenerateId.into_error(files.disk.path(), cause.into())),
    };
    if keyspace.default_seed() == 0 {
        keyspace.apply_global_change(&Change::SetDefaultSeed(generate_nonzero_id()?));
    }
    if files.directory_id == 0 {
        files.directory_id = generate_nonzero_id()?;
    }
    Ok(())
}

/// Writes an empty snapshot, so that from now on a missing snapshot is damage.
fn initialize_directory(
    disk: Arc<dyn Disk>,
    keyspace: &Arc<Keyspace>,
) -> Result<RecoveredDirectory, StorageError> {
    let mut files = DataFiles::new(disk);
    initialize_ids(&mut files, keyspace)?;
    let first_segment = 1;
    let finish_at_zero = |subscription: Subscription| StreamEnd { position: 0, ..subscription.finish(None) };
    write_snapshot(&files, keyspace, first_segment, &AtomicBool::new(false), finish_at_zero)?;
    Ok(RecoveredDirectory {
        files,
        manifest: Manifest::new(0, RunState::Restored),
        first_segment,
        snapshot_position: 0,
        replayed_log: ReplayedLog::default(),
    })
}
