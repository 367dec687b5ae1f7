//! The lifecycle of the data: recovery, joining the cluster, deleting expired keys, and the final sync.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::ensure;

use crate::cluster::{Cluster, ClusterService, ClusterSetup};
use crate::keyspace::STRIPE_COUNT;
use crate::state::ServerState;
use crate::storage::{Directory, Storage, StorageError, StorageThreads};

/// The pause after a sweep, which lets keys that expire close together be deleted together.
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

/// How long the record of mirrors' leases outlasts the latest grant, so that it does not change at each resync.
const MIRROR_LEASE_IDLE_TIME: Duration = Duration::from_secs(1);
/// Replaces [`MIRROR_LEASE_IDLE_TIME`] on a server without a log, where each new record costs a snapshot.
const UNLOGGED_MIRROR_LEASE_IDLE_TIME: Duration = Duration::from_hours(1);

/// The threads that must keep running until the last client has closed.
pub(super) struct DataServices {
    storage_threads: StorageThreads,
    cluster: Option<ClusterService>,
}

impl DataServices {
    /// See [`StorageThreads::stop`].
    pub fn stop(self, save: Option<bool>) -> anyhow::Result<()> {
        let cluster_result = self.cluster.map_or(Ok(()), ClusterService::stop);
        self.storage_threads.stop(save)?;
        cluster_result
    }
}

/// Loads the data, and then deletes expired keys until the shutdown. Returns `None` if the shutdown cancelled
/// the recovery.
pub(super) fn run_data_lifecycle(
    server: &Arc<ServerState>,
    directory: Directory,
    cluster_setup: Option<ClusterSetup>,
) -> anyhow::Result<Option<DataServices>> {
    let config = server.config.read().clone();
    let storage = match Storage::open(
        Arc::new(directory),
        Arc::clone(&server.keyspace),
        config.durability(),
        &server.recovery_progress,
    ) {
        Err(StorageError::Cancelled) => return Ok(None),
        result => Arc::new(result?),
    };
    server.keyspace.inherit_mirror_leases();
    storage.snapshots.interval_seconds.store(config.snapshot_interval, Relaxed);
    let storage_threads = StorageThreads::start(Arc::clone(&storage))?;
    let services = match join_cluster(server, cluster_setup, &storage) {
        Ok(cluster) => DataServices { storage_threads, cluster },
        Err(error) => return DataServices { storage_threads, cluster: None }.stop(None).and(Err(error)),
    };
    // Only this thread sets `server.storage`, so this cannot fail.
    let _ = server.storage.set(Arc::clone(&storage));
    let memory = &server.keyspace.memory;
    tracing::info!(bytes = memory.used_bytes(), "ready after {:.3?}", server.started_at.elapsed());
    if memory.used_bytes() > memory.limit_bytes() {
        tracing::warn!("the stored filters exceed 'maxmemory', so none can be created or grow");
    }
    sweep_until_shutdown(server, &storage);
    Ok(Some(services))
}

fn join_cluster(
    server: &Arc<ServerState>,
    cluster_setup: Option<ClusterSetup>,
    storage: &Arc<Storage>,
) -> anyhow::Result<Option<ClusterService>> {
    let Some((cluster_setup, cluster)) = cluster_setup.zip(server.cluster.clone()) else {
        if let Some(replication_state) = server.keyspace.replication_state() {
            // The shard may depend on an intact copy, and an interrupted full sync leaves sealed filters that lack
            // items.
            ensure!(
                !replication_state.is_intact && replication_state.epoch > 0,
                "the data directory belongs to a cluster; set 'etcd' and 'advertise', or serve a copy of its snapshot"
            );
            tracing::warn!(
                "the data directory belonged to a cluster node, and is now used by a standalone server"
            );
            server.keyspace.clear_replication_state();
        }
        return Ok(None);
    };
    let server = Arc::clone(server);
    ClusterService::start(cluster_setup, cluster, Arc::clone(storage), move || server.request_shutdown(None))
        .map(Some)
}

/// Deletes expired keys whenever some are due, and frees what is kept for mirrors that have gone.
fn sweep_until_shutdown(server: &ServerState, storage: &Storage) {
    loop {
        server.keyspace.expiry.wait_until_due();
        if server.is_shutting_down() {
            return;
        }
        let has_log = storage.log.durability().has_log();
        clear_unused_mirror_lease(
            server,
            if has_log { MIRROR_LEASE_IDLE_TIME } else { UNLOGGED_MIRROR_LEASE_IDLE_TIME },
        );
        server.keyspace.collect_mirror_garbage();
        server.keyspace.schedule_mirror_maintenance();
        let deleted_count = try_write(server, storage, || server.keyspace.delete_expired_keys())
            .unwrap_or_else(|| {
                server.keyspace.expiry.request_sweep_now();
                0
            });
        if deleted_count < STRIPE_COUNT {
            std::thread::sleep(SWEEP_INTERVAL);
        }
    }
}

/// Spares the next process or primary the wait for mirrors' leases, if none has been granted for `min_idle_time`.
pub(super) fn clear_unused_mirror_lease(server: &ServerState, min_idle_time: Duration) {
    if let Some(storage) = server.storage.get() {
        try_write(server, storage, || server.keyspace.clear_unused_mirror_lease(min_idle_time));
    }
}

/// Calls `write`, or returns `None` if the server may not write now. In a cluster only the primary writes, and its
/// replicas receive the changes.
pub(super) fn try_write<R>(server: &ServerState, storage: &Storage, write: impl FnOnce() -> R) -> Option<R> {
    let role = server.cluster.as_deref().map(Cluster::lock_role);
    let can_write =
        role.as_ref().is_none_or(|role| role.check_can_write().is_ok() && !role.cluster.pause.is_active())
            && storage.log.fault().is_none()
            && !server.keyspace.journal.is_congested();
    can_write.then(write)
}
