//! The history of one mirrored key, and the progress and the lease of each of its mirrors.
//!
//! Invariant: a lease is granted at the current end of the history, and its mirror receives the grant after every
//! earlier transaction. A write therefore depends only on the leases that are valid when it is published.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::history::{Frame, History};
use super::lease::Lease;
use crate::record::OwnedKey;

/// How long a feed keeps its history after its last unleased mirror has disconnected.
const HISTORY_RETENTION: Duration = Duration::from_mins(15);
/// A mirror that has not acknowledged its previous grant's sequence may ask again after this delay.
const LAGGING_RETRY_DELAY: Duration = Duration::from_millis(50);

/// The statistics that all feeds of a server share.
#[derive(Default)]
pub(crate) struct FeedCounters {
    pub history_bytes: Arc<AtomicUsize>,
    pub full_sync_count: AtomicU64,
    pub resume_count: AtomicU64,
    pub missed_lease_count: AtomicU64,
    pub writer_wait_count: AtomicU64,
    pub writer_wait_micros: AtomicU64,
}

pub(in crate::keyspace) struct Feed {
    pub key: OwnedKey,
    pub key_hash: u64,
    /// Random, so that no mirror resumes from the sequences of another feed or another process.
    pub stream_id: u64,
    /// Notified when there is something to send.
    pub output_available: Arc<Notify>,
    /// Notified when a write may have stopped waiting.
    pub(super) writers_unblocked: Notify,
    state: Mutex<FeedState>,
    counters: Arc<FeedCounters>,
}

struct FeedState {
    history: History,
    /// Indexed by [`MemberId`]. An element is reused once it has neither a connection nor a valid lease.
    members: Vec<Member>,
    /// When an unleased mirror was last known to be connected.
    unleased_seen_at: Option<Instant>,
}

struct Member {
    is_connected: bool,
    /// The latest transaction that the connection has taken from the history.
    sent_sequence: u64,
    /// `None` for an unleased mirror.
    lease: Option<Lease>,
}

#[derive(Clone, Copy)]
pub(in crate::keyspace) struct MemberId(usize);

/// What a connection must send next.
pub(in crate::keyspace) enum FeedOutput {
    /// The connection has sent every transaction.
    UpToDate,
    Changes(Arc<Frame>),
    Revoke,
    FullSync,
}

/// The refusal of a lease.
pub(crate) struct LeaseDenial {
    pub reason: &'static str,
    pub retry_delay: Duration,
}

impl Member {
    fn get_lease_expiry(&self) -> Option<Instant> {
        self.lease.as_ref()?.expires_at
    }

    fn is_in_use(&self) -> bool {
        self.is_connected || self.get_lease_expiry().is_some()
    }
}

impl FeedState {
    fn iter_blocking_expiries(&self, sequence: u64, now: Instant) -> impl Iterator<Item = Instant> {
        self.members
            .iter()
            .filter_map(move |member| member.lease.as_ref()?.get_blocking_expiry(sequence, now))
    }

    fn retains_history(&self, now: Instant) -> bool {
        self.unleased_seen_at.is_some_and(|seen_at| now < seen_at + HISTORY_RETENTION)
    }

    fn trim_history(&mut self, now: Instant) {
        let connected_members = self.members.iter().filter(|member| member.is_connected);
        let sent_sequence = connected_members.map(|member| member.sent_sequence).min();
        self.history.trim(sent_sequence.unwrap_or(u64::MAX), self.retains_history(now));
    }
}

impl Feed {
    pub(super) fn new(key: OwnedKey, key_hash: u64, stream_id: u64, counters: Arc<FeedCounters>) -> Self {
        let history = History::new(Arc::clone(&counters.history_bytes));
        Self {
            key,
            key_hash,
            stream_id,
            output_available: Arc::default(),
            writers_unblocked: Notify::new(),
            state: Mutex::new(FeedState { history, members: Vec::new(), unleased_seen_at: None }),
            counters,
        }
    }

