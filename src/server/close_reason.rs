//! The reasons for which a client connection ends.

use std::io;

use crate::command::EvictionReason;
use crate::resp::ProtocolError;

/// The reason why a connection stops serving requests.
pub(super) enum CloseReason {
    /// The client has closed its side, or a close was requested. The remaining replies are sent.
    Graceful,
    /// The remaining replies are sent, followed by this error.
    Error(FatalError),
    /// The remaining replies are dropped.
    Evicted(EvictionReason),
    Io(io::Error),
}

/// Each message is the last reply that the client receives.
#[derive(Debug, thiserror::Error)]
pub(super) enum FatalError {
    #[error("ERR Protocol error: {0}")]
    Protocol(ProtocolError),
    #[error("NOAUTH Authentication required. Until then: {0}")]
    UnauthenticatedLimit(ProtocolError),
    #[error("NOAUTH no login within 'login-timeout'")]
    LoginTimeout,
    #[error("OOM the request or transaction does not fit in what is left of 'maxmemory'")]
    OutOfMemory,
}

impl From<io::Error> for CloseReason {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}
