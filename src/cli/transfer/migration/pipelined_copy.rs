//! Copies a group of small filters, with one pipeline to the source or the target for each step.
//!
//! The steps are those of `single_copy`. A filter that fails any of them is left unchanged on the target and is
//! returned to the caller, which copies it by itself and so gets the retries and the exact error.

use ahash::AHashMap;
use sepal_filter::internal::{DumpHeader, now_ms};

use super::comparison::{CopyRecord, match_small_copies};
use super::pipelined_dump::{DumpState, PipelinedDump, read_next_chunks, read_remaining_chunks};
use super::single_copy::{CopyOutcome, SkipReason, TTL_OF_MISSING_KEY};
use super::target::Target;
use crate::cli::client::Request;
use crate::cli::transfer::dump::DumpFingerprint;
use crate::cli::transfer::error::TransferError;
use crate::cli::transfer::filter_batch::{FilterBatch, LoadOptions, LoadOutcome};
use crate::cli::transfer::scan::SourceDatabase;
use crate::cli::transfer::source::FilterStatus;
use crate::rdb::KeyRecord;

/// A filter whose entire dump has been read.
struct ReadFilter<'a> {
    dump: PipelinedDump<'a>,
    record: CopyRecord,
    status: FilterStatus,
    /// The time on this machine's clock at which the filter expires.
    expiry_ms: Option<u64>,
}

/// Returns the outcomes by key. A filter without an outcome must be copied by itself.
pub(super) fn copy_group(
    source: &mut SourceDatabase,
    target: &mut Target,
    dumps: Vec<PipelinedDump>,
) -> Result<AHashMap<Vec<u8>, CopyOutcome>, TransferError> {
    let mut filters = read_filters(source, dumps)?;
    discard_changed_filters(source, &mut filters)?;
    let mut records = AHashMap::new();
    let mut batch = FilterBatch::default();
    for ReadFilter { dump, record, status, expiry_ms } in filters {
        records.insert(dump.key, record);
        let key_record = KeyRecord {
            db: source.db.into(),
            key: dump.key.to_vec(),
            is_key_truncated: false,
            expiry_ms,
            filter_type: None,
        };
        let options = LoadOptions { has_possible_loss: status.has_possible_loss, uses_relative_expiry: true };
        batch.push_with_options(key_record, dump.family, dump.chunks, options)?;
    }
    let mut outcomes = AHashMap::new();
    for (KeyRecord { key, .. }, outcome) in batch.load(&mut target.client, target.replace)? {
        let outcome = match outcome {
            LoadOutcome::Copied => CopyOutcome::Copied(records[&key[..]]),
            LoadOutcome::KeyExists => CopyOutcome::Skipped(SkipReason::KeyExists),
            LoadOutcome::Expired | LoadOutcome::Rejected(_) => continue,
        };
        outcomes.insert(key, outcome);
    }
    Ok(outcomes)
}

/// Returns the filters whose dump, status and TTL could all be read.
fn read_filters<'a>(
    source: &mut SourceDatabase,
    mut dumps: Vec<PipelinedDump<'a>>,
) -> Result<Vec<ReadFilter<'a>>, TransferError> {
    read_next_chunks(source.client, &mut dumps)?;
    // As in a `DumpReader`, the status is fetched between the header and the cells.
    let keys: Vec<_> = dumps.iter().map(|dump| dump.key).collect();
    let statuses = source.server_info.fetch_filter_statuses(source.client, &keys)?;
    read_remaining_chunks(source.client, &mut dumps)?;
    let ttl_replies = source.client.call_pipelined(keys.iter().map(|key| Request::new("PTTL").arg(key)))?;
    let read_time_ms = now_ms();

    let mut filters = Vec::new();
    for ((mut dump, status), ttl_reply) in dumps.into_iter().zip(statuses).zip(ttl_replies) {
        let (DumpState::Complete, Some(status), Ok(ttl_reply)) = (dump.state, status, ttl_reply) else {
            continue;
        };
        let Ok(DumpHeader { header, .. }) = DumpHeader::decode(&dump.chunks[0].data, dump.family) else {
            continue;
        };
        let expiry_ms = match ttl_reply.into_integer()? {
            TTL_OF_MISSING_KEY => continue,
            ttl_ms => u64::try_from(ttl_ms).ok().map(|ttl_ms| read_time_ms + ttl_ms),
        };
        let record = CopyRecord {
            family: dump.family,
            fingerprint: DumpFingerprint::from_chunks(&dump.chunks, status.has_guarded_dumps),
            has_expiry: expiry_ms.is_some(),
            pipelined_bytes: Some(dump.memory_bytes),
        };
        if let Some(repaired_header) = header.repair_classic_dump() {
            dump.chunks[0].data = repaired_header;
        }
        filters.push(ReadFilter { dump, record, status, expiry_ms });
    }
    Ok(filters)
}

/// Reads a second time each filter whose server does not report a change during a dump.
fn discard_changed_filters(
    source: &mut SourceDatabase,
    filters: &mut Vec<ReadFilter>,
) -> Result<(), TransferError> {
    let unguarded_filters = filters.iter().filter(|filter| !filter.status.has_guarded_dumps);
    let copies: Vec<_> = unguarded_filters.map(|filter| (filter.dump.key, filter.record)).collect();
    let mut matches = match_small_copies(source, copies.iter())?.into_iter();
    filters.retain(|filter| filter.status.has_guarded_dumps || matches.next() == Some(true));
    Ok(())
}
