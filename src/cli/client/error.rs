//! The client's errors.

use std::io::{self, ErrorKind};

use sepal_net::TransportError;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(transparent)]
    ErrorReply(#[from] ErrorReply),
    #[error("the server needs a password, in the URL or REDISCLI_AUTH")]
    PasswordRequired(#[source] ErrorReply),
    /// Keeps only the reply's code, because the rest of its text may quote the password.
    #[error("the server refused the password ({code})")]
    PasswordRejected { code: String },
    #[error("cannot connect to {address}")]
    Connect { address: String, source: Box<Self> },
    #[error(transparent)]
    Transport(TransportError),
    #[error("the TLS handshake failed")]
    TlsHandshake(#[source] Box<Self>),
    #[error("the server did not reply within --timeout")]
    Timeout,
    #[error("the server is still loading its data; increase --timeout to wait longer")]
    LoadingTimeout,
    #[error("the connection to the server failed")]
    Io(#[source] io::Error),
    #[error("the server closed the connection")]
    ConnectionClosed,
    #[error("the server is not the primary, and knows of none; run `sepal cluster status`")]
    NoPrimary,
    #[error("the URL's port is a Sentinel port; use the data port of any node")]
    SentinelPort,
    #[error("no node owns the key after {redirect_count} redirections")]
    TooManyRedirects { redirect_count: usize },
    #[error("some of its slots have no primary")]
    UnassignedSlots,
    #[error("the reply is not in the Redis protocol; a TLS port needs rediss://")]
    InvalidProtocol,
    #[error("a reply is longer than {max_bytes} bytes")]
    ReplyTooLong { max_bytes: usize },
    #[error("the server's reply is not {expected}")]
    UnexpectedReplyType { expected: &'static str },
    #[error("the server's reply has no field {name:?}")]
    MissingField { name: &'static str },
    #[error("the server returned {result_count} answers for {item_count} items")]
    WrongResultCount { result_count: usize, item_count: usize },
}

impl From<TransportError> for ClientError {
    fn from(error: TransportError) -> Self {
        match error {
            TransportError::TlsHandshake(error) => Self::TlsHandshake(Self::from_stream_error(error).into()),
            error => Self::Transport(error),
        }
    }
}

impl ClientError {
    /// Classifies a failed read or write. A socket reports its timeout as `WouldBlock`.
    pub fn from_stream_error(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Self::Timeout,
            _ => Self::Io(error),
        }
    }

    /// Returns the server's error reply, if that is the cause. Any other error may leave the connection unusable.
    pub fn as_error_reply(&self) -> Option<&ErrorReply> {
        match self {
            Self::ErrorReply(reply) | Self::PasswordRequired(reply) => Some(reply),
            Self::Connect { source, .. } => source.as_error_reply(),
            _ => None,
        }
    }

    /// Whether the server does not implement the command, or does not accept its number of arguments.
    pub fn is_unsupported_command(&self) -> bool {
        let prefixes = ["ERR unknown command", "ERR wrong number of arguments"];
        self.as_error_reply()
            .is_some_and(|reply| prefixes.iter().any(|prefix| reply.message.starts_with(prefix)))
    }
}

/// A RESP error from the server. The connection remains usable after it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ErrorReply {
    pub message: String,
}

impl ErrorReply {
    /// The first word, such as `WRONGTYPE`.
    pub fn code(&self) -> &str {
        self.message.split(' ').next().unwrap_or_default()
    }

    /// Returns the host and port of a `MOVED` error.
    pub fn parse_redirect(&self) -> Option<(&str, u16)> {
        sepal_net::parse_redirect(&self.message)
    }
}
