//! Reads the dumps of many small filters, with one round trip per chunk for all of them together.
//!
//! Only the usual case is handled here. A dump that meets an error reply, is empty or is larger than expected becomes
//! [`DumpState::Failed`], and its caller repeats it with a `DumpReader`, which determines the reason.

use sepal_filter::internal::{DumpChunk, Family};

use crate::cli::client::Client;
use crate::cli::transfer::dump::{build_scandump_request, parse_chunk};
use crate::cli::transfer::error::TransferError;
use crate::cli::transfer::source::SourceInfo;

/// A filter that uses more memory is read by itself, one chunk at a time.
pub(super) const MAX_PIPELINED_FILTER_BYTES: u64 = 1 << 20;
/// Each group waits for three syncs of the target's log.
const MAX_GROUP_FILTERS: usize = 1024;
/// A Sepal source searches its table of open `CLASSIC` dumps for every chunk, so larger groups are slower.
const MAX_SEPAL_GROUP_FILTERS: usize = 256;
const MAX_GROUP_BYTES: u64 = 4 << 20;
/// Covers the parts of a dump that its filter's memory usage does not include.
const DUMP_OVERHEAD_BYTES: u64 = 1 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DumpState {
    Open,
    Complete,
    Failed,
}

pub(super) struct PipelinedDump<'a> {
    pub key: &'a [u8],
    pub family: Family,
    /// The filter's `MEMORY USAGE`.
    pub memory_bytes: u64,
    /// The header comes first.
    pub chunks: Vec<DumpChunk>,
    pub state: DumpState,
    cursor: u64,
    received_bytes: u64,
}

impl<'a> PipelinedDump<'a> {
    pub fn new(key: &'a [u8], family: Family, memory_bytes: u64) -> Self {
        let state = DumpState::Open;
        Self { key, family, memory_bytes, chunks: Vec::new(), state, cursor: 0, received_bytes: 0 }
    }

    fn receive_chunk(&mut self, chunk: Option<DumpChunk>) {
        let Some(chunk) = chunk else {
            self.state = if self.chunks.is_empty() { DumpState::Failed } else { DumpState::Complete };
            return;
        };
        self.cursor = chunk.cursor;
        self.received_bytes += chunk.data.len() as u64;
        // The filter has grown or has been replaced. The dump is still read to its end, because an abandoned dump of
        // a `CLASSIC` filter could block the next one.
        if self.received_bytes > 2 * self.memory_bytes + DUMP_OVERHEAD_BYTES {
            self.chunks = Vec::new();
        } else {
            self.chunks.push(chunk);
        }
    }
}

/// Divides `dumps` into groups that may be held in memory at once.
pub(super) fn split_into_groups(dumps: Vec<PipelinedDump>, source: SourceInfo) -> Vec<Vec<PipelinedDump>> {
    let max_filter_count = if source.may_be_sepal { MAX_SEPAL_GROUP_FILTERS } else { MAX_GROUP_FILTERS };
    let mut groups: Vec<Vec<_>> = Vec::new();
    let mut group_bytes = 0;
    for dump in dumps {
        group_bytes += dump.memory_bytes;
        match groups.last_mut() {
            Some(group) if group.len() < max_filter_count && group_bytes <= MAX_GROUP_BYTES => {
                group.push(dump);
            }
            _ => {
                group_bytes = dump.memory_bytes;
                groups.push(vec![dump]);
            }
        }
    }
    groups
}

/// Reads the next chunk of each open dump. Returns `false` if no dump was open.
pub(super) fn read_next_chunks(
    client: &mut Client,
    dumps: &mut [PipelinedDump],
) -> Result<bool, TransferError> {
    let open_dumps: Vec<_> = dumps.iter_mut().filter(|dump| dump.state == DumpState::Open).collect();
    let requests = open_dumps.iter().map(|dump| build_scandump_request(dump.family, dump.key, dump.cursor));
    let replies = client.call_pipelined(requests)?;
    let has_open_dumps = !open_dumps.is_empty();
    for (dump, reply) in open_dumps.into_iter().zip(replies) {
        match reply {
            Ok(reply) => dump.receive_chunk(parse_chunk(reply)?),
            Err(_) => dump.state = DumpState::Failed,
        }
    }
    Ok(has_open_dumps)
}

/// Reads each open dump to its end.
pub(super) fn read_remaining_chunks(
    client: &mut Client,
    dumps: &mut [PipelinedDump],
) -> Result<(), TransferError> {
    while read_next_chunks(client, dumps)? {}
    Ok(())
}
