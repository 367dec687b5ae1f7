//! Why a mirror cannot be created, or cannot answer lookups.

use std::fmt::Write;

/// Why a mirror cannot be created, or cannot answer lookups. No error contains the password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URL cannot be parsed, for the given reason.
    #[error("the server's URL is not valid: {0}")]
    InvalidUrl(String),
    /// An option is out of range, or does not go with the other options or with the URL.
    #[error("{0}")]
    InvalidOption(&'static str),
    /// The operating system refused a resource that the background thread needs.
    #[error("cannot start the mirror's background thread: {0}")]
    StartThread(String),
    /// The server cannot be reached, or the connection to it broke.
    #[error("the connection to {address} failed: {cause}")]
    Connection {
        /// The server's host and port, or the path of its socket.
        address: String,
        /// The description of the failure.
        cause: String,
    },
    /// The server needs a password, and the URL has none.
    #[error("the server needs a password in the URL")]
    PasswordRequired,
    /// The server refused the URL's user or password.
    #[error("the server refused the password ({code})")]
    PasswordRejected {
        /// The first word of the server's reply. The rest could quote the password.
        code: String,
    },
    /// The user may not access the key, or asked for a lease with a role that may not add.
    #[error("the user may not mirror this key: {0}")]
    PermissionDenied(String),
    /// The server has no `BF.MIRROR` command.
    #[error("the server does not support mirrors; use the data port of Sepal 0.2.0 or later")]
    Unsupported,
    /// Any other error reply, such as `LOADING` or `CLUSTERDOWN`.
    #[error("the server replied: {0}")]
    Server(String),
    /// The server sent bytes that the mirror cannot decode or apply.
    #[error("the server's data is not valid: {0}")]
    Protocol(String),
    /// The filter exceeds [`MirrorOptions::max_bytes`](crate::MirrorOptions::max_bytes).
    #[error("the filter needs {required_bytes} bytes, and max_bytes is {max_bytes}")]
    TooLarge {
        /// The size of the filter.
        required_bytes: u64,
        /// The limit.
        max_bytes: u64,
    },
    /// An allocation of the given number of bytes failed.
    #[error("the operating system refused to allocate {0} bytes")]
    OutOfMemory(u64),
    /// The mirror has not finished connecting or copying the filter.
    #[error("the mirror has not finished synchronising")]
    NotSynced,
    /// The key does not exist, has expired, or holds a string.
    #[error("the key holds no filter")]
    MissingKey,
    /// The filter is not sealed.
    #[error("the filter is not sealed; run BF.SEAL once it contains every item")]
    Unsealed,
    /// The copy is complete, but the server has not confirmed that it is current.
    #[error("the server has not confirmed that the copy is current: {0}")]
    NotConfirmed(String),
    /// The mirror has been closed.
    #[error("the mirror is closed")]
    Closed,
}

impl Error {
    /// Classifies the text of an error reply.
    pub(crate) fn from_reply(message: &str) -> Self {
        match extract_code(message) {
            "NOAUTH" => Self::PasswordRequired,
            "NOPERM" => Self::PermissionDenied(message.into()),
            _ if message.starts_with("ERR unknown command") => Self::Unsupported,
            _ => Self::Server(message.into()),
        }
    }

    /// Whether the error lasts until someone changes a configuration.
    pub(crate) fn is_persistent(&self) -> bool {
        matches!(
            self,
            Self::PasswordRequired
                | Self::PasswordRejected { .. }
                | Self::PermissionDenied(_)
                | Self::Unsupported
                | Self::TooLarge { .. }
        )
    }

    pub(crate) fn from_filter_error(error: sepal_filter::Error) -> Self {
        match error {
            sepal_filter::Error::OutOfMemory(byte_count) => Self::OutOfMemory(byte_count),
            error => Self::Protocol(error.to_string()),
        }
    }
}

/// The first word of an error reply.
pub(crate) fn extract_code(message: &str) -> &str {
    message.split(' ').next().unwrap_or_default()
}

/// Joins the messages of `error` and its sources.
pub(crate) fn format_chain(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |source| source.source()) {
        let _ = write!(text, ": {source}");
    }
    text
}
