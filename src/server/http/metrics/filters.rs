//! The totals over all filters, and the metrics of the most urgent filters that a user may access.

use prometheus_client::metrics::MetricType;

use super::registry::Metrics;
use crate::config::User;
use crate::server::http::filter_stats::FilterStats;
use crate::server::http::filter_stats_scan::FilterStatsScan;
use crate::server::http::key_label::format_label;

pub(super) fn add_filter_metrics(metrics: &mut Metrics, scan: &FilterStatsScan, user: &User) {
    metrics.add_gauge(
        "survey_age_seconds",
        "Age of the filter statistics",
        scan.started_at.elapsed().as_secs_f64(),
    );
    metrics.add_gauge("items", "Items in all filters", scan.item_count as f64);
    let condition_counts = scan
        .iter_condition_counts()
        .map(|(condition, count)| (vec![("condition", condition.name().into())], count as f64));
    metrics.add_series(
        MetricType::Gauge,
        "filters",
        "Filters in all databases, by their condition",
        condition_counts,
    );

    let labelled_stats: Vec<_> = scan
        .iter_visible_filters(user)
        .map(|listed| (vec![("db", listed.db.to_string()), ("key", format_label(&listed.key))], listed.stats))
        .collect();
    let mut add_filter_gauge = |name, help, value: fn(&FilterStats) -> f64| {
        let values = labelled_stats.iter().map(|(labels, stats)| (labels.clone(), value(stats)));
        metrics.add_series(MetricType::Gauge, name, help, values);
    };
    add_filter_gauge("filter_items", "Items in one of the filters that most need attention", |stats| {
        stats.item_count as f64
    });
    add_filter_gauge("filter_fill_ratio", "The filter's item count divided by its capacity", |stats| {
        stats.fill
    });
    add_filter_gauge("filter_scaling", "1 if the filter grows when it is full", |stats| {
        stats.is_scaling.into()
    });
    add_filter_gauge(
        "filter_growth_blocked",
        "1 if the filter is half full and its next layer would be rejected",
        |stats| stats.is_growth_blocked.into(),
    );
    add_filter_gauge("filter_error_rate", "The filter's configured error rate", |stats| {
        stats.configured_error_rate
    });
    add_filter_gauge("filter_estimated_error_rate", "The filter's estimated error rate", |stats| {
        stats.estimated_error_rate
    });
    add_filter_gauge("filter_bytes", "The filter's memory", |stats| stats.memory_bytes as f64);
}
