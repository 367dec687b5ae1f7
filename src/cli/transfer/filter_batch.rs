//! Loads many small filters with a fixed number of round trips to each node of the target.
//!
//! The steps are those of a `StagedFilter`, and each is one pipeline for the entire batch. A filter enters a step only
//! if it has passed the previous step, so an incomplete filter is never renamed to its final key.

use std::io;

use sepal_filter::internal::{DumpChunk, Family, now_ms};

use super::error::TransferError;
use super::report::{KEY_EXISTS_REASON, MigrationReport};
use super::staged_filter::{MIN_TTL_MS, TEMPORARY_KEY_TTL_SECONDS, generate_temporary_key};
use crate::cli::client::{Client, ClientError, ErrorReply, Reply, Request};
use crate::rdb::KeyRecord;

/// These limits bound the memory of a batch, here and under the target's temporary keys.
const MAX_BATCH_CHUNKS: usize = 2048;
const MAX_BATCH_BYTES: usize = 4 << 20;

pub(super) enum LoadOutcome {
    Copied,
    Expired,
    KeyExists,
    Rejected(ErrorReply),
}

impl LoadOutcome {
    pub fn record(self, key_record: &KeyRecord, report: &mut MigrationReport) {
        match self {
            Self::Copied => report.summary.copied_filters += 1,
            Self::Expired => report.summary.expired_filters += 1,
            Self::KeyExists => {
                report.record_skipped_filter(key_record.db, &key_record.key, KEY_EXISTS_REASON);
            }
            Self::Rejected(reply) => report.record_skipped_filter(key_record.db, &key_record.key, reply),
        }
    }
}

pub(super) fn is_expired(record: &KeyRecord) -> bool {
    record.expiry_ms.is_some_and(|expiry_ms| expiry_ms <= now_ms())
}

/// The properties of a filter from a live server that neither its dump nor its [`KeyRecord`] has.
#[derive(Clone, Copy, Default)]
pub(super) struct LoadOptions {
    pub has_possible_loss: bool,
    /// Whether the expiry time is on this machine's clock. It is then sent as a TTL, so that the target's clock does
    /// not matter.
    pub uses_relative_expiry: bool,
}

struct BatchedFilter {
    record: KeyRecord,
    options: LoadOptions,
    temporary_key: Vec<u8>,
    family: Family,
    /// The entire dump, header first.
    chunks: Vec<DumpChunk>,
    /// `None` until a step fails or the filter has its final key.
    outcome: Option<LoadOutcome>,
}

/// Filters of one database that have not been sent yet.
#[derive(Default)]
pub(super) struct FilterBatch {
    filters: Vec<BatchedFilter>,
    chunk_count: usize,
    byte_count: usize,
}

impl FilterBatch {
    pub fn push(&mut self, record: KeyRecord, family: Family, chunks: Vec<DumpChunk>) -> io::Result<()> {
        self.push_with_options(record, family, chunks, LoadOptions::default())
    }

    pub fn push_with_options(
        &mut self,
        record: KeyRecord,
        family: Family,
        chunks: Vec<DumpChunk>,
        options: LoadOptions,
    ) -> io::Result<()> {
        let temporary_key = generate_temporary_key(&record.key)?;
        self.chunk_count += chunks.len();
        self.byte_count += chunks.iter().map(|chunk| temporary_key.len() + chunk.data.len()).sum::<usize>();
        self.filters.push(BatchedFilter { record, options, temporary_key, family, chunks, outcome: None });
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.chunk_count >= MAX_BATCH_CHUNKS || self.byte_count >= MAX_BATCH_BYTES
    }

    /// Loads all filters into the database that `client` has selected, and empties the batch.
    pub fn flush(
        &mut self,
        client: &mut Client,
        replace: bool,
        report: &mut MigrationReport,
    ) -> Result<(), TransferError> {
        for (record, outcome) in self.load(client, replace)? {
            outcome.record(&record, report);
        }
        Ok(())
    }

    /// Like [`flush`](Self::flush), but returns each filter's outcome instead of reporting it.
    pub fn load(
        &mut self,
        client: &mut Client,
        replace: bool,
    ) -> Result<Vec<(KeyRecord, LoadOutcome)>, ClientError> {
        let mut remaining_filters = std::mem::take(self).filters;
        let mut outcomes = Vec::with_capacity(remaining_filters.len());
        while !remaining_filters.is_empty() {
            let mut filters = take_filters_of_next_node(client, &mut remaining_filters, replace)?;
            load_filters(client, &mut filters, replace)?;
            outcomes.extend(filters.into_iter().filter_map(|filter| Some((filter.record, filter.outcome?))));
        }
        Ok(outcomes)
    }
}

