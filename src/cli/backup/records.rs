//! Reads the change records of one shard's file, and numbers them.

use std::path::Path;

use anyhow::{Context, ensure};
use indicatif::ProgressBar;

use super::manifest::{Manifest, get_shard_path};
use crate::cli::interrupt::check_interrupt;
use crate::record::{Change, ChangeReader, DATABASE_COUNT, KeyRef, StreamPart};
use crate::storage::{BackupFileReader, BackupFrame};

pub(super) struct Record<'a> {
    /// The position among the records of the file, from 1.
    pub number: u64,
    pub part: StreamPart,
    pub change: Change<'a>,
    /// The table of each database at this record.
    pub tables: &'a TableMap,
}

/// `SWAPDB` moves keys without naming them. A key is therefore identified by its *table*, which is the database that
/// held the key's table when the stream began.
#[derive(Clone, Copy)]
pub(super) struct TableMap([u8; DATABASE_COUNT as usize]);

impl Default for TableMap {
    fn default() -> Self {
        Self(std::array::from_fn(|db| db as u8))
    }
}

impl TableMap {
    /// `db` must be below [`DATABASE_COUNT`].
    pub fn get_table(&self, db: u8) -> u8 {
        self.0[usize::from(db)]
    }

    pub fn find_database(&self, table: u8) -> u8 {
        (0..DATABASE_COUNT).find(|&db| self.get_table(db) == table).unwrap_or(table)
    }
}

impl<'a> Record<'a> {
    /// The record's key, with its table in place of its database.
    pub fn get_table_key(&self) -> Option<KeyRef<'a>> {
        self.change.subject_key().map(|key| KeyRef { db: self.tables.get_table(key.db), ..key })
    }

    /// Whether the record gives its key a new value that depends on no earlier record.
    pub fn begins_value(&self) -> bool {
        matches!(self.change, Change::Create { .. } | Change::SetMarker { .. })
    }
}

/// Passes each record of a shard's file to `visit`, and returns the final table of each database. Every call verifies
/// the checksums again, so a file that changes between two passes is an error.
pub(super) fn read_records(
    directory: &Path,
    manifest: &Manifest,
    shard_index: usize,
    progress: &ProgressBar,
    mut visit: impl FnMut(&Record) -> anyhow::Result<()>,
) -> anyhow::Result<TableMap> {
    let path = get_shard_path(directory, shard_index);
    let mut reader = BackupFileReader::open(&path)?;
    let name = path.display();
    ensure!(
        reader.id == manifest.get_file_id(shard_index),
        "{name} belongs to another backup or another shard"
    );
    let mut tables = TableMap::default();
    let mut number = 0;
    let start_position = progress.position();
    while let BackupFrame::Changes(part, changes) = reader.read_frame()? {
        check_interrupt()?;
        for change in ChangeReader::new(changes) {
            let change = change.with_context(|| format!("{name} has an invalid record"))?;
            ensure!(is_allowed_in_backup(&change), "{name} has a record that no backup contains");
            if let Change::SwapDatabases(swap) = change {
                tables.0 = std::array::from_fn(|db| tables.get_table(swap.map_db(db as u8)));
            }
            number += 1;
            visit(&Record { number, part, change, tables: &tables })?;
        }
        progress.set_position(start_position + reader.offset());
    }
    let (actual_bytes, expected_bytes) = (reader.offset(), manifest.shards[shard_index].bytes);
    ensure!(
        actual_bytes == expected_bytes,
        "{name} has {actual_bytes} bytes, but the manifest lists {expected_bytes}"
    );
    Ok(tables)
}

fn is_allowed_in_backup(change: &Change) -> bool {
    match *change {
        Change::Flush { db } => db.is_none_or(|db| db < DATABASE_COUNT),
        Change::SwapDatabases(swap) => swap.0.max(swap.1) < DATABASE_COUNT,
        Change::MarkPossibleLoss(_) => true,
        Change::Create { key, .. }
        | Change::SetMarker { key, .. }
        | Change::SetState { key, .. }
        | Change::SetExpiry { key, .. }
        | Change::Delete { key } => !key.is_replacement(),
        _ => change.modifies_filter() && change.subject_key().is_some_and(|key| !key.is_replacement()),
    }
}
