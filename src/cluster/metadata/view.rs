//! A consistent snapshot of all the cluster's records.

use std::collections::BTreeMap;

use super::error::MetadataError;
use super::records::{ClusterConfig, DirectoryContents, NodeRecord, RECORD_FORMAT, Registration};
use super::shard_record::ShardRecord;
use super::timeline::{RaftPosition, Timeline};
use crate::config::Address;
use crate::record::{ShardId, SlotRange};

/// All records at one etcd revision.
#[derive(Default)]
pub(crate) struct ClusterView {
    pub config: Option<ClusterConfig>,
    pub shards: Vec<ShardRecord>,
    pub nodes: BTreeMap<Address, NodeRecord>,
    pub registrations: BTreeMap<Address, Registration>,
    /// `None` until a node or a tool newer than 0.1.0 has written the record.
    pub timeline: Option<Timeline>,
    pub revision: i64,
    /// Read after `timeline`, and after etcd had reached `raft_revision`.
    pub raft_position: RaftPosition,
    pub raft_revision: i64,
}

impl ClusterView {
    pub(super) fn validate_config(&self) -> Result<(), MetadataError> {
        let Some(config) = &self.config else { return Ok(()) };
        if config.format > RECORD_FORMAT {
            return Err(MetadataError::UnsupportedFormat { format: config.format });
        }
        let map = &config.slot_map;
        let is_valid = map.is_valid()
            && map.count_shard_indexes() <= self.shards.len()
            && config.slot_move.as_ref().is_none_or(|slot_move| map.allows_move(slot_move));
        if is_valid { Ok(()) } else { Err(MetadataError::InvalidSlotMap) }
    }

    pub fn get_cluster_id(&self) -> Option<u64> {
        self.config.as_ref().map(|config| config.id)
    }

    pub fn get_timeline_id(&self) -> Option<u64> {
        self.timeline.map(|timeline| timeline.id)
    }

    /// Whether etcd was restored from a snapshot, and the shards have not been put into recovery yet.
    pub fn is_restored(&self) -> bool {
        self.config.is_some()
            && self
                .timeline
                .is_some_and(|timeline| timeline.is_restored(self.raft_position, self.raft_revision))
    }

    /// Returns the record of `shard_id`, if that shard belongs to this cluster and has not been removed.
    pub fn get_record(&self, shard_id: ShardId) -> Option<&ShardRecord> {
        if self.get_cluster_id() != Some(shard_id.cluster) {
            return None;
        }
        self.shards.get(usize::from(shard_id.shard)).filter(|record| !record.is_removed)
    }

    /// Iterates over the registered nodes' descriptions of their data directories.
    pub fn iter_directories(&self) -> impl Iterator<Item = (&Address, &DirectoryContents)> + Clone {
        self.registrations.iter().filter_map(|(address, registration)| {
            Some((address, registration.inventory.as_ref()?.contents.as_ref()?))
        })
    }

    #[inline]
    pub fn find_slot_shard(&self, slot: u16) -> Option<u16> {
        self.config.as_ref()?.slot_map.find_shard(slot)
    }

    /// Returns the index and the record of the shard that has `address` as a member.
    pub fn find_member_shard(&self, address: &Address) -> Option<(u16, &ShardRecord)> {
        (0..).zip(&self.shards).find(|(_, record)| record.members.contains(address))
    }

    pub fn iter_slot_ranges(&self, shard: u16) -> impl Iterator<Item = &SlotRange> + Clone {
        self.config
            .iter()
            .flat_map(|config| &config.slot_map.ranges)
            .filter(move |range| range.shard == shard)
    }

    /// Iterates over the members of each shard, and then over the spares.
    pub fn iter_addresses(&self) -> impl Iterator<Item = &Address> {
        let spares = self.nodes.keys().filter(|address| self.find_member_shard(address).is_none());
        self.shards.iter().flat_map(|record| &record.members).chain(spares)
    }
}
