//! The errors of client-side caching.

use std::io;

#[derive(Debug, thiserror::Error)]
pub(in crate::command) enum TrackingError {
    #[error("ERR CLIENT TRACKING requires RESP3; send HELLO 3 first")]
    Resp3Required,
    #[error("ERR CLIENT TRACKING requires RESP3; send CLIENT TRACKING OFF before HELLO 2")]
    ProtocolDowngrade,
    #[error("ERR REDIRECT is not supported; use RESP3, which sends invalidations on the same connection")]
    RedirectUnsupported,
    #[error("ERR BCAST and PREFIX are not supported; use the default mode, OPTIN or OPTOUT")]
    BroadcastUnsupported,
    #[error("ERR You can't specify both OPTIN mode and OPTOUT mode")]
    ConflictingModes,
    #[error("ERR switching between OPTIN and OPTOUT requires CLIENT TRACKING OFF first")]
    ModeSwitch,
    #[error("ERR CLIENT CACHING requires CLIENT TRACKING ON with OPTIN or OPTOUT")]
    CachingWithoutTracking,
    #[error("ERR CLIENT CACHING YES requires tracking in OPTIN mode")]
    CachingYesWithoutOptIn,
    #[error("ERR CLIENT CACHING NO requires tracking in OPTOUT mode")]
    CachingNoWithoutOptOut,
    #[error("ERR cannot start the tracking thread: {0}")]
    Spawn(io::Error),
}
