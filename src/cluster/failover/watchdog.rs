//! Detects a node that can no longer run commands, so that it does not keep its lease.
//!
//! Each event loop has a progress counter, which every command and a periodic probe task increment. One more
//! counter belongs to a thread that takes the keyspace's locks one by one. The node is stalled while any counter has
//! been constant for [`STALL_TIMEOUT`]. A long pipeline therefore counts as progress, and so does a loop that the
//! standby thread runs during a slow log write.

use std::cell::RefCell;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak, mpsc};
use std::thread;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::cluster::state::Cluster;

/// Three times the limit on a script's run time.
const STALL_TIMEOUT: Duration = Duration::from_secs(15);
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// The timeout is counted in checks, so time in which the whole process gets no CPU does not count.
const MAX_IDLE_CHECKS: u32 = (STALL_TIMEOUT.as_millis() / CHECK_INTERVAL.as_millis()) as u32;

thread_local! {
    /// The counter of the event loop that this thread runs.
    static LOOP_COUNTER: RefCell<Option<Arc<ProgressCounter>>> = const { RefCell::new(None) };
}

/// Has one writer at a time, and a cache line of its own.
#[derive(Default)]
struct ProgressCounter(CachePadded<AtomicU64>);

impl ProgressCounter {
    fn increment(&self) {
        self.0.store(self.0.load(Relaxed).wrapping_add(1), Relaxed);
    }
}

/// Records that the calling thread's event loop has started a command.
#[inline]
pub(crate) fn record_loop_progress() {
    LOOP_COUNTER.with_borrow(|counter| counter.as_deref().map(ProgressCounter::increment));
}

#[derive(Default)]
struct CounterMonitor {
    counter: Arc<ProgressCounter>,
    last_value: u64,
    idle_check_count: u32,
}

impl CounterMonitor {
    /// Returns whether the counter has been constant for [`MAX_IDLE_CHECKS`] calls.
    fn check_stalled(&mut self) -> bool {
        let value = self.counter.0.load(Relaxed);
        self.idle_check_count =
            if value == self.last_value { self.idle_check_count.saturating_add(1) } else { 0 };
        self.last_value = value;
        self.idle_check_count >= MAX_IDLE_CHECKS
    }
}

struct LoopMonitor {
    runtime: Handle,
    monitor: CounterMonitor,
    probe: Option<JoinHandle<()>>,
}

impl LoopMonitor {
    fn check_stalled(&mut self) -> bool {
        if self.probe.as_ref().is_none_or(JoinHandle::is_finished) {
            let counter = Arc::clone(&self.monitor.counter);
            self.probe = Some(self.runtime.spawn(async move {
                counter.increment();
                LOOP_COUNTER.set(Some(counter));
            }));
        }
        self.monitor.check_stalled()
    }
}

/// Monitors the event loops and the keyspace until it is dropped.
pub(crate) struct ProgressWatchdog {
    _stop_sender: mpsc::Sender<()>,
}

impl ProgressWatchdog {
    pub fn start(cluster: Arc<Cluster>, runtimes: Vec<Handle>) -> io::Result<Self> {
        let mut lock_monitor = CounterMonitor::default();
        let keyspace = Arc::clone(&cluster.keyspace);
        let counter = Arc::downgrade(&lock_monitor.counter);
        thread::Builder::new().name("lock-probe".into()).spawn(move || {
            while let Some(counter) = Weak::upgrade(&counter) {
                keyspace.probe_locks(|| counter.increment());
                thread::sleep(CHECK_INTERVAL);
            }
        })?;
        let mut loop_monitors: Vec<_> = runtimes
            .into_iter()
            .map(|runtime| LoopMonitor { runtime, monitor: CounterMonitor::default(), probe: None })
            .collect();
        let (stop_sender, stop_receiver) = mpsc::channel();
        thread::Builder::new().name("watchdog".into()).spawn(move || {
            while stop_receiver.recv_timeout(CHECK_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                let stalled_loop_count =
                    loop_monitors.iter_mut().map(LoopMonitor::check_stalled).map(u32::from).sum();
                publish_stall_state(&cluster, stalled_loop_count, lock_monitor.check_stalled());
            }
        })?;
        Ok(Self { _stop_sender: stop_sender })
    }
}

fn publish_stall_state(cluster: &Cluster, stalled_loop_count: u32, are_locks_stalled: bool) {
    let is_stalled = stalled_loop_count > 0 || are_locks_stalled;
    match (cluster.is_stalled.swap(is_stalled, Relaxed), is_stalled) {
        (false, true) => tracing::error!(
            stalled_loop_count,
            are_locks_stalled,
            "commands have been blocked for {STALL_TIMEOUT:?}, so this node gives up its lease"
        ),
        (true, false) => tracing::warn!("commands are running again"),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keyspace::{Keyspace, LockMode, Transaction, TransactionBuffers};

    #[test]
    fn a_held_keyspace_lock_stalls_the_node_until_it_is_released() {
        let keyspace = Arc::new(Keyspace::new(u64::MAX));
        let cluster = Arc::new(Cluster::new("host:1".parse().unwrap(), Arc::clone(&keyspace)));
        let wait_for_stall_state = |expected: bool| {
            let deadline = std::time::Instant::now() + 8 * STALL_TIMEOUT;
            while cluster.is_stalled() != expected {
                assert!(std::time::Instant::now() < deadline, "is_stalled did not become {expected}");
                thread::sleep(CHECK_INTERVAL);
            }
        };
        let _watchdog = ProgressWatchdog::start(Arc::clone(&cluster), Vec::new()).unwrap();
        let mut buffers = TransactionBuffers::default();
        let mut transaction = Transaction::new(&keyspace, &mut buffers);
        transaction.lock_keys(std::iter::once(&b"key"[..]), LockMode::Write);
        wait_for_stall_state(true);
        transaction.commit_to_journal();
        wait_for_stall_state(false);
    }
}