    /// Calls `append` with the history, and wakes the connections. The key's stripe must be locked for writing.
    pub(super) fn publish(&self, now: Instant, append: impl FnOnce(&mut History)) {
        let mut state = self.state.lock();
        self.expire_leases(&mut state, now);
        append(&mut state.history);
        state.trim_history(now);
        drop(state);
        self.output_available.notify_waiters();
    }

    /// If a leased mirror lacks a transaction, returns the latest sequence and when all such leases have expired.
    pub(super) fn find_unacked_end(&self, now: Instant) -> Option<(u64, Instant)> {
        let state = self.state.lock();
        let end_sequence = state.history.end_sequence();
        state.iter_blocking_expiries(end_sequence, now).max().map(|deadline| (end_sequence, deadline))
    }

    /// Returns the first expiry among the valid leases whose mirrors have not acknowledged `sequence`.
    pub(super) fn find_blocking_expiry(&self, sequence: u64, now: Instant) -> Option<Instant> {
        self.state.lock().iter_blocking_expiries(sequence, now).min()
    }

    pub(super) fn count_connections(&self) -> usize {
        self.state.lock().members.iter().filter(|member| member.is_connected).count()
    }

    pub(super) fn count_valid_leases(&self, now: Instant) -> usize {
        self.state.lock().iter_blocking_expiries(u64::MAX, now).count()
    }

    /// Asks each mirror that holds a lease to release it.
    pub(super) fn revoke_leases(&self) {
        for lease in self.state.lock().members.iter_mut().filter_map(|member| member.lease.as_mut()) {
            lease.must_revoke = lease.expires_at.is_some();
        }
        self.output_available.notify_waiters();
    }

    /// Frees what no mirror needs, and returns whether the feed is still in use. `may_retain_history` allows it to
    /// stay for mirrors that may reconnect.
    pub(super) fn collect_garbage(&self, may_retain_history: bool, now: Instant) -> bool {
        let mut state = self.state.lock();
        self.expire_leases(&mut state, now);
        while state.members.pop_if(|member| !member.is_in_use()).is_some() {}
        if state.members.iter().any(|member| member.is_connected && member.lease.is_none()) {
            state.unleased_seen_at = Some(now);
        }
        state.trim_history(now);
        !state.members.is_empty() || (may_retain_history && state.retains_history(now))
    }

    /// Adds a connection, which must then [resume](Self::try_resume) or [skip](Self::skip_to_end) the history.
    pub(super) fn add_member(&self, lease: Option<Lease>) -> MemberId {
        let mut state = self.state.lock();
        if lease.is_none() {
            state.unleased_seen_at = Some(Instant::now());
        }
        let member = Member { is_connected: true, sent_sequence: 0, lease };
        let Some(index) = state.members.iter().position(|member| !member.is_in_use()) else {
            state.members.push(member);
            return MemberId(state.members.len() - 1);
        };
        state.members[index] = member;
        MemberId(index)
    }

    /// Any lease stays valid until it expires.
    pub(super) fn disconnect_member(&self, id: MemberId) {
        self.state.lock().members[id.0].is_connected = false;
    }

    /// Continues after `sequence`, unless the history lacks a later transaction.
    pub fn try_resume(&self, id: MemberId, sequence: u64) -> bool {
        let mut state = self.state.lock();
        let can_resume = state.history.can_continue_from(sequence);
        if can_resume {
            state.members[id.0].sent_sequence = sequence;
            self.counters.resume_count.fetch_add(1, Relaxed);
        }
        can_resume
    }

    /// Begins a full sync, and returns the sequence that it starts from. The key's stripe must be locked.
    pub fn skip_to_end(&self, id: MemberId) -> u64 {
        let mut state = self.state.lock();
        let end_sequence = state.history.end_sequence();
        state.members[id.0].sent_sequence = end_sequence;
        self.counters.full_sync_count.fetch_add(1, Relaxed);
        end_sequence
    }

