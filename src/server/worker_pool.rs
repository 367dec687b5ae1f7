//! Starts and joins the I/O threads, and distributes connections among them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};

use tokio::runtime;

use super::connection::serve_connection;
use super::listener::AcceptedConnection;
use super::stall_watchdog::StallWatchdog;
use super::worker::{EventLoop, Worker};
use crate::config::IO_THREAD_STACK_BYTES;
use crate::state::ServerState;
use crate::sync::set_thread_index;

pub(super) struct WorkerPool {
    event_loops: Vec<EventLoop>,
    io_threads: Vec<JoinHandle<()>>,
    stall_watchdog: Arc<StallWatchdog>,
    watchdog_thread: JoinHandle<()>,
}

impl WorkerPool {
    pub fn start(server: &Arc<ServerState>) -> io::Result<Self> {
        let stripe_queues = Arc::default();
        let mut event_loops = Vec::new();
        for stats in &server.stats {
            let worker = Worker::new(Arc::clone(server), Arc::clone(stats), Arc::clone(&stripe_queues));
            let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
            event_loops.push(EventLoop { worker: Arc::new(worker), runtime: Arc::new(runtime) });
        }
        let stall_watchdog = Arc::new(StallWatchdog::default());
        let mut io_threads = Vec::new();
        for (index, event_loop) in event_loops.iter().cloned().enumerate() {
            let watchdog = Arc::clone(&stall_watchdog);
            io_threads.push(spawn_loop_thread(format!("io-{index}"), move || {
                set_thread_index(index);
                event_loop.run(|| watchdog.notify_write_started());
            })?);
        }
        let watchdog = Arc::clone(&stall_watchdog);
        let monitored_loops = event_loops.clone();
        let watchdog_thread = spawn_loop_thread("standby".into(), move || watchdog.run(&monitored_loops))?;
        Ok(Self { event_loops, io_threads, stall_watchdog, watchdog_thread })
    }

    pub fn get_runtime_handles(&self) -> Vec<runtime::Handle> {
        self.event_loops.iter().map(|event_loop| event_loop.runtime.handle().clone()).collect()
    }

    /// Serves `accepted` on the event loop that has the fewest connections.
    pub fn spawn_connection(&self, accepted: AcceptedConnection, client_id: u64) {
        let least_busy_loop = self
            .event_loops
            .iter()
            .min_by_key(|event_loop| event_loop.worker.stats.open_connections.load(Relaxed));
        let Some(EventLoop { worker, runtime }) = least_busy_loop else { return };
        let worker = Arc::clone(worker);
        worker.record_connection_opened();
        runtime.spawn(async move {
            if let Err(error) = serve_connection(&worker, accepted, client_id).await {
                tracing::debug!(id = client_id, "connection ended: {error}");
            }
            worker.record_connection_closed();
        });
    }

    /// Blocks until the shutdown has ended all event loops. No command runs after this returns.
    pub fn join(self) {
        for io_thread in self.io_threads {
            join_thread(io_thread);
        }
        self.stall_watchdog.stop();
        join_thread(self.watchdog_thread);
    }
}

/// Spawns a thread with enough stack to run commands.
fn spawn_loop_thread(name: String, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().stack_size(IO_THREAD_STACK_BYTES).name(name).spawn(body)
}

fn join_thread(thread: JoinHandle<()>) {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}
