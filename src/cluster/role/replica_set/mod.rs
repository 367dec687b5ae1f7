//! A primary's state for each replica, from which it derives its lease, the committed offset and the in-sync set.
//! This is a state machine without I/O: callers pass the time as `now`.
//!
//! A compare-and-swap in etcd whose outcome is unknown may still take effect. A replica therefore counts as in sync
//! from the moment that it is proposed until the primary has read a record without it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::cluster::link::Ack;
use crate::cluster::metadata::{NodeRecord, ShardRecord};
use crate::cluster::timing::{HEARTBEAT_ACK_TIMEOUT, LEASE_DURATION, subtract_clock_drift};
use crate::config::Address;

/// Writes start to wait for a replica once its lag is at most this.
const MAX_JOINING_LAG_BYTES: u64 = 4 << 20;

/// Distinguishes a replica's current link from its earlier ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LinkId(u64);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the replica has opened a newer link, or is no longer a member of the shard")]
pub(crate) struct StaleLinkError;

/// Permission for a replica to serve reads.
#[derive(Debug, PartialEq)]
pub(crate) struct ReadLease {
    /// On the replica's clock.
    pub start: Duration,
    /// Zero if the replica may not serve reads.
    pub duration: Duration,
}

pub(crate) struct ReplicaSet {
    primary_address: Address,
    record: ShardRecord,
    replicas: BTreeMap<Address, ReplicaState>,
    link_count: u64,
}

#[derive(Default)]
pub(crate) struct ReplicaState {
    link_id: Option<LinkId>,
    /// Whether the replica is known not to be receiving the replication stream.
    is_stream_stopped: bool,
    pub acked_offset: u64,
    /// Writes up to this offset may have been acknowledged without the replica.
    catch_up_offset: u64,
    /// When the primary sent the latest heartbeat that the replica has acknowledged. Before the first `Ack`, when this
    /// state was created.
    acked_heartbeat_sent_at: Duration,
    /// The replica does not become primary before this time.
    min_election_deadline: Duration,
    read_lease_expiry: Duration,
    /// On the replica's clock.
    last_ack_sent_at: Duration,
    sync_state: SyncState,
    /// The replica's process, once its current link streams.
    instance_id: Option<u64>,
    /// From the latest `Ack` on the current link.
    is_leaving: bool,
    declines_handover: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum SyncState {
    #[default]
    OutOfSync,
    /// Writes wait for the replica, so that it can catch up.
    Joining,
    /// The primary has proposed a record that lists the replica as in sync.
    Proposed,
    InSync,
}

impl ReplicaState {
    pub fn is_in_sync(&self) -> bool {
        self.sync_state == SyncState::InSync
    }

    /// Records that the replica receives the stream from `offset` on, and that the stream now ends at `end_offset`.
    pub fn start_stream(&mut self, instance_id: Option<u64>, offset: u64, end_offset: u64) {
        self.instance_id = instance_id;
        self.is_stream_stopped = false;
        self.acked_offset = offset;
        self.catch_up_offset = end_offset;
    }

    /// Records that the replica does not receive the stream. Returns whether nothing depends on its data any more.
    pub fn stop_stream(&mut self, now: Duration) -> bool {
        self.is_stream_stopped = true;
        !self.blocks_commits(now)
    }

    /// Returns whether the replica starts to join the in-sync set. The caller must then make writes wait for the
    /// replica, and afterwards call [`set_catch_up_offset`](Self::set_catch_up_offset).
    pub fn record_ack(&mut self, ack: Ack, end_offset: u64, now: Duration) -> bool {
        self.last_ack_sent_at = ack.sent_at;
        self.acked_offset = ack.offset;
        self.is_leaving = ack.is_leaving;
        self.declines_handover = ack.declines_handover;
        if ack.is_leaving {
            self.read_lease_expiry = Duration::ZERO;
        }
        let heartbeat_sent_at = ack.last_heartbeat_sent_at;
        if !heartbeat_sent_at.is_zero() {
            self.acked_heartbeat_sent_at = self.acked_heartbeat_sent_at.max(heartbeat_sent_at);
            self.min_election_deadline =
                self.min_election_deadline.max(heartbeat_sent_at + subtract_clock_drift(LEASE_DURATION));
        }
        let has_low_lag = end_offset.saturating_sub(ack.offset) <= MAX_JOINING_LAG_BYTES
            && now < heartbeat_sent_at + HEARTBEAT_ACK_TIMEOUT / 2;
        let starts_joining = has_low_lag
            && !self.is_stream_stopped
            && !self.is_leaving
            && self.sync_state == SyncState::OutOfSync;
        if starts_joining {
            self.sync_state = SyncState::Joining;
        }
        starts_joining
    }

