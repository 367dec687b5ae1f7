//! The metrics of the PostgreSQL sources whose keys a user may access.

use prometheus_client::metrics::MetricType::{Counter, Gauge};

use super::registry::Metrics;
use crate::auth::can_access_key;
use crate::config::User;
use crate::server::http::key_label::format_label;
use crate::source::{SourceState, SourceStatus};
use crate::state::ServerState;

pub(super) fn add_source_metrics(metrics: &mut Metrics, server: &ServerState, user: &User) {
    let mut statuses = server.sources.collect_statuses();
    statuses.retain(|status| can_access_key(user, status.key.as_bytes()));
    if statuses.is_empty() {
        return;
    }
    let create_labels = |status: &SourceStatus| vec![("key", format_label(status.key.as_bytes()))];
    let states = statuses.iter().flat_map(|status| {
        SourceState::ALL.map(|state| {
            let labels = [create_labels(status), vec![("state", state.name().into())]].concat();
            (labels, f64::from(state == status.state))
        })
    });
    metrics.add_series(Gauge, "source_state", "1 for the state that the source is in", states);
    let mut add_metric = |kind, name, help, value: fn(&SourceStatus) -> Option<f64>| {
        let values = statuses.iter().filter_map(|status| Some((create_labels(status), value(status)?)));
        metrics.add_series(kind, name, help, values);
    };
    add_metric(Gauge, "source_ready", "1 if the source can answer 0, unless it is on standby", |status| {
        (status.state != SourceState::Standby).then(|| f64::from(status.state == SourceState::Ready))
    });
    add_metric(Gauge, "source_lag_seconds", "Duration of the latest or the pending barrier", |status| {
        Some(status.lag?.as_secs_f64())
    });
    add_metric(Gauge, "source_retained_wal_bytes", "WAL that PostgreSQL retains for the source", |status| {
        Some(status.retained_wal_bytes as f64)
    });
    add_metric(Gauge, "source_items", "Items in the source's filter", |status| {
        Some(status.item_count as f64)
    });
    add_metric(Gauge, "source_bytes", "Size of the source's filter", |status| {
        Some(status.memory_bytes as f64)
    });
    add_metric(Counter, "source_barriers", "Completed barriers", |status| Some(status.barrier_count as f64));
    add_metric(Counter, "source_late_barriers", "Barriers that exceeded their timeout", |status| {
        Some(status.late_barrier_count as f64)
    });
    add_metric(Counter, "source_barrier_seconds", "Total duration of the barriers", |status| {
        Some(status.total_barrier_time.as_secs_f64())
    });
    add_metric(Counter, "source_loads", "Completed loads and rebuilds", |status| {
        Some(status.load_count as f64)
    });
    add_metric(Counter, "source_failures", "Errors that ended a load or discarded a filter", |status| {
        Some(status.failure_count as f64)
    });
}
