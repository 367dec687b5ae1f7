//! The errors of a data directory. Their messages are written for operators.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use crate::filter;
use crate::keyspace::{KeyspaceError, SubscriberOverflow};

#[derive(Debug, thiserror::Error)]
pub(crate) enum StorageError {
    #[error("cannot {operation} {}: {cause}", path.display())]
    Io { operation: IoOperation, path: PathBuf, cause: io::Error },
    #[error("{} is in use by another Sepal process; stop that process, or choose another 'dir'", .0.display())]
    Locked(PathBuf),
    #[error(
        "{} has format version {version} at offset 8, which is newer than this program; run a newer Sepal",
        path.display()
    )]
    UnsupportedVersion { path: PathBuf, version: u32 },
    #[error(
        "{damage}. No file has been changed. Restore a backup, or run `sepal verify {} --repair` to keep \
         the undamaged data",
        directory.display()
    )]
    Damaged { damage: Damage, directory: PathBuf },
    #[error("{} holds no Sepal data", .0.display())]
    NoDataFiles(PathBuf),
    #[error(
        "'dir' holds a Redis snapshot and no Sepal data, and the server does not load RDB files. Start Sepal \
         with another 'dir', then run `sepal migrate {}` to copy the filters",
        rdb_path.display()
    )]
    RedisDirectory { rdb_path: PathBuf },
    #[error("cannot load the filters: {0}")]
    OutOfMemory(filter::Error),
    #[error("the server is shutting down")]
    Cancelled,
    #[error("{0}")]
    LogFailed(LogFault),
    /// The error is shared with the snapshot's status and its requesters.
    #[error("{0}")]
    SnapshotFailed(Arc<Self>),
    #[error(transparent)]
    SubscriberOverflow(#[from] SubscriberOverflow),
}

impl StorageError {
    /// Whether the same write may succeed once disk space has been freed.
    pub(super) fn is_disk_full(&self) -> bool {
        matches!(self, Self::Io { cause, .. }
            if matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }
}

/// The operation that failed with a [`StorageError::Io`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IoOperation {
    Create,
    Open,
    Lock,
    List,
    Read,
    Write,
    Truncate,
    Sync,
    Replace,
    Remove,
    GenerateId,
}

impl IoOperation {
    pub(super) fn into_error(self, path: impl Into<PathBuf>, cause: io::Error) -> StorageError {
        StorageError::Io { operation: self, path: path.into(), cause }
    }
}

impl fmt::Display for IoOperation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Create => "create",
            Self::Open => "open",
            Self::Lock => "lock",
            Self::List => "list",
            Self::Read => "read",
            Self::Write => "write",
            Self::Truncate => "truncate",
            Self::Sync => "sync",
            Self::Replace => "replace",
            Self::Remove => "remove",
            Self::GenerateId => "generate a random id for",
        })
    }
}

/// The error that keeps the log from accepting writes.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct LogFault(pub(super) Arc<StorageError>);

/// A difference between a file and what was written to it, which no crash can explain.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{} is damaged at offset {offset}: {kind}", path.display())]
pub(crate) struct Damage {
    pub path: PathBuf,
    pub offset: u64,
    pub kind: DamageKind,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum DamageKind {
    #[error("the file is missing")]
    MissingFile,
    #[error("the file header is invalid")]
    InvalidFileHeader,
    #[error("the file belongs to another data directory")]
    WrongDirectoryId,
    #[error("the file has been renamed: its header has the segment number {header_segment}")]
    WrongSegmentNumber { header_segment: u64 },
    #[error("the file ends too early")]
    Truncated,
    #[error("a frame header fails its checksum")]
    InvalidFrameHeader,
    #[error("a frame payload fails its checksum")]
    InvalidFramePayload,
    #[error("frames are missing or out of order before this offset")]
    FrameOutOfSequence,
    #[error("a log segment contains a frame that is not a live frame")]
    UnexpectedFrameKind,
    #[error("the end frame is malformed or is not at the end of the file")]
    InvalidEndFrame,
    #[error(
        "the log ends at position {actual_position}, but the server stopped at position {expected_position}"
    )]
    WrongEndPosition { expected_position: u64, actual_position: u64 },
    #[error("the manifest's frame fails its checksum or cannot be decoded")]
    InvalidManifest,
    #[error("the manifest is older than the snapshot")]
    OutdatedManifest,
    #[error("the manifest is missing or does not list {segment_name}")]
    UnlistedSegment { segment_name: String },
    #[error("{0}")]
    UndecodableChange(filter::Error),
    #[error("a change cannot be applied to its filter: {0}")]
    InapplicableChange(KeyspaceError),
}
