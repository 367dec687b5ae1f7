//! The errors of `BF.MIRROR`, and those that end a mirror's stream.

use sepal_filter::internal::MIRROR_PROTOCOL_VERSION;

use crate::cluster::RoutingError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum MirrorError {
    #[error(
        "ERR version {0} of the mirror protocol is not supported; this server has version {MIRROR_PROTOCOL_VERSION}"
    )]
    UnsupportedVersion(u64),
    #[error("TRYAGAIN the server has {max_count} mirrors, which is the limit in 'max-mirrors'")]
    TooManyMirrors { max_count: usize },
    #[error("ERR Protocol error: the tag of a mirror's request is unknown")]
    UnknownRequest,
    #[error("ERR Protocol error: the mirror acknowledged sequence {0}, which has not been sent")]
    InvalidAck(u64),
    #[error("TRYAGAIN the node has entered another epoch")]
    EpochEnded,
    #[error("TRYAGAIN the server is closing the connection")]
    Closing,
    #[error(transparent)]
    Routing(#[from] RoutingError),
}
