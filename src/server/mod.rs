//! The running server: its listeners, threads and connections, from start-up to shutdown.
//!
//! ```text
//! main thread   listener -> acceptor -> http (metrics, status page)
//!                              |
//! io-N threads  worker_pool -> connection -> command::Session -> keyspace journal
//!                              |                                      |
//!                              +- worker: flushes the log, and waits for the commit
//! ```
//!
//! `lifecycle` loads the data and deletes expired keys on a blocking thread. The `standby` thread (`stall_watchdog`)
//! runs the event loop of an I/O thread that is blocked in a log write, and `memory_monitor` releases free pages.

mod acceptor;
mod admission;
mod close_reason;
mod closing;
mod connection;
mod http;
mod in_process;
mod lifecycle;
mod listener;
mod memory_monitor;
mod mirror_link;
mod reload;
mod role_monitor;
mod sources;
mod stall_watchdog;
mod startup;
mod stripe_queues;
mod suspension;
mod worker;
mod worker_pool;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::cluster::{ClusterSetup, ProgressWatchdog};
use crate::config::ConfigTracker;
use crate::net::TlsServer;
use crate::state::ServerState;
use crate::storage::{Directory, reject_redis_directory};
use acceptor::accept_connections;
pub use in_process::InProcessServer;
use lifecycle::run_data_lifecycle;
use listener::Listeners;
use memory_monitor::start_memory_monitor;
use reload::{reload_on_signal, warn_about_settings};
use role_monitor::monitor_role;
use sources::apply_source_settings;
use startup::create_server_state;
use worker_pool::WorkerPool;

/// Accepting starts when the data is loaded, or after this delay. Clients therefore wait in the listen
/// backlog during a short recovery, and get `LOADING` during a long one.
const MAX_ACCEPT_DELAY: Duration = Duration::from_millis(250);
const SUPPRESSION_REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// Serves until `shutdown_signal` completes or a client sends `SHUTDOWN`, then finishes replies and syncs.
pub(crate) async fn run(
    config_tracker: ConfigTracker,
    shutdown_signal: impl Future<Output = ()> + Send + 'static,
) -> anyhow::Result<()> {
    let mut config = config_tracker.startup_config.clone();
    config.cluster.resolve().map_err(anyhow::Error::msg)?;
    reject_redis_directory(&config.dir)?;
    let directory = Directory::create(&config.dir)?;
    let uses_tls = config.tls_port.is_enabled() || config.cluster.tls;
    let tls = if uses_tls { Some(Arc::new(TlsServer::load(&config.tls)?)) } else { None };
    let listeners = Listeners::open(&mut config, tls.as_ref())?;
    let hangup = signal(SignalKind::hangup())?;
    let server = Arc::new(create_server_state(config, config_tracker)?);
    tokio::spawn(reload_on_signal(hangup, Arc::clone(&server), tls));
    tokio::spawn(report_suppressed_lines(Arc::clone(&server)));
    let cluster_setup =
        server.cluster.as_deref().map(|cluster| ClusterSetup::new(&server.config.read(), cluster));
    let (cluster_setup, node_socket_sender) = cluster_setup.transpose()?.unzip();
    let workers = WorkerPool::start(&server).context("cannot start the I/O threads")?;
    let watchdog =
        server.cluster.clone().map(|cluster| ProgressWatchdog::start(cluster, workers.get_runtime_handles()));
    let watchdog = watchdog.transpose().context("cannot start the watchdog")?;
    start_memory_monitor(&server).context("cannot start the memory monitor")?;
    apply_source_settings(&server).context("cannot start the thread of a source")?;
    let maxmemory = server.keyspace.memory.limit_bytes();
    let threads = server.stats.len();
    tracing::info!(threads, maxmemory, "Sepal {} is starting", env!("CARGO_PKG_VERSION"));
    warn_about_settings(&server);
    listeners.log_addresses()?;

    tokio::spawn(propagate_shutdown(Arc::clone(&server), shutdown_signal));
    if let Some(cluster) = server.cluster.clone() {
        let server = Arc::clone(&server);
        tokio::spawn(async move { monitor_role(&server, &cluster).await });
    }
    let lifecycle_server = Arc::clone(&server);
    let lifecycle_task = spawn_blocking(move || {
        run_data_lifecycle(&lifecycle_server, directory, cluster_setup)
            .inspect_err(|_| lifecycle_server.request_shutdown(None))
    });

    tokio::select! {
        () = server.wait_for_shutdown() => {}
        _ = timeout(MAX_ACCEPT_DELAY, server.storage.wait()) => {}
    }
    tokio::select! {
        () = server.wait_for_shutdown() => {}
        () = accept_connections(listeners, &server, &workers, node_socket_sender) => {}
    }

    tracing::info!("stopping");
    spawn_blocking(move || workers.join()).await?;
    drop(watchdog);
    if let Some(services) = lifecycle_task.await?? {
        lifecycle::clear_unused_mirror_lease(&server, Duration::ZERO);
        let save = server.shutdown.borrow().and_then(|shutdown| shutdown.save);
        spawn_blocking(move || services.stop(save)).await??;
    }
    tracing::info!("stopped");
    // Freeing millions of filters one by one would only delay the exit.
    std::mem::forget(server);
    Ok(())
}

/// Starts the shutdown when `shutdown_signal` completes or a planned shutdown is requested, after a primary has handed
/// over its role. Any shutdown cancels a recovery that is still running.
async fn propagate_shutdown(server: Arc<ServerState>, shutdown_signal: impl Future<Output = ()>) {
    let run_planned_shutdown = async {
        let save = tokio::select! {
            () = shutdown_signal => None,
            request = server.planned_shutdown.wait() => request.save,
        };
        if let Some(cluster) = &server.cluster {
            cluster.prepare_for_shutdown().await;
        }
        server.request_shutdown(save);
    };
    tokio::select! {
        () = run_planned_shutdown => {}
        () = server.wait_for_shutdown() => {}
    }
    server.recovery_progress.is_cancelled.store(true, Relaxed);
}

/// Logs the number of lines that the audit log has suppressed, also when no further event follows them.
async fn report_suppressed_lines(server: Arc<ServerState>) -> ! {
    loop {
        sleep(SUPPRESSION_REPORT_INTERVAL).await;
        server.audit_log.report_suppressed_lines();
    }
}
