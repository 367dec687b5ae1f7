//! The error replies of commands.
//!
//! Each message is the complete reply. Clients match on its first word, and on the full text of the messages that Redis
//! or RedisBloom also sends, so those must not change.

mod filters;
mod generic;
mod groups;
mod mirrors;
mod sentinel;
mod tracking;

use crate::cluster::{RoutingError, SentinelUnavailable};
use crate::commit::CommitError;
use crate::filter;
use crate::glob::PatternError;
use crate::keyspace::KeyspaceError;
use crate::script::ScriptError;
use crate::state::DumpError;

pub(super) use filters::{CreationError, FilterCommandError, TransferError};
pub(super) use generic::{AccessError, AdminError, ConnectionError, KeyCommandError, PayloadCommandError};
pub(super) use groups::{EvalError, MultiError};
pub(crate) use mirrors::MirrorError;
pub(super) use sentinel::SentinelError;
pub(super) use tracking::TrackingError;

/// The error is boxed so that a handler's result fits in two registers.
pub(super) type CommandResult<T = ()> = Result<T, Box<CommandError>>;

/// The error reply to a request.
#[derive(Debug, thiserror::Error)]
pub(super) enum CommandError {
    #[error("ERR unknown command '{name}'{args_preview}")]
    UnknownCommand { name: String, args_preview: String },
    #[error("ERR unknown subcommand '{subcommand}'. Try COMMAND DOCS {command}.")]
    UnknownSubcommand { command: &'static str, subcommand: String },
    #[error("ERR wrong number of arguments for '{0}' command")]
    WrongArity(&'static str),
    #[error("ERR syntax error")]
    Syntax,
    #[error("ERR unknown option '{0}'")]
    UnknownOption(String),
    #[error("ERR value is not an integer or out of range")]
    NotAnInteger,
    #[error("LOADING Sepal is loading the dataset in memory")]
    Loading,
    #[error("CROSSSLOT Keys in request don't hash to the same slot")]
    CrossSlot,
    #[error("NOREPLICAS Not enough good replicas to write.")]
    NotEnoughReplicas,
    #[error(
        "ERR key '{0}' follows a PostgreSQL table; look it up with BF.GUARD, and inspect it with BF.STATS"
    )]
    SourceKey(String),
    #[error("{}", format_keyspace_error(.0))]
    Keyspace(#[from] KeyspaceError),
    #[error("ERR {0}")]
    Dump(#[from] DumpError),
    #[error("ERR {0}")]
    Pattern(#[from] PatternError),
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    Admin(#[from] AdminError),
    #[error(transparent)]
    Commit(#[from] CommitError),
    #[error(transparent)]
    Connection(#[from] ConnectionError),
    #[error(transparent)]
    Creation(#[from] CreationError),
    #[error(transparent)]
    Eval(#[from] EvalError),
    #[error(transparent)]
    FilterCommand(#[from] FilterCommandError),
    #[error(transparent)]
    KeyCommand(#[from] KeyCommandError),
    #[error(transparent)]
    Mirror(#[from] MirrorError),
    #[error(transparent)]
    Multi(#[from] MultiError),
    #[error(transparent)]
    PayloadCommand(#[from] PayloadCommandError),
    #[error(transparent)]
    Routing(#[from] RoutingError),
    #[error(transparent)]
    Script(#[from] ScriptError),
    #[error(transparent)]
    Sentinel(#[from] SentinelError),
    #[error(transparent)]
    SentinelUnavailable(#[from] SentinelUnavailable),
    #[error(transparent)]
    Tracking(#[from] TrackingError),
    #[error(transparent)]
    Transfer(#[from] TransferError),
}

/// Lets `?` and `into` convert each source error directly to the boxed error of [`CommandResult`].
macro_rules! impl_boxed_from {
    ($($source:ty),*) => {$(
        impl From<$source> for Box<CommandError> {
            #[cold]
            fn from(error: $source) -> Self {
                Self::new(error.into())
            }
        }
    )*};
}

impl_boxed_from!(
    AccessError,
    AdminError,
    CommitError,
    ConnectionError,
    CreationError,
    DumpError,
    EvalError,
    FilterCommandError,
    KeyCommandError,
    KeyspaceError,
    MirrorError,
    MultiError,
    PatternError,
    PayloadCommandError,
    RoutingError,
    ScriptError,
    SentinelError,
    SentinelUnavailable,
    TrackingError,
    TransferError
);

/// Formats the reply for `error`, including its error code.
pub(super) fn format_keyspace_error(error: &KeyspaceError) -> String {
    let code = match error {
        KeyspaceError::MemoryLimit { .. }
        | KeyspaceError::MarkerMemoryLimit { .. }
        | KeyspaceError::Filter(filter::Error::OutOfMemory(_)) => "OOM",
        KeyspaceError::WrongType => "WRONGTYPE",
        KeyspaceError::ClassicTableLimit => return error.to_string(),
        _ => "ERR",
    };
    format!("{code} {error}")
}
