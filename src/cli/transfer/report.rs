//! The counts and the per-key output of a migration, from a server or from a file.

use std::fmt::Display;
use std::io::{self, Write};

use indicatif::ProgressBar;

use crate::cli::client::{ErrorReply, Reply};

pub(super) const KEY_EXISTS_REASON: &str = "the target has this key; --replace overwrites it";

#[derive(Default)]
pub struct MigrationSummary {
    pub copied_filters: u64,
    pub skipped_filters: u64,
    /// The number of keys that are not filters.
    pub other_keys: u64,
    /// The number of filters and selected string keys that changed on the source after the first scan had passed them.
    pub changed_keys: u64,
    /// The number of filters in a file whose expiry time has passed.
    pub expired_filters: u64,
    pub copied_markers: u64,
    /// The number of string keys that `--match` selected and that fit in a marker key, but were not copied.
    pub skipped_markers: u64,
    /// The number of string keys among `other_keys` that `--match` could have selected.
    pub unselected_strings: u64,
}

pub(super) struct MigrationReport {
    pub progress: ProgressBar,
    pub summary: MigrationSummary,
}

impl MigrationReport {
    pub fn new(progress: ProgressBar) -> Self {
        Self { progress, summary: MigrationSummary::default() }
    }

    pub fn record_skipped_filter(&mut self, db: u64, key: &[u8], reason: impl Display) {
        self.summary.skipped_filters += 1;
        self.print_key_status("left", db, key, reason);
    }

    pub fn record_skipped_marker(&mut self, db: u64, key: &[u8], reason: impl Display) {
        self.summary.skipped_markers += 1;
        self.print_key_status("left", db, key, reason);
    }

    /// Counts the target's reply to the `SET` of a marker key.
    pub fn record_marker_reply(&mut self, db: u64, key: &[u8], reply: Result<Reply, ErrorReply>) {
        match reply.map(|reply| reply.into_bytes().is_ok_and(|status| status == b"OK")) {
            Ok(true) => self.summary.copied_markers += 1,
            Ok(false) => self.record_skipped_marker(db, key, KEY_EXISTS_REASON),
            Err(reply) => self.record_skipped_marker(db, key, reply),
        }
    }

    pub fn record_other_key(&mut self, db: u64, key: &[u8], reason: impl Display) {
        self.summary.other_keys += 1;
        self.print_key_status("left", db, key, reason);
    }

    pub fn record_changed_key(&mut self, db: u64, key: &[u8], difference: impl Display) {
        self.summary.changed_keys += 1;
        self.print_key_status("changed", db, key, difference);
    }

    pub fn print_key_status(&self, status: &str, db: u64, key: &[u8], reason: impl Display) {
        // A write error does not stop the migration, because the summary also counts the key.
        let _ = self.progress.suspend(|| {
            writeln!(io::stdout(), "{status} \"{}\" in database {db}: {reason}", key.escape_ascii())
        });
    }
}
