//! The counters that `INFO` reports, and that `CONFIG RESETSTAT` resets.
//!
//! A reset only records a baseline for `INFO` to subtract. The counters themselves keep growing, because each has a
//! single writer and because Prometheus expects that of them.

use std::sync::atomic::AtomicU64;

use super::stats::{CommandTotals, WorkerStats};
use crate::resp::ErrorCounts;

type CounterGetter = fn(&WorkerStats) -> &AtomicU64;

/// The counters of the `Stats` section, by field name.
pub(super) const INFO_COUNTERS: &[(&str, CounterGetter)] = &[
    ("total_connections_received", |stats| &stats.accepted_connections),
    ("total_commands_processed", |stats| &stats.processed_commands),
    ("total_net_input_bytes", |stats| &stats.bytes_in),
    ("total_net_output_bytes", |stats| &stats.bytes_out),
    ("rejected_connections", |stats| &stats.rejected_connections),
    ("evicted_clients", |stats| &stats.evicted_clients),
    ("refused_items", |stats| &stats.rejected_items),
    ("acl_access_denied_auth", |stats| &stats.failed_logins),
    ("keyspace_hits", |stats| &stats.keyspace_hits),
    ("keyspace_misses", |stats| &stats.keyspace_misses),
];

#[derive(Default)]
pub(crate) struct InfoStats {
    /// The error replies since the latest reset.
    pub errors: ErrorCounts,
    /// The values of [`INFO_COUNTERS`] at the latest reset.
    pub(super) counter_baseline: [u64; INFO_COUNTERS.len()],
    pub(super) command_baseline: Vec<CommandTotals>,
}

impl InfoStats {
    /// Reduces `all_totals` to what has happened since the latest reset.
    pub(super) fn subtract_command_baseline(&self, all_totals: &mut Vec<CommandTotals>) {
        all_totals.retain_mut(|totals| {
            if let Some(baseline) = self.command_baseline.iter().find(|baseline| baseline.name == totals.name)
            {
                totals.call_count -= baseline.call_count;
                totals.duration = totals.duration.saturating_sub(baseline.duration);
                totals.rejected_count -= baseline.rejected_count;
                totals.failed_count -= baseline.failed_count;
            }
            totals.call_count + totals.rejected_count > 0
        });
    }
}
