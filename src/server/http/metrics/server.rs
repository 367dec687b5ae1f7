//! The metrics that every server has: its process, traffic, commands, storage and mirrors.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use prometheus_client::metrics::MetricType;

use super::registry::Metrics;
use crate::process::{read_cpu_time, read_resident_bytes};
use crate::server::http::readiness::check_readiness;
use crate::state::{CommandTotals, LATENCY_BOUNDS, ServerState, WorkerStats};

pub(super) fn add_process_metrics(metrics: &mut Metrics, server: &ServerState) {
    let memory = &server.keyspace.memory;
    let (user, system) = read_cpu_time();
    let version = vec![("version", env!("CARGO_PKG_VERSION").into())];
    metrics.add_series(MetricType::Gauge, "build_info", "The version", [(version, 1.0)]);
    metrics.add_gauge("uptime_seconds", "Time since the start", server.started_at.elapsed().as_secs_f64());
    metrics.add_gauge("ready", "1 if /readyz succeeds", check_readiness(server).is_ok());
    metrics.add_gauge(
        "settings_reload_failed",
        "1 if the latest reload of the settings failed",
        server.has_last_reload_failed.load(Relaxed),
    );
    metrics.add_counter("cpu_seconds", "Processor time", (user + system).as_secs_f64());
    metrics.add_gauge("memory_used_bytes", "What counts toward maxmemory", memory.used_bytes() as f64);
    metrics.add_gauge(
        "memory_buffers_bytes",
        "The part of the used memory in connections' buffers",
        memory.buffer_bytes() as f64,
    );
    metrics.add_gauge("memory_limit_bytes", "maxmemory", memory.limit_bytes() as f64);
    metrics.add_gauge("memory_resident_bytes", "Resident size of the process", read_resident_bytes() as f64);
}

pub(super) fn add_traffic_metrics(metrics: &mut Metrics, server: &ServerState) {
    let sum_counter = |counter: fn(&WorkerStats) -> &AtomicU64| server.sum_counter(counter) as f64;
    metrics.add_gauge("clients", "Open connections", sum_counter(|stats| &stats.open_connections));
    metrics.add_gauge("clients_limit", "Maximum number of open connections", server.max_clients() as f64);
    metrics.add_counter(
        "connections",
        "Connections accepted",
        sum_counter(|stats| &stats.accepted_connections),
    );
    metrics.add_counter(
        "connections_refused",
        "Connections rejected when accepted",
        sum_counter(|stats| &stats.rejected_connections),
    );
    metrics.add_counter(
        "connections_expelled",
        "Connections closed for exceeding a buffer limit or sending HTTP",
        sum_counter(|stats| &stats.evicted_clients),
    );
    metrics.add_counter(
        "logins_failed",
        "Wrong names or passwords",
        sum_counter(|stats| &stats.failed_logins),
    );
    metrics.add_counter(
        "items_refused",
        "Items rejected because a filter was full or could not grow",
        sum_counter(|stats| &stats.rejected_items),
    );
    metrics.add_counter("received_bytes", "Bytes of requests", sum_counter(|stats| &stats.bytes_in));
    metrics.add_counter("sent_bytes", "Bytes of replies", sum_counter(|stats| &stats.bytes_out));
}

pub(super) fn add_command_metrics(metrics: &mut Metrics, server: &ServerState) {
    let totals = server.collect_command_totals();
    let mut add_command_counter = |name, help, value: fn(&CommandTotals) -> f64| {
        let values = totals.iter().map(|command| (vec![("command", command.name.into())], value(command)));
        metrics.add_series(MetricType::Counter, name, help, values);
    };
    add_command_counter("commands", "Commands run", |command| command.call_count as f64);
    add_command_counter("commands_failed", "Commands that replied with an error", |command| {
        command.failed_count as f64
    });
    add_command_counter("commands_rejected", "Commands not allowed to run", |command| {
        command.rejected_count as f64
    });
    add_command_counter("commands_seconds", "Time spent running commands, from a sample", |command| {
        command.duration.as_secs_f64()
    });

    let buckets = LATENCY_BOUNDS.iter().enumerate().map(|(index, &bound)| {
        let seconds = if bound == Duration::MAX { f64::INFINITY } else { bound.as_secs_f64() };
        (seconds, server.sum_counter(|stats| &stats.latency_buckets[index]))
    });
    let sum = totals.iter().map(|command| command.duration).sum::<Duration>().as_secs_f64();
    let help = "Time to run a command, without the wait for the log, from a sample";
    metrics.add_histogram("command_duration_seconds", help, sum, buckets.collect());
}

