//! Writes the snapshot file from a subscription to all keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::keyspace::{KeySelector, Keyspace, OverflowPolicy, StreamEnd, Subscription};
use crate::record::StreamPart;
use crate::storage::data_files::{DataFiles, TempFile};
use crate::storage::error::StorageError;
use crate::storage::format::file_names::SNAPSHOT_FILE;
use crate::storage::format::header::FrameKind;

/// Regular syncs keep the disk's queue short, so that the log's syncs do not wait behind gigabytes of snapshot.
const SYNC_INTERVAL_BYTES: u64 = 16 << 20;

/// Writes a snapshot after which the log continues in `next_segment`, and durably replaces the previous snapshot.
/// `finish_subscription` is called once the image is complete. Returns the position at which the snapshot ends.
pub(in crate::storage) fn write_snapshot(
    files: &DataFiles,
    keyspace: &Arc<Keyspace>,
    next_segment: u64,
    is_cancelled: &AtomicBool,
    finish_subscription: impl FnOnce(Subscription) -> StreamEnd,
) -> Result<u64, StorageError> {
    let temp_file = files.create_temp_file(SNAPSHOT_FILE, next_segment)?;
    let mut snapshot = SnapshotWriter { temp_file, position: 0, synced_position: 0 };
    let mut subscription = Subscription::open(keyspace, KeySelector::All, OverflowPolicy::ThrottleWriters);
    let mut append_part = |part, changes: &[u8]| {
        let kind = if part == StreamPart::Image { FrameKind::Image } else { FrameKind::Live };
        snapshot.append_frame(kind, changes)
    };
    while !subscription.read_next(&mut append_part)? {
        if is_cancelled.load(Relaxed) {
            return Err(StorageError::Cancelled);
        }
    }
    let StreamEnd { live_changes, position } = finish_subscription(subscription);
    snapshot.append_frame(FrameKind::Live, &live_changes)?;
    snapshot.append_frame(FrameKind::End, &position.to_le_bytes())?;
    snapshot.temp_file.persist()?;
    Ok(position)
}

/// Its positions count the payload bytes of the snapshot, and are unrelated to those of the journal.
struct SnapshotWriter<'a> {
    temp_file: TempFile<'a>,
    position: u64,
    synced_position: u64,
}

impl SnapshotWriter<'_> {
    fn append_frame(&mut self, kind: FrameKind, payload: &[u8]) -> Result<(), StorageError> {
        if payload.is_empty() {
            return Ok(());
        }
        self.temp_file.writer.append_frame(kind, self.position, 0, payload)?;
        self.position += payload.len() as u64;
        if self.position - self.synced_position >= SYNC_INTERVAL_BYTES {
            self.temp_file.writer.file.sync()?;
            self.synced_position = self.position;
        }
        Ok(())
    }
}
