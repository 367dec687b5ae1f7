//! Copies one filter of any size, a chunk at a time, and retries if the filter changes meanwhile.

use indicatif::ProgressBar;
use sepal_filter::internal::{DumpChunk, Family};

use super::comparison::CopyRecord;
use super::stream_copy::copy_sync_stream;
use super::target::Target;
use crate::cli::client::{ClientError, KeyType, Request, UnsupportedSource};
use crate::cli::quantity::format_size;
use crate::cli::transfer::dump::{ChunkSink, DetectedChange, DumpFingerprint, DumpOutcome, DumpReader};
use crate::cli::transfer::error::TransferError;
use crate::cli::transfer::report::KEY_EXISTS_REASON;
use crate::cli::transfer::scan::SourceDatabase;
use crate::cli::transfer::staged_filter::StagedFilter;

const MAX_COPY_ATTEMPTS: usize = 5;
/// The reply of `PTTL` for a key that does not exist.
pub(super) const TTL_OF_MISSING_KEY: i64 = -2;

pub(super) enum CopyOutcome {
    Copied(CopyRecord),
    /// The filter expired or was deleted after the scan returned its key.
    Deleted,
    Skipped(SkipReason),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum SkipReason {
    #[error("{KEY_EXISTS_REASON}")]
    KeyExists,
    #[error(transparent)]
    Unsupported(UnsupportedSource),
    #[error("{0:#}")]
    ErrorReply(anyhow::Error),
    #[error("it changed during each of {MAX_COPY_ATTEMPTS} attempts; pause its writers ({0})")]
    Changed(DetectedChange),
}

pub(super) struct SingleCopy<'a, 'client> {
    pub source: &'a mut SourceDatabase<'client>,
    pub family: Family,
    pub key: &'a [u8],
    pub progress: &'a ProgressBar,
}

impl SingleCopy<'_, '_> {
    /// Retries while the filter changes during its dump, up to [`MAX_COPY_ATTEMPTS`] attempts.
    pub fn run(mut self, target: &mut Target) -> Result<CopyOutcome, TransferError> {
        let exists_on_target = !matches!(target.client.route_to_key(self.key)?, KeyType::Missing);
        if exists_on_target && !target.replace {
            return Ok(CopyOutcome::Skipped(SkipReason::KeyExists));
        }
        let mut attempt_count = 1;
        loop {
            let nodes =
                [self.source.client.endpoint(), target.client.endpoint()].map(|node| node.address.clone());
            let result = self.run_attempt(target);
            // A stream of `BF.SYNC` or `BF.LOADSYNC` does not follow its key to another shard.
            let has_moved = nodes[0] != self.source.client.endpoint().address
                || nodes[1] != target.client.endpoint().address;
            match result {
                Err(_) if has_moved && attempt_count < MAX_COPY_ATTEMPTS => attempt_count += 1,
                Ok(CopyOutcome::Skipped(SkipReason::Changed(_))) if attempt_count < MAX_COPY_ATTEMPTS => {
                    attempt_count += 1;
                }
                Ok(outcome) => return Ok(outcome),
                Err(error) if error.as_error_reply().is_none() => return Err(error),
                Err(_) if !self.source.client.has_key(self.key)? => return Ok(CopyOutcome::Deleted),
                Err(error) => return Ok(CopyOutcome::Skipped(SkipReason::ErrorReply(error.into()))),
            }
        }
    }

