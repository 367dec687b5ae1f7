//! The reasons for which the keyspace rejects a read or a change.

use sepal_filter::internal::GrowthError;

use crate::filter;
use crate::record::KeyRef;

pub(super) const MAX_KEY_BYTES: usize = 64 << 10;
/// The limit on the value of a marker key.
pub(crate) const MAX_MARKER_BYTES: usize = 4 << 10;
/// A rebuild that receives no `BF.REBUILD ADD` for this long is aborted.
pub(super) const REBUILD_IDLE_TIMEOUT_MINUTES: u64 = 10;

/// Clients receive these messages after an error code.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum KeyspaceError {
    #[error("not found")]
    NotFound,
    #[error("filter is still being loaded; send its remaining chunks or delete it")]
    LoadInProgress,
    #[error("Operation against a key holding the wrong kind of value")]
    WrongType,
    #[error("a rebuild of this key is already running")]
    RebuildInProgress,
    #[error(
        "no rebuild has this token; one ends when its key is deleted or replaced, when it is idle for \
         {REBUILD_IDLE_TIMEOUT_MINUTES} minutes, and at a restart"
    )]
    UnknownRebuildToken,
    #[error("the replacement refused an item, so the rebuild cannot go on: {0}")]
    RebuildFailed(Box<Self>),
    #[error("{}", GrowthError::WindowLayerLimit)]
    WindowLayerLimit,
    /// A classic cuckoo filter has `cf-max-expansions` tables. The message is RedisBloom's, and has no error code.
    #[error("Maximum expansions reached")]
    ClassicTableLimit,
    #[error("key is longer than {MAX_KEY_BYTES} bytes")]
    KeyTooLong,
    #[error("the value has {value_bytes} bytes, but a string can have at most {MAX_MARKER_BYTES}")]
    MarkerTooLong { value_bytes: usize },
    #[error("the string needs {required_bytes} bytes, which do not fit under 'maxmemory'")]
    MarkerMemoryLimit { required_bytes: u64 },
    #[error(
        "the filter needs {required_bytes} bytes, but only {free_bytes} are left under 'maxmemory'{}",
        describe_overhead(*.overhead_bytes)
    )]
    MemoryLimit {
        required_bytes: u64,
        free_bytes: u64,
        /// 0 unless the allocation would fit without the overhead.
        overhead_bytes: u64,
    },
    #[error(transparent)]
    Filter(#[from] filter::Error),
}

impl From<GrowthError> for KeyspaceError {
    fn from(error: GrowthError) -> Self {
        match error {
            GrowthError::WindowLayerLimit => Self::WindowLayerLimit,
            GrowthError::Filter(error) => Self::Filter(error),
        }
    }
}

fn describe_overhead(overhead_bytes: u64) -> String {
    if overhead_bytes == 0 {
        return String::new();
    }
    format!(", because the allocator and the connections hold {overhead_bytes} more")
}

pub(crate) fn check_key_length(key: KeyRef) -> Result<(), KeyspaceError> {
    if key.bytes.len() > MAX_KEY_BYTES { Err(KeyspaceError::KeyTooLong) } else { Ok(()) }
}
