//! Decides whether the source's deletes are safe for a cuckoo filter on the target.
//!
//! A delete removes a fingerprint. If the target never stored one for the deleted item, the delete takes that of
//! another item, which then gets a false negative. That can happen in two ways: the target's filter has another layout,
//! or an `ADDNX` that the source stored was skipped on the target because it collided with one of the target's own
//! items. The second case shows as a skipped add in a filter whose item count the stream does not account for.

use ahash::{AHashMap, AHashSet};

use super::key::SourceKey;
use super::tracked_keys::FilterId;
use super::write::{Operation, Write};
use crate::cli::output::print_message;

#[derive(Default)]
pub(super) struct CuckooGuard {
    /// The item count that each filter has if only the stream writes it.
    expected_counts: AHashMap<FilterId, i64>,
    /// The filters that have skipped an add since their item count was last read.
    filters_with_skipped_adds: AHashSet<FilterId>,
    unsafe_filters: AHashSet<FilterId>,
}

impl CuckooGuard {
    /// Returns the index of the first delete whose safety depends on the reply to an earlier one of `writes`.
    pub fn find_dependent_delete(writes: &[Write]) -> Option<usize> {
        let mut created_filters = AHashSet::new();
        let mut conditional_items = AHashSet::new();
        writes.iter().position(|write| {
            match &write.operation {
                Operation::CreateCuckooFilter { filter_id, .. } => {
                    created_filters.insert(filter_id);
                }
                Operation::AddItems { filter_id, conditional_hashes, .. } => {
                    conditional_items.extend(conditional_hashes.iter().map(|hash| (filter_id, hash)));
                }
                Operation::DeleteItem { filter_id, item_hash } => {
                    return created_filters.contains(filter_id)
                        || conditional_items.contains(&(filter_id, item_hash));
                }
                _ => {}
            }
            false
        })
    }

    /// Removes the unsafe deletes from `writes`, and reads each filter's item count after its last `ADDNX`.
    pub fn prepare_writes(&self, writes: Vec<Write>) -> Vec<Write> {
        let mut counted_filters = AHashSet::new();
        let mut prepared = Vec::with_capacity(writes.len());
        for write in writes.into_iter().rev() {
            match write.operation {
                Operation::DeleteItem { filter_id, .. } if self.unsafe_filters.contains(&filter_id) => {
                    continue;
                }
                Operation::AddItems { filter_id, ref conditional_hashes, .. }
                    if !conditional_hashes.is_empty() && counted_filters.insert(filter_id) =>
                {
                    prepared.push(Write {
                        transaction: write.transaction,
                        ..Write::for_item_count(write.key.clone(), filter_id)
                    });
                }
                _ => {}
            }
            prepared.push(write);
        }
        prepared.reverse();
        prepared
    }

    /// The first count of a filter is the one that later changes add to.
    pub fn record_item_count(&mut self, filter_id: FilterId, key: &SourceKey, item_count: i64) {
        let expected_count = *self.expected_counts.entry(filter_id).or_insert(item_count);
        if self.filters_with_skipped_adds.remove(&filter_id) && item_count != expected_count {
            self.mark_unsafe(
                filter_id,
                key,
                "gets CF.ADDNX from the source and writes from the target's clients",
            );
        }
    }

    pub fn record_count_change(&mut self, filter_id: FilterId, change: i64) {
        *self.expected_counts.entry(filter_id).or_default() += change;
    }

    pub fn record_skipped_add(&mut self, filter_id: FilterId) {
        self.filters_with_skipped_adds.insert(filter_id);
    }

    pub fn mark_unsafe(&mut self, filter_id: FilterId, key: &SourceKey, reason: &str) {
        if self.unsafe_filters.insert(filter_id) {
            print_message(format_args!(
                "Warning: {key} {reason}. The source's deletes could remove other items, so they are skipped."
            ));
        }
    }
}
