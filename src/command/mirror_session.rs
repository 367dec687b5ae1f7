//! The command layer's side of a mirror's connection: it handles the mirror's requests, and checks the node's role.
//!
//! A renewal is answered under the role guard, like a command. A lease is therefore granted only by the primary that
//! serves the key, and it never outlasts that primary's own lease.

use std::sync::Arc;
use std::time::Duration;

use sepal_filter::internal::MirrorRequest;

use super::error::MirrorError;
use super::mirror_access::MirrorAccess;
use crate::cluster::{Cluster, RoleGuard};
use crate::commit::ReplicationProgress;
use crate::keyspace::{LeaseDenial, MirrorStream, RECALL_DENIAL};
use crate::state::ServerState;
use crate::storage::Storage;

const SNAPSHOT_DENIAL: LeaseDenial = LeaseDenial {
    reason: "the server has no log, and grants leases once a snapshot has recorded that it has mirrors",
    retry_delay: Duration::from_millis(50),
};
const SNAPSHOT_FAILURE_DENIAL: LeaseDenial = LeaseDenial {
    reason: "the server has no log, and the snapshot that must record that it has mirrors has failed",
    retry_delay: Duration::from_secs(5),
};

pub(crate) struct MirrorSession {
    pub stream: MirrorStream,
    /// In a cluster, the progress of the epoch in which the stream was opened.
    pub replication: Option<Arc<ReplicationProgress>>,
    pub access: Arc<MirrorAccess>,
    pub(super) slot: u16,
    pub(super) is_leased: bool,
}

impl MirrorSession {
    /// Fails if this node no longer serves the key.
    pub fn check_route(&self, server: &ServerState) -> Result<(), MirrorError> {
        server.cluster.as_deref().map_or(Ok(()), |cluster| self.check_role(&cluster.lock_role()).map(drop))
    }

    pub fn handle_request(
        &mut self,
        server: &ServerState,
        request: [u8; MirrorRequest::ENCODED_BYTES],
    ) -> Result<(), MirrorError> {
        match MirrorRequest::decode(request).map_err(|_| MirrorError::UnknownRequest)? {
            MirrorRequest::Ack { sequence } if self.stream.record_ack(sequence) => {}
            MirrorRequest::Ack { sequence } => return Err(MirrorError::InvalidAck(sequence)),
            MirrorRequest::Release => self.stream.release_lease(),
            MirrorRequest::Renew { token } if self.stream.is_synced() => {
                self.answer_renewal(server, token)?;
            }
            // The `Reset` cancels it.
            MirrorRequest::Renew { .. } => {}
        }
        Ok(())
    }

    fn answer_renewal(&mut self, server: &ServerState, token: u64) -> Result<(), MirrorError> {
        let role = server.cluster.as_deref().map(Cluster::lock_role);
        let is_serving = role.as_ref().map_or(Ok(true), |role| self.check_role(role))?;
        if !is_serving {
            self.stream.deny_lease(token, &RECALL_DENIAL);
        } else if !self.is_leased {
            self.stream.confirm_progress(token);
        } else {
            let lease_ms = server.config.read().mirror_lease_ms;
            let primary_lease =
                role.as_ref().and_then(RoleGuard::primary).map(|primary| primary.get_remaining_lease());
            let duration = Duration::from_millis(lease_ms.into()).min(primary_lease.unwrap_or(Duration::MAX));
            match server
                .storage
                .get()
                .map_or(Ok(()), |storage| check_record_is_saved(server, storage, lease_ms))
            {
                Ok(()) => self.stream.renew_lease(token, duration, lease_ms),
                Err(denial) => self.stream.deny_lease(token, &denial),
            }
        }
        Ok(())
    }

    /// Returns `false` during a handover and while the key's slot is switching, when the key's next node is not known.
    fn check_role(&self, role: &RoleGuard) -> Result<bool, MirrorError> {
        if role.cluster.pause.is_active()
            || (role.is_switching_slots && role.must_wait_for_switch(self.slot, true))
        {
            return Ok(false);
        }
        check_primary_route(role, self.slot)?;
        match role.primary().zip(self.replication.as_ref()) {
            Some((primary, replication)) if Arc::ptr_eq(&primary.progress, replication) => Ok(true),
            _ => Err(MirrorError::EpochEnded),
        }
    }
}

/// Fails unless this node is the primary that serves `slot`.
pub(super) fn check_primary_route(role: &RoleGuard, slot: u16) -> Result<(), MirrorError> {
    Ok(if role.is_sentinel_mode { role.check_can_write() } else { role.check_route(slot, false) }?)
}

/// Without a log, only a snapshot can tell the next process that it must wait for leases. This requests one if needed.
fn check_record_is_saved(server: &ServerState, storage: &Storage, lease_ms: u32) -> Result<(), LeaseDenial> {
    if storage.log.durability().has_log() {
        return Ok(());
    }
    let record_position = server.keyspace.record_mirror_lease(lease_ms);
    let snapshot = storage.snapshots.status();
    if snapshot.position >= record_position {
        return Ok(());
    }
    if !snapshot.is_running {
        drop(storage.snapshots.request_snapshot());
    }
    Err(if snapshot.error.is_some() { SNAPSHOT_FAILURE_DENIAL } else { SNAPSHOT_DENIAL })
}
