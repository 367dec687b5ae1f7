//! Decides whether a new client connection is served.

use super::listener::{AcceptedConnection, ListenerKind};
use crate::cluster::SentinelUnavailable;
use crate::state::ServerState;

/// This many clients are admitted however little memory is free, so that an operator can still connect.
const MIN_CLIENTS_AT_MEMORY_BOUND: u64 = 1024;

/// Each message is the error reply that the rejected client receives.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum RejectionReason {
    #[error(
        "DENIED Sepal serves only its own host while no password is set. Set 'requirepass' (--requirepass or \
         SEPAL_REQUIREPASS) or define users. If all who can reach this port are trusted, set 'protected-mode' \
         to no instead."
    )]
    ProtectedMode,
    #[error("OOM another client does not fit in 'maxmemory'")]
    OutOfMemory,
    #[error("ERR max number of clients reached")]
    TooManyClients,
    #[error(transparent)]
    Sentinel(#[from] SentinelUnavailable),
}

/// Whether only local clients are served, because no password is set.
pub(super) fn is_protected_mode_active(server: &ServerState) -> bool {
    server.config.read().protected_mode && server.users.load().anonymous_user().is_some()
}

pub(super) fn check_admission(
    server: &ServerState,
    accepted: &AcceptedConnection,
) -> Result<(), RejectionReason> {
    if !accepted.is_local && !accepted.requires_certificate && is_protected_mode_active(server) {
        return Err(RejectionReason::ProtectedMode);
    }
    // Some clients ask only the first Sentinel whose handshake succeeds, so an error reply to `SENTINEL` is too late.
    if accepted.kind == ListenerKind::Sentinel
        && let Some(cluster) = &server.cluster
    {
        cluster.lock_role().describe_sentinel_topology()?;
    }
    let client_count = server.sum_counter(|stats| &stats.open_connections);
    if client_count >= MIN_CLIENTS_AT_MEMORY_BOUND && server.keyspace.memory.is_at_resident_bound() {
        return Err(RejectionReason::OutOfMemory);
    }
    if client_count >= server.max_clients() {
        return Err(RejectionReason::TooManyClients);
    }
    Ok(())
}
