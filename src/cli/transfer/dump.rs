//! Reads a filter's dump from a live server, and detects whether the filter changed between chunks.
//!
//! A server with guarded dumps reports a change as an error. On any other server, equal headers do not prove equal
//! contents: a cuckoo filter's compaction moves items without changing a count, and a replacement can have the same
//! counts. The filter is then read twice, and both reads must be equal.

use sepal_filter::internal::{DumpChunk, DumpHeader, Family};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::error::TransferError;
use super::source::SourceInfo;
use crate::cli::client::{Client, Reply, Request, UnsupportedSource};
use crate::cli::interrupt::check_interrupt;

/// The header's cursor in RedisBloom's formats.
const CLASSIC_HEADER_CURSOR: u64 = 1;
/// The start of the error with which a guarded dump reports a change.
const CHANGED_ERROR_PREFIX: &str = "ERR the filter changed";

pub enum DumpOutcome {
    Complete(DumpFingerprint),
    /// The filter changed during the dump, so the chunks must be discarded.
    Changed(DetectedChange),
    /// The dump has no chunks, which is RedisBloom's reply for an empty cuckoo filter.
    Empty(DumpFingerprint),
    Unsupported(UnsupportedSource),
}

/// How a change during a dump was detected.
#[derive(Debug, thiserror::Error)]
pub enum DetectedChange {
    #[error(transparent)]
    ReportedByServer(TransferError),
    #[error("a second read differs from the first")]
    ReadsDiffer,
}

/// Identifies the contents of a filter at the start of its dump.
#[derive(Clone, Copy, Default)]
pub struct DumpFingerprint {
    /// `None` if the dump had no chunks.
    header_digest: Option<u64>,
    cell_check: CellCheck,
    /// Whether the server tracks each dump, so that an unfinished dump could block the next.
    must_read_to_end: bool,
}

/// What shows, given an equal header, that the cells are equal too.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum CellCheck {
    #[default]
    NoCells,
    /// The header's cursor has the filter's identity, and its counts show any add. A filter that has moved to another
    /// shard has another identity, and is then compared by `content_digest`.
    HeaderCursor { cursor: u64, content_digest: u64 },
    /// The digest of all chunks. It omits their cursors, which differ between a filter and its copy.
    ContentDigest(u64),
}

impl DumpFingerprint {
    /// `chunks` is an entire dump, with at least its header.
    pub(super) fn from_chunks(chunks: &[DumpChunk], has_guarded_dumps: bool) -> Self {
        Self::new(&chunks[0], compute_content_digest(chunks), has_guarded_dumps)
    }

    fn new(header: &DumpChunk, content_digest: u64, has_guarded_dumps: bool) -> Self {
        let is_classic = header.cursor == CLASSIC_HEADER_CURSOR;
        Self {
            header_digest: Some(compute_chunk_digest(header, 0)),
            cell_check: if has_guarded_dumps && !is_classic {
                CellCheck::HeaderCursor { cursor: header.cursor, content_digest }
            } else {
                CellCheck::ContentDigest(content_digest)
            },
            must_read_to_end: has_guarded_dumps && is_classic,
        }
    }

    /// Whether a comparison needs the entire dump, and not only its header.
    pub(super) fn covers_cells(&self) -> bool {
        matches!(self.cell_check, CellCheck::ContentDigest(_))
    }

    /// `chunks` must be an entire dump if the fingerprint [covers the cells](Self::covers_cells).
    pub(super) fn matches_chunks(&self, chunks: &[DumpChunk]) -> bool {
        let header = chunks.first();
        match self.cell_check {
            CellCheck::NoCells => header.is_none(),
            CellCheck::HeaderCursor { cursor, .. } => {
                header.is_some_and(|header| header.cursor == cursor && self.matches_header(header))
            }
            CellCheck::ContentDigest(digest) => header.is_some() && compute_content_digest(chunks) == digest,
        }
    }

    fn matches_header(&self, header: &DumpChunk) -> bool {
        self.header_digest == Some(compute_chunk_digest(header, 0))
    }
}

fn compute_chunk_digest(chunk: &DumpChunk, previous_digest: u64) -> u64 {
    xxh3_64_with_seed(&chunk.data, previous_digest)
}

fn compute_content_digest(chunks: &[DumpChunk]) -> u64 {
    chunks.iter().fold(0, |digest, chunk| compute_chunk_digest(chunk, digest))
}

/// Receives the chunks of one dump: first the header, then the cells.
pub trait ChunkSink {
    fn write_header(&mut self, header: &DumpChunk, has_possible_loss: bool) -> Result<(), TransferError>;
    fn write_cells(&mut self, chunk: &DumpChunk) -> Result<(), TransferError>;
}

pub struct DumpReader<'a> {
    pub client: &'a mut Client,
    pub source: SourceInfo,
    pub family: Family,
    pub key: &'a [u8],
}

