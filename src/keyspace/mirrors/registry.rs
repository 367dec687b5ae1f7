//! All feeds of a server, and the leases that outlast the process or the primary that granted them.
//!
//! Invariant: while any lease may be valid, the *recorded lease* is at least as long as that lease was. It is changed
//! by [`Change::SetMirrorLease`](crate::record::Change), so a restarted server and a promoted replica know it, and
//! acknowledge no write until it has passed. It is zero on a server whose mirrors hold no leases.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::sleep;

use super::feed::{Feed, FeedCounters, LeaseDenial, MemberId};
use super::feed_table::FeedTable;
use super::lease::{Backoff, Lease};
use super::wait::MirrorWait;
use crate::record::{KeyRef, SlotSet};

/// The limit on the mirrors whose misses are remembered. Beyond it, a mirror's backoff ends with its connection.
const MAX_BACKOFF_COUNT: usize = 65_536;
/// Beyond this many feeds, those without a connected mirror are freed, even if a mirror could resume from them.
const MAX_RETAINED_FEED_COUNT: usize = 4096;
const RECALL_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// The denial during a handover or the switch of a slot move, which are expected to end within milliseconds.
pub(crate) const RECALL_DENIAL: LeaseDenial =
    LeaseDenial { reason: "the key is moving to another node", retry_delay: Duration::from_millis(20) };

#[derive(Default)]
pub(crate) struct MirrorRegistry {
    state: Mutex<RegistryState>,
    recorded_lease_ms: AtomicU32,
    /// False if the inherited leases are known to have expired. Every write reads it.
    has_inherited_leases: AtomicBool,
    pub counters: Arc<FeedCounters>,
}

#[derive(Default)]
struct RegistryState {
    /// By stream id.
    feeds: HashMap<u64, Arc<Feed>>,
    /// By the id that a mirror presents.
    backoffs: HashMap<u64, Arc<Mutex<Backoff>>>,
    connection_count: usize,
    recalls: Vec<Arc<RecallScope>>,
    /// A journal position that includes the latest change of the recorded lease.
    record_position: u64,
    last_grant_at: Option<Instant>,
    inherited_expiry: Option<Instant>,
}

/// The slots of the recalled keys, or `None` for all keys.
struct RecallScope(Option<SlotSet>);

/// Denies leases for some keys until it is dropped.
pub(crate) struct LeaseRecall<'a> {
    registry: &'a MirrorRegistry,
    scope: Arc<RecallScope>,
}

/// The current figures for `INFO` and the metrics.
pub(crate) struct MirrorCounts {
    pub connections: usize,
    pub leases: usize,
    pub keys: usize,
}

/// The result of [`MirrorRegistry::grant_lease`].
pub(in crate::keyspace) struct GrantConditions {
    /// The grant must follow this transaction.
    pub sequence: u64,
    /// The grant must follow the commit of this journal position.
    pub position: u64,
}

impl RecallScope {
    fn contains(&self, key: KeyRef) -> bool {
        self.0.as_ref().is_none_or(|slots| slots.contains_key(key.bytes))
    }
}

impl RegistryState {
    fn has_valid_leases(&self, scope: &RecallScope, now: Instant) -> bool {
        let mut feeds = self.feeds.values().filter(|feed| scope.contains(feed.key.as_key_ref()));
        self.inherited_expiry > Some(now) || feeds.any(|feed| feed.count_valid_leases(now) > 0)
    }
}

impl MirrorRegistry {
    pub fn get_counts(&self) -> MirrorCounts {
        let (state, now) = (self.state.lock(), Instant::now());
        let leases = state.feeds.values().map(|feed| feed.count_valid_leases(now)).sum();
        MirrorCounts { connections: state.connection_count, leases, keys: state.feeds.len() }
    }

