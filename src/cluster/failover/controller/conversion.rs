//! The primary's part of a conversion from Sentinel mode to cluster mode, in which only database 0 is accessible.
//!
//! The primary counts the keys of the other databases while no command runs. If there are none, it blocks access to
//! those databases before any command resumes. The block lasts until the node has read a later config, because a write
//! to etcd that timed out may still take effect. That write fails if another node has become primary.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::timeout;

use super::state::Controller;
use crate::cluster::metadata::{ClusterConfig, ClusterMode, ClusterView, MetadataError};
use crate::cluster::role::Primary;
use crate::cluster::state::Role;
use crate::commit::WakerRegistration;
use crate::keyspace::{Transaction, TransactionBuffers};

/// After this, the controller attends to the shard's record, which may be what the commit is waiting for.
const COMMIT_TIMEOUT: Duration = Duration::from_millis(250);

impl Controller {
    /// Completes or rejects the conversion that `view` requests, if this node is the primary.
    pub(super) async fn continue_conversion(&mut self, view: &ClusterView) -> Result<(), MetadataError> {
        let cluster = &self.context.cluster;
        let Some(config) = view.config.as_ref().filter(|config| config.is_converting) else { return Ok(()) };
        let Role::Primary(primary) = cluster.get_role() else { return Ok(()) };
        if !primary.has_lease() || cluster.is_stalled() {
            return Ok(());
        }
        let next_mode = match self.block_other_databases(config) {
            // The deletion of their last key must not be lost in a failover after the conversion.
            Some(position) if self.wait_for_commit(&primary, position).await => ClusterMode::Cluster,
            Some(_) => return Ok(()),
            None => config.mode.clone(),
        };
        self.is_view_stale = true;
        if self.store.update_config(&config.with_mode(next_mode.clone()), view).await? {
            if next_mode.is_cluster() {
                tracing::info!("converted the cluster to cluster mode");
            } else {
                tracing::warn!(
                    "rejected the conversion to cluster mode, because there are keys outside database 0"
                );
            }
        }
        Ok(())
    }

    /// Returns a journal position at which only database 0 has keys, or `None` if another database has keys.
    fn block_other_databases(&self, config: &ClusterConfig) -> Option<u64> {
        let cluster = &self.context.cluster;
        let _role = cluster.role.write();
        let key_counts = Transaction::new(&cluster.keyspace, &mut TransactionBuffers::default()).count_keys();
        key_counts[1..].iter().all(|counts| counts.total == 0).then(|| {
            cluster.accepted_conversion.store(config.mode_history.change_count, Relaxed);
            cluster.keyspace.journal.end_position()
        })
    }

    /// Returns whether the journal was committed up to `position` within [`COMMIT_TIMEOUT`].
    async fn wait_for_commit(&self, primary: &Primary, position: u64) -> bool {
        let log = &self.context.storage.log;
        log.write_or_request_flush();
        primary.progress.changes_appended.notify_waiters();
        let mut registration = WakerRegistration::default();
        let commit = self.context.commit_waiter.wait_for_commit(
            log,
            Some(&primary.progress),
            position,
            &mut registration,
        );
        matches!(timeout(COMMIT_TIMEOUT, commit).await, Ok(Ok(_)))
    }
}