    pub fn set_catch_up_offset(&mut self, end_offset: u64) {
        self.catch_up_offset = end_offset;
    }

    /// Whether the replica has asked to leave, and no write waits for it any more.
    pub fn has_left(&self, now: Duration) -> bool {
        self.is_leaving && !self.blocks_commits(now)
    }

    fn is_healthy(&self, now: Duration) -> bool {
        !self.is_stream_stopped
            && !self.is_leaving
            && now < self.acked_heartbeat_sent_at + HEARTBEAT_ACK_TIMEOUT
    }

    fn has_caught_up(&self) -> bool {
        self.acked_offset >= self.catch_up_offset
    }

    /// Whether etcd may list the replica as in sync.
    fn may_become_primary(&self) -> bool {
        self.sync_state >= SyncState::Proposed
    }

    /// Whether a write needs the replica's acknowledgement.
    fn blocks_commits(&self, now: Duration) -> bool {
        self.sync_state > SyncState::OutOfSync || now < self.read_lease_expiry
    }
}

impl ReplicaSet {
    pub fn new(primary_address: Address, record: &ShardRecord, now: Duration) -> Self {
        let mut replica_set = Self {
            primary_address,
            record: ShardRecord::default(),
            replicas: BTreeMap::new(),
            link_count: 0,
        };
        replica_set.apply_record(record, now);
        replica_set
    }

    /// `record` must be the latest record that was read, and not one that a rollback of etcd has restored.
    pub fn apply_record(&mut self, record: &ShardRecord, now: Duration) {
        if *record == self.record {
            return;
        }
        self.record = record.clone();
        for member in record.members.iter().filter(|&member| *member != self.primary_address) {
            self.replicas
                .entry(member.clone())
                .or_insert_with(|| ReplicaState { acked_heartbeat_sent_at: now, ..ReplicaState::default() });
        }
        for (address, replica) in &mut self.replicas {
            if record.in_sync.contains(address) {
                replica.sync_state = SyncState::InSync;
            } else if replica.may_become_primary() {
                replica.sync_state = SyncState::OutOfSync;
            }
            if !record.members.contains(address) {
                replica.link_id = None;
                replica.is_stream_stopped = true;
            }
        }
    }

    /// Stops waiting for joining replicas that are unhealthy, and removes former members whose read lease has expired.
    pub fn check_timeouts(&mut self, now: Duration) {
        self.replicas.retain(|address, replica| {
            if replica.sync_state == SyncState::Joining && !replica.is_healthy(now) {
                replica.sync_state = SyncState::OutOfSync;
            }
            self.record.members.contains(address) || replica.blocks_commits(now)
        });
    }

    /// Returns the record to write to etcd, if the in-sync set should change.
    pub fn propose_in_sync_set(&mut self, now: Duration) -> Option<ShardRecord> {
        // A new in-sync replica must not be able to become primary while another still has a read lease from this one.
        let last_read_lease_expiry =
            self.replicas.values().map(|replica| replica.read_lease_expiry).max().unwrap_or_default();
        let mut in_sync = BTreeSet::from([self.primary_address.clone()]);
        for (address, replica) in self.replicas.iter_mut().filter(|(_, replica)| replica.is_healthy(now)) {
            let is_ready = replica.has_caught_up() && replica.min_election_deadline >= last_read_lease_expiry;
            if replica.sync_state == SyncState::Joining && is_ready {
                replica.sync_state = SyncState::Proposed;
            }
            if replica.may_become_primary() {
                in_sync.insert(address.clone());
            }
        }
        // Writing an unchanged set invalidates an earlier compare-and-swap that is still in flight.
        let needs_write = in_sync != self.record.in_sync
            || self.replicas.values().any(|replica| replica.sync_state == SyncState::Proposed);
        needs_write.then(|| self.create_record(in_sync))
    }

    /// Returns the latest record with every node that etcd may list as in sync. All of them have every acknowledged
    /// write.
    pub fn get_effective_record(&self) -> ShardRecord {
        let successors = self.replicas.iter().filter(|(_, replica)| replica.may_become_primary());
        self.create_record(
            successors.map(|(address, _)| address).chain([&self.primary_address]).cloned().collect(),
        )
    }

    /// Returns the time before which no other node can become primary.
    pub fn get_lease_expiry(&self) -> Duration {
        let successors = self.replicas.values().filter(|replica| replica.may_become_primary());
        successors.map(|replica| replica.min_election_deadline).min().unwrap_or(Duration::MAX)
    }

    /// Returns the offset up to which writes may be acknowledged.
    pub fn get_committed_offset(&self, now: Duration) -> u64 {
        let required_replicas = self.replicas.values().filter(|replica| replica.blocks_commits(now));
        required_replicas.map(|replica| replica.acked_offset).min().unwrap_or(u64::MAX)
    }

