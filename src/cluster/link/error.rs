//! The errors of a link. `peer` is the address of the other end.

use std::io;
use std::time::Duration;

use super::codec::FrameError;
use super::message::Message;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LinkError {
    #[error("cannot connect to {peer}: {error}")]
    Connect { peer: String, error: io::Error },
    #[error("connecting to {peer} timed out after {timeout:?}")]
    ConnectTimeout { peer: String, timeout: Duration },
    #[error("cannot configure TLS for {peer}: {error:#}")]
    TlsConfig { peer: String, error: anyhow::Error },
    #[error("cannot read from {peer}: {error}")]
    Read { peer: String, error: FrameError },
    #[error("read from {peer} timed out after {timeout:?}")]
    ReadTimeout { peer: String, timeout: Duration },
    #[error("cannot write to {peer}: {error}")]
    Write { peer: String, error: FrameError },
    #[error("write to {peer} timed out after {timeout:?}")]
    WriteTimeout { peer: String, timeout: Duration },
    #[error("{peer} closed the connection")]
    Closed { peer: String },
    #[error("cannot generate a handshake challenge: {0}")]
    Random(#[from] getrandom::Error),
    #[error("{peer} belongs to another cluster")]
    ClusterMismatch { peer: String },
    #[error("{peer} does not know the cluster's secret")]
    AuthenticationFailed { peer: String },
    #[error("{peer} rejected the request: {reason}")]
    Rejected { peer: String, reason: String },
    #[error("{peer} sent the unexpected message {message:?}")]
    UnexpectedMessage { peer: String, message: Box<Message> },
}
