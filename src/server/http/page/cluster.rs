//! The status page's section on the cluster. It shows this node's view of the records in etcd, and contacts no other
//! node, so only a primary knows a lag, and only that of its own replicas.

use indicatif::{HumanBytes, HumanCount};

use super::widgets::{MAX_TABLE_ROWS, Severity, Tag};
use crate::cluster::{ClusterMode, ReportedRole, RoleGuard, ShardRecord};
use crate::config::Address;

pub(super) struct ClusterSection {
    pub summary: String,
    pub problems: Vec<String>,
    /// The slot move and the `add-shard` or `remove-shard` that are in progress.
    pub changes: Vec<String>,
    pub nodes: Vec<NodeRow>,
    pub omitted_count: usize,
}

pub(super) struct NodeRow {
    pub address: String,
    pub is_this_node: bool,
    pub role: &'static str,
    pub state: Tag,
    pub lag: Option<HumanBytes>,
    pub shard: Option<ShardColumns>,
}

pub(super) struct ShardColumns {
    pub index: u16,
    pub epoch: u64,
    pub slot_count: HumanCount,
}

impl ClusterSection {
    pub fn new(role: &RoleGuard) -> Self {
        let (view, report) = (&role.view, role.create_report());
        let own_shard = view.find_member_shard(&role.cluster.address);
        // This node's shard comes first, so that a large cluster's table includes it.
        let other_shards = view
            .iter_shards()
            .filter(|&(index, _)| own_shard.is_none_or(|(own_index, _)| index != own_index));
        let members: Vec<_> = (own_shard.into_iter().chain(other_shards))
            .flat_map(|shard| shard.1.members.iter().map(move |address| (address, Some(shard))))
            .collect();
        let spares = view.iter_addresses().skip(members.len()).map(|address| (address, None));
        let nodes: Vec<_> = (members.iter().copied().chain(spares).take(MAX_TABLE_ROWS))
            .map(|(address, shard)| create_node_row(role, &report.role, address, shard))
            .collect();
        let problems = [
            (
                !report.is_etcd_usable,
                "This node cannot reach etcd, so its view of the cluster may be outdated.",
            ),
            (
                own_shard.is_some() && !report.has_lease,
                "This node has no lease, so it rejects lookups and writes.",
            ),
            (report.is_stalled, "Commands on this node are blocked."),
            (
                report.is_below_min_replicas,
                "Writes are rejected: fewer replicas are in sync than min-replicas-to-write.",
            ),
        ];
        Self {
            summary: describe_config(role),
            problems: problems
                .iter()
                .filter(|(is_active, _)| *is_active)
                .map(|(_, text)| (*text).into())
                .collect(),
            changes: describe_changes(role, report.slots.copied_bytes),
            omitted_count: view.iter_addresses().count().saturating_sub(nodes.len()),
            nodes,
        }
    }
}

fn describe_config(role: &RoleGuard) -> String {
    let Some(config) = &role.view.config else {
        return "This node has found no cluster config in etcd.".into();
    };
    let replica_count = config.replica_count;
    match &config.mode {
        ClusterMode::Sentinel { name } => {
            format!("Sentinel mode, under the name {name}. Replicas: {replica_count}.")
        }
        ClusterMode::Cluster => {
            format!("Shards: {}. Replicas per shard: {replica_count}.", role.view.iter_shards().count())
        }
    }
}

/// `copied_bytes` is the progress of the latest move from this node.
fn describe_changes(role: &RoleGuard, copied_bytes: u64) -> Vec<String> {
    let shard_change = role.view.config.as_ref().and_then(|config| config.slot_map.shard_change);
    let slot_move = role.view.get_slot_move().map(|slot_move| {
        let is_source = role.find_primary_address(slot_move.source) == Some(&role.cluster.address);
        let progress = is_source.then(|| format!("; {} copied so far", HumanBytes(copied_bytes)));
        format!(
            "Moving {} slots from shard {} to shard {}{}.",
            HumanCount(slot_move.slots.len() as u64),
            slot_move.source,
            slot_move.target,
            progress.unwrap_or_default()
        )
    });
    slot_move
        .into_iter()
        .chain(shard_change.map(|change| format!("“sepal cluster {change}” has not finished.")))
        .collect()
}

fn create_node_row(
    role: &RoleGuard,
    own_role: &ReportedRole,
    address: &Address,
    shard: Option<(u16, &ShardRecord)>,
) -> NodeRow {
    let is_this_node = *address == role.cluster.address;
    let is_down = !is_this_node && !role.view.nodes.contains_key(address);
    let is_primary = shard.is_some_and(|(_, record)| record.is_primary_address(address));
    let state = match shard.map(|(_, record)| record) {
        None => Tag(Severity::Neutral, "waiting"),
        Some(_) if is_down => Tag(Severity::Bad, "down"),
        Some(record) if record.is_in_recovery() => Tag(Severity::Bad, "recovering"),
        Some(_) if is_primary && is_this_node && !role.has_lease() => Tag(Severity::Bad, "no-lease"),
        Some(_) if is_primary => Tag(Severity::Good, "serving"),
        Some(record) if record.in_sync.contains(address) => Tag(Severity::Good, "in-sync"),
        Some(record) if record.primary.is_some() => Tag(Severity::Warning, "catching-up"),
        Some(_) => Tag(Severity::Bad, "waiting"),
    };
    let replica_report = match own_role {
        ReportedRole::Primary { replicas } if !is_down => {
            replicas.iter().find(|replica| replica.address == *address)
        }
        _ => None,
    };
    NodeRow {
        address: address.to_string(),
        is_this_node,
        role: shard.map_or("spare", |_| if is_primary { "primary" } else { "replica" }),
        state,
        lag: replica_report.map(|replica| HumanBytes(replica.lag_bytes)),
        shard: shard.map(|(index, record)| ShardColumns {
            index,
            epoch: record.epoch,
            slot_count: HumanCount(
                role.view.iter_slot_ranges(index).map(|range| u64::from(range.last - range.first) + 1).sum(),
            ),
        }),
    }
}