    /// Returns the offset from which the replication backlog must be retained. This includes replicas that are
    /// catching up, which might never finish unless writers are throttled for them.
    pub fn get_retention_offset(&self, now: Duration) -> u64 {
        let streaming_replicas =
            self.replicas.values().filter(|replica| replica.link_id.is_some() && replica.is_healthy(now));
        streaming_replicas.map(|replica| replica.acked_offset).fold(self.get_committed_offset(now), u64::min)
    }

    /// Whether some replica receives no stream and may discard its data.
    pub fn has_replica_ready_for_full_sync(&self, now: Duration) -> bool {
        self.replicas.values().any(|replica| replica.is_stream_stopped && !replica.blocks_commits(now))
    }

    /// Returns the number of in-sync replicas that are still responding.
    pub fn count_healthy_in_sync_replicas(&self, now: Duration) -> usize {
        self.replicas.values().filter(|replica| replica.is_in_sync() && replica.is_healthy(now)).count()
    }

    /// Whether every replica that writes wait for is in sync, and has acknowledged a heartbeat from `min_sent_at` or later.
    pub fn have_replicas_answered(&self, min_sent_at: Duration, now: Duration) -> bool {
        self.replicas.values().filter(|replica| replica.blocks_commits(now)).all(|replica| {
            replica.is_in_sync() && replica.is_healthy(now) && replica.acked_heartbeat_sent_at >= min_sent_at
        })
    }

    /// Returns an in-sync replica that can become primary. The process in `nodes` must be the one that receives the
    /// stream, because a later process at the same address may have lost its data.
    pub fn choose_successor<'a>(&self, nodes: &'a BTreeMap<Address, NodeRecord>) -> Option<&'a NodeRecord> {
        let candidates =
            self.replicas.iter().filter(|(_, replica)| replica.is_in_sync() && !replica.declines_handover);
        let candidates = candidates.filter_map(|(address, replica)| {
            nodes.get(address).filter(|node| Some(node.instance_id) == replica.instance_id)
        });
        // Successive handovers pass the role around all members, in the order of their addresses.
        candidates.min_by_key(|node| node.address < self.primary_address)
    }

    /// Returns the replicas that hold a read lease, or could be granted one before the next record is applied.
    pub fn list_read_lease_holders(&self, now: Duration) -> Vec<Address> {
        let holders = self.replicas.iter().filter(|(_, replica)| replica.blocks_commits(now));
        holders.map(|(address, _)| address.clone()).collect()
    }

    /// Makes writes wait for `holders` until the read leases that the previous primary granted them have expired.
    pub fn inherit_read_leases(&mut self, holders: &[Address], now: Duration) {
        for holder in holders.iter().filter(|&holder| *holder != self.primary_address) {
            self.replicas.entry(holder.clone()).or_default().read_lease_expiry = now + LEASE_DURATION;
        }
    }

    pub fn iter_replicas(&self) -> impl Iterator<Item = (&Address, &ReplicaState)> {
        self.replicas.iter()
    }

    /// Registers a new link from `address`, which replaces any earlier link. Returns `None` if `address` is not a member.
    pub fn register_link(&mut self, address: &Address) -> Option<LinkId> {
        if !self.record.members.contains(address) {
            return None;
        }
        let replica = self.replicas.get_mut(address)?;
        self.link_count += 1;
        replica.link_id = Some(LinkId(self.link_count));
        replica.last_ack_sent_at = Duration::ZERO;
        replica.instance_id = None;
        replica.is_leaving = false;
        replica.link_id
    }

    pub fn find_replica(&mut self, link_id: LinkId) -> Result<&mut ReplicaState, StaleLinkError> {
        self.replicas.values_mut().find(|replica| replica.link_id == Some(link_id)).ok_or(StaleLinkError)
    }

    /// Returns the read lease for the next heartbeat on `link_id`. Writes wait for the replica until it expires.
    pub fn grant_read_lease(&mut self, link_id: LinkId, now: Duration) -> Result<ReadLease, StaleLinkError> {
        let remaining_primary_lease = self.get_lease_expiry().saturating_sub(now).min(LEASE_DURATION);
        let replica = self.find_replica(link_id)?;
        let may_serve_reads = replica.is_in_sync() && replica.is_healthy(now) && replica.has_caught_up();
        let duration = if may_serve_reads { remaining_primary_lease } else { Duration::ZERO };
        replica.read_lease_expiry = replica.read_lease_expiry.max(now + duration);
        Ok(ReadLease { start: replica.last_ack_sent_at, duration })
    }

    fn create_record(&self, in_sync: BTreeSet<Address>) -> ShardRecord {
        ShardRecord { in_sync, candidates: BTreeMap::new(), ..self.record.clone() }
    }
}

#[cfg(test)]
mod tests;
