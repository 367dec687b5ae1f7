//! What the tool checks before it changes the slot map: the state of the shards, the spares, and the free memory.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio::time::timeout;

use super::planner::{PlannedMove, plan_moves};
use crate::cluster::admin::client::{ClusterAdmin, ClusterStatus};
use crate::cluster::link::{Message, connect_to_node};
use crate::cluster::metadata::{ClusterConfig, NodeRecord, ShardRecord};
use crate::config::Address;
use crate::record::{SLOT_COUNT, ShardChange};

/// A node scans all its keys to measure its slots.
const MEASUREMENT_TIMEOUT: Duration = Duration::from_mins(2);

/// Whether the tool may change the slot map.
pub(super) enum Readiness {
    /// No move is running, and every shard has the published map and no hidden keys.
    Settled,
    /// The nodes are moving slots or deleting stale keys, which can take any time.
    Busy,
    /// The reason, as a clause.
    Blocked(String),
}

/// Asking every shard is also what keeps the tool from building on a map that a rollback of etcd has restored.
/// `removed_shard` is ignored if it has no slots, so that an added shard whose nodes are lost can be removed again.
pub(super) fn check_readiness(status: &ClusterStatus, removed_shard: Option<u16>) -> Readiness {
    let view = &status.view;
    let mut is_busy = view.get_slot_move().is_some();
    let config = view.config.as_ref();
    let has_replicas = config.is_some_and(|config| config.replica_count > 0);
    let changing_shard = config.and_then(|config| config.slot_map.shard_change).map(ShardChange::get_shard);
    let may_receive_slots = |shard: u16| match removed_shard {
        Some(removed_shard) => {
            shard != removed_shard && view.iter_shards().any(|(other, _)| other == removed_shard)
        }
        None => changing_shard == Some(shard),
    };
    for (shard, record) in view.iter_shards() {
        let has_slots = view.iter_slot_ranges(shard).next().is_some();
        if !has_slots && removed_shard == Some(shard) {
            continue;
        }
        let problem = match status.get_primary_report(shard).filter(|report| report.has_lease) {
            None => "has no serving primary",
            // Such a primary can neither read nor end a move, which would otherwise count as running forever.
            Some(report) if !report.is_etcd_usable => "has a primary that cannot reach etcd",
            Some(_) if !has_slots && record.in_sync != record.members => "has members that are not in sync",
            // The move would leave keys that were replicated on a single node.
            Some(_) if has_replicas && may_receive_slots(shard) && record.in_sync.len() < 2 => {
                "has no in-sync replica"
            }
            Some(report) if may_receive_slots(shard) && report.is_below_min_replicas => {
                "has fewer in-sync replicas than 'min-replicas-to-write'"
            }
            Some(report)
                if report.slots.has_hidden_keys && report.slots.map_version <= view.get_map_version() =>
            {
                is_busy = true;
                continue;
            }
            Some(report) if report.slots.map_version == view.get_map_version() => continue,
            Some(_) => "has another version of the slot map than etcd",
        };
        return Readiness::Blocked(format!("shard {shard} {problem}"));
    }
    if is_busy { Readiness::Busy } else { Readiness::Settled }
}

/// Returns the record of a new shard. Its members are spares without keys, on different hosts if possible.
pub(super) fn create_shard_record(
    status: &ClusterStatus,
    config: &ClusterConfig,
) -> anyhow::Result<ShardRecord> {
    let member_count = config.replica_count + 1;
    let is_empty_spare = |address: &&Address| {
        status.view.find_member_shard(address).is_none()
            && status.get_report(address).is_some_and(|report| report.has_keys == Some(false))
    };
    let spares: Vec<_> = status.view.nodes.keys().filter(is_empty_spare).collect();
    ensure!(
        spares.len() >= member_count,
        "a new shard requires {member_count} spares without filters, but only {} are running; start more nodes with \
         empty directories",
        spares.len()
    );
    let mut hosts = BTreeSet::new();
    let (on_new_hosts, others): (Vec<&Address>, Vec<_>) =
        spares.into_iter().partition(|address| hosts.insert(address.host.clone()));
    let members = on_new_hosts.into_iter().chain(others).take(member_count).cloned().collect();
    Ok(ShardRecord { members, ..ShardRecord::default() })
}

impl ClusterAdmin {
    /// Returns the moves that complete `change`, unless they would exceed a node's `maxmemory`. `new_record` is the
    /// record of the added shard, if etcd does not have it yet.
    pub(super) async fn plan_change(
        &self,
        status: &ClusterStatus,
        config: &ClusterConfig,
        change: ShardChange,
        new_record: Option<&ShardRecord>,
    ) -> anyhow::Result<Vec<PlannedMove>> {
        let mut slot_bytes = vec![0; SLOT_COUNT.into()];
        for (shard, record) in status.view.iter_shards() {
            let slots = config.slot_map.get_slots(shard);
            if let Some(primary) = record.primary.as_ref().filter(|_| !slots.is_empty()) {
                let measured_bytes = self.fetch_slot_bytes(primary, config).await?;
                slots.iter().map(usize::from).for_each(|slot| slot_bytes[slot] = measured_bytes[slot]);
            }
        }
        let moves = plan_moves(&config.slot_map, &slot_bytes, change);
        for (shard, record) in
            status.view.iter_shards().chain(new_record.map(|record| (change.get_shard(), record)))
        {
            let required_bytes: u64 = moves
                .iter()
                .filter(|planned| planned.target == shard)
                .map(|planned| planned.byte_count)
                .sum();
            for address in &record.members {
                let Some(report) = status.get_report(address) else { continue };
                let free_bytes = report.max_memory_bytes.saturating_sub(report.used_memory_bytes);
                ensure!(
                    required_bytes <= free_bytes,
                    "shard {shard} would receive {required_bytes} bytes, but {address} has only {free_bytes} left \
                     under 'maxmemory'"
                );
            }
        }
        Ok(moves)
    }

    /// Returns the memory of the node's keys, indexed by slot.
    async fn fetch_slot_bytes(&self, node: &NodeRecord, config: &ClusterConfig) -> anyhow::Result<Vec<u64>> {
        let mut link = connect_to_node(node, config, &self.tls_files).await?;
        link.writer.send_message(&Message::MeasureSlots).await?;
        let frame =
            timeout(MEASUREMENT_TIMEOUT, link.reader.receive_frame_without_timeout()).await.with_context(
                || format!("{} did not measure its slots within {MEASUREMENT_TIMEOUT:?}", node.address),
            )??;
        let (sizes, _) = frame.body.as_chunks();
        if !matches!(frame.message, Message::SlotSizes) || sizes.len() != usize::from(SLOT_COUNT) {
            bail!(link.reader.create_unexpected_message_error(frame.message));
        }
        Ok(sizes.iter().copied().map(u64::from_le_bytes).collect())
    }
}
