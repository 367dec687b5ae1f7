//! Copies the filters of a verified RDB file to a server, in a second pass over the file.
//!
//! A filter gets its final key only if the bytes read up to its end have the same checksum as in the first pass, so
//! a file that is overwritten between the passes cannot produce a damaged filter.

use std::io::BufRead;

use anyhow::Context;
use indicatif::ProgressBar;
use sepal_filter::internal::{DumpChunk, DumpHeader, Family, now_ms};

use super::error::TransferError;
use super::file_markers::{Marker, MarkerReader};
use super::filter_batch::{FilterBatch, LoadOutcome, is_expired};
use super::rdb_file::{IndexEntry, RdbFile, VerifiedFile};
use super::report::{MigrationReport, MigrationSummary};
use super::selection::KeySelection;
use super::staged_filter::StagedFilter;
use crate::cli::client::{Client, ClientError, KeyType, Request};
use crate::cli::interrupt::check_interrupt;
use crate::cli::quantity::format_size;
use crate::keyspace::MAX_MARKER_BYTES;
use crate::rdb::{FileReader, FilterType, HEADER_CURSOR, KeyRecord, UnsupportedFilter};
use crate::record::{DATABASE_COUNT, truncate_for_display};

/// A filter with more cell bytes is streamed to the target instead of being held in a batch.
const MAX_BATCHED_FILTER_BYTES: u64 = 1 << 20;
const MAX_MARKERS_PER_BATCH: usize = 1000;

pub struct FileMigration {
    target: Client,
    target_db: u64,
    /// Whether keys that exist on the target are overwritten.
    replace: bool,
    keeps_expiry: bool,
    batch: FilterBatch,
    report: MigrationReport,
}

#[derive(Debug, thiserror::Error)]
enum SkipReason {
    #[error("Sepal has only the databases 0 to {}", DATABASE_COUNT - 1)]
    DatabaseOutOfRange,
    #[error("its key is longer than 1 MiB")]
    KeyTooLong,
    #[error(transparent)]
    Unsupported(UnsupportedFilter),
}

/// A filter whose value is next in `reader`.
struct UnreadFilter<'a, R> {
    reader: &'a mut FileReader<R>,
    filter_type: FilterType,
    entry: IndexEntry,
}

impl<R: BufRead> UnreadFilter<'_, R> {
    /// Passes each chunk after the header to `visit`, with its cursor. Returns the reason if the filter is unsupported.
    fn read_chunks(
        &mut self,
        mut visit: impl FnMut(u64, &[u8]) -> Result<(), TransferError>,
    ) -> Result<Option<UnsupportedFilter>, TransferError> {
        let mut cursor = HEADER_CURSOR;
        let header = self.reader.read_filter(self.filter_type, |cells| {
            check_interrupt()?;
            cursor += cells.len() as u64;
            visit(cursor, cells)
        })?;
        if self.reader.compute_checksum()? != self.entry.checksum {
            return Err(TransferError::FileChanged);
        }
        Ok(header.err())
    }
}

impl FileMigration {
    pub fn new(target: Client, replace: bool, progress: ProgressBar) -> Self {
        Self {
            target,
            target_db: 0,
            replace,
            keeps_expiry: true,
            batch: FilterBatch::default(),
            report: MigrationReport::new(progress),
        }
    }

    /// Loads every key as if it had no expiry time.
    pub fn without_expiry(self) -> Self {
        Self { keeps_expiry: false, ..self }
    }

