//! Copies all filters of a live server to another server.
//!
//! Each filter is loaded under a temporary key and renamed once complete, so the target never has a partial filter.
//! A second scan then compares the source with the copied dumps, and reports each filter that differs. Marker keys
//! and seals both tell applications to trust a filter, so they are copied last.

mod comparison;
mod marker_keys;
mod pipelined_copy;
mod pipelined_dump;
mod seals;
mod single_copy;
mod stream_copy;
mod target;

use std::collections::BTreeMap;

use anyhow::Context;
use indicatif::ProgressBar;
use sepal_filter::internal::Family;

use self::comparison::{CopyRecord, Difference, classify_missing_key, compare_copies};
use self::marker_keys::MarkerGroup;
use self::pipelined_copy::copy_group;
use self::pipelined_dump::{MAX_PIPELINED_FILTER_BYTES, PipelinedDump, split_into_groups};
use self::seals::{SealGroup, copy_seals};
use self::single_copy::{CopyOutcome, SingleCopy, SkipReason};
use self::target::Target;
use super::report::{MigrationReport, MigrationSummary};
use super::scan::{SourceDatabase, scan_keys};
use super::sync_stream::build_memory_request;
use crate::cli::client::{Client, ClientError, KeyType, Request};
use crate::cli::interrupt::check_interrupt;
use crate::glob::Pattern;
use crate::record::DATABASE_COUNT;

const STRING_TYPE_NAME: &str = "string";

pub struct Migration {
    target: Target,
    /// Whether string keys are copied as marker keys.
    copies_strings: bool,
    /// Whether the target may be the source itself. Only a [`SingleCopy`] with `--replace` detects that.
    needs_identity_check: bool,
    /// The filters and selected strings that the first scan found, by database and key, with `None` for all but the
    /// filters that it copied. The second scan removes each key that it finds.
    unverified_keys: BTreeMap<(u32, Box<[u8]>), Option<CopyRecord>>,
    marker_groups: Vec<MarkerGroup>,
    seal_groups: Vec<SealGroup>,
    report: MigrationReport,
}

impl Migration {
    pub fn new(target: Client, replace: bool, copies_strings: bool, progress: ProgressBar) -> Self {
        Self {
            target: Target::new(target, replace),
            copies_strings,
            needs_identity_check: replace,
            unverified_keys: BTreeMap::new(),
            marker_groups: Vec::new(),
            seal_groups: Vec::new(),
            report: MigrationReport::new(progress),
        }
    }

    /// Copies and verifies the keys of `source` that match `pattern`. Prints a line for each key that is skipped or
    /// has changed.
    pub fn run(mut self, source: &mut Client, pattern: &Pattern) -> anyhow::Result<MigrationSummary> {
        let progress = self.report.progress.clone();
        progress.set_prefix("Copying");
        scan_keys(source, pattern, &progress, |database, keys| self.copy_keys(database, keys))?;

        progress.reset();
        progress.set_length(0);
        progress.set_prefix("Verifying");
        scan_keys(source, pattern, &progress, |database, keys| self.verify_keys(database, keys))?;
        self.report_deleted_filters();
        self.copy_markers(source).context("cannot copy the string keys")?;
        copy_seals(self.seal_groups, source, &mut self.target, &mut self.report)?;
        progress.finish_and_clear();
        Ok(self.report.summary)
    }

    fn copy_keys(&mut self, source: &mut SourceDatabase, keys: &[&[u8]]) -> anyhow::Result<()> {
        let db = source.db;
        let mut filters = Vec::new();
        let mut string_keys = Vec::new();
        for (&key, key_type) in keys.iter().zip(fetch_key_types(source.client, keys)?) {
            match key_type {
                KeyType::Filter(family) => filters.push((key, family)),
                KeyType::UnsupportedFilter(reason) => {
                    self.record_outcome(db, key, CopyOutcome::Skipped(SkipReason::Unsupported(reason)));
                }
                KeyType::Missing => {}
                KeyType::Other { type_name } if self.is_selected_string(db, &type_name) => {
                    self.unverified_keys.insert((db, key.into()), None);
                    string_keys.push(key);
                }
                KeyType::Other { type_name } => {
                    let is_unselected_string = type_name == STRING_TYPE_NAME && !self.copies_strings;
                    self.report.summary.unselected_strings += u64::from(is_unselected_string);
                    self.report.record_other_key(db.into(), key, format_args!("its type is {type_name}"));
                }
            }
        }
        self.marker_groups.push(MarkerGroup::fetch(source, &string_keys, &mut self.report)?);
        if filters.is_empty() { Ok(()) } else { self.copy_filters(source, &filters) }
    }

    fn is_selected_string(&self, db: u32, type_name: &str) -> bool {
        self.copies_strings && type_name == STRING_TYPE_NAME && db < DATABASE_COUNT.into()
    }