pub(super) fn add_storage_metrics(metrics: &mut Metrics, server: &ServerState) {
    metrics.add_gauge("loading", "1 while the data is being loaded", server.storage.get().is_none());
    let Some(storage) = server.storage.get() else { return };
    let snapshot = storage.snapshots.status();
    let journal = &server.keyspace.journal;
    metrics.add_gauge(
        "log_healthy",
        "0 while a disk fault makes the server reject writes",
        storage.log.fault().is_none(),
    );
    metrics.add_gauge(
        "log_congested",
        "1 while writers wait for the disk to catch up",
        journal.is_congested(),
    );
    metrics.add_counter(
        "log_bytes",
        "Bytes of changes since the data directory was made or repaired",
        journal.end_position() as f64,
    );
    metrics.add_gauge(
        "possible_loss",
        "1 while any filter may lack acknowledged adds",
        server.keyspace.possible_loss.active_event().is_some(),
    );
    metrics.add_counter("snapshots", "Snapshots taken", snapshot.success_count as f64);
    metrics.add_gauge("snapshot_healthy", "0 if the latest attempt failed", snapshot.error.is_none());
    metrics.add_gauge("snapshot_running", "1 while a snapshot is being taken", snapshot.is_running);
    metrics.add_gauge(
        "snapshot_timestamp_seconds",
        "Time of the latest snapshot, or of the start",
        snapshot.saved_at_ms as f64 / 1e3,
    );
    metrics.add_gauge(
        "snapshot_duration_seconds",
        "Duration of the latest snapshot",
        snapshot.duration.unwrap_or_default().as_secs_f64(),
    );
    let unsaved_bytes = journal.end_position().saturating_sub(snapshot.position);
    metrics.add_gauge(
        "snapshot_unsaved_bytes",
        "Bytes of changes since the latest snapshot",
        unsaved_bytes as f64,
    );
}

pub(super) fn add_mirror_metrics(metrics: &mut Metrics, server: &ServerState) {
    let mirrors = &server.keyspace.mirrors;
    let (counts, counters) = (mirrors.get_counts(), &mirrors.counters);
    let load = |counter: &AtomicU64| counter.load(Relaxed) as f64;
    metrics.add_gauge("mirrors", "Connected mirrors", counts.connections as f64);
    metrics.add_gauge("mirrors_limit", "Maximum number of mirrors", server.config.read().max_mirrors as f64);
    metrics.add_gauge("mirror_leases", "Valid leases of mirrors", counts.leases as f64);
    let history_bytes = counters.history_bytes.load(Relaxed) as f64;
    metrics.add_gauge("mirror_history_bytes", "Changes that are kept for mirrors", history_bytes);
    metrics.add_counter("mirror_full_syncs", "Full syncs of mirrors", load(&counters.full_sync_count));
    let missed_count = load(&counters.missed_lease_count);
    metrics.add_counter(
        "mirror_missed_leases",
        "Leases that expired with changes unacknowledged",
        missed_count,
    );
    metrics.add_counter(
        "mirror_writer_waits",
        "Waits of writers for mirrors",
        load(&counters.writer_wait_count),
    );
    let wait_seconds = load(&counters.writer_wait_micros) / 1e6;
    metrics.add_counter("mirror_writer_wait_seconds", "Time that writers waited for mirrors", wait_seconds);
}
