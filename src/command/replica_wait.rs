//! The wait of `WAIT`. An acknowledged write is on every in-sync replica, so it only has to count those replicas.

use std::future::pending;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use crate::cluster::{Cluster, ReportedRole, RoleGuard};

/// The in-sync set changes rarely, and only a client that asks for more replicas than it has must wait for that.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

pub(crate) struct ReplicaWait {
    pub(super) required_count: usize,
    /// `None` waits without a limit.
    pub(super) deadline: Option<Instant>,
}

impl ReplicaWait {
    /// Returns the number of replicas that have the connection's writes, once it is sufficient, the deadline has
    /// passed or the node is no longer a primary. The connection must have no write that waits for a commit.
    pub async fn wait_for_replicas(self, cluster: Option<&Cluster>) -> usize {
        let mut replica_count = 0;
        let wait = async {
            match cluster {
                Some(cluster) => loop {
                    let in_sync_count = count_in_sync_replicas(&cluster.lock_role());
                    replica_count = in_sync_count.unwrap_or(0);
                    if in_sync_count.is_none_or(|count| count >= self.required_count) {
                        break;
                    }
                    sleep(POLL_INTERVAL).await;
                },
                None if self.required_count > 0 => pending().await,
                None => {}
            }
        };
        match self.deadline {
            Some(deadline) => _ = timeout_at(deadline, wait).await,
            None => wait.await,
        }
        replica_count
    }
}

/// Returns `None` unless the node is a primary. Without a lease it counts none, because writes may then have failed.
pub(super) fn count_in_sync_replicas(role: &RoleGuard) -> Option<usize> {
    let report = role.create_report();
    let ReportedRole::Primary { replicas } = report.role else { return None };
    Some(replicas.iter().filter(|replica| replica.is_in_sync && report.has_lease).count())
}
