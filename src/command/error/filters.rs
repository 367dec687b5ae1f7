//! The errors of the `BF.*` and `CF.*` commands. A message without an error code is RedisBloom's own text.

use sepal_filter::internal::Family;

use crate::filter;
use crate::keyspace::SubscriberOverflow;

/// An invalid option of a command that creates a filter.
#[derive(Debug, thiserror::Error)]
pub(in crate::command) enum CreationError {
    #[error("ERR no {0}")]
    MissingValue(&'static str),
    /// The form that `BF.RESERVE` uses for a value that cannot be parsed.
    #[error("ERR bad {0}")]
    UnparsableValue(&'static str),
    /// The form that `BF.INSERT` and the cuckoo commands use for an invalid value.
    #[error("Bad {0}")]
    BadValue(&'static str),
    #[error("ERR error rate must be in the range (0.000000, 1.000000)")]
    ErrorRateOutOfRange,
    #[error("ERR {0}")]
    ValueOutOfRange(filter::Error),
    #[error("ERR expire time must be positive")]
    ExpiryNotPositive,
    #[error("ERR invalid expire time")]
    ExpiryOverflow,
    #[error("ERR PLAIN, CLASSIC, COUNTING, DELETABLE and WINDOW exclude each other")]
    ConflictingKinds,
    #[error("Nonscaling filters cannot expand")]
    NonscalingWithExpansion,
    #[error("ERR a CLASSIC filter has a fixed hash and takes no SEED; omit SEED, or specify PLAIN")]
    SeedNotSupported,
    #[error(
        "ERR a CLASSIC cuckoo filter has 8-bit fingerprints and takes no ERROR; omit ERROR, or specify PLAIN"
    )]
    ErrorRateNotSupported,
    #[error("Unknown argument received")]
    UnknownInsertArgument,
    #[error("Capacity must be in the range [{min_expression}, {max}]")]
    CuckooCapacityOutOfRange { min_expression: &'static str, max: u64 },
    #[error("{option}: value must be in the range [{min}, {max}]")]
    CuckooOptionOutOfRange { option: &'static str, min: i64, max: i64 },
    #[error("Couldn't parse {0}")]
    UnparsableCuckooOption(&'static str),
}

/// An error of a command that reads or changes a filter.
#[derive(Debug, thiserror::Error)]
pub(in crate::command) enum FilterCommandError {
    #[error("ERR item exists")]
    KeyExists,
    #[error("Filter is full")]
    CuckooFilterFull,
    #[error("Not found")]
    DeleteFilterNotFound,
    #[error("Cuckoo filter was not found")]
    CompactFilterNotFound,
    #[error("Invalid information value")]
    UnknownInfoField,
    #[error("ERR at most {max_count} filters can be combined at once")]
    TooManySources { max_count: usize },
    #[error("ERR repeated sources are limited to {max_bytes} bytes in total")]
    RepeatedSourcesTooLarge { max_bytes: u64 },
    #[error("ERR cannot generate a random rebuild token: {0}")]
    RebuildToken(getrandom::Error),
}

/// An error of a command that transfers filters, such as `SCANDUMP` or `BF.SYNC`.
#[derive(Debug, thiserror::Error)]
pub(in crate::command) enum TransferError {
    #[error("Invalid position")]
    InvalidCuckooCursor,
    #[error("Second argument must be numeric")]
    ScanCursorNotNumeric,
    #[error("ERR Second argument must be numeric")]
    LoadCursorNotNumeric,
    #[error("{}", get_header_error_prefix(*.0))]
    HeaderTooShort(Family),
    #[error("{prefix}: {1}", prefix = get_header_error_prefix(*.0))]
    InvalidHeader(Family, filter::Error),
    /// The value is the family of the command, not of the dump.
    #[error("{}: the dump is for {}", get_header_error_prefix(*.0), get_other_load_command(*.0))]
    WrongFamily(Family),
    #[error("ERR the filter is not being loaded")]
    NotBeingLoaded,
    #[error("ERR received bad data: {0}")]
    InvalidChunk(filter::Error),
    #[error("OOM the buffer for BF.SYNC does not fit in what is left of 'maxmemory'")]
    SyncOutOfMemory,
    #[error("ERR at most {max_count} connections can use BF.SYNC at a time")]
    TooManySyncs { max_count: usize },
    #[error("ERR this connection has not sent BF.SYNC BEGIN for this key")]
    SyncNotStarted,
    #[error("TRYAGAIN {0}; send BF.SYNC BEGIN again")]
    SyncOverflow(SubscriberOverflow),
    #[error("ERR at most {max_count} backups can run at a time")]
    TooManyBackups { max_count: usize },
    #[error("ERR this connection has not sent BACKUP BEGIN")]
    BackupNotStarted,
    #[error("TRYAGAIN {0}; send BACKUP BEGIN again")]
    BackupOverflow(SubscriberOverflow),
    #[error("TRYAGAIN the shard's epoch or slot map changed during the backup; send BACKUP BEGIN again")]
    BackupOutdated,
}

fn get_header_error_prefix(family: Family) -> &'static str {
    match family {
        Family::Bloom => "ERR received bad data",
        Family::Cuckoo => "Invalid header",
    }
}

fn get_other_load_command(family: Family) -> &'static str {
    match family {
        Family::Bloom => "CF.LOADCHUNK",
        Family::Cuckoo => "BF.LOADCHUNK",
    }
}
