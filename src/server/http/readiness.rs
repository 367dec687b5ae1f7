//! The readiness checks behind `/readyz`, `/primary` and the `ready` metric.

use crate::cluster::Cluster;
use crate::state::ServerState;

/// The reason why the server should not receive traffic.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum NotReadyReason {
    #[error("loading the data")]
    Loading,
    #[error("not in sync with its shard, or the shard has no primary")]
    NoLease,
    #[error("rejecting writes because the log has failed")]
    LogFault,
    #[error("not a primary with a valid lease")]
    NotPrimary,
}

pub(super) fn check_readiness(server: &ServerState) -> Result<(), NotReadyReason> {
    let storage = server.storage.get().ok_or(NotReadyReason::Loading)?;
    if let Some(role) = server.cluster.as_deref().map(Cluster::lock_role)
        && role.view.find_member_shard(&role.cluster.address).is_some()
        && !role.has_lease()
    {
        return Err(NotReadyReason::NoLease);
    }
    if storage.log.fault().is_some() {
        return Err(NotReadyReason::LogFault);
    }
    Ok(())
}

/// A standalone server fails this check, so that a node which was started without its cluster settings gets no traffic.
pub(super) fn check_primary(server: &ServerState) -> Result<(), NotReadyReason> {
    let role = server.cluster.as_deref().map(Cluster::lock_role);
    let is_serving_primary = role.is_some_and(|role| role.primary().is_some() && role.has_lease());
    if is_serving_primary { Ok(()) } else { Err(NotReadyReason::NotPrimary) }
}