/// Connects to the node that owns the first of `filters`, and removes and returns all filters of that node. Unless
/// `replace` is set, a filter whose key exists gets its outcome here.
fn take_filters_of_next_node(
    client: &mut Client,
    filters: &mut Vec<BatchedFilter>,
    replace: bool,
) -> Result<Vec<BatchedFilter>, ClientError> {
    client.route_to_key(&filters[0].record.key)?;
    let requests = filters.iter().map(|filter| Request::new("TYPE").arg(&filter.record.key));
    let replies = client.call_pipelined(requests)?;
    let mut node_filters = Vec::new();
    for (mut filter, reply) in std::mem::take(filters).into_iter().zip(replies) {
        match reply {
            Err(reply) if reply.parse_redirect().is_some() => {
                filters.push(filter);
                continue;
            }
            Err(reply) => filter.outcome = Some(LoadOutcome::Rejected(reply)),
            Ok(type_name) => {
                if !replace && type_name.into_bytes()? != b"none" {
                    filter.outcome = Some(LoadOutcome::KeyExists);
                }
            }
        }
        node_filters.push(filter);
    }
    Ok(node_filters)
}

fn load_filters(
    client: &mut Client,
    filters: &mut [BatchedFilter],
    replace: bool,
) -> Result<(), ClientError> {
    let mut staged: Vec<_> = filters.iter_mut().filter(|filter| filter.outcome.is_none()).collect();
    run_step(client, &mut staged, BatchedFilter::build_load_requests, |_| Ok(None))?;
    run_step(client, &mut staged, |filter| vec![filter.build_expiry_request()], |_| Ok(None))?;
    let rename_command = if replace { "RENAME" } else { "RENAMENX" };
    run_step(
        client,
        &mut staged,
        |filter| vec![filter.build_request(rename_command).arg(&filter.record.key)],
        |reply| {
            let is_renamed = replace || reply.into_integer()? == 1;
            Ok(Some(if is_renamed { LoadOutcome::Copied } else { LoadOutcome::KeyExists }))
        },
    )?;
    let failed_filters = staged.iter().filter(|filter| !matches!(filter.outcome, Some(LoadOutcome::Copied)));
    // An error reply is ignored: the filter is already reported, and its temporary key has a TTL.
    client.call_routed(failed_filters.map(|filter| filter.build_request("DEL")))?;
    Ok(())
}

/// Sends the requests of each filter that has no outcome yet. A filter's first error reply becomes its outcome, and
/// `classify_reply` maps any other reply.
fn run_step(
    client: &mut Client,
    filters: &mut [&mut BatchedFilter],
    build_requests: impl Fn(&BatchedFilter) -> Vec<Request>,
    classify_reply: impl Fn(Reply) -> Result<Option<LoadOutcome>, ClientError>,
) -> Result<(), ClientError> {
    let mut requests = Vec::new();
    let mut filter_indexes = Vec::new();
    for (index, filter) in filters.iter().enumerate().filter(|(_, filter)| filter.outcome.is_none()) {
        requests.extend(build_requests(filter));
        filter_indexes.resize(requests.len(), index);
    }
    for (index, reply) in filter_indexes.into_iter().zip(client.call_routed(requests)?) {
        let filter = &mut *filters[index];
        if filter.outcome.is_none() {
            filter.outcome = match reply {
                Ok(reply) => classify_reply(reply)?,
                // The rename fails if the temporary key has reached the filter's expiry time.
                Err(_) if is_expired(&filter.record) => Some(LoadOutcome::Expired),
                Err(reply) => Some(LoadOutcome::Rejected(reply)),
            };
        }
    }
    Ok(())
}

impl BatchedFilter {
    fn build_request(&self, command: &str) -> Request {
        Request::new(command).arg(&self.temporary_key)
    }

    fn build_load_requests(&self) -> Vec<Request> {
        let build_family_request = |command| Request::for_family(self.family, command, &self.temporary_key);
        let mut requests = Vec::new();
        for chunk in &self.chunks {
            requests.push(build_family_request("LOADCHUNK").integer_arg(chunk.cursor).arg(&chunk.data));
        }
        requests.insert(1, self.build_request("EXPIRE").integer_arg(TEMPORARY_KEY_TTL_SECONDS));
        if self.options.has_possible_loss {
            requests.push(self.build_request("BF.UNSEAL").arg("POSSIBLE-LOSS"));
        }
        // This lookup verifies the load, because a filter with missing chunks rejects lookups.
        requests.push(build_family_request("EXISTS").arg(""));
        requests
    }

    fn build_expiry_request(&self) -> Request {
        match self.record.expiry_ms {
            Some(expiry_ms) if self.options.uses_relative_expiry => {
                self.build_request("PEXPIRE").integer_arg(expiry_ms.saturating_sub(now_ms()).max(MIN_TTL_MS))
            }
            Some(expiry_ms) => self.build_request("PEXPIREAT").integer_arg(expiry_ms),
            None => self.build_request("PERSIST"),
        }
    }
}
