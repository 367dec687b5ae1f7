//! Writes the journal's changes to the current segment, syncs it, and decides which writes may be acknowledged.
//!
//! A change is first *written* (in the page cache) and then *synced* (on the disk). It is *committed*, and may be
//! acknowledged, once it is written or synced, as the [`Durability`] requires.
//!
//! Lock order: `sync_lock`, then `writer`, then the journal's lock or the fault's.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::Poll;
use std::time::{Duration, Instant};

use crossbeam_utils::atomic::AtomicCell;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use super::fault::{FaultKind, FaultState};
use crate::keyspace::{Keyspace, StreamEnd, Subscription};
use crate::storage::durability::Durability;
use crate::storage::error::{LogFault, StorageError};
use crate::storage::format::header::FrameKind;
use crate::storage::format::writer::FrameWriter;
use crate::storage::fs::handle::FileHandle;
use crate::storage::notifier::Notifier;

/// With `appendfsync everysec`, no write is acknowledged while an earlier one has been unsynced for this long.
const MAX_UNSYNCED_AGE: Duration = Duration::from_secs(2);
/// How long an event loop waits for the writer lock before it leaves the write to the log thread.
const WRITER_LOCK_TIMEOUT: Duration = Duration::from_micros(200);
/// The buffer of pending changes shrinks to this capacity after each frame.
const MAX_RETAINED_BUFFER_BYTES: usize = 4 << 20;

pub(crate) struct Log {
    keyspace: Arc<Keyspace>,
    /// Changes only under the writer lock, and never to or from [`Durability::SnapshotsOnly`].
    durability: AtomicCell<Durability>,
    writer: Mutex<WriterState>,
    /// Held during a sync. A sync that follows a failed one can report success for lost data, so it must not finish
    /// before that failure is recorded.
    sync_lock: Mutex<()>,
    synced_position: AtomicU64,
    committed_position: AtomicU64,
    /// Milliseconds after `opened_at` from which an unsynced write may be older than [`MAX_UNSYNCED_AGE`].
    sync_deadline_ms: AtomicU64,
    opened_at: Instant,
    fault: FaultState,
    /// Wakes the log thread.
    pub(in crate::storage) notifier: Notifier,
    progress_sender: watch::Sender<()>,
}

struct WriterState {
    /// Appends to the current segment.
    frame_writer: FrameWriter,
    segment: u64,
    /// The position after the last frame that was written.
    written_position: u64,
    /// The payload of the next frame, taken from the journal. It stays here while the disk is full.
    pending_changes: Vec<u8>,
    /// The synced position for the header of the next frame, once that is fixed. A retry must write the same header,
    /// because part of a new header over an old one would look like damage.
    pending_synced_position: Option<u64>,
    /// The synced position in the header of the last frame that was written.
    recorded_synced_position: u64,
    has_unsynced_frames: bool,
    /// Earlier segments that may contain unsynced frames.
    rotated_segments: Vec<FileHandle>,
}

impl Log {
    /// `frame_writer` appends to `segment`, which ends at `position`. The log must be synced up to there.
    pub(in crate::storage) fn new(
        keyspace: Arc<Keyspace>,
        durability: Durability,
        frame_writer: FrameWriter,
        segment: u64,
        position: u64,
    ) -> Self {
        keyspace.journal.start(position, durability.has_log());
        Self {
            keyspace,
            durability: AtomicCell::new(durability),
            writer: Mutex::new(WriterState {
                frame_writer,
                segment,
                written_position: position,
                pending_changes: Vec::new(),
                pending_synced_position: None,
                recorded_synced_position: 0,
                has_unsynced_frames: false,
                rotated_segments: Vec::new(),
            }),
            sync_lock: Mutex::new(()),
            synced_position: AtomicU64::new(position),
            committed_position: AtomicU64::new(if durability.has_log() { position } else { u64::MAX }),
            sync_deadline_ms: AtomicU64::new(MAX_UNSYNCED_AGE.as_millis() as u64),
            opened_at: Instant::now(),
            fault: FaultState::default(),
            notifier: Notifier::default(),
            progress_sender: watch::Sender::new(()),
        }
    }

    #[inline]
    pub fn durability(&self) -> Durability {
        self.durability.load()
    }

    /// Commits waiting and later writes as `durability` requires. After an error the mode is unchanged.
    pub(in crate::storage) fn set_durability(&self, durability: Durability) -> Result<(), StorageError> {
        let _sync_guard = self.sync_lock.lock();
        let mut writer = self.writer.lock();
        // The other modes acknowledge a frame before its sync, so none of their frames may lie over filler.
        if self.durability() == Durability::Synced && self.fault().is_none() {
            let result = writer.frame_writer.truncate_filler().and_then(|()| {
                writer
                    .rotated_segments
                    .iter()
                    .chain([&writer.frame_writer.file])
                    .try_for_each(FileHandle::sync)
            });
            if let Err(error) = result {
                self.set_fault(FaultKind::UnreliableSegment { segment: writer.segment }, error);
            }
        }
        if let Some(fault) = self.fault() {
            return Err(StorageError::LogFailed(fault));
        }
        self.durability.store(durability);
        // A write that is waiting for a sync may need none in the new mode, in which case none would follow.
        self.advance_committed_position(&writer);
        self.notify_progress();
        Ok(())
    }

