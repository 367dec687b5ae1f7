//! The threads of a cluster node: `controller` communicates with etcd, `links` with the other nodes, and `resharding`
//! moves slots.
//!
//! They are separate so that an unresponsive etcd does not delay replication, a change that is slow to apply does not
//! delay the controller, and a move delays neither.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};

use anyhow::Context;
use parking_lot::Mutex;
use tokio::runtime;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::sleep;

use super::context::NodeContext;
use super::failover::{Controller, FatalError};
use super::metadata::{LocalRegistration, MetadataStore, NodeRecord, StateFile};
use super::replication::{MAX_UNAUTHENTICATED_LINKS, accept_links};
use super::resharding::Driver;
use super::state::{Cluster, Role};
use super::timing::{AtomicDeadline, ETCD_TIMEOUT, LEASE_CHECK_INTERVAL};
use crate::commit::CommitWaiter;
use crate::config::Config;
use crate::net::AcceptedSocket;
use crate::storage::Storage;

/// The cluster settings, validated before the data is loaded so that a mistake is reported immediately.
pub(crate) struct ClusterSetup {
    store: MetadataStore,
    resharding_store: MetadataStore,
    local_node: NodeRecord,
    registration: LocalRegistration,
    state_file: StateFile,
    socket_receiver: mpsc::Receiver<AcceptedSocket>,
}

impl ClusterSetup {
    /// Also returns the sender for the connections that are accepted on the cluster port.
    pub fn new(config: &Config, cluster: &Cluster) -> anyhow::Result<(Self, mpsc::Sender<AcceptedSocket>)> {
        let settings = &config.cluster;
        let cluster_port = settings.announced_port.number().or(settings.port.number());
        let local_node = NodeRecord {
            address: cluster.address.clone(),
            cluster_port: cluster_port.context("'cluster-port' is not open")?,
            cluster_tls: settings.tls,
            instance_id: getrandom::u64()?,
        };
        let state_file = StateFile::load(config.dir.clone());
        let assumes_sentinel_mode =
            state_file.get_mode().map_or(config.sentinel.port.is_enabled(), |mode| !mode.is_cluster());
        cluster.assumes_sentinel_mode.store(assumes_sentinel_mode, Relaxed);
        cluster.tls_files.store(Arc::new(config.tls.files.clone()));
        let (socket_sender, socket_receiver) = mpsc::channel(MAX_UNAUTHENTICATED_LINKS);
        let create_store = || MetadataStore::new(&settings.etcd, settings.etcd_tls.clone(), ETCD_TIMEOUT);
        let setup = Self {
            store: create_store()?,
            resharding_store: create_store()?,
            local_node,
            registration: LocalRegistration::new(config.sentinel.get_public_port()),
            state_file,
            socket_receiver,
        };
        Ok((setup, socket_sender))
    }
}

pub(crate) struct ClusterService {
    /// Dropping this stops the controller, which then stops the other threads.
    stop_sender: oneshot::Sender<()>,
    controller_thread: JoinHandle<Result<(), FatalError>>,
    links_thread: JoinHandle<()>,
    resharding_thread: JoinHandle<()>,
}

impl ClusterService {
    /// `on_failure` is called if the controller ends with an error, which [`stop`](Self::stop) then returns.
    pub fn start(
        setup: ClusterSetup,
        cluster: Arc<Cluster>,
        storage: Arc<Storage>,
        on_failure: impl FnOnce() + Send + 'static,
    ) -> anyhow::Result<Self> {
        let ClusterSetup { store, resharding_store, local_node, registration, state_file, socket_receiver } =
            setup;
        let create_runtime = || runtime::Builder::new_current_thread().enable_all().build();
        let links_runtime = create_runtime()?;
        let controller_runtime = create_runtime()?;
        let (import_sender, import_receiver) = mpsc::channel(1);
        let context = Arc::new(NodeContext {
            cluster,
            storage,
            instance_id: local_node.instance_id,
            election_deadline: AtomicDeadline::default(),
            returned_lease: Mutex::default(),
            links_runtime: links_runtime.handle().clone(),
            commit_waiter: CommitWaiter::default(),
            view_changed: Notify::new(),
            import_sender,
        });

        let (stop_sender, stop_receiver) = oneshot::channel();
        let (links_stop_sender, links_stop_receiver) = oneshot::channel::<()>();
        let driver = Driver::new(Arc::clone(&context), resharding_store, import_receiver);
        let (resharding_stop_sender, resharding_thread) = driver.spawn_thread()?;
        let mut controller =
            Controller::new(Arc::clone(&context), store, local_node, registration, state_file);
        let controller_thread = thread::Builder::new().name("controller".into()).spawn(move || {
            controller_runtime.block_on(async {
                let result = tokio::select! {
                    Err(error) = controller.run() => Err(error),
                    _ = stop_receiver => Ok(()),
                };
                if result.is_err() {
                    on_failure();
                }
                controller.shut_down().await;
                drop((links_stop_sender, resharding_stop_sender));
                result
            })
        })?;
        let links_thread = thread::Builder::new().name("links".into()).spawn(move || {
            links_runtime.block_on(async {
                tokio::select! {
                    _ = accept_links(&context, socket_receiver) => {}
                    _ = check_replica_timeouts_periodically(&context.cluster) => {}
                    _ = context.cluster.end_pauses() => {}
                    _ = context.commit_waiter.relay_log_progress(&context.storage.log) => {}
                    _ = links_stop_receiver => {}
                }
            });
        })?;
        Ok(Self { stop_sender, controller_thread, links_thread, resharding_thread })
    }

    /// Joins the threads. Afterwards none of them changes the keyspace.
    pub fn stop(self) -> anyhow::Result<()> {
        drop(self.stop_sender);
        let result = self.controller_thread.join().unwrap_or_else(|panic| resume_unwind(panic));
        for thread in [self.links_thread, self.resharding_thread] {
            thread.join().unwrap_or_else(|panic| resume_unwind(panic));
        }
        Ok(result?)
    }
}

/// Lets a primary detect expired leases and unresponsive replicas even when no message arrives.
async fn check_replica_timeouts_periodically(cluster: &Cluster) -> ! {
    loop {
        if let Role::Primary(primary) = cluster.get_role() {
            primary.check_replica_timeouts();
        }
        sleep(LEASE_CHECK_INTERVAL).await;
    }
}
