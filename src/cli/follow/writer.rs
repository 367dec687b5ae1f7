//! Applies translated writes to a target that also has writes of its own, and checks the replies.

use ahash::AHashMap;
use sepal_filter::internal::Family;

use super::cuckoo_guard::CuckooGuard;
use super::error::FollowError;
use super::key::SourceKey;
use super::pipeline::WriteResult;
use super::target_client::TargetClient;
use super::tracked_keys::FilterId;
use super::write::{ITEM_COUNT_FIELD, Operation, Write};
use crate::cli::client::{ErrorReply, Reply, Request};

const KEY_EXISTS_ERROR: &str = "ERR item exists";
const CUCKOO_FULL_ERROR: &str = "Filter is full";
const FULL_ERRORS: [&str; 3] =
    ["ERR non scaling filter is full", "Maximum expansions reached", CUCKOO_FULL_ERROR];
/// If the target fills up before the source does, the first adds that it rejects are ones that the source accepted.
const MAX_REJECTIONS_PER_FILTER: usize = 64;

/// Adds that a full filter rejected. The stream does not say whether the source rejected them too.
pub(super) struct RejectedAdds {
    pub key: SourceKey,
    pub family: Family,
    pub reply: ErrorReply,
    pub item_lists: Vec<Request>,
}

pub(super) struct Writer {
    pub target: TargetClient,
    pub rejected_adds: AHashMap<FilterId, RejectedAdds>,
    cuckoo_guard: CuckooGuard,
}

impl Writer {
    pub fn new(target: TargetClient) -> Self {
        Self { target, rejected_adds: AHashMap::new(), cuckoo_guard: CuckooGuard::default() }
    }

    pub fn apply_writes(&mut self, mut writes: Vec<Write>) -> Result<(), FollowError> {
        while let Some(first_write) = writes.first() {
            if let Operation::SwapDatabases { key_counts } = first_write.operation {
                self.check_only_source_keys(key_counts)?;
            }
            let later_writes = writes.split_off(self.count_independent_writes(&writes));
            for (write, result) in self.target.execute(self.cuckoo_guard.prepare_writes(writes))? {
                self.check_result(write, result)?;
            }
            writes = later_writes;
        }
        Ok(())
    }

    /// Returns how many writes can be sent before one that must wait for their replies. A transaction is split only if
    /// the wait is for one of its own writes.
    fn count_independent_writes(&self, writes: &[Write]) -> usize {
        let independent_count = CuckooGuard::find_dependent_delete(writes).unwrap_or(writes.len());
        let mut transaction_start = 0;
        for (index, write) in writes.iter().enumerate().skip(1) {
            if write.transaction.is_none() || write.transaction != writes[transaction_start].transaction {
                transaction_start = index;
            }
            if index == independent_count || matches!(write.operation, Operation::SwapDatabases { .. }) {
                return if transaction_start > 0 { transaction_start } else { index };
            }
            // A cluster does not keep the order of different slots, and a marker may declare a filter complete.
            let is_first_marker = write.is_marker_write() && !writes[index - 1].is_marker_write();
            if is_first_marker && transaction_start > 0 && self.target.is_cluster() {
                return transaction_start;
            }
        }
        writes.len()
    }

    /// A swap would also move the keys of other applications on the target, which would then get false negatives.
    fn check_only_source_keys(&mut self, key_counts: [(u32, usize); 2]) -> Result<(), FollowError> {
        for (db, source_key_count) in key_counts {
            let key_count =
                self.target.query(&SourceKey::new(db, b""), Request::new("DBSIZE"))?.into_integer();
            if key_count.map_err(FollowError::Target)? as usize > source_key_count {
                return Err(FollowError::UnsafeSwap { db });
            }
        }
        Ok(())
    }

