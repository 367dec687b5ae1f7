//! The metrics of a cluster node and of its shard.

use prometheus_client::metrics::MetricType;

use super::registry::Metrics;
use crate::cluster::{ReportedRole, RoleGuard};

pub(super) fn add_cluster_metrics(metrics: &mut Metrics, role: &RoleGuard) {
    let report = role.create_report();
    let membership = role.view.find_member_shard(&role.cluster.address);
    let (role_name, replicas) = match report.role {
        ReportedRole::Primary { replicas } => ("primary", replicas),
        _ => (if membership.is_some() { "replica" } else { "spare" }, Vec::new()),
    };
    let labels = vec![
        ("role", role_name.into()),
        ("shard", membership.map_or_default(|(shard, _)| shard.to_string())),
    ];
    metrics.add_series(MetricType::Gauge, "cluster_node", "The node's role and shard", [(labels, 1.0)]);
    metrics.add_gauge("cluster_leased", "1 while the node may answer lookups", report.has_lease);
    metrics.add_gauge("cluster_etcd_up", "0 while the node cannot reach etcd", report.is_etcd_usable);
    if let Some(((shard_index, shard), cluster_config)) = membership.zip(role.view.config.as_ref()) {
        let slot_count = cluster_config.slot_map.get_slots(shard_index).len();
        metrics.add_gauge("cluster_slots", "Slots that its shard owns", slot_count as f64);
        let slot_move = role.view.get_slot_move();
        let slot_move =
            slot_move.filter(|slot_move| [slot_move.source, slot_move.target].contains(&shard_index));
        let moving_count = slot_move.map_or(0, |slot_move| slot_move.slots.len());
        metrics.add_gauge(
            "cluster_slots_moving",
            "Slots that are moving to or from its shard",
            moving_count as f64,
        );
        metrics.add_gauge(
            "cluster_slot_pause_seconds",
            "How long writers waited at the switch of the node's latest move",
            report.slots.last_pause.as_secs_f64(),
        );
        metrics.add_gauge("cluster_epoch", "Rises with each new primary of its shard", shard.epoch as f64);
        metrics.add_gauge(
            "cluster_copies",
            "Nodes of its shard that are in sync",
            shard.in_sync.len() as f64,
        );
        metrics.add_gauge(
            "cluster_copies_wanted",
            "Configured number of copies of the shard",
            cluster_config.replica_count as f64 + 1.0,
        );
    }
    let lags = replicas
        .iter()
        .map(|replica| (vec![("replica", replica.address.to_string())], replica.lag_bytes as f64));
    metrics.add_series(
        MetricType::Gauge,
        "cluster_lag_bytes",
        "Changes that a replica has not confirmed",
        lags,
    );
}
