//! The errors of the commands on the Sentinel port.

#[derive(Debug, thiserror::Error)]
pub(in crate::command) enum SentinelError {
    /// Clients have a separate option for the Sentinel password, which users often leave unset.
    #[error(
        "NOAUTH Authentication required. Set the client's Sentinel password, or set 'sentinel-auth' to no."
    )]
    NotAuthenticated,
    #[error("ERR No such master with that name")]
    UnknownService,
    #[error("MASTERDOWN The replica set has no primary; try again")]
    NoPrimary,
    #[error("NOQUORUM Failover is unavailable, because this Sentinel cannot use etcd")]
    EtcdUnavailable,
    #[error("NOQUORUM Failover is unavailable, because no replica is in sync")]
    NoInSyncReplica,
    #[error(
        "ERR Can't execute '{0}': only (P)SUBSCRIBE / (P)UNSUBSCRIBE / PING / QUIT are allowed in this context"
    )]
    NotAllowedWhileSubscribed(&'static str),
    #[error("ERR a connection can subscribe to at most {max_count} channels and patterns")]
    TooManyChannels { max_count: usize },
    #[error("ERR a channel or pattern cannot be longer than {max_bytes} bytes")]
    ChannelTooLong { max_bytes: usize },
}
