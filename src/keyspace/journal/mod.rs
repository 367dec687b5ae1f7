//! The journal orders all committed changes, and hands them to the log, the replicas and the subscriptions.
//!
//! A *position* is the number of bytes of changes since the data directory was created. A transaction is appended in
//! one piece and consumers take whole buffers, so none of them ever sees part of a transaction.
//!
//! An I/O thread keeps its commits in its own buffer. Whoever locks the consumers first passes them the buffered commits
//! of all threads as one *merge*. Such a commit gets a [stamp](crate::sync::ThreadBuffers) instead of its exact position,
//! so the log and the replicas must never commit a part of a merge.

pub(super) mod pending_images;
pub(super) mod replication_backlog;
pub(super) mod subscriber;

use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::record::ChangeBuffer;
use crate::sync::{Merger, ThreadBuffers};
use replication_backlog::ReplicationBacklog;
use subscriber::Subscriber;

/// Writers wait while this many bytes have not been taken by the log.
const MAX_LOG_BUFFER_BYTES: usize = 16 << 20;
/// Less work than this costs no more to replay than its record, and is kept off the shared counter.
const MIN_COUNTED_CELL_BYTES: u64 = 4 << 10;

#[derive(Default)]
pub(crate) struct Journal {
    thread_buffers: ThreadBuffers,
    consumers: CachePadded<Mutex<(Merger, Consumers)>>,
    /// It can lag by the changes in `thread_buffers`.
    is_congested: AtomicBool,
    congestion_ended: Notify,
    replay_cell_bytes: AtomicU64,
}

#[derive(Default)]
struct Consumers {
    /// `None` if the server has no log.
    log_buffer: Option<Vec<u8>>,
    /// `None` outside a cluster, and during a full sync of this node.
    backlog: Option<ReplicationBacklog>,
    subscribers: Vec<(SubscriberId, Subscriber)>,
    next_subscriber_id: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct SubscriberId(u64);

impl Consumers {
    /// `changes` must be an entire commit, or an entire merge.
    #[inline]
    fn receive(&mut self, changes: &[u8], relocates_cells: bool) {
        if let Some(backlog) = &mut self.backlog {
            backlog.push(changes);
        }
        if let Some(log_buffer) = &mut self.log_buffer {
            log_buffer.extend_from_slice(changes);
        }
        for (_, subscriber) in &mut self.subscribers {
            subscriber.receive(changes, relocates_cells);
        }
    }

    fn is_congested(&self) -> bool {
        self.log_buffer.as_ref().is_some_and(|buffer| buffer.len() >= MAX_LOG_BUFFER_BYTES)
            || self.backlog.as_ref().is_some_and(ReplicationBacklog::is_congested)
            || self.subscribers.iter().any(|(_, subscriber)| subscriber.is_congested())
    }

    fn get_subscriber(&mut self, id: SubscriberId) -> &mut Subscriber {
        let subscriber = self.subscribers.iter_mut().find(|(other_id, _)| *other_id == id);
        &mut subscriber.expect("a subscriber is registered until its subscription is dropped").1
    }
}

impl Journal {
    /// Sets the position that recovery has reached, and whether a log will take the changes.
    pub fn start(&self, position: u64, has_log: bool) {
        self.update_consumers(|consumers| consumers.log_buffer = has_log.then(Vec::new));
        self.thread_buffers.seek(position);
    }

    /// The position after the latest change. A thread that has locked a stripe sees at least that of its changes.
    /// This may take the journal's lock.
    #[inline]
    pub fn end_position(&self) -> u64 {
        self.thread_buffers
            .try_get_end_position()
            .unwrap_or_else(|| self.reserve_and_update(0, |_, position| position))
    }

    /// The bytes of cells that changes have allocated or read. Replay repeats that work, however short the records are.
    pub fn replay_cell_bytes(&self) -> u64 {
        self.replay_cell_bytes.load(Relaxed)
    }

    pub fn reset_replay_cell_bytes(&self) {
        self.replay_cell_bytes.store(0, Relaxed);
    }

    #[inline]
    pub(super) fn add_replay_cell_bytes(&self, bytes: u64) {
        if bytes >= MIN_COUNTED_CELL_BYTES {
            self.replay_cell_bytes.fetch_add(bytes, Relaxed);
        }
    }

    /// Whether a consumer has fallen so far behind that writers must wait.
    pub fn is_congested(&self) -> bool {
        self.is_congested.load(Relaxed)
    }

    /// Completes when the journal is not congested, or has not been at some time since the call.
    pub async fn wait_for_capacity(&self) {
        let congestion_ended = self.congestion_ended.notified();
        if self.update_consumers(|consumers| consumers.is_congested()) {
            congestion_ended.await;
        }
    }

    /// Appends `changes`, which depend only on those of earlier calls that returned at most `preceding_position`.
    /// Returns a position whose commit implies theirs.
    #[inline]
    pub(super) fn append_after(&self, changes: &ChangeBuffer, preceding_position: u64) -> u64 {
        let is_bufferable = !changes.relocates_cells() && !changes.has_global_change();
        let stamp =
            is_bufferable.then(|| self.thread_buffers.try_append(changes.as_bytes(), preceding_position));
        stamp.flatten().unwrap_or_else(|| self.append(changes))
    }

    /// Appends `changes` after all others, and returns the position after them.
    pub(super) fn append(&self, changes: &ChangeBuffer) -> u64 {
        let (bytes, relocates_cells) = (changes.as_bytes(), changes.relocates_cells());
        self.reserve_and_update(bytes.len(), |consumers, end_position| {
            consumers.receive(bytes, relocates_cells);
            end_position
        })
    }

