//! The final check, which compares the source's filters with the target's independently of the stream.
//!
//! The target may have adds of its own, so its filters are not compared byte for byte.

use std::io::{self, Write as _};

use ahash::AHashMap;
use sepal_filter::internal::Family;

use super::error::FollowError;
use super::follower::Follower;
use super::key::SourceKey;
use super::pipeline::WriteResult;
use super::write::{ITEM_COUNT_FIELD, Operation, Write};
use crate::cli::client::{Client, ClientError, Request, ScanCursor, ScanPage, ServerInfo};
use crate::cli::transfer::KeySelection;
use crate::keyspace::get_type_name;

/// A Bloom filter does not count an add that meets a false positive, and the target's own items change which adds do.
const MIN_ITEM_COUNT_RATIO: f64 = 0.95;

#[derive(Default)]
pub struct CheckSummary {
    pub checked_filters: u64,
    /// The number of filters whose item count on the target differs, as it does after the target's own writes.
    pub filters_with_other_count: u64,
    /// The number of filters that the target lacks, or in which it has too few items.
    pub failed_filters: u64,
}

pub(super) fn check_filters(
    follower: &mut Follower,
    selection: &KeySelection,
) -> Result<CheckSummary, FollowError> {
    let mut summary = CheckSummary::default();
    let keyspace = follower.source.call(|client| ServerInfo::fetch(client, "keyspace"))?;
    for db in keyspace.parse_key_counts().into_keys() {
        for family in [Family::Bloom, Family::Cuckoo] {
            let mut next_cursor = Some(ScanCursor::start());
            while let Some(cursor) = next_cursor {
                let page = follower
                    .source
                    .call(|client| fetch_item_counts(client, selection, db, family, &cursor))?;
                check_page(follower, family, &page.item_counts, &mut summary)?;
                next_cursor = page.next_cursor;
            }
        }
    }
    Ok(summary)
}

/// The selected filters in one page of a scan.
struct ItemCountPage {
    next_cursor: Option<ScanCursor>,
    item_counts: AHashMap<SourceKey, i64>,
}

fn fetch_item_counts(
    client: &mut Client,
    selection: &KeySelection,
    db: u32,
    family: Family,
    cursor: &ScanCursor,
) -> Result<ItemCountPage, ClientError> {
    client.select_database(db)?;
    let ScanPage { mut keys, next_cursor } = client.fetch_scan_page(cursor, Some(get_type_name(family)))?;
    keys.retain(|key| selection.matches(key));
    let replies = client.call_pipelined(keys.iter().map(|key| Request::for_family(family, "INFO", key)))?;
    let mut item_counts = AHashMap::new();
    // A key that has been deleted or replaced since the scan gets an error reply.
    for (key, reply) in keys.iter().zip(replies) {
        match reply {
            Ok(info) => {
                item_counts.insert(SourceKey::new(db, key), info.get_integer_field(ITEM_COUNT_FIELD)?);
            }
            Err(reply) if matches!(reply.code(), "ERR" | "WRONGTYPE") => {}
            Err(reply) => return Err(reply.into()),
        }
    }
    Ok(ItemCountPage { next_cursor, item_counts })
}

fn check_page(
    follower: &mut Follower,
    family: Family,
    item_counts: &AHashMap<SourceKey, i64>,
    summary: &mut CheckSummary,
) -> Result<(), FollowError> {
    if item_counts.is_empty() {
        return Ok(());
    }
    follower.catch_up()?;
    for (key, reply) in query_target(follower, family, item_counts.keys())? {
        let source_count = item_counts[&key];
        let target_count = parse_item_count(reply);
        summary.checked_filters += 1;
        summary.filters_with_other_count +=
            u64::from(target_count.as_ref().is_ok_and(|&count| count != source_count));
        if find_problem(family, source_count, target_count).is_some()
            && let Some(problem) = recheck_filter(follower, family, &key)?
        {
            summary.failed_filters += 1;
            // A write error does not stop the check, because the summary also counts the key.
            let _ = writeln!(io::stdout(), "differs {key}: {problem}");
        }
    }
    Ok(())
}

/// Compares both sides at the same offset, because the source may have deleted or replaced the filter since the scan.
fn recheck_filter(
    follower: &mut Follower,
    family: Family,
    key: &SourceKey,
) -> Result<Option<String>, FollowError> {
    let [source_info] = follower.read_source(key, &[Request::for_family(family, "INFO", &key.bytes)])?;
    let Ok(source_count) = parse_item_count(source_info) else { return Ok(None) };
    let target_info = query_target(follower, family, [key])?.pop();
    Ok(target_info.and_then(|(_, reply)| find_problem(family, source_count, parse_item_count(reply))))
}

fn query_target<'a>(
    follower: &mut Follower,
    family: Family,
    keys: impl IntoIterator<Item = &'a SourceKey>,
) -> Result<Vec<(SourceKey, WriteResult)>, FollowError> {
    let build_query = |key: &SourceKey| {
        Write::new(key.clone(), Request::for_family(family, "INFO", &key.bytes), Operation::Query)
    };
    let results = follower.writer.target.execute(keys.into_iter().map(build_query).collect())?;
    Ok(results.into_iter().map(|(query, reply)| (query.key, reply)).collect())
}

fn parse_item_count(info: WriteResult) -> Result<i64, ClientError> {
    info?.get_integer_field(ITEM_COUNT_FIELD)
}

fn find_problem(family: Family, source_count: i64, target_count: Result<i64, ClientError>) -> Option<String> {
    match target_count {
        // The target's own deletes can lower a cuckoo filter's count by any amount.
        Ok(count)
            if family == Family::Bloom && (count as f64) < source_count as f64 * MIN_ITEM_COUNT_RATIO =>
        {
            Some(format!("it has {count} items on the target and {source_count} on the source"))
        }
        Ok(_) => None,
        Err(error) => Some(format!("the target replied {error}")),
    }
}
