//! Seals the copies of sealed filters.
//!
//! A sealed copy that lacks an add makes `BF.GUARD` answer 0 for it. A copy is therefore sealed only after the second
//! scan has found its filter unchanged. Sealing takes time too, so these filters are then compared once more. That
//! reads a `CLASSIC` filter entirely and can be slow, so the last step checks only item counts and seals, which takes
//! one pipeline per group. The copy of a filter that fails either check is unsealed.

use std::mem;

use anyhow::Context;

use super::comparison::{CopyRecord, Difference, classify_missing_key, compare_copies};
use super::target::Target;
use crate::cli::client::{Client, ClientError, ErrorReply, Reply, Request};
use crate::cli::transfer::error::TransferError;
use crate::cli::transfer::report::MigrationReport;
use crate::cli::transfer::scan::SourceDatabase;
use crate::cli::transfer::source::SourceInfo;

/// Sealed filters that matched their copies, all from one database of one source node.
pub(super) struct SealGroup {
    server_info: SourceInfo,
    db: u32,
    filters: Vec<SealedFilter>,
}

struct SealedFilter {
    key: Box<[u8]>,
    record: CopyRecord,
    item_count: Option<i64>,
}

/// The result of checking a filter whose copy is sealed.
enum SealCheck {
    Valid,
    /// The copy must be unsealed. There is no difference if the filter has only lost its seal or has expired.
    Outdated(Option<Difference>),
}

type SealChecker = fn(&mut SourceDatabase, &[SealedFilter]) -> Result<Vec<SealCheck>, TransferError>;

impl SealGroup {
    /// Selects those of `copies` whose filter is sealed.
    pub fn fetch(source: &mut SourceDatabase, copies: &[(&[u8], CopyRecord)]) -> Result<Self, ClientError> {
        let keys: Vec<_> = copies.iter().map(|&(key, _)| key).collect();
        let statuses = source.server_info.fetch_filter_statuses(source.client, &keys)?;
        let filters = copies.iter().zip(statuses).filter_map(|(&(key, record), status)| {
            let item_count = status.filter(|status| status.is_sealed)?.item_count;
            Some(SealedFilter { key: key.into(), record, item_count })
        });
        Ok(Self { server_info: source.server_info, db: source.db, filters: filters.collect() })
    }

    /// Seals the copies, and keeps only the filters whose copy the target has sealed.
    fn seal_copies(&mut self, target: &mut Target, report: &MigrationReport) -> Result<(), ClientError> {
        let mut replies = call_for_each(target, self.db, &self.filters, "BF.SEAL")?.into_iter();
        self.filters.retain(|filter| {
            let Some(Err(reply)) = replies.next() else { return true };
            let error = ClientError::from(reply);
            // Redis has neither seals nor `BF.GUARD`.
            if !error.is_unsupported_command() {
                report.print_key_status("unsealed", self.db.into(), &filter.key, error);
            }
            false
        });
        Ok(())
    }

    /// Removes and returns the filters that fail `check_filters`, and reports those that have changed.
    fn take_outdated_filters(
        &mut self,
        client: &mut Client,
        check_filters: SealChecker,
        report: &mut MigrationReport,
    ) -> Result<Vec<SealedFilter>, TransferError> {
        let Some(first_filter) = self.filters.first() else { return Ok(Vec::new()) };
        client.route_to_key(&first_filter.key)?;
        client.select_database(self.db)?;
        let mut source = SourceDatabase { client, server_info: self.server_info, db: self.db };
        let checks = check_filters(&mut source, &self.filters)?;
        let mut outdated_filters = Vec::new();
        for (filter, check) in mem::take(&mut self.filters).into_iter().zip(checks) {
            let SealCheck::Outdated(difference) = check else {
                self.filters.push(filter);
                continue;
            };
            if let Some(difference) = difference {
                report.record_changed_key(self.db.into(), &filter.key, difference);
            }
            outdated_filters.push(filter);
        }
        Ok(outdated_filters)
    }
}

/// Seals the copies of the filters in `groups`. After an error, it unseals them again if the target still responds.
pub(super) fn copy_seals(
    mut groups: Vec<SealGroup>,
    source: &mut Client,
    target: &mut Target,
    report: &mut MigrationReport,
) -> anyhow::Result<()> {
    groups.retain(|group| !group.filters.is_empty());
    let result = seal_and_check(&mut groups, source, target, report);
    if result.is_err() {
        for group in &groups {
            // The first error is the one to report, and the exit status already says that the copies may be stale.
            let _ = unseal_copies(target, group.db, &group.filters);
        }
    }
    result.context("cannot copy the seals")
}

fn seal_and_check(
    groups: &mut [SealGroup],
    source: &mut Client,
    target: &mut Target,
    report: &mut MigrationReport,
) -> Result<(), TransferError> {
    for group in &mut *groups {
        group.seal_copies(target, report)?;
    }
    for check_filters in [check_contents, check_statuses] {
        for group in &mut *groups {
            let outdated_filters = group.take_outdated_filters(source, check_filters, report)?;
            unseal_copies(target, group.db, &outdated_filters)?;
        }
    }
    Ok(())
}

fn check_contents(
    source: &mut SourceDatabase,
    filters: &[SealedFilter],
) -> Result<Vec<SealCheck>, TransferError> {
    let copies: Vec<_> = filters.iter().map(|filter| (&filter.key[..], filter.record)).collect();
    let to_check = |difference: Option<_>| match difference {
        Some(_) => SealCheck::Outdated(difference),
        None => SealCheck::Valid,
    };
    Ok(compare_copies(source, &copies)?.into_iter().map(to_check).collect())
}

fn check_statuses(
    source: &mut SourceDatabase,
    filters: &[SealedFilter],
) -> Result<Vec<SealCheck>, TransferError> {
    let keys: Vec<_> = filters.iter().map(|filter| &filter.key[..]).collect();
    let statuses = source.server_info.fetch_filter_statuses(source.client, &keys)?;
    let checks = filters.iter().zip(statuses).map(|(filter, status)| match status {
        None => SealCheck::Outdated(classify_missing_key(filter.record.has_expiry)),
        Some(status) if status.item_count != filter.item_count => {
            SealCheck::Outdated(Some(Difference::Modified))
        }
        Some(status) if !status.is_sealed => SealCheck::Outdated(None),
        Some(_) => SealCheck::Valid,
    });
    Ok(checks.collect())
}

fn unseal_copies(target: &mut Target, db: u32, filters: &[SealedFilter]) -> Result<(), ClientError> {
    let replies = call_for_each(target, db, filters, "BF.UNSEAL")?;
    for (filter, reply) in filters.iter().zip(replies) {
        if let Err(reply) = reply {
            // A copy that has expired needs no unsealing.
            if target.client.has_key(&filter.key)? {
                return Err(reply.into());
            }
        }
    }
    Ok(())
}

fn call_for_each(
    target: &mut Target,
    db: u32,
    filters: &[SealedFilter],
    command: &str,
) -> Result<Vec<Result<Reply, ErrorReply>>, ClientError> {
    target.select_database(db)?;
    target.client.call_routed(filters.iter().map(|filter| Request::new(command).arg(&filter.key)))
}