    /// Calls `visit` with the key, the connection count and the valid lease count of each feed, with no lock held.
    pub fn visit_feeds(&self, mut visit: impl FnMut(KeyRef, usize, usize)) {
        let feeds: Vec<_> = self.state.lock().feeds.values().cloned().collect();
        for feed in feeds {
            visit(feed.key.as_key_ref(), feed.count_connections(), feed.count_valid_leases(Instant::now()));
        }
    }

    pub(in crate::keyspace) fn is_in_use(&self) -> bool {
        let state = self.state.lock();
        !state.feeds.is_empty() || !state.backoffs.is_empty() || self.get_recorded_lease_ms() > 0
    }

    pub fn get_recorded_lease_ms(&self) -> u32 {
        self.recorded_lease_ms.load(Relaxed)
    }

    /// Applies a `Change::SetMirrorLease`.
    pub(in crate::keyspace) fn set_recorded_lease_ms(&self, lease_ms: u32) {
        self.recorded_lease_ms.store(lease_ms, Relaxed);
    }

    /// Makes writes wait for the recorded lease. It must be called after the previous process or primary has stopped
    /// granting leases, and before this one admits a write. `position` is the end of the journal.
    pub fn inherit_leases(&self, position: u64) {
        let mut state = self.state.lock();
        let lease_ms = self.get_recorded_lease_ms();
        if lease_ms > 0 {
            let expiry = Instant::now() + Duration::from_millis(lease_ms.into());
            state.inherited_expiry = state.inherited_expiry.max(Some(expiry));
            state.record_position = position;
            self.has_inherited_leases.store(true, Relaxed);
        }
    }

    #[inline]
    pub(in crate::keyspace) fn has_inherited_leases(&self) -> bool {
        self.has_inherited_leases.load(Relaxed)
    }

    /// Returns `None` once the inherited leases have expired.
    pub(in crate::keyspace) fn create_inherited_wait(&self) -> Option<MirrorWait> {
        let (state, now) = (self.state.lock(), Instant::now());
        let expiry = state.inherited_expiry.filter(|&expiry| now < expiry);
        self.has_inherited_leases.store(expiry.is_some(), Relaxed);
        expiry.map(|expiry| MirrorWait::for_inherited_leases(expiry, now))
    }

