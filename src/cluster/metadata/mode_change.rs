//! The changes of the cluster config that `sepal cluster set-mode` makes.
//!
//! The tool enters Sentinel mode directly. To leave it, the tool only requests a *conversion*, which the primary then
//! completes or rejects, because only the primary can rule out a concurrent write to another database.

use super::mode::{ClusterMode, ServiceName};
use super::records::{ClusterConfig, RECORD_FORMAT};
use crate::record::SlotMap;

impl ClusterConfig {
    /// Returns the name under which the nodes answer as Sentinels. A converted cluster keeps its name, so that its
    /// applications can move to a cluster client one at a time.
    pub fn get_service_name(&self) -> Option<&ServiceName> {
        match &self.mode {
            ClusterMode::Sentinel { name } => Some(name),
            ClusterMode::Cluster => self.mode_history.previous_name.as_ref(),
        }
    }

    /// Returns the shard that owns every slot, unless another shard is being added or removed.
    pub fn find_only_shard(&self) -> Option<u16> {
        let SlotMap { ranges, shard_change, .. } = &self.slot_map;
        let shard = ranges.first()?.shard;
        (shard_change.is_none() && ranges.iter().all(|range| range.shard == shard)).then_some(shard)
    }

    /// Returns this config in `mode`, with no conversion pending.
    pub fn with_mode(&self, mode: ClusterMode) -> Self {
        let mut next_config = self.clone();
        next_config.format = RECORD_FORMAT;
        next_config.mode_history.change_count += 1;
        next_config.mode_history.previous_name =
            self.get_service_name().filter(|_| mode.is_cluster()).cloned();
        next_config.mode = mode;
        next_config.is_converting = false;
        next_config
    }

    /// The change is counted, so that a recovery prefers the layout of a node that has read it.
    pub fn with_replica_count(&self, replica_count: usize) -> Self {
        let mut next_config = Self { replica_count, ..self.clone() };
        next_config.mode_history.change_count += 1;
        next_config
    }

    pub fn with_conversion_request(&self) -> Self {
        Self { is_converting: true, ..self.with_mode(self.mode.clone()) }
    }
}
