//! The errors that end a follower.

use std::io;

use super::key::SourceKey;
use crate::cli::client::{ClientError, ErrorReply};
use crate::cli::interrupt::Interrupted;
use crate::glob::PatternError;
use crate::resp::ProtocolError;

#[derive(Debug, thiserror::Error)]
pub enum FollowError {
    #[error("the source")]
    Source(#[source] ClientError),
    #[error("the target")]
    Target(#[source] ClientError),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
    #[error("cannot buffer the source's data in a temporary file in TMPDIR")]
    Spool(#[source] io::Error),
    #[error("the target is more than {max_bytes} bytes behind the source")]
    LagLimit { max_bytes: u64 },
    #[error(
        "the source does not accept a replica, as is common for managed services; \
         pause its writers and run migrate without --follow"
    )]
    ReplicationRejected(#[source] ErrorReply),
    #[error("the source sent the unexpected line \"{}\" to its replica", .0.escape_ascii())]
    UnexpectedLine(Vec<u8>),
    #[error("the source's stream is not in the Redis protocol")]
    InvalidStream(#[from] ProtocolError),
    #[error(
        "the source no longer has the writes after offset {offset}, and a second snapshot would overwrite the \
         target's own writes; raise the source's repl-backlog-size before the next attempt"
    )]
    BacklogLost { offset: u64 },
    #[error("the source is moving slots between its nodes; start again when it has finished")]
    SourceResharding,
    #[error("cannot parse the source's {command} command")]
    InvalidCommand { command: String },
    #[error("the target has no database {db}, which the source uses for a filter; exclude it with --match")]
    DatabaseOutOfRange { db: u32 },
    #[error("the target already has {key}; delete it, or overwrite it with --replace")]
    KeyExists { key: SourceKey },
    #[error("the target rejected a write to {key}")]
    WriteRejected { key: SourceKey, source: ErrorReply },
    #[error("the target has a key of its own where the source renamed or moved {key}")]
    DestinationExists { key: SourceKey },
    #[error("the source swapped database {db}, in which the target also has keys of its own")]
    UnsafeSwap { db: u32 },
    #[error("a write to {key} may not have been applied, and cannot be repeated safely")]
    UnknownOutcome { key: SourceKey },
    #[error("{key} must be read from the source in one piece, and is larger than {max_bytes} bytes")]
    KeyTooLarge { key: SourceKey, max_bytes: u64 },
    #[error("cannot load the source's snapshot")]
    Snapshot(#[source] anyhow::Error),
    #[error("{key_count} of the snapshot's keys could not be loaded")]
    IncompleteSnapshot { key_count: u64 },
    #[error("invalid --match")]
    InvalidPattern(#[from] PatternError),
    #[error("another node's follower has failed")]
    Cancelled,
}