    /// Copies the small filters in pipelines, and the others one at a time.
    fn copy_filters(
        &mut self,
        source: &mut SourceDatabase,
        filters: &[(&[u8], Family)],
    ) -> anyhow::Result<()> {
        match self.target.select_database(source.db) {
            Err(ClientError::ErrorReply(reply)) if source.db >= DATABASE_COUNT.into() => {
                for (key, _) in filters {
                    let error = anyhow::anyhow!("the target cannot select this database: {reply}");
                    self.record_outcome(source.db, key, CopyOutcome::Skipped(SkipReason::ErrorReply(error)));
                }
                return Ok(());
            }
            result => result?,
        }
        let size_replies =
            source.client.call_pipelined(filters.iter().map(|(key, _)| build_memory_request(key)))?;
        let mut small_filters = Vec::new();
        for (&(key, family), size_reply) in filters.iter().zip(size_replies) {
            let memory_bytes =
                size_reply.ok().and_then(|reply| u64::try_from(reply.into_integer().ok()?).ok());
            match memory_bytes.filter(|_| !self.needs_identity_check && !source.server_info.is_dragonfly) {
                Some(memory_bytes @ ..=MAX_PIPELINED_FILTER_BYTES) => {
                    small_filters.push(PipelinedDump::new(key, family, memory_bytes));
                }
                _ => self.copy_single_filter(source, key, family)?,
            }
        }
        for group in split_into_groups(small_filters, source.server_info) {
            check_interrupt()?;
            let group_filters: Vec<_> = group.iter().map(|dump| (dump.key, dump.family)).collect();
            let mut outcomes = copy_group(source, &mut self.target, group)?;
            for (key, family) in group_filters {
                match outcomes.remove(key) {
                    Some(outcome) => self.record_outcome(source.db, key, outcome),
                    None => self.copy_single_filter(source, key, family)?,
                }
            }
        }
        Ok(())
    }

    fn copy_single_filter(
        &mut self,
        source: &mut SourceDatabase,
        key: &[u8],
        family: Family,
    ) -> anyhow::Result<()> {
        check_interrupt()?;
        let outcome = SingleCopy { source, family, key, progress: &self.report.progress }
            .run(&mut self.target)
            .with_context(|| format!("key \"{}\"", key.escape_ascii()))?;
        self.needs_identity_check &= !matches!(outcome, CopyOutcome::Copied(_));
        self.record_outcome(source.db, key, outcome);
        Ok(())
    }

    fn record_outcome(&mut self, db: u32, key: &[u8], outcome: CopyOutcome) {
        let record = match outcome {
            CopyOutcome::Deleted => return,
            CopyOutcome::Copied(record) => {
                self.report.summary.copied_filters += 1;
                Some(record)
            }
            CopyOutcome::Skipped(reason) => {
                self.report.record_skipped_filter(db.into(), key, reason);
                None
            }
        };
        self.unverified_keys.insert((db, key.into()), record);
    }

    /// Reports the filters that differ from their copies, and the keys that the first scan did not find.
    fn verify_keys(&mut self, source: &mut SourceDatabase, keys: &[&[u8]]) -> anyhow::Result<()> {
        let db = source.db;
        let mut copies = Vec::new();
        let mut unknown_keys = Vec::new();
        for &key in keys {
            match self.unverified_keys.remove(&(db, key.into())) {
                Some(record) => copies.extend(record.map(|record| (key, record))),
                None => unknown_keys.push(key),
            }
        }
        for (key, key_type) in unknown_keys.iter().zip(fetch_key_types(source.client, &unknown_keys)?) {
            match key_type {
                KeyType::Missing => {}
                KeyType::Other { type_name } if !self.is_selected_string(db, &type_name) => {}
                _ => self.report.record_changed_key(db.into(), key, Difference::Created),
            }
        }
        let mut exact_copies = Vec::new();
        for (&(key, record), difference) in copies.iter().zip(compare_copies(source, &copies)?) {
            match difference {
                Some(difference) => self.report.record_changed_key(db.into(), key, difference),
                None => exact_copies.push((key, record)),
            }
        }
        self.seal_groups.push(SealGroup::fetch(source, &exact_copies)?);
        Ok(())
    }

    /// Reports the copied filters that the second scan did not find.
    fn report_deleted_filters(&mut self) {
        for ((db, key), record) in std::mem::take(&mut self.unverified_keys) {
            if let Some(difference) = record.and_then(|record| classify_missing_key(record.has_expiry)) {
                self.report.record_changed_key(db.into(), &key, difference);
            }
        }
    }

    /// A marker key does not say which filter it belongs to, so none is copied if any filter is missing or stale.
    fn copy_markers(&mut self, source: &mut Client) -> anyhow::Result<()> {
        let is_exact = self.report.summary.skipped_filters == 0 && self.report.summary.changed_keys == 0;
        for group in &self.marker_groups {
            if is_exact {
                group.copy(source, &mut self.target, &mut self.report)?;
            } else {
                group.report_withheld(&mut self.report);
            }
        }
        Ok(())
    }
}

fn fetch_key_types(client: &mut Client, keys: &[&[u8]]) -> anyhow::Result<Vec<KeyType>> {
    let replies = client.call_routed(keys.iter().map(|key| Request::new("TYPE").arg(key)))?;
    let mut key_types = Vec::new();
    for (key, reply) in keys.iter().zip(replies) {
        // A single call waits for a server that is loading its data.
        let key_type = match reply {
            Ok(reply) => reply.into_text().map(KeyType::from_name),
            Err(_) => client.fetch_key_type(key),
        };
        key_types.push(key_type.with_context(|| format!("key \"{}\"", key.escape_ascii()))?);
    }
    Ok(key_types)
}