    /// Makes the log thread commit the journal's changes.
    pub fn request_flush(&self) {
        self.notifier.notify();
    }

    /// Starts to commit the journal's changes. If that needs no sync, the calling thread writes them. Otherwise, or if
    /// the writer lock is busy, the log thread does.
    pub fn write_or_request_flush(&self) {
        if self.durability() != Durability::Synced
            && let Some(mut writer) = self.writer.try_lock_for(WRITER_LOCK_TIMEOUT)
        {
            self.write_changes_locked(&mut writer);
        } else {
            self.request_flush();
        }
    }

    /// Whether writes up to `position` may be acknowledged. This registers no waker.
    #[inline]
    pub fn poll_commit(&self, position: u64) -> Poll<Result<(), LogFault>> {
        if self.committed_position() >= position {
            return Poll::Ready(Ok(()));
        }
        self.fault().map_or(Poll::Pending, |fault| Poll::Ready(Err(fault)))
    }

    /// Writes up to this position may be acknowledged.
    #[inline]
    pub fn committed_position(&self) -> u64 {
        self.committed_position.load(Acquire)
    }

    /// The error for which writes are rejected, if they are.
    #[inline]
    pub fn fault(&self) -> Option<LogFault> {
        self.fault.get()
    }

    /// Completes once the log has a [fault](Self::fault).
    pub async fn wait_for_fault(&self) {
        let mut progress = self.subscribe_to_progress();
        while self.fault().is_none() {
            // The sender lives in `self`, so the channel cannot close.
            let _ = progress.changed().await;
        }
    }

    /// The receiver is notified whenever the result of [`poll_commit`](Self::poll_commit) may have changed, except
    /// after a successful write inside [`write_or_request_flush`](Self::write_or_request_flush).
    pub fn subscribe_to_progress(&self) -> watch::Receiver<()> {
        self.progress_sender.subscribe()
    }

    /// Writes the journal's changes without syncing them. An error becomes the log's [fault](Self::fault).
    pub(in crate::storage) fn write_changes(&self) {
        self.write_changes_locked(&mut self.writer.lock());
        self.notify_progress();
    }

    /// Writes the journal's changes, and syncs all frames. Fails if the log has a fault afterwards.
    pub(in crate::storage) fn write_and_sync(&self) -> Result<(), StorageError> {
        let _sync_guard = self.sync_lock.lock();
        let mut writer = self.writer.lock();
        self.write_changes_locked(&mut writer);
        let sync_start = self.opened_at.elapsed();
        let target_position = writer.written_position;
        let has_unsynced_frames = mem::take(&mut writer.has_unsynced_frames);
        let mut segments = mem::take(&mut writer.rotated_segments);
        segments.push(writer.frame_writer.file.clone());
        MutexGuard::unlock_fair(writer);

        if !self.requires_snapshot() {
            let result =
                if has_unsynced_frames { segments.iter().try_for_each(FileHandle::sync) } else { Ok(()) };
            let writer = self.writer.lock();
            match result {
                Ok(()) => {
                    self.sync_deadline_ms.store((sync_start + MAX_UNSYNCED_AGE).as_millis() as u64, Relaxed);
                    self.synced_position.fetch_max(target_position, Relaxed);
                    self.advance_committed_position(&writer);
                }
                Err(error) => self.set_fault(FaultKind::UnreliableSegment { segment: writer.segment }, error),
            }
        }
        self.notify_progress();
        self.fault().map_or(Ok(()), |fault| Err(StorageError::LogFailed(fault)))
    }

    /// Writes an empty frame if the last frames are synced and no frame header records that. Without it, recovery
    /// would treat damage in those frames as a torn tail, however long the log had been idle.
    pub(in crate::storage) fn write_sync_marker(&self) {
        let mut writer = self.writer.lock();
        let synced_position = self.synced_position.load(Relaxed);
        if synced_position == writer.written_position
            && synced_position > writer.recorded_synced_position
            && self.fault().is_none()
        {
            writer.pending_synced_position = Some(synced_position);
            self.write_changes_locked(&mut writer);
        }
    }

    /// Whether the log has a fault that only a snapshot can clear.
    pub(in crate::storage) fn requires_snapshot(&self) -> bool {
        self.fault.has_unreliable_segment()
    }

    pub(in crate::storage) fn truncate_filler(&self) -> Result<(), StorageError> {
        self.writer.lock().frame_writer.truncate_filler()
    }

