//! A standalone server without listeners, whose clients are objects in the same process.
//!
//! The event loops, the log and the commit waits are those of a real server. A benchmark uses it to load every core
//! with I/O threads, since a client's work then runs on the thread that serves it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use tokio::io::{AsyncRead, AsyncWrite};

use super::lifecycle::{DataServices, run_data_lifecycle};
use super::listener::{AcceptedConnection, ListenerKind};
use super::startup::create_server_state;
use super::worker_pool::WorkerPool;
use crate::config::{ConfigOrigin, ConfigTracker, Override};
use crate::net::AcceptedSocket;
use crate::state::ServerState;
use crate::storage::Directory;

const CLIENT_ADDRESS: &str = "in-process";

/// A running server. Its clients get `LOADING` until it has opened its data directory.
pub struct InProcessServer {
    server: Arc<ServerState>,
    workers: WorkerPool,
    lifecycle_thread: JoinHandle<anyhow::Result<Option<DataServices>>>,
    next_client_id: AtomicU64,
}

impl InProcessServer {
    /// Starts a server with the given names and values of settings.
    ///
    /// # Errors
    ///
    /// Fails if a setting is invalid, or if the data directory or a thread cannot be created.
    pub fn start(settings: &[(&str, &str)]) -> anyhow::Result<Self> {
        let overrides = settings.iter().map(|&(name, value)| Override {
            name: name.into(),
            value: value.into(),
            variable: None,
        });
        let config_tracker = ConfigTracker::load(ConfigOrigin::new(None, overrides.collect())?)?;
        let config = config_tracker.startup_config.clone();
        let directory = Directory::create(&config.dir)?;
        let server = Arc::new(create_server_state(config, config_tracker)?);
        let workers = WorkerPool::start(&server)?;
        let lifecycle_server = Arc::clone(&server);
        let lifecycle_thread =
            thread::Builder::new().spawn(move || run_data_lifecycle(&lifecycle_server, directory, None))?;
        Ok(Self { server, workers, lifecycle_thread, next_client_id: AtomicU64::new(1) })
    }

    /// Reads requests from `client` and writes the replies to it, on the event loop that has the fewest connections.
    pub fn connect(&self, client: impl AsyncRead + AsyncWrite + Send + Sync + 'static) {
        let accepted = AcceptedConnection {
            socket: AcceptedSocket::InProcess(Box::pin(client)),
            kind: ListenerKind::Client,
            is_local: true,
            requires_certificate: false,
            address: CLIENT_ADDRESS.into(),
            local_address: CLIENT_ADDRESS.into(),
        };
        self.workers.spawn_connection(accepted, self.next_client_id.fetch_add(1, Relaxed));
    }

    /// Closes the connections, and stops all threads without a final snapshot.
    ///
    /// # Errors
    ///
    /// Fails if the data directory could not be opened, or if the log cannot be synced.
    pub fn stop(self) -> anyhow::Result<()> {
        self.server.request_shutdown(Some(false));
        self.workers.join();
        let services = self.lifecycle_thread.join().map_err(|_| io::Error::other("recovery panicked"))??;
        services.map_or(Ok(()), |services| services.stop(Some(false)))
    }
}