    /// Copies the keys of `selection`, with which `verified` must have been built. Prints a line for each key that is
    /// skipped.
    pub fn run(
        mut self,
        file: &RdbFile,
        mut verified: VerifiedFile,
        selection: &KeySelection,
    ) -> anyhow::Result<MigrationSummary> {
        self.report.progress.set_prefix("Copying");
        self.report.progress.set_length(verified.key_count);
        let mut reader = file.create_reader(&ProgressBar::hidden())?;
        while let Some(mut record) = reader.read_key()? {
            check_interrupt()?;
            self.report.progress.inc(1);
            if !selection.matches(&record.key) {
                continue;
            }
            let Some(filter_type) = record.filter_type else {
                self.count_other_key(&record, &mut reader, selection)?;
                continue;
            };
            record.expiry_ms.take_if(|_| !self.keeps_expiry);
            let entry = verified.index.read_entry()?.ok_or(TransferError::FileChanged)?;
            self.copy_filter(record, UnreadFilter { reader: &mut reader, filter_type, entry })?;
        }
        if verified.index.read_entry()?.is_some() {
            return Err(TransferError::FileChanged.into());
        }
        self.flush_batch()?;
        self.copy_markers(verified.markers)?;
        self.report.progress.finish_and_clear();
        Ok(self.report.summary)
    }

    fn count_other_key(
        &mut self,
        record: &KeyRecord,
        reader: &mut FileReader<impl BufRead>,
        selection: &KeySelection,
    ) -> Result<(), TransferError> {
        if !reader.has_unread_string() || !selection.includes_strings {
            self.report.summary.other_keys += 1;
            self.report.summary.unselected_strings += u64::from(reader.has_unread_string());
        } else if reader.read_string()?.len() > MAX_MARKER_BYTES {
            let reason = format_args!("its string is longer than {MAX_MARKER_BYTES} bytes");
            self.report.record_other_key(record.db, &record.key, reason);
        }
        Ok(())
    }

    fn copy_markers(&mut self, mut markers: MarkerReader) -> anyhow::Result<()> {
        let mut batch: Vec<Marker> = Vec::new();
        while let Some(mut marker) = markers.read_marker()? {
            marker.expiry_ms.take_if(|_| !self.keeps_expiry);
            if marker.expiry_ms.is_some_and(|expiry_ms| expiry_ms <= now_ms()) {
                continue;
            }
            if self.report.summary.skipped_filters > 0 {
                let reason = "string keys are copied only once every filter has a copy";
                self.report.record_skipped_marker(marker.db, &marker.key, reason);
            } else if marker.db >= DATABASE_COUNT.into() {
                self.report.record_skipped_marker(marker.db, &marker.key, SkipReason::DatabaseOutOfRange);
            } else {
                if marker.db != self.target_db || batch.len() == MAX_MARKERS_PER_BATCH {
                    self.write_markers(&std::mem::take(&mut batch))?;
                    self.select_database(marker.db)?;
                }
                batch.push(marker);
            }
        }
        Ok(self.write_markers(&batch)?)
    }

    fn write_markers(&mut self, markers: &[Marker]) -> Result<(), TransferError> {
        check_interrupt()?;
        let build_request = |marker: &Marker| {
            let request =
                Request::new("SET").args([&marker.key, &marker.value]).args((!self.replace).then_some("NX"));
            match marker.expiry_ms {
                Some(expiry_ms) => request.arg("PXAT").integer_arg(expiry_ms),
                None => request,
            }
        };
        let replies = self.target.call_routed(markers.iter().map(build_request))?;
        for (marker, reply) in markers.iter().zip(replies) {
            self.report.record_marker_reply(marker.db, &marker.key, reply);
        }
        Ok(())
    }

