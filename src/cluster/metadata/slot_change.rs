//! Changes to the slot map in etcd, and what follows from the map for the shards' records.

use super::mode::ClusterMode;
use super::records::{ClusterConfig, RECORD_FORMAT};
use super::shard_record::ShardRecord;
use super::view::ClusterView;
use crate::record::{SlotMap, SlotMove};

impl ClusterConfig {
    /// Returns this config with `slot_map`, whose new version ends any move.
    ///
    /// A map with several shards implies cluster mode. The config can only lack that mode if a rollback of etcd has
    /// lost the conversion, and Sentinel mode would answer lookups for the keys of other shards with false negatives.
    pub fn with_slot_map(&self, slot_map: SlotMap) -> Self {
        // Sepal 0.1.0 would serve a slot that it has no keys for, and rejects this format.
        let config = Self { format: RECORD_FORMAT, slot_map, slot_move: None, ..self.clone() };
        if config.mode.is_cluster() || config.find_only_shard().is_some() {
            config
        } else {
            config.with_mode(ClusterMode::Cluster)
        }
    }

    pub fn with_slot_move(&self, slot_move: SlotMove) -> Self {
        Self { slot_move: Some(slot_move), ..self.clone() }
    }
}

impl ClusterView {
    #[inline]
    pub fn get_map_version(&self) -> u64 {
        self.config.as_ref().map_or(0, |config| config.slot_map.version)
    }

    pub fn get_slot_move(&self) -> Option<&SlotMove> {
        self.config.as_ref()?.slot_move.as_ref()
    }

    /// Iterates over the index and the record of each shard that has not been removed.
    pub fn iter_shards(&self) -> impl Iterator<Item = (u16, &ShardRecord)> + Clone {
        (0..).zip(&self.shards).filter(|(_, record)| !record.is_removed)
    }

    /// Returns records for the shards of `slot_map` that a rollback of etcd has lost. Their nodes complete them.
    pub fn create_missing_records(&self, slot_map: &SlotMap) -> Vec<(u16, ShardRecord)> {
        let copy_count = self.config.as_ref().map_or(1, |config| config.replica_count + 1);
        let missing_shards = self.shards.len()..slot_map.count_shard_indexes();
        missing_shards
            .map(|shard| (shard as u16, ShardRecord::new_in_recovery(0, [].into(), copy_count)))
            .collect()
    }

    /// Only the slot map says whether a shard is removed. A recovery or a rollback may leave anything in its record.
    pub(super) fn clear_removed_shards(&mut self) {
        for &shard in self.config.iter().flat_map(|config| &config.slot_map.removed_shards) {
            if let Some(record) = self.shards.get_mut(usize::from(shard)) {
                *record =
                    ShardRecord { is_removed: true, revision: record.revision, ..ShardRecord::default() };
            }
        }
    }
}