    fn check_result(&mut self, write: Write, result: WriteResult) -> Result<(), FollowError> {
        let Write { key, operation, .. } = write;
        let has_existed = result.as_ref().is_err_and(|reply| reply.message == KEY_EXISTS_ERROR);
        match (operation, result) {
            (Operation::AddItems { family, filter_id, items, .. }, result) => {
                if let Some(reply) = self.count_added_items(family, filter_id, result)? {
                    self.record_rejection(
                        filter_id,
                        RejectedAdds { key, family, reply, item_lists: Vec::new() },
                        items,
                    )?;
                }
            }
            // The source's adds are safe in a Bloom filter of any layout.
            (Operation::CreateBloomFilter, _) if has_existed => {}
            (Operation::CreateCuckooFilter { filter_id, min_bucket_count }, _) if has_existed => {
                if !self.has_source_layout(&key, min_bucket_count) {
                    self.cuckoo_guard.mark_unsafe(
                        filter_id,
                        &key,
                        "already has another layout on the target",
                    );
                }
            }
            (Operation::CountItems { filter_id }, result) => {
                // The filter is missing if the target's own clients have deleted it.
                let item_count = result.ok().and_then(|info| info.get_integer_field(ITEM_COUNT_FIELD).ok());
                self.cuckoo_guard.record_item_count(filter_id, &key, item_count.unwrap_or(0));
            }
            (Operation::DeleteItem { filter_id, .. }, Ok(reply)) => {
                self.cuckoo_guard
                    .record_count_change(filter_id, -reply.into_integer().map_err(FollowError::Target)?);
            }
            (Operation::DeleteItem { .. } | Operation::Compact, Err(reply))
                if reply.message.to_ascii_lowercase().ends_with("not found") => {}
            (Operation::Relocate, Ok(reply)) => {
                if reply.into_integer().is_ok_and(|key_count| key_count == 0) {
                    return Err(FollowError::DestinationExists { key });
                }
            }
            (_, Ok(_)) => {}
            (_, Err(reply)) => return Err(FollowError::WriteRejected { key, source: reply }),
        }
        Ok(())
    }

    /// Returns the error of the add command, or of its first rejected item.
    fn count_added_items(
        &mut self,
        family: Family,
        filter_id: FilterId,
        result: WriteResult,
    ) -> Result<Option<ErrorReply>, FollowError> {
        let elements = match result {
            Ok(reply) => reply.into_results().map_err(FollowError::Target)?,
            Err(reply) => return Ok(Some(reply)),
        };
        let mut rejection = None;
        for element in elements {
            match element.map(Reply::into_integer) {
                Ok(Ok(_)) if family == Family::Bloom => {}
                Ok(Ok(-1)) => rejection = Some(ErrorReply { message: CUCKOO_FULL_ERROR.into() }),
                Ok(Ok(added_count)) => {
                    self.cuckoo_guard.record_count_change(filter_id, added_count);
                    if added_count == 0 {
                        self.cuckoo_guard.record_skipped_add(filter_id);
                    }
                }
                Ok(Err(error)) => return Err(FollowError::Target(error)),
                Err(reply) => return Ok(Some(reply)),
            }
        }
        Ok(rejection)
    }

    fn record_rejection(
        &mut self,
        filter_id: FilterId,
        rejected: RejectedAdds,
        items: Request,
    ) -> Result<(), FollowError> {
        if !FULL_ERRORS.contains(&rejected.reply.message.as_str()) {
            return Err(FollowError::WriteRejected { key: rejected.key, source: rejected.reply });
        }
        let item_lists = &mut self.rejected_adds.entry(filter_id).or_insert(rejected).item_lists;
        if item_lists.len() < MAX_REJECTIONS_PER_FILTER {
            item_lists.push(items);
        }
        Ok(())
    }

    /// More buckets are as good as the same number, because they only separate items that collide on the source.
    fn has_source_layout(&mut self, key: &SourceKey, min_bucket_count: u64) -> bool {
        let mut query = |command| self.target.query(key, Request::new(command).arg(&key.bytes)).ok();
        let stats = query("BF.STATS").and_then(|stats| stats.into_array().ok()).unwrap_or_default();
        let is_classic =
            stats.into_iter().any(|field| field.into_bytes().is_ok_and(|text| text == b"classic-cuckoo"));
        let bucket_count = query("CF.INFO").and_then(|info| info.get_integer_field("Number of buckets").ok());
        is_classic && bucket_count.is_some_and(|bucket_count| bucket_count as u64 >= min_bucket_count)
    }
}