    pub(in crate::storage) fn current_segment(&self) -> u64 {
        self.writer.lock().segment
    }

    /// Ends a snapshot's `subscription` and the current segment at the same position, and continues the log in
    /// `next_segment`, to which `next_writer` appends.
    pub(in crate::storage) fn rotate_segment(
        &self,
        next_writer: FrameWriter,
        next_segment: u64,
        subscription: Subscription,
    ) -> StreamEnd {
        let mut writer = self.writer.lock();
        let stream_end = subscription.finish(Some(&mut writer.pending_changes));
        if !self.requires_snapshot()
            && let Err(error) = self.write_pending_frame(&mut writer)
        {
            self.set_fault(FaultKind::UnreliableSegment { segment: writer.segment }, error);
        }
        // Changes that could not be written are in the snapshot, and the fault remains until the snapshot is durable.
        writer.pending_changes.clear();
        writer.pending_synced_position = None;
        writer.written_position = stream_end.position;
        writer.segment = next_segment;
        let previous_writer = mem::replace(&mut writer.frame_writer, next_writer);
        if self.durability().has_log() {
            writer.rotated_segments.push(previous_writer.file);
        }
        stream_end
    }

    /// Records that a durable snapshot contains all changes up to `position`, where `first_segment` begins.
    pub(in crate::storage) fn record_durable_snapshot(&self, first_segment: u64, position: u64) {
        let _sync_guard = self.sync_lock.lock();
        let mut writer = self.writer.lock();
        let obsolete_segments = mem::take(&mut writer.rotated_segments);
        self.synced_position.fetch_max(position, Relaxed);
        self.committed_position.fetch_max(position, Release);
        self.fault.clear_if(
            |kind| matches!(kind, FaultKind::UnreliableSegment { segment } if segment < first_segment),
        );
        // Closing a removed file frees its blocks, which is too slow to do under the writer lock.
        drop(writer);
        drop(obsolete_segments);
        self.notify_progress();
    }

    fn write_changes_locked(&self, writer: &mut WriterState) {
        if self.requires_snapshot() {
            return;
        }
        match self.try_write_changes(writer) {
            Ok(()) => self.fault.clear_if(|kind| kind == FaultKind::DiskFull),
            Err(error) if error.is_disk_full() => self.set_fault(FaultKind::DiskFull, error),
            Err(error) => self.set_fault(FaultKind::UnreliableSegment { segment: writer.segment }, error),
        }
    }

    fn try_write_changes(&self, writer: &mut WriterState) -> Result<(), StorageError> {
        // A frame that failed on a full disk is first written again unchanged, over any part of it that was stored.
        self.write_pending_frame(writer)?;
        self.keyspace.journal.swap_log_buffer(&mut writer.pending_changes);
        self.write_pending_frame(writer)
    }

    fn write_pending_frame(&self, writer: &mut WriterState) -> Result<(), StorageError> {
        if writer.pending_changes.is_empty() && writer.pending_synced_position.is_none() {
            return Ok(());
        }
        let synced_position =
            *writer.pending_synced_position.get_or_insert(self.synced_position.load(Relaxed));
        // The other modes acknowledge frames before the sync. If a failed sync lost such a frame, the filler under it
        // would read as the end of the log.
        if self.durability() == Durability::Synced {
            writer.frame_writer.preallocate(writer.pending_changes.len())?;
        }
        let position = writer.written_position;
        writer.frame_writer.append_frame(
            FrameKind::Live,
            position,
            synced_position,
            &writer.pending_changes,
        )?;

        writer.pending_synced_position = None;
        writer.recorded_synced_position = synced_position;
        writer.has_unsynced_frames = true;
        writer.written_position += writer.pending_changes.len() as u64;
        writer.pending_changes.clear();
        writer.pending_changes.shrink_to(MAX_RETAINED_BUFFER_BYTES);
        self.advance_committed_position(writer);
        Ok(())
    }

    fn advance_committed_position(&self, writer: &WriterState) {
        let can_commit_unsynced = match self.durability() {
            Durability::SnapshotsOnly | Durability::Written => true,
            Durability::EverySecond => {
                (self.opened_at.elapsed().as_millis() as u64) < self.sync_deadline_ms.load(Relaxed)
            }
            Durability::Synced => false,
        };
        // While a snapshot is required, `written_position` can include changes that `rotate_segment` discarded.
        let position = if can_commit_unsynced && !self.requires_snapshot() {
            writer.written_position
        } else {
            self.synced_position.load(Relaxed)
        };
        self.committed_position.fetch_max(position, Release);
    }

    /// The caller must hold the writer lock.
    fn set_fault(&self, kind: FaultKind, error: StorageError) {
        self.fault.set(kind, error);
        self.notify_progress();
    }

    fn notify_progress(&self) {
        self.progress_sender.send_replace(());
    }
}
