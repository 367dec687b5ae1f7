//! The `shards/N` record in etcd, which is changed only by compare-and-swap.
//!
//! A *copy* is one node's data for the shard.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::records::NodeRecord;
use crate::config::Address;
use crate::record::ReplicationState;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ShardRecord {
    /// Increases with each new primary.
    pub epoch: u64,
    pub primary: Option<NodeRecord>,
    pub members: BTreeSet<Address>,
    /// The members that have every acknowledged write. Unless the set is empty, only they can become primary.
    pub in_sync: BTreeSet<Address>,
    /// The revision in each node's replication state. A data directory with a lower one was restored from a backup.
    #[serde(rename = "entered")]
    pub min_state_revisions: BTreeMap<Address, u64>,
    /// The members that are candidates in the current election.
    #[serde(rename = "claims")]
    pub candidates: BTreeMap<Address, EpochOffset>,
    /// The latest epoch whose primary was not elected from the in-sync set, and may have lacked acknowledged writes.
    #[serde(rename = "lossy_epoch")]
    pub possible_loss_epoch: u64,
    /// The node of `sepal cluster init --from`, until its log records that its keys belong to this shard.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Address>,
    /// Present from a loss or rollback of etcd's data until the shard has a primary again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Recovery>,
    /// Whether the slot map lists the shard as removed. Such a record has no members, and none may join.
    #[serde(skip)]
    pub is_removed: bool,
    /// The etcd revision that last changed the record.
    #[serde(skip)]
    pub revision: i64,
}

/// How up to date a copy is. The epoch takes precedence over the offset, and the default is an empty copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(u64, u64)", into = "(u64, u64)")]
pub(crate) struct EpochOffset {
    pub epoch: u64,
    pub offset: u64,
}

impl From<(u64, u64)> for EpochOffset {
    fn from((epoch, offset): (u64, u64)) -> Self {
        Self { epoch, offset }
    }
}

impl From<EpochOffset> for (u64, u64) {
    fn from(position: EpochOffset) -> Self {
        (position.epoch, position.offset)
    }
}

/// The progress of a shard's recovery. `failover/recovery.rs` has the rules.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Recovery {
    pub copies: BTreeMap<Address, CopyReport>,
    /// How many copies to wait for while the members' addresses are unknown, and otherwise 0.
    pub min_copy_count: usize,
    /// Former members that the recovery does not wait for.
    pub abandoned: BTreeSet<Address>,
    /// Whether a copy was abandoned, with or without a known address.
    pub is_forced: bool,
}

/// A node's description of its copy, for a recovery. The default describes an empty directory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CopyReport {
    #[serde(rename = "term")]
    pub epoch: u64,
    pub offset: u64,
    /// Whether the copy holds every change that the node has acknowledged.
    pub is_intact: bool,
    /// If the node was the primary of `epoch`: every node that may have been in sync at the end of that epoch.
    pub successors: Option<BTreeSet<Address>>,
    /// The shard's members as the node last read them. Empty if they are unknown.
    pub members: BTreeSet<Address>,
}

impl ShardRecord {
    /// Creates a record in recovery for a shard whose record was lost. `members` may be incomplete.
    pub fn new_in_recovery(epoch: u64, members: BTreeSet<Address>, min_copy_count: usize) -> Self {
        let recovery = Some(Recovery { min_copy_count, ..Recovery::default() });
        Self { epoch, members, recovery, ..Self::default() }
    }

    /// Creates the record of a shard whose first copy is the standalone data of `origin`. That data forms epoch 1.
    pub fn new_with_origin(origin: &Address) -> Self {
        let members = BTreeSet::from([origin.clone()]);
        Self { epoch: 1, in_sync: members.clone(), members, origin: Some(origin.clone()), ..Self::default() }
    }

    /// Whether the shard still waits for the standalone data of the node at `address`, and has no other copy.
    pub fn is_waiting_for_origin(&self, address: &Address) -> bool {
        self.origin.as_ref() == Some(address) && self.in_sync.iter().eq([address])
    }

    pub fn is_primary_address(&self, address: &Address) -> bool {
        self.primary.as_ref().is_some_and(|primary| primary.address == *address)
    }

    pub fn is_in_recovery(&self) -> bool {
        self.recovery.is_some()
    }

    /// Whether a data directory with `state` holds every change that the node at `address` has acknowledged.
    pub fn is_copy_intact(&self, address: &Address, state: &ReplicationState) -> bool {
        state.is_intact
            && state.address_digest == address.digest()
            && self
                .min_state_revisions
                .get(address)
                .is_none_or(|&min_revision| state.revision >= min_revision)
    }

    /// Returns this record with `address` neither in sync nor primary. The node remains a member.
    pub fn demote_node(&self, address: &Address) -> Self {
        let mut next_record = self.clone();
        next_record.in_sync.remove(address);
        next_record.min_state_revisions.remove(address);
        next_record.candidates.clear();
        next_record.primary.take_if(|primary| primary.address == *address);
        next_record
    }

    /// Returns this record without `address` in any role.
    pub fn remove_member(&self, address: &Address) -> Self {
        let mut next_record = self.demote_node(address);
        next_record.members.remove(address);
        next_record
    }

    /// Returns this record in recovery, without the fields that a rollback makes unreliable.
    pub fn begin_recovery(&self) -> Self {
        let min_copy_count = self.recovery.as_ref().map_or(0, |recovery| recovery.min_copy_count);
        let is_forced = self.recovery.as_ref().is_some_and(|recovery| recovery.is_forced);
        Self {
            primary: None,
            in_sync: BTreeSet::new(),
            candidates: BTreeMap::new(),
            recovery: Some(Recovery { min_copy_count, is_forced, ..Recovery::default() }),
            ..self.clone()
        }
    }

    /// Returns the members that the recovery waits for, and the number of further copies with unknown addresses.
    pub fn get_missing_copies(&self) -> (Vec<&Address>, usize) {
        let Some(recovery) = &self.recovery else { return (Vec::new(), 0) };
        let missing_members = self.members.iter().filter(|&member| !recovery.copies.contains_key(member));
        (missing_members.collect(), recovery.min_copy_count.saturating_sub(self.members.len()))
    }
}
