//! The clients that have sent `MONITOR`, and the lines that wait to be sent to them.
//!
//! All monitors share each line, and each queue holds the newest lines. One backlog limit therefore bounds the memory
//! of all queues together. A command never waits for a monitor.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use super::clients::ClientInfo;

pub(crate) const MAX_MONITORS: usize = 16;
/// A monitor that falls this far behind is disconnected.
const MAX_BACKLOG_BYTES: usize = 8 << 20;
/// The memory of a queued line in addition to its text.
const LINE_OVERHEAD_BYTES: usize = 64;

#[derive(Default)]
pub(crate) struct MonitorRegistry {
    /// The length of `queues`, which each batch of requests reads.
    monitor_count: CachePadded<AtomicUsize>,
    queues: Mutex<Vec<MonitorQueue>>,
}

struct MonitorQueue {
    client: Arc<ClientInfo>,
    lines: VecDeque<Arc<str>>,
    backlog_bytes: usize,
}

/// Makes a client a monitor until it is dropped.
pub(crate) struct MonitorHandle {
    registry: Arc<MonitorRegistry>,
    client_id: u64,
}

impl MonitorRegistry {
    #[inline]
    pub fn has_monitors(&self) -> bool {
        self.monitor_count.load(Relaxed) > 0
    }

    /// Returns `None` if there are already [`MAX_MONITORS`]. `client` must not be a monitor.
    pub fn register(self: &Arc<Self>, client: &Arc<ClientInfo>) -> Option<MonitorHandle> {
        let mut queues = self.queues.lock();
        if queues.len() >= MAX_MONITORS {
            return None;
        }
        queues.push(MonitorQueue { client: Arc::clone(client), lines: VecDeque::new(), backlog_bytes: 0 });
        self.monitor_count.store(queues.len(), Relaxed);
        Some(MonitorHandle { registry: Arc::clone(self), client_id: client.id })
    }

    /// Queues `line` for each monitor. Returns the number of monitors that were disconnected for their backlog.
    pub fn publish(&self, line: &str) -> usize {
        let line = Arc::<str>::from(line);
        let mut queues = self.queues.lock();
        for queue in queues.iter_mut() {
            // Otherwise the connection has been woken, or is waiting for its socket.
            if queue.lines.is_empty() {
                queue.client.wake_connection();
            }
            queue.lines.push_back(Arc::clone(&line));
            queue.backlog_bytes += line.len() + LINE_OVERHEAD_BYTES;
        }
        let evicted_queues: Vec<_> =
            queues.extract_if(.., |queue| queue.backlog_bytes > MAX_BACKLOG_BYTES).collect();
        if !evicted_queues.is_empty() {
            self.monitor_count.store(queues.len(), Relaxed);
        }
        drop(queues);
        for MonitorQueue { client, .. } in &evicted_queues {
            client.request_close();
            tracing::warn!(
                client = client.address,
                "closing a monitor because its unread lines exceed {MAX_BACKLOG_BYTES} bytes"
            );
        }
        evicted_queues.len()
    }
}

impl MonitorHandle {
    /// Removes the oldest lines, and passes each to `write_line` for as long as that returns `true`.
    pub fn drain_lines(&self, mut write_line: impl FnMut(&str) -> bool) {
        let mut queues = self.registry.queues.lock();
        let Some(queue) = queues.iter_mut().find(|queue| queue.client.id == self.client_id) else { return };
        while let Some(line) = queue.lines.pop_front() {
            queue.backlog_bytes -= line.len() + LINE_OVERHEAD_BYTES;
            if !write_line(&line) {
                break;
            }
        }
    }
}

impl Drop for MonitorHandle {
    fn drop(&mut self) {
        let mut queues = self.registry.queues.lock();
        queues.retain(|queue| queue.client.id != self.client_id);
        self.registry.monitor_count.store(queues.len(), Relaxed);
    }
}
