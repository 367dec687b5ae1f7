//! Counts and logs the items that filters reject, since clients can overlook an error inside an array reply.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::clock::read_coarse_time;
use crate::command::context::Context;
use crate::filter;
use crate::keyspace::KeyspaceError;
use crate::record::truncate_for_display;
use crate::state::WorkerStats;

/// The minimum time between two log lines.
const LOG_INTERVAL_SECONDS: u64 = 10;

/// The time from which the next line may be logged.
static NEXT_LOG_TIME: AtomicU64 = AtomicU64::new(0);

/// Records that the filter at `key` has rejected `item_count` items.
#[cold]
pub(super) fn record_rejected_items(cx: &Context, key: &[u8], item_count: usize, cause: &KeyspaceError) {
    WorkerStats::add_unshared(&cx.stats.rejected_items, item_count as u64);
    let now = read_coarse_time().as_secs();
    let advance_log_time = |next_time| (now >= next_time).then_some(now + LOG_INTERVAL_SECONDS);
    if NEXT_LOG_TIME.try_update(Relaxed, Relaxed, advance_log_time).is_ok() {
        let rejected_item_count = cx.server.sum_counter(|stats| &stats.rejected_items);
        let remedy = match cause {
            KeyspaceError::Filter(filter::Error::Full) => "; let it grow with BF.GROW, or rebuild it",
            _ => "",
        };
        tracing::warn!(
            key = ?truncate_for_display(key),
            db = cx.client.db,
            refused_items = rejected_item_count,
            "a filter rejects new items: {cause}{remedy}"
        );
    }
}