    fn run_attempt(&mut self, target: &mut Target) -> Result<CopyOutcome, TransferError> {
        let replace = target.replace;
        StagedFilter::new(&mut target.client, self.family, self.key)?.run_with_cleanup(|staged| {
            let fingerprint = match self.load_filter(staged)? {
                Ok(fingerprint) => fingerprint,
                Err(reason) => return Ok(CopyOutcome::Skipped(reason)),
            };
            // Replacing a filter with its own copy would lose its seal and its latest adds. An error is ignored: the
            // source's user may lack permission for the temporary key, and a lost connection fails the next call.
            if replace && self.source.client.has_key(&staged.temporary_key).unwrap_or(false) {
                return Err(TransferError::SameServer);
            }
            let ttl_ms = match self.source.client.call(&Request::new("PTTL").arg(self.key))?.into_integer()? {
                TTL_OF_MISSING_KEY => return Ok(CopyOutcome::Deleted),
                ttl_ms => ttl_ms.try_into().ok(),
            };
            let has_expiry = ttl_ms.is_some();
            Ok(if staged.commit(ttl_ms, replace)? {
                CopyOutcome::Copied(CopyRecord {
                    family: self.family,
                    fingerprint,
                    has_expiry,
                    pipelined_bytes: None,
                })
            } else {
                CopyOutcome::Skipped(SkipReason::KeyExists)
            })
        })
    }

    /// Loads the filter's dump into `staged`, or its `BF.SYNC` stream if the source reports a change during the dump.
    fn load_filter(
        &mut self,
        staged: &mut StagedFilter,
    ) -> Result<Result<DumpFingerprint, SkipReason>, TransferError> {
        let Self { family, key, progress, .. } = *self;
        let mut reader =
            DumpReader { client: self.source.client, source: self.source.server_info, family, key };
        Ok(match reader.read_into(&mut StagedFilterSink { staged, progress, byte_count: 0 })? {
            DumpOutcome::Complete(fingerprint) => Ok(fingerprint),
            DumpOutcome::Changed(change @ DetectedChange::ReportedByServer(_)) => {
                copy_sync_stream(&mut reader, staged, progress)?.ok_or(SkipReason::Changed(change))
            }
            DumpOutcome::Changed(change) => Err(SkipReason::Changed(change)),
            DumpOutcome::Unsupported(reason) => Err(SkipReason::Unsupported(reason)),
            DumpOutcome::Empty(fingerprint) => {
                self.create_empty_cuckoo_filter(staged)?;
                Ok(fingerprint)
            }
        })
    }

    /// Gives `staged` the options of the source filter, and RedisBloom's layout.
    fn create_empty_cuckoo_filter(&mut self, staged: &mut StagedFilter) -> Result<(), ClientError> {
        let info = self.source.client.call(&Request::new("CF.INFO").arg(self.key))?;
        let bucket_count = info.get_integer_field("Number of buckets")?;
        let capacity = bucket_count.saturating_mul(info.get_integer_field("Bucket size")?);
        let mut request = Request::new("CF.RESERVE").arg(&staged.temporary_key).integer_arg(capacity);
        for (option, field) in [
            ("BUCKETSIZE", "Bucket size"),
            ("MAXITERATIONS", "Max iterations"),
            ("EXPANSION", "Expansion rate"),
        ] {
            request = request.arg(option).integer_arg(info.get_integer_field(field)?);
        }
        match staged.execute_write(&request.clone().arg("CLASSIC")) {
            // Redis and Sepal 0.1.0 do not have the option.
            Err(ClientError::ErrorReply(_)) => staged.execute_write(&request),
            result => result,
        }
    }
}

/// Loads a dump into a staged filter, and shows the number of bytes loaded.
struct StagedFilterSink<'a, 'client> {
    staged: &'a mut StagedFilter<'client>,
    progress: &'a ProgressBar,
    byte_count: u64,
}

impl ChunkSink for StagedFilterSink<'_, '_> {
    fn write_header(&mut self, header: &DumpChunk, has_possible_loss: bool) -> Result<(), TransferError> {
        self.staged.load_header(header.cursor, &header.data, has_possible_loss)
    }

    fn write_cells(&mut self, chunk: &DumpChunk) -> Result<(), TransferError> {
        self.byte_count += chunk.data.len() as u64;
        self.progress.set_message(format_size(self.byte_count));
        Ok(self.staged.load_chunk(chunk.cursor, &chunk.data)?)
    }
}
