//! What any node does about the slot map, whatever its role. The `resharding` thread does the primary's part.

use super::state::Controller;
use crate::cluster::metadata::{ClusterConfig, ClusterView, MetadataError};
use crate::record::{ShardId, SlotMap, SlotOwnership};

impl Controller {
    /// Returns the map that the node last read from etcd, if a rollback has replaced it with an earlier one.
    fn find_lost_slot_map(&self, config: &ClusterConfig) -> Option<&SlotMap> {
        let saved_map = &self.state_file.get_state(config.id)?.layout.slot_map;
        (saved_map.version > config.slot_map.version).then_some(saved_map)
    }

    /// Publishes a lost map again. This needs no primary, because the restored records may list only shards that have
    /// since been removed. Returns whether a map was lost, in which case the node must not act on `view`.
    pub(super) async fn restore_slot_map(
        &mut self,
        view: &ClusterView,
        config: &ClusterConfig,
    ) -> Result<bool, MetadataError> {
        let Some(map) = self.find_lost_slot_map(config).cloned() else { return Ok(false) };
        self.is_view_stale = true;
        let missing_records = view.create_missing_records(&map);
        self.store.update_config_and_shards(&config.with_slot_map(map), &missing_records, view).await?;
        Ok(true)
    }

    /// Returns whether this spare may join a shard. It first deletes the keys that a removed shard has left, as it
    /// does on a node that was down during the removal.
    pub(super) fn prepare_spare(&self, config: &ClusterConfig) -> bool {
        let keyspace = &self.context.cluster.keyspace;
        let shard_id = keyspace.replication_state().map(|state| state.shard_id);
        let Some(ShardId { shard, .. }) = shard_id.filter(|shard_id| shard_id.cluster == config.id) else {
            return true;
        };
        let map = &config.slot_map;
        let ownership = keyspace.slots.get_ownership();
        // A rollback of etcd may have lost this node's shard, whose record another node is about to write again.
        if ownership.as_ref().is_some_and(|ownership| ownership.map.version > map.version) {
            return false;
        }
        let is_cleared = ownership.is_some_and(|ownership| {
            ownership.map.removed_shards.contains(&shard) && !ownership.has_hidden_keys()
        });
        if map.removed_shards.contains(&shard) && !is_cleared {
            tracing::info!("shard {shard} was removed, so this node deletes any keys that it still has");
            keyspace.delete_all_keys(Some(SlotOwnership {
                shard,
                map: map.clone(),
                import: None,
                has_stale_keys: false,
            }));
            self.context.storage.log.write_or_request_flush();
        }
        true
    }
}
