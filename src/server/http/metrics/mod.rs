//! `/metrics`: the current values of the server's counters, in the Prometheus text format.

mod cluster;
mod filters;
mod registry;
mod server;
mod sources;

use self::cluster::add_cluster_metrics;
use self::filters::add_filter_metrics;
use self::registry::Metrics;
use self::server::{
    add_command_metrics, add_mirror_metrics, add_process_metrics, add_storage_metrics, add_traffic_metrics,
};
use self::sources::add_source_metrics;
use super::filter_stats_scan::FilterStatsScan;
use crate::cluster::Cluster;
use crate::config::User;
use crate::state::ServerState;

pub(super) fn render_metrics(
    server: &ServerState,
    user: &User,
    scan: Option<&FilterStatsScan>,
) -> anyhow::Result<String> {
    let mut metrics = Metrics::new();
    add_process_metrics(&mut metrics, server);
    add_traffic_metrics(&mut metrics, server);
    add_command_metrics(&mut metrics, server);
    add_storage_metrics(&mut metrics, server);
    add_mirror_metrics(&mut metrics, server);
    add_source_metrics(&mut metrics, server, user);
    if let Some(role) = server.cluster.as_deref().map(Cluster::lock_role) {
        add_cluster_metrics(&mut metrics, &role);
    }
    if let Some(scan) = scan {
        add_filter_metrics(&mut metrics, scan, user);
    }
    Ok(metrics.encode_text()?)
}
