//! Persists the keyspace in a data directory: one snapshot, a write-ahead log of the changes since that snapshot, and
//! a manifest that names the last log segment. `docs/storage-format.md` specifies the files and the disk model.
//!
//! A write such as `BF.ADD` reaches the disk in these steps:
//!
//! 1. Its transaction appends the encoded change to the keyspace's in-memory journal, and gets a position.
//! 2. The connection calls [`Log::write_or_request_flush`], and holds the reply back.
//! 3. [`Log`] takes the journal's changes and appends them as one frame to the current segment. With
//!    `appendfsync always`, the log thread does this and then syncs the segment.
//! 4. [`Log::committed_position`] passes the write's position, and the connection sends the reply.
//!
//! Every step is a blocking method. [`threads`] runs the steps in the background, and tests call them directly on a
//! simulated disk.

mod backup_file;
mod data_files;
mod durability;
mod engine;
mod error;
mod format;
mod fs;
mod manifest;
mod notifier;
mod recovery;
mod redis_directory;
mod repair;
mod snapshot;
#[cfg(test)]
mod tests;
mod threads;
mod wal;

pub(crate) use backup_file::{BackupFileId, BackupFileReader, BackupFileWriter, BackupFrame};
pub(crate) use durability::Durability;
pub(crate) use engine::Storage;
pub(crate) use error::{LogFault, StorageError};
pub(crate) use fs::directory::Directory;
pub(crate) use recovery::progress::RecoveryProgress;
pub(crate) use redis_directory::reject_redis_directory;
pub(crate) use repair::{VerifyReport, repair_directory, verify_directory};
pub(crate) use snapshot::tracker::SnapshotResult;
pub(crate) use threads::StorageThreads;
pub(crate) use wal::log::Log;
