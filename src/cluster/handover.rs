//! The parts of a planned handover that run outside the controller. `failover/controller/role_changes.rs` has its steps.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::sleep;

use super::inbox::RoleChangeError;
use super::link::RoleChange;
use super::state::{Cluster, Role};
use super::timing::HANDOVER_POLL_INTERVAL;

/// After a handover, a stopping node keeps its connections open for this long, so that active clients are redirected.
const REDIRECT_PERIOD: Duration = Duration::from_millis(200);

impl Cluster {
    /// Passes the primary role to a replica, if this node has the role and its shard has other members.
    pub async fn prepare_for_shutdown(&self) {
        self.is_stopping.store(true, Relaxed);
        let Role::Primary(primary) = self.get_role() else { return };
        if self.get_view().get_record(primary.shard_id).is_none_or(|record| record.members.len() == 1) {
            return;
        }
        match self.request_role_change(RoleChange::HandOver { epoch: primary.epoch }).await {
            Ok(()) => {
                self.pause.wait_until_ended().await;
                sleep(REDIRECT_PERIOD).await;
            }
            Err(error) => tracing::warn!("stopping without a handover, because {error}"),
        }
    }

    pub(super) async fn request_role_change(&self, change: RoleChange) -> Result<(), RoleChangeError> {
        if let Some(error) = self.etcd_error.read().clone() {
            return Err(RoleChangeError::EtcdUnavailable(error));
        }
        self.inbox.request_role_change(change).await
    }

    /// Ends each pause as soon as the node can serve or redirect requests in the new epoch.
    pub(super) async fn end_pauses(&self) -> ! {
        loop {
            self.pause.wait_until_begun().await;
            while !self.pause.end_if_due(self.get_leased_epoch()) {
                sleep(HANDOVER_POLL_INTERVAL).await;
            }
        }
    }

    /// A replica's read lease also proves that its primary is serving.
    fn get_leased_epoch(&self) -> Option<u64> {
        match self.get_role() {
            Role::None => None,
            Role::Primary(primary) => primary.has_lease().then_some(primary.epoch),
            Role::Replica(replica) => replica.has_read_lease().then_some(replica.epoch),
        }
    }
}