    /// Asks the mirrors of the keys in `slots`, or else of all keys, to release their leases.
    pub fn recall_leases(&self, slots: Option<SlotSet>) -> LeaseRecall<'_> {
        let scope = Arc::new(RecallScope(slots));
        let mut state = self.state.lock();
        state.recalls.push(Arc::clone(&scope));
        for feed in state.feeds.values().filter(|feed| scope.contains(feed.key.as_key_ref())) {
            feed.revoke_leases();
        }
        LeaseRecall { registry: self, scope }
    }

    /// Adds a connection to the feed of `key`, unless there are `max_count` connections. `stripe_feeds` belongs to the
    /// key's stripe. `leased_mirror_id` is `None` for an unleased mirror.
    pub(in crate::keyspace) fn add_connection(
        &self,
        stripe_feeds: &mut FeedTable,
        (key, key_hash): (KeyRef, u64),
        leased_mirror_id: Option<u64>,
        max_count: usize,
    ) -> Option<(Arc<Feed>, MemberId)> {
        let mut state = self.state.lock();
        if state.connection_count >= max_count {
            return None;
        }
        state.connection_count += 1;
        let feed = stripe_feeds.find(key, key_hash).cloned().unwrap_or_else(|| {
            let stream_id = RandomState::new().hash_one(key_hash);
            let feed = Arc::new(Feed::new(key.into(), key_hash, stream_id, Arc::clone(&self.counters)));
            stripe_feeds.insert(Arc::clone(&feed));
            state.feeds.insert(stream_id, Arc::clone(&feed));
            feed
        });
        let lease = leased_mirror_id.map(|mirror_id| {
            let backoff = state.backoffs.get(&mirror_id).cloned().unwrap_or_default();
            if state.backoffs.len() < MAX_BACKOFF_COUNT {
                state.backoffs.insert(mirror_id, Arc::clone(&backoff));
            }
            Lease::new(backoff)
        });
        let member_id = feed.add_member(lease);
        Some((feed, member_id))
    }

    pub(in crate::keyspace) fn remove_connection(&self, feed: &Feed, member_id: MemberId) {
        self.state.lock().connection_count -= 1;
        feed.disconnect_member(member_id);
    }

    /// Makes sure that the recorded lease is at least `lease_ms`, and returns a journal position that includes it.
    /// `commit_record` must journal the given value and return the journal's end.
    pub(in crate::keyspace) fn record_lease(
        &self,
        lease_ms: u32,
        commit_record: impl FnOnce(u32) -> u64,
    ) -> u64 {
        self.record_lease_locked(&mut self.state.lock(), lease_ms, commit_record)
    }

    /// Grants a lease of `duration`, which must not exceed `lease_ms`. See [`record_lease`](Self::record_lease).
    pub(in crate::keyspace) fn grant_lease(
        &self,
        (feed, member_id): (&Feed, MemberId),
        duration: Duration,
        lease_ms: u32,
        commit_record: impl FnOnce(u32) -> u64,
    ) -> Result<GrantConditions, LeaseDenial> {
        let mut state = self.state.lock();
        if state.recalls.iter().any(|scope| scope.contains(feed.key.as_key_ref())) {
            return Err(RECALL_DENIAL);
        }
        let sequence = feed.grant_lease(member_id, duration)?;
        Ok(GrantConditions {
            sequence,
            position: self.record_lease_locked(&mut state, lease_ms, commit_record),
        })
    }

    /// Calls `commit_record` with zero if no lease is valid, and none has been requested for `min_idle_time`.
    pub(in crate::keyspace) fn clear_record_if_unused(
        &self,
        min_idle_time: Duration,
        commit_record: impl FnOnce(u32) -> u64,
    ) {
        let (state, now) = (self.state.lock(), Instant::now());
        if self.get_recorded_lease_ms() > 0
            && state.last_grant_at.is_none_or(|granted_at| now >= granted_at + min_idle_time)
            && !state.has_valid_leases(&RecallScope(None), now)
        {
            commit_record(0);
        }
    }

    /// Frees what no mirror needs. `try_unregister` gets each unused feed, and returns whether it has removed the feed
    /// from its stripe. It must not wait for that stripe's lock.
    pub(in crate::keyspace) fn collect_garbage(&self, try_unregister: impl Fn(&Feed) -> bool) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let mut feed_count = state.feeds.len();
        state.feeds.retain(|_, feed| {
            let is_kept =
                feed.collect_garbage(feed_count <= MAX_RETAINED_FEED_COUNT, now) || !try_unregister(feed);
            feed_count -= usize::from(!is_kept);
            is_kept
        });
        state
            .backoffs
            .retain(|_, backoff| Arc::strong_count(backoff) > 1 || backoff.lock().has_recent_miss(now));
    }

    fn record_lease_locked(
        &self,
        state: &mut RegistryState,
        lease_ms: u32,
        commit_record: impl FnOnce(u32) -> u64,
    ) -> u64 {
        if self.get_recorded_lease_ms() < lease_ms {
            state.record_position = commit_record(lease_ms);
        }
        state.last_grant_at = Some(Instant::now());
        state.record_position
    }
}

impl LeaseRecall<'_> {
    /// Completes when every lease for the recalled keys has been released or has expired, including the inherited ones.
    pub async fn wait_until_ended(&self) {
        while self.registry.state.lock().has_valid_leases(&self.scope, Instant::now()) {
            sleep(RECALL_POLL_INTERVAL).await;
        }
    }
}

impl Drop for LeaseRecall<'_> {
    fn drop(&mut self) {
        self.registry.state.lock().recalls.retain(|scope| !Arc::ptr_eq(scope, &self.scope));
    }
}
