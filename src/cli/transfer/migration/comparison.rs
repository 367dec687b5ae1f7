//! Compares the filters of the source with the dumps that were copied.

use sepal_filter::internal::Family;

use super::pipelined_dump::{
    DumpState, PipelinedDump, read_next_chunks, read_remaining_chunks, split_into_groups,
};
use crate::cli::interrupt::check_interrupt;
use crate::cli::transfer::dump::{DumpFingerprint, DumpReader};
use crate::cli::transfer::error::TransferError;
use crate::cli::transfer::scan::SourceDatabase;

/// The state of a source filter when it was copied.
#[derive(Clone, Copy)]
pub(super) struct CopyRecord {
    pub family: Family,
    pub fingerprint: DumpFingerprint,
    pub has_expiry: bool,
    /// The filter's memory usage, if it is small enough for a pipeline.
    pub pipelined_bytes: Option<u64>,
}

/// How a source key differs from the target after the first scan.
#[derive(Debug, thiserror::Error)]
pub(super) enum Difference {
    #[error("it was created during the run, and has no copy")]
    Created,
    #[error("it was modified after its copy began")]
    Modified,
    #[error("it was deleted or renamed after its copy")]
    Deleted,
    #[error("it can no longer be read: {0:#}")]
    Unreadable(anyhow::Error),
}

/// A missing key that had a TTL is assumed to have expired. That is no difference, because its copy expires too.
pub(super) fn classify_missing_key(has_expiry: bool) -> Option<Difference> {
    if has_expiry { None } else { Some(Difference::Deleted) }
}

/// Returns how each of `copies` differs from its filter in `source`.
pub(super) fn compare_copies(
    source: &mut SourceDatabase,
    copies: &[(&[u8], CopyRecord)],
) -> Result<Vec<Option<Difference>>, TransferError> {
    let small_copies = copies.iter().filter(|(_, record)| record.pipelined_bytes.is_some());
    let mut small_matches = match_small_copies(source, small_copies)?.into_iter();
    let compare_copy = |&(key, record): &(&[u8], CopyRecord)| {
        let is_match = record.pipelined_bytes.is_some() && small_matches.next() == Some(true);
        if is_match { Ok(None) } else { compare_single_copy(source, key, record) }
    };
    copies.iter().map(compare_copy).collect()
}

/// Returns whether each filter is known to match its fingerprint. The filters are read in pipelines.
pub(super) fn match_small_copies<'a>(
    source: &mut SourceDatabase,
    copies: impl Iterator<Item = &'a (&'a [u8], CopyRecord)>,
) -> Result<Vec<bool>, TransferError> {
    let (dumps, fingerprints): (Vec<_>, Vec<_>) = copies
        .map(|&(key, record)| {
            (PipelinedDump::new(key, record.family, record.pipelined_bytes.unwrap_or(0)), record.fingerprint)
        })
        .unzip();
    let mut matches = Vec::new();
    for mut group in split_into_groups(dumps, source.server_info) {
        check_interrupt()?;
        let fingerprints = &fingerprints[matches.len()..];
        read_next_chunks(source.client, &mut group)?;
        for (dump, fingerprint) in group.iter_mut().zip(fingerprints) {
            if dump.state == DumpState::Open && !fingerprint.covers_cells() {
                dump.state = DumpState::Complete;
            }
        }
        read_remaining_chunks(source.client, &mut group)?;
        matches.extend(group.iter().zip(fingerprints).map(|(dump, fingerprint)| {
            dump.state == DumpState::Complete && fingerprint.matches_chunks(&dump.chunks)
        }));
    }
    Ok(matches)
}

fn compare_single_copy(
    source: &mut SourceDatabase,
    key: &[u8],
    record: CopyRecord,
) -> Result<Option<Difference>, TransferError> {
    let mut reader =
        DumpReader { client: source.client, source: source.server_info, family: record.family, key };
    match reader.matches_fingerprint(record.fingerprint) {
        Ok(true) => Ok(None),
        Ok(false) => Ok(Some(Difference::Modified)),
        Err(error) if error.as_error_reply().is_none() => Err(error),
        Err(_) if !source.client.has_key(key)? => Ok(classify_missing_key(record.has_expiry)),
        Err(error) => Ok(Some(Difference::Unreadable(error.into()))),
    }
}
