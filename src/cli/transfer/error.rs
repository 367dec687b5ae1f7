//! The errors of reading and loading a dump.

use std::io;

use crate::cli::client::{ClientError, ErrorReply};
use crate::cli::interrupt::Interrupted;
use crate::keyspace::KeyspaceError;
use crate::rdb::RdbError;

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(
        "the server does not support this kind of filter (Redis and Sepal 0.1.0 load only CLASSIC filters)"
    )]
    UnsupportedKind(#[source] ErrorReply),
    #[error("the server returned the negative dump cursor {0}")]
    NegativeCursor(i64),
    #[error("a dump must have exactly one header, before its other chunks")]
    MisplacedHeader,
    #[error("cannot read the filter from the server's stream: {0}")]
    Stream(#[from] KeyspaceError),
    #[error("the target is the source itself")]
    SameServer,
    #[error(transparent)]
    Rdb(#[from] RdbError),
    #[error("the file changed after it was verified")]
    FileChanged,
}

impl TransferError {
    /// Returns either server's error reply, if that is the cause. Any other error may leave a connection unusable.
    pub(super) fn as_error_reply(&self) -> Option<&ErrorReply> {
        match self {
            Self::Client(error) => error.as_error_reply(),
            Self::UnsupportedKind(reply) => Some(reply),
            _ => None,
        }
    }
}