    /// Exchanges `empty_buffer` for the changes that the log has yet to write.
    pub fn swap_log_buffer(&self, empty_buffer: &mut Vec<u8>) {
        self.update_consumers(|consumers| {
            if let Some(log_buffer) = &mut consumers.log_buffer {
                mem::swap(log_buffer, empty_buffer);
            }
        });
    }

    pub(super) fn replace_backlog(&self, backlog: Option<ReplicationBacklog>) -> Option<ReplicationBacklog> {
        self.update_consumers(|consumers| mem::replace(&mut consumers.backlog, backlog))
    }

    /// Returns `None` if there is no replication backlog.
    pub fn with_backlog<R>(&self, update: impl FnOnce(&mut ReplicationBacklog) -> R) -> Option<R> {
        self.update_consumers(|consumers| consumers.backlog.as_mut().map(update))
    }

    pub(super) fn add_subscriber(&self, subscriber: Subscriber) -> SubscriberId {
        self.update_consumers(|consumers| {
            let id = SubscriberId(consumers.next_subscriber_id);
            consumers.next_subscriber_id += 1;
            consumers.subscribers.push((id, subscriber));
            id
        })
    }

    pub(super) fn remove_subscriber(&self, id: SubscriberId) {
        self.update_consumers(|consumers| consumers.subscribers.retain(|(other_id, _)| *other_id != id));
    }

    pub(super) fn with_subscriber<R>(
        &self,
        id: SubscriberId,
        update: impl FnOnce(&mut Subscriber) -> R,
    ) -> R {
        self.update_consumers(|consumers| update(consumers.get_subscriber(id)))
    }

    /// Atomically takes a subscriber's buffered changes and moves the log's to `log_changes`, so that both end at the
    /// returned position.
    pub(super) fn drain_to_same_position(
        &self,
        id: SubscriberId,
        log_changes: Option<&mut Vec<u8>>,
    ) -> (Vec<u8>, u64) {
        self.reserve_and_update(0, |consumers, end_position| {
            if let Some((log_changes, log_buffer)) = log_changes.zip(consumers.log_buffer.as_mut()) {
                log_changes.append(log_buffer);
            }
            (mem::take(&mut consumers.get_subscriber(id).live_changes), end_position)
        })
    }

    fn update_consumers<R>(&self, update: impl FnOnce(&mut Consumers) -> R) -> R {
        self.reserve_and_update(0, |consumers, _| update(consumers))
    }

    /// Passes all buffered changes to the consumers, and reserves the next `reserved_bytes` positions. It then calls
    /// `update` with the position after those, and publishes whether the journal is congested.
    fn reserve_and_update<R>(
        &self,
        reserved_bytes: usize,
        update: impl FnOnce(&mut Consumers, u64) -> R,
    ) -> R {
        let (merger, consumers) = &mut *self.consumers.lock();
        let (buffered_changes, end_position) = self.thread_buffers.merge_and_reserve(merger, reserved_bytes);
        if !buffered_changes.is_empty() {
            consumers.receive(buffered_changes, false);
        }
        let result = update(consumers, end_position);
        let is_congested = consumers.is_congested();
        if is_congested != self.is_congested() {
            self.is_congested.store(is_congested, Relaxed);
            if !is_congested {
                self.congestion_ended.notify_waiters();
            }
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::sync::Arc;
    use std::task::{Context, Wake, Waker};

    use super::subscriber::{KeySelector, OverflowPolicy};
    use super::*;
    use crate::record::{Change, KeyRef};

    #[derive(Default)]
    struct WakeFlag(AtomicBool);

    impl Wake for WakeFlag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }

    /// Congests `journal`, and asserts that a waiting writer is woken by `end_congestion` and not before.
    fn assert_waiter_is_woken(journal: &Journal, end_congestion: impl FnOnce()) {
        let is_woken = Arc::new(WakeFlag::default());
        let waker = Waker::from(Arc::clone(&is_woken));
        let mut context = Context::from_waker(&waker);
        assert!(pin!(journal.wait_for_capacity()).poll(&mut context).is_ready());

        let cells = vec![0; 1 << 20];
        let mut changes = ChangeBuffer::default();
        changes.push(&Change::WriteCells {
            key: KeyRef { db: 0, bytes: b"a" },
            layer_index: 0,
            offset: 0,
            bytes: &cells,
        });
        while !journal.is_congested() {
            journal.append(&changes);
        }
        let mut capacity = pin!(journal.wait_for_capacity());
        assert!(capacity.as_mut().poll(&mut context).is_pending());
        journal.append(&changes);
        assert!(!is_woken.0.load(Relaxed));

        end_congestion();
        assert!(is_woken.0.load(Relaxed));
        assert!(capacity.poll(&mut context).is_ready());
    }

    #[test]
    fn wait_for_capacity_completes_when_the_log_takes_its_buffer() {
        let journal = Journal::default();
        journal.start(0, true);
        assert_waiter_is_woken(&journal, || journal.swap_log_buffer(&mut Vec::new()));
    }

    #[test]
    fn wait_for_capacity_completes_when_a_slow_subscriber_is_removed() {
        let journal = Journal::default();
        let id = journal.add_subscriber(Subscriber::new(KeySelector::All, OverflowPolicy::ThrottleWriters));
        assert_waiter_is_woken(&journal, || journal.remove_subscriber(id));
    }

    #[test]
    fn wait_for_capacity_completes_when_the_replicas_catch_up() {
        let journal = Journal::default();
        journal.replace_backlog(Some(ReplicationBacklog::new(0)));
        journal.with_backlog(|backlog| backlog.retain_from(0));
        assert_waiter_is_woken(&journal, || {
            journal.with_backlog(|backlog| backlog.retain_from(backlog.end_offset()));
        });
    }
}