impl DumpReader<'_> {
    /// Passes the dump to `sink`. The chunks are valid only if the outcome is [`DumpOutcome::Complete`].
    pub fn read_into(&mut self, sink: &mut impl ChunkSink) -> Result<DumpOutcome, TransferError> {
        if self.source.is_dragonfly {
            return Ok(DumpOutcome::Unsupported(UnsupportedSource::Dragonfly));
        }
        let header = match self.fetch_chunk_after(0) {
            Ok(Some(header)) => header,
            Ok(None) => return Ok(DumpOutcome::Empty(DumpFingerprint::default())),
            Err(TransferError::Client(error)) if error.is_unsupported_command() => {
                return Ok(DumpOutcome::Unsupported(UnsupportedSource::NoScanDump));
            }
            Err(error) => return Err(error),
        };
        if let Err(error) = DumpHeader::decode(&header.data, self.family) {
            return Ok(DumpOutcome::Unsupported(UnsupportedSource::DumpHeader(error.into())));
        }
        // The status is fetched after the header. A replacement between the two requests then fails the dump, instead
        // of supplying its own possible-loss mark.
        let status = self.source.fetch_filter_status(self.client, self.key)?;
        let mut fingerprint = DumpFingerprint::new(&header, 0, status.has_guarded_dumps);

        let mut error_reply = None;
        match self.copy_chunks(&header, status.has_possible_loss, fingerprint.must_read_to_end, sink) {
            Ok(digest) => fingerprint = DumpFingerprint::new(&header, digest, status.has_guarded_dumps),
            Err(error) if is_change_error(&error) => {
                return Ok(DumpOutcome::Changed(DetectedChange::ReportedByServer(error)));
            }
            // A change can cause an error reply from the source or the target, so the comparison below comes first.
            Err(error) if error.as_error_reply().is_some() => error_reply = Some(error),
            Err(error) => return Err(error),
        }
        if error_reply.is_some() {
            // The cells were not all read, so only the headers can be compared.
            fingerprint.cell_check = CellCheck::HeaderCursor { cursor: header.cursor, content_digest: 0 };
        }
        if !status.has_guarded_dumps && !self.matches_fingerprint(fingerprint)? {
            return Ok(DumpOutcome::Changed(DetectedChange::ReadsDiffer));
        }
        error_reply.map_or(Ok(DumpOutcome::Complete(fingerprint)), Err)
    }

    /// Whether the filter has exactly the contents that it had when `fingerprint` was computed.
    pub(super) fn matches_fingerprint(
        &mut self,
        fingerprint: DumpFingerprint,
    ) -> Result<bool, TransferError> {
        let header = self.fetch_chunk_after(0)?;
        let (header, expected_digest) = match (&header, fingerprint.cell_check) {
            (Some(header), CellCheck::ContentDigest(digest)) => (header, digest),
            (Some(header), CellCheck::HeaderCursor { cursor, content_digest }) if header.cursor != cursor => {
                (header, content_digest)
            }
            _ => return Ok(fingerprint.matches_chunks(header.as_slice())),
        };
        if !fingerprint.matches_header(header) && !fingerprint.must_read_to_end {
            return Ok(false);
        }
        match self.read_cells(header, |_| Ok(())) {
            Err(error) if is_change_error(&error) => Ok(false),
            digest => Ok(digest? == expected_digest),
        }
    }

    /// Reads a filter on a server with guarded dumps, and returns a fingerprint that an equal filter on another
    /// server matches too. Returns `None` if the dump has no chunks.
    pub(super) fn compute_content_fingerprint(&mut self) -> Result<Option<DumpFingerprint>, TransferError> {
        let Some(header) = self.fetch_chunk_after(0)? else { return Ok(None) };
        let digest = self.read_cells(&header, |_| Ok(()))?;
        let cell_check = CellCheck::ContentDigest(digest);
        Ok(Some(DumpFingerprint { cell_check, ..DumpFingerprint::new(&header, digest, true) }))
    }

    /// Passes `header` and all later chunks to `sink`, and returns the dump's digest. With `must_read_to_end`, an
    /// error of `sink` is returned only after the last chunk has been read.
    fn copy_chunks(
        &mut self,
        header: &DumpChunk,
        has_possible_loss: bool,
        must_read_to_end: bool,
        sink: &mut impl ChunkSink,
    ) -> Result<u64, TransferError> {
        let mut sink_result = sink.write_header(header, has_possible_loss);
        let digest = self.read_cells(header, |chunk| {
            if sink_result.is_ok() {
                sink_result = sink.write_cells(chunk);
            }
            if must_read_to_end { Ok(()) } else { std::mem::replace(&mut sink_result, Ok(())) }
        });
        sink_result.and(digest)
    }

    /// Calls `visit` for each chunk after `header`, and returns the digest of the entire dump.
    fn read_cells(
        &mut self,
        header: &DumpChunk,
        mut visit: impl FnMut(&DumpChunk) -> Result<(), TransferError>,
    ) -> Result<u64, TransferError> {
        let mut cursor = header.cursor;
        let mut digest = compute_chunk_digest(header, 0);
        while let Some(chunk) = self.fetch_chunk_after(cursor)? {
            check_interrupt()?;
            visit(&chunk)?;
            cursor = chunk.cursor;
            digest = compute_chunk_digest(&chunk, digest);
        }
        Ok(digest)
    }

    fn fetch_chunk_after(&mut self, cursor: u64) -> Result<Option<DumpChunk>, TransferError> {
        parse_chunk(self.client.call(&build_scandump_request(self.family, self.key, cursor))?)
    }
}

pub(super) fn build_scandump_request(family: Family, key: &[u8], cursor: u64) -> Request {
    Request::for_family(family, "SCANDUMP", key).integer_arg(cursor)
}

/// Returns `None` for the reply that ends a dump.
pub(super) fn parse_chunk(reply: Reply) -> Result<Option<DumpChunk>, TransferError> {
    let [cursor, data] = reply.into_pair()?;
    let cursor = cursor.into_integer()?;
    let cursor = u64::try_from(cursor).map_err(|_| TransferError::NegativeCursor(cursor))?;
    let data = data.into_bytes()?;
    Ok((cursor > 0).then_some(DumpChunk { cursor, data }))
}

fn is_change_error(error: &TransferError) -> bool {
    error.as_error_reply().is_some_and(|reply| reply.message.starts_with(CHANGED_ERROR_PREFIX))
}