    fn copy_filter(
        &mut self,
        record: KeyRecord,
        mut filter: UnreadFilter<impl BufRead>,
    ) -> anyhow::Result<()> {
        if is_expired(&record) {
            LoadOutcome::Expired.record(&record, &mut self.report);
            return Ok(());
        }
        if record.is_key_truncated {
            let key_prefix = truncate_for_display(&record.key);
            self.report.record_skipped_filter(record.db, key_prefix.as_bytes(), SkipReason::KeyTooLong);
            return Ok(());
        }
        if record.db >= DATABASE_COUNT.into() {
            self.report.record_skipped_filter(record.db, &record.key, SkipReason::DatabaseOutOfRange);
            return Ok(());
        }
        let family = match filter.filter_type {
            FilterType::RedisBloom { family, .. } if !filter.entry.header.is_empty() => family,
            _ => {
                let reason = filter.read_chunks(|_, _| Ok(()))?.ok_or(TransferError::FileChanged)?;
                self.report.record_skipped_filter(record.db, &record.key, SkipReason::Unsupported(reason));
                return Ok(());
            }
        };
        self.select_database(record.db)?;
        let header =
            DumpHeader::decode(&filter.entry.header, family).map_err(|_| TransferError::FileChanged)?;
        if header.header.dump_byte_count() <= MAX_BATCHED_FILTER_BYTES {
            return Ok(self.add_to_batch(record, family, filter)?);
        }
        let outcome = match self.stream_filter(&record, family, filter) {
            Err(
                TransferError::Client(ClientError::ErrorReply(reply)) | TransferError::UnsupportedKind(reply),
            ) => LoadOutcome::Rejected(reply),
            result => result.with_context(|| format!("key \"{}\"", record.key.escape_ascii()))?,
        };
        outcome.record(&record, &mut self.report);
        Ok(())
    }

    fn select_database(&mut self, db: u64) -> anyhow::Result<()> {
        if self.target_db != db {
            self.flush_batch()?;
            self.target.select_database(db as u32).with_context(|| format!("cannot copy database {db}"))?;
            self.target_db = db;
        }
        Ok(())
    }

    fn flush_batch(&mut self) -> Result<(), TransferError> {
        self.batch.flush(&mut self.target, self.replace, &mut self.report)
    }

    fn add_to_batch(
        &mut self,
        record: KeyRecord,
        family: Family,
        mut filter: UnreadFilter<impl BufRead>,
    ) -> Result<(), TransferError> {
        let mut chunks = vec![DumpChunk { cursor: HEADER_CURSOR, data: filter.entry.header.clone() }];
        filter.read_chunks(|cursor, cells| {
            if cursor - HEADER_CURSOR > MAX_BATCHED_FILTER_BYTES {
                return Err(TransferError::FileChanged);
            }
            chunks.push(DumpChunk { cursor, data: cells.to_vec() });
            Ok(())
        })?;
        self.batch.push(record, family, chunks)?;
        if self.batch.is_full() { self.flush_batch() } else { Ok(()) }
    }

    /// Loads one filter a chunk at a time. After an error reply from the target, the reader can still continue with
    /// the next key.
    fn stream_filter(
        &mut self,
        record: &KeyRecord,
        family: Family,
        mut filter: UnreadFilter<impl BufRead>,
    ) -> Result<LoadOutcome, TransferError> {
        let exists_on_target = !matches!(self.target.route_to_key(&record.key)?, KeyType::Missing);
        if exists_on_target && !self.replace {
            return Ok(LoadOutcome::KeyExists);
        }
        StagedFilter::new(&mut self.target, family, &record.key)?.run_with_cleanup(|staged| {
            staged.load_header(HEADER_CURSOR, &filter.entry.header, false)?;
            let mut error_reply = None;
            filter.read_chunks(|cursor, cells| {
                self.report.progress.set_message(format_size(cursor - HEADER_CURSOR));
                if error_reply.is_none() {
                    match staged.load_chunk(cursor, cells) {
                        Err(ClientError::ErrorReply(reply)) => error_reply = Some(reply),
                        result => result?,
                    }
                }
                Ok(())
            })?;
            if let Some(reply) = error_reply {
                return Ok(LoadOutcome::Rejected(reply));
            }
            if is_expired(record) {
                return Ok(LoadOutcome::Expired);
            }
            let ttl_ms = record.expiry_ms.map(|expiry_ms| expiry_ms.saturating_sub(now_ms()));
            Ok(if staged.commit(ttl_ms, self.replace)? {
                LoadOutcome::Copied
            } else {
                LoadOutcome::KeyExists
            })
        })
    }
}
