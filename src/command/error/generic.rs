//! The errors of the commands that do not operate on the contents of a filter.

use crate::config::ConfigError;
use crate::config::Role;
use crate::keyspace::RestoreError;
use crate::state::{MAX_MONITORS, ReconfigurationError};

/// An error of authentication or authorization.
#[derive(Debug, thiserror::Error)]
pub(in crate::command) enum AccessError {
    #[error("NOAUTH Authentication required.")]
    NotAuthenticated,
    #[error("NOAUTH HELLO must be called with the client already authenticated, or with its AUTH option")]
    HelloNotAuthenticated,
    #[error("WRONGPASS invalid username-password pair or user is disabled.")]
    WrongPassword,
    #[error("ERR AUTH <password> called without any password configured for the default user")]
    NoPasswordConfigured,
    #[error(
        "NOPERM User {user_name} has no permissions to run the '{command}' command, which needs the \
         {required_role} role"
    )]
    RoleRequired { user_name: String, command: &'static str, required_role: Role },
    #[error("NOPERM User {user_name} has no permissions to access the '{key}' key")]
    KeyDenied { user_name: String, key: String },
}

/// An error of `HELLO`, `SELECT`, `CLIENT` or `WAIT`.
#[derive(Debug, thiserror::Error)]
pub(in crate::command) enum ConnectionError {
    #[error("NOPROTO unsupported protocol version")]
    UnsupportedProtocol,
    #[error("ERR Protocol version is not an integer or out of range")]
    ProtocolNotAnInteger,
    #[error("ERR Syntax error in HELLO option '{0}'")]
    InvalidHelloOption(String),
    #[error("ERR SELECT is not allowed in cluster mode")]
    SelectInCluster,
    #[error("ERR DB index is out of range")]
    DatabaseOutOfRange,
    #[error("ERR {attribute} cannot contain spaces, newlines or special characters.")]
    InvalidLabel { attribute: String },
    #[error("ERR {attribute} cannot be longer than {max_bytes} bytes.")]
    LabelTooLong { attribute: String, max_bytes: usize },
    #[error("ERR Unrecognized option '{0}'")]
    UnknownClientAttribute(String),
    #[error("ERR No such client")]
    NoSuchClient,
    #[error("ERR WAIT cannot be used with replica instances")]
    WaitOnReplica,
    #[error("ERR timeout is not an integer or out of range")]
    TimeoutNotAnInteger,
    #[error("ERR timeout is negative")]
    NegativeTimeout,
}

/// An error of a command that operates on keys of any type, on marker keys or on databases.
#[derive(Debug, thiserror::Error)]
pub(in crate::command) enum KeyCommandError {
    #[error("ERR no such key")]
    NoSuchKey,
    #[error("ERR source and destination objects are the same")]
    SameSourceAndDestination,
    #[error("ERR MOVE is not allowed in cluster mode")]
    MoveInCluster,
    #[error("ERR SWAPDB is not allowed in cluster mode")]
    SwapInCluster,
    #[error("ERR invalid {ordinal} DB index")]
    InvalidSwapIndex { ordinal: &'static str },
    #[error("ERR increment or decrement would overflow")]
    IncrementOverflow,
    #[error("OOM the values do not fit in 'maxmemory' or 'max-reply-backlog'; use MGET with fewer keys")]
    ValuesTooLarge,
    #[error("ERR invalid cursor")]
    InvalidCursor,
    #[error(
        "OOM the matching keys do not fit in 'maxmemory' or 'max-reply-backlog'; use SCAN with a \
         lower COUNT"
    )]
    ListingTooLarge,
    #[error("ERR Unsupported option {0}")]
    UnknownExpiryCondition(String),
    #[error("ERR NX and XX, GT or LT options at the same time are not compatible")]
    NxWithOtherCondition,
    #[error("ERR GT and LT options at the same time are not compatible")]
    GtWithLt,
    #[error("ERR invalid expire time in '{command}' command")]
    InvalidExpiry { command: String },
}

/// An error of `DUMP` or `RESTORE`.
#[derive(Debug, thiserror::Error)]
pub(in crate::command) enum PayloadCommandError {
    #[error("BUSYKEY Target key name already exists.")]
    KeyExists,
    #[error("ERR Invalid TTL value, must be >= 0")]
    NegativeTtl,
    #[error("ERR Invalid IDLETIME value, must be >= 0")]
    NegativeIdleTime,
    #[error("ERR Invalid FREQ value, must be >= 0 and <= 255")]
    FrequencyOutOfRange,
    #[error(
        "ERR the payload would have about {payload_bytes} bytes, and one request can have at most {max_bytes}; \
         use BF.SCANDUMP or CF.SCANDUMP"
    )]
    PayloadTooLarge { payload_bytes: u64, max_bytes: usize },
    #[error(
        "OOM the payload does not fit in 'maxmemory' or 'max-reply-backlog'; use BF.SCANDUMP or CF.SCANDUMP"
    )]
    PayloadOutOfMemory,
    #[error("ERR {0}")]
    Restore(RestoreError),
}

/// An error of a command that manages or describes the server.
#[derive(Debug, thiserror::Error)]
pub(in crate::command) enum AdminError {
    #[error("ERR Unknown option or number of arguments for CONFIG SET - '{name}'")]
    UnknownSetting { name: String },
    #[error(
        "ERR CONFIG SET failed (possibly related to argument '{name}') - can't set immutable config; \
         change it in the settings file and {remedy}"
    )]
    ImmutableSetting { name: String, remedy: &'static str },
    #[error("ERR {0}")]
    Reconfiguration(ReconfigurationError),
    #[error("ERR the server has {MAX_MONITORS} monitors, which is the limit")]
    TooManyMonitors,
    #[error("ERR CONFIG SET failed (possibly related to argument '{name}') - {source}")]
    InvalidSetting { name: String, source: ConfigError },
    #[error("ERR {0}")]
    InvalidMemoryLimit(ConfigError),
    #[error("ERR Background save already in progress")]
    SnapshotInProgress,
    #[error("ERR count should be greater than or equal to -1")]
    InvalidSlowlogCount,
    #[error("ERR at most {max_count} commands can be named")]
    TooManyCommandNames { max_count: usize },
    #[error("ERR Invalid command specified")]
    GetKeysUnknownCommand,
    #[error("ERR Invalid number of arguments specified for command")]
    GetKeysWrongArity,
    #[error("ERR The command has no key arguments")]
    GetKeysNoKeys,
    #[error("ERR This instance has cluster support disabled")]
    ClusterDisabled,
    #[error("ERR unknown subcommand or wrong number of arguments for '{0}'")]
    InvalidClusterSubcommand(String),
}
