//! Builds the writes that change one filter on the target.

use sepal_filter::internal::Family;
use xxhash_rust::xxh3::xxh3_64;

use super::event::FilterChange;
use super::expiry::build_postponed_expiry;
use super::key::SourceKey;
use super::tracked_keys::{FilterId, KeyState, TrackedKey};
use super::write::{Operation, Write};
use crate::cli::client::Request;

/// Returns `None` for a change that does not modify an existing filter.
pub(super) fn build_filter_write(
    key: SourceKey,
    family: Family,
    filter_id: FilterId,
    change: &FilterChange,
) -> Option<Write> {
    let build_request = |command| Request::for_family(family, command, &key.bytes);
    let (request, operation) = match change {
        FilterChange::Add { items, skips_present_items, .. } => {
            let request = match (family, skips_present_items) {
                (Family::Bloom, _) => build_request("MADD"),
                (Family::Cuckoo, false) => build_request("INSERT").arg("ITEMS"),
                (Family::Cuckoo, true) => build_request("INSERTNX").arg("ITEMS"),
            };
            let conditional_hashes =
                if *skips_present_items { items.iter_from(0).map(xxh3_64).collect() } else { Vec::new() };
            let items = Request::default().args(items.iter_from(0));
            (request, Operation::AddItems { family, filter_id, items, conditional_hashes })
        }
        FilterChange::DeleteItem(item) => {
            (build_request("DEL").arg(item), Operation::DeleteItem { filter_id, item_hash: xxh3_64(item) })
        }
        FilterChange::Compact => (build_request("COMPACT"), Operation::Compact),
        FilterChange::Reserve(_) | FilterChange::LoadChunk => return None,
    };
    Some(Write::new(key, request, operation))
}

/// Returns the writes that follow the load of a key.
pub(super) fn build_initial_writes(key: &SourceKey, tracked: TrackedKey) -> Vec<Write> {
    let mut writes = Vec::new();
    if let Some(expiry_ms) = tracked.expiry_ms {
        writes.push(build_postponed_expiry(key.clone(), None, expiry_ms));
    }
    if let KeyState::Filter { family: Family::Cuckoo, id } = tracked.state {
        writes.push(Write::for_item_count(key.clone(), id));
    }
    writes
}