    pub fn take_output(&self, id: MemberId) -> FeedOutput {
        let FeedState { history, members, .. } = &mut *self.state.lock();
        let member = &mut members[id.0];
        if member.lease.as_mut().is_some_and(|lease| std::mem::take(&mut lease.must_revoke)) {
            return FeedOutput::Revoke;
        }
        match history.get_frame_after(member.sent_sequence) {
            Some(frame) => {
                member.sent_sequence += 1;
                FeedOutput::Changes(Arc::clone(frame))
            }
            None if history.can_continue_from(member.sent_sequence) => FeedOutput::UpToDate,
            None => FeedOutput::FullSync,
        }
    }

    pub fn get_end_sequence(&self) -> u64 {
        self.state.lock().history.end_sequence()
    }

    pub fn record_ack(&self, id: MemberId, sequence: u64) {
        self.update_lease(id, |lease, _, _| lease.acked_sequence = lease.acked_sequence.max(sequence));
    }

    pub fn release_lease(&self, id: MemberId) {
        self.update_lease(id, |lease, _, _| (lease.expires_at, lease.must_revoke) = (None, false));
    }

    /// Asks the mirror to release its lease, if it holds one.
    pub fn revoke_lease(&self, id: MemberId) {
        self.update_lease(id, |lease, _, _| lease.must_revoke = lease.expires_at.is_some());
    }

    /// Returns the sequence that the connection must have sent before it sends the grant.
    pub(super) fn grant_lease(&self, id: MemberId, duration: Duration) -> Result<u64, LeaseDenial> {
        let result = self.update_lease(id, |lease, end_sequence, now| {
            if let Some(retry_delay) = lease.backoff.lock().get_remaining_time(now) {
                return Err(LeaseDenial {
                    reason: "the mirror let writers wait until its lease expired",
                    retry_delay,
                });
            }
            if lease.acked_sequence < lease.required_sequence {
                let reason = "the mirror has not acknowledged the changes before its previous lease";
                return Err(LeaseDenial { reason, retry_delay: LAGGING_RETRY_DELAY });
            }
            lease.required_sequence = end_sequence;
            lease.expires_at = lease.expires_at.max(Some(now + duration));
            Ok(end_sequence)
        });
        result.unwrap_or_else(|| Ok(self.get_end_sequence()))
    }

    /// Calls `update` with the member's lease, the latest sequence and the time, and wakes the writers that may have
    /// waited only for this member. Returns `None` for an unleased mirror.
    fn update_lease<R>(&self, id: MemberId, update: impl FnOnce(&mut Lease, u64, Instant) -> R) -> Option<R> {
        let mut state = self.state.lock();
        let now = Instant::now();
        let end_sequence = state.history.end_sequence();
        let lease = state.members[id.0].lease.as_mut()?;
        self.expire_lease(lease, end_sequence, now);
        let first_unacked_sequence = lease.acked_sequence + 1;
        let was_blocking = lease.get_blocking_expiry(end_sequence, now).is_some();
        let result = update(lease, end_sequence, now);
        if was_blocking && state.iter_blocking_expiries(first_unacked_sequence, now).next().is_none() {
            self.writers_unblocked.notify_waiters();
        }
        Some(result)
    }

    fn expire_leases(&self, state: &mut FeedState, now: Instant) {
        let end_sequence = state.history.end_sequence();
        for lease in state.members.iter_mut().filter_map(|member| member.lease.as_mut()) {
            self.expire_lease(lease, end_sequence, now);
        }
    }

    fn expire_lease(&self, lease: &mut Lease, end_sequence: u64, now: Instant) {
        if lease.expire_if_due(end_sequence, now) {
            self.counters.missed_lease_count.fetch_add(1, Relaxed);
        }
    }
}
