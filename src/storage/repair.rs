//! Implements `sepal verify`: checks a data directory, and makes a damaged one usable while keeping its original files.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use sepal_filter::internal::now_ms;

use super::data_files::DataFiles;
use super::engine::initialize_ids;
use super::error::{Damage, StorageError};
use super::format::file_names::{is_data_file, parse_segment_number};
use super::fs::disk::Disk;
use super::manifest::{Manifest, RunState};
use super::recovery::damage_tracker::DamageTracker;
use super::recovery::load_directory;
use super::recovery::progress::RecoveryProgress;
use super::snapshot::writer::write_snapshot;
use crate::keyspace::{Keyspace, Subscription, Transaction, TransactionBuffers};
use crate::record::{DATABASE_COUNT, KeyRef, LossCause, OwnedKey, ReplicationState};

pub(crate) struct VerifyReport {
    /// The number of filters that could be read.
    pub filter_count: usize,
    pub damage: Vec<Damage>,
    /// A torn tail is not damage. The next start truncates it.
    pub has_torn_tail: bool,
    /// The filters that were read but may lack items.
    pub incomplete_keys: Vec<OwnedKey>,
    /// The filters that are known to be lost.
    pub lost_keys: Vec<OwnedKey>,
    /// The marker keys that a repair deletes. Damage can remove writes that preceded them, so a marker might declare a
    /// filter ready that lacks some of the items which it had then.
    pub untrusted_markers: Vec<OwnedKey>,
    /// Whether filters may be lost whose keys were only in the damaged data.
    pub may_have_lost_unknown_keys: bool,
    /// See [`DamageTracker::last_verified`].
    last_verified: Option<(ReplicationState, u64)>,
    /// After a repair, the suffix of the names under which the original files are kept.
    pub backup_suffix: Option<String>,
}

/// Loads all filters, which takes as much memory as serving them. Changes no file.
pub(crate) fn verify_directory(
    disk: Arc<dyn Disk>,
    progress: &RecoveryProgress,
) -> Result<VerifyReport, StorageError> {
    load_and_report(disk, &Keyspace::new(u64::MAX), progress).map(|(report, _)| report)
}

/// Like [`verify_directory`], but then replaces the files of a damaged directory with a snapshot of the readable data.
pub(crate) fn repair_directory(
    disk: Arc<dyn Disk>,
    progress: &RecoveryProgress,
) -> Result<VerifyReport, StorageError> {
    let keyspace = Arc::new(Keyspace::new(u64::MAX));
    let (report, mut files) = load_and_report(disk, &keyspace, progress)?;
    if report.damage.is_empty() {
        return Ok(report);
    }
    let names = files.list_names()?;
    let backup_suffix = choose_backup_suffix(&names);
    for name in names.iter().filter(|name| is_data_file(name)) {
        files.create_hard_link(name, &format!("{name}{backup_suffix}"))?;
    }
    // The backup links must be durable before any original is replaced or removed.
    files.sync_directory()?;
    initialize_ids(&mut files, &keyspace)?;
    for key in &report.untrusted_markers {
        Transaction::new(&keyspace, &mut TransactionBuffers::default()).delete(key.as_key_ref());
    }
    keyspace.mark_possible_loss(LossCause::Repair);
    keyspace.set_verified_offset(report.last_verified);

    // The snapshot is written first. It makes all older segments obsolete, so a repair that is interrupted after this
    // step and run again loses no further data.
    let next_segment = names.iter().filter_map(|name| parse_segment_number(name)).max().unwrap_or(0) + 1;
    let end_position = keyspace.journal.end_position();
    let finish_subscription = |subscription: Subscription| subscription.finish(None);
    write_snapshot(&files, &keyspace, next_segment, &AtomicBool::new(false), finish_subscription)?;
    files.create_segment(next_segment)?;
    Manifest::new(next_segment, RunState::Stopped { end_position }).persist(&files)?;
    files.remove_obsolete_files(next_segment)?;
    Ok(VerifyReport { backup_suffix: Some(backup_suffix), ..report })
}

/// Returns a suffix with which none of `existing_names` ends.
fn choose_backup_suffix(existing_names: &[String]) -> String {
    let mut timestamp_ms = now_ms();
    loop {
        let suffix = format!(".damaged-{timestamp_ms}");
        if !existing_names.iter().any(|name| name.ends_with(&suffix)) {
            return suffix;
        }
        timestamp_ms += 1;
    }
}

fn load_and_report(
    disk: Arc<dyn Disk>,
    keyspace: &Keyspace,
    progress: &RecoveryProgress,
) -> Result<(VerifyReport, DataFiles), StorageError> {
    let path = disk.path().to_owned();
    let mut tracker = DamageTracker::default();
    let directory = load_directory(disk, keyspace, progress, Some(&mut tracker))?
        .ok_or(StorageError::NoDataFiles(path))?;

    let mut buffers = TransactionBuffers::default();
    let mut transaction = Transaction::new(keyspace, &mut buffers);
    let mut filter_count = 0;
    let mut untrusted_markers = Vec::new();
    let may_lack_writes = tracker.has_lost_changes || !tracker.affected_keys.is_empty();
    for db in 0..DATABASE_COUNT {
        transaction.scan_all(db, |entry| {
            if entry.as_marker().is_none() {
                filter_count += 1;
            } else if may_lack_writes {
                untrusted_markers.push(OwnedKey::from(KeyRef { db, bytes: entry.key() }));
            }
        });
    }
    untrusted_markers.sort_unstable();
    // The replacement of an unfinished rebuild is invisible to clients, and the next start deletes it.
    let (incomplete_keys, lost_keys) = tracker
        .affected_keys
        .into_iter()
        .filter(|key| !key.as_key_ref().is_replacement() && untrusted_markers.binary_search(key).is_err())
        .partition(|key| transaction.read_entry(key.as_key_ref(), |entry| entry.is_some()));
    let report = VerifyReport {
        filter_count,
        damage: tracker.damage,
        has_torn_tail: directory.replayed_log.torn_tail_start.is_some(),
        incomplete_keys,
        lost_keys,
        untrusted_markers,
        may_have_lost_unknown_keys: tracker.has_lost_changes,
        last_verified: tracker.last_verified,
        backup_suffix: None,
    };
    Ok((report, directory.files))
}
