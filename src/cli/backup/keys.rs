//! Presents a verified backup as the keys that each shard had when its stream ended.

use std::fmt;
use std::path::{Path, PathBuf};

use ahash::AHashMap;
use sepal_filter::internal::{Layer, now_ms};

use super::index::{KeyHistory, ShardIndex};
use super::manifest::Manifest;
use super::records::{Record, read_records};
use crate::cli::output::create_progress_bar;
use crate::keyspace::Entry;
use crate::record::{Change, FilterState, KeyRef, OwnedKey, StreamPart};

/// Covers a key's share of its table's index, and the prefix of a temporary key.
const KEY_OVERHEAD_BYTES: u64 = 48;

pub struct VerifiedBackup {
    directory: PathBuf,
    manifest: Manifest,
    indexes: Vec<ShardIndex>,
    /// All passes omit the keys that had expired at this time, so that they agree.
    verified_at: u64,
}

/// A key as it was at the end of its shard's stream.
pub(super) struct BackupKey {
    pub db: u8,
    pub name: Box<[u8]>,
    /// Unix time in milliseconds.
    pub expires_at: Option<u64>,
    pub state: FilterState,
    /// An upper bound on what the key counts toward `maxmemory`.
    pub memory_bytes: u64,
    /// Whether all of its records precede the image of the next key.
    pub is_contiguous: bool,
}

impl BackupKey {
    pub fn describe_conflict(&self) -> String {
        format!("a client created the key {self} during the restore; --replace overwrites it")
    }
}

impl fmt::Display for BackupKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        OwnedKey::from(KeyRef { db: self.db, bytes: &self.name }).fmt(formatter)
    }
}

/// Receives the keys of a backup. The records of several filters can be interleaved.
pub(super) trait KeyVisitor {
    /// What the visitor keeps for a filter until its last record.
    type OpenFilter;

    fn begin_filter(&mut self, key: BackupKey) -> anyhow::Result<Self::OpenFilter>;

    /// Receives the filter's `Create`, and then each change to its layers.
    fn receive_change(&mut self, _filter: &Self::OpenFilter, _change: &Change) -> anyhow::Result<()> {
        Ok(())
    }

    fn end_filter(&mut self, _filter: Self::OpenFilter) -> anyhow::Result<()> {
        Ok(())
    }

    fn receive_marker(&mut self, key: BackupKey, value: &[u8]) -> anyhow::Result<()>;
}

/// The keys of a backup that a restore omits.
#[derive(Clone, Copy, Default)]
pub struct OmittedKeys {
    pub expired_count: u64,
    /// The filters that a client had not finished loading.
    pub incomplete_count: u64,
}

impl VerifiedBackup {
    /// Reads every file of the backup in `directory`.
    pub fn open(directory: &Path) -> anyhow::Result<Self> {
        let manifest = Manifest::read(directory)?;
        let progress = create_progress_bar("Verifying", Some(manifest.sum_file_sizes()))?;
        let mut indexes = Vec::new();
        for shard_index in 0..manifest.shards.len() {
            let mut index = ShardIndex::default();
            index.final_tables = read_records(directory, &manifest, shard_index, &progress, |record| {
                index.add_record(record);
                Ok(())
            })?;
            indexes.push(index);
        }
        Ok(Self { directory: directory.into(), manifest, indexes, verified_at: now_ms() })
    }

    pub(super) fn visit_keys(
        &self,
        label: &'static str,
        visitor: &mut impl KeyVisitor,
    ) -> anyhow::Result<OmittedKeys> {
        let progress = create_progress_bar(label, Some(self.manifest.sum_file_sizes()))?;
        let mut omitted_keys = OmittedKeys::default();
        for (shard_index, index) in self.indexes.iter().enumerate() {
            let mut pass = ShardPass {
                index,
                visitor: &mut *visitor,
                current_time: self.verified_at,
                current_run: None,
                interleaved_filters: AHashMap::new(),
                omitted_keys: &mut omitted_keys,
            };
            read_records(&self.directory, &self.manifest, shard_index, &progress, |record| {
                pass.visit_record(record)
            })?;
            pass.end_current_run()?;
        }
        Ok(omitted_keys)
    }
}

struct ShardPass<'a, V: KeyVisitor> {
    index: &'a ShardIndex,
    visitor: &'a mut V,
    current_time: u64,
    /// The open filter that has no history in the index. It ends where the next image begins.
    current_run: Option<(OwnedKey, V::OpenFilter)>,
    /// The other open filters, each with the number of its last record.
    interleaved_filters: AHashMap<OwnedKey, (u64, V::OpenFilter)>,
    omitted_keys: &'a mut OmittedKeys,
}

impl<V: KeyVisitor> ShardPass<'_, V> {
    fn visit_record(&mut self, record: &Record) -> anyhow::Result<()> {
        let Some(key) = record.get_table_key() else { return Ok(()) };
        if record.begins_value() {
            if record.part == StreamPart::Image {
                self.end_current_run()?;
            }
            self.begin_value(key, record)?;
        }
        let is_filter_record =
            record.change.modifies_filter() || matches!(record.change, Change::Create { .. });
        if let Some((run_key, filter)) = &self.current_run
            && run_key.as_key_ref() == key
        {
            return self.visitor.receive_change(filter, &record.change);
        }
        // A key that is not open here has been omitted, or has a later value that includes this change.
        let key = OwnedKey::from(key);
        let Some((last_number, filter)) = self.interleaved_filters.get(&key) else { return Ok(()) };
        if is_filter_record {
            self.visitor.receive_change(filter, &record.change)?;
        }
        if record.number == *last_number
            && let Some((_, filter)) = self.interleaved_filters.remove(&key)
        {
            self.visitor.end_filter(filter)?;
        }
        Ok(())
    }

    fn end_current_run(&mut self) -> anyhow::Result<()> {
        self.current_run.take().map_or(Ok(()), |(_, filter)| self.visitor.end_filter(filter))
    }

    fn begin_value(&mut self, key: KeyRef, record: &Record) -> anyhow::Result<()> {
        if !self.index.is_final_value(key, record.number) {
            return Ok(());
        }
        let history = self.index.get_history(key);
        let Some(backup_key) = self.describe_key(key, &record.change, history) else { return Ok(()) };
        if backup_key.expires_at.is_some_and(|expires_at| expires_at <= self.current_time) {
            self.omitted_keys.expired_count += 1;
        } else if backup_key.state.unloaded_bytes() > 0 {
            self.omitted_keys.incomplete_count += 1;
        } else if let Change::SetMarker { value, .. } = record.change {
            self.visitor.receive_marker(backup_key, value)?;
        } else {
            let filter = self.visitor.begin_filter(backup_key)?;
            match history {
                Some(history) => {
                    self.interleaved_filters.insert(key.into(), (history.last_number, filter));
                }
                None => self.current_run = Some((key.into(), filter)),
            }
        }
        Ok(())
    }

    /// Returns `None` unless `change` begins a value.
    fn describe_key(&self, key: KeyRef, change: &Change, history: Option<KeyHistory>) -> Option<BackupKey> {
        let (expires_at, state, layer_count, value_bytes) = match *change {
            Change::Create { expires_at, state, ref header, .. } => {
                (expires_at, state, header.layers.len() as u64, header.byte_count())
            }
            Change::SetMarker { expires_at, value, .. } => {
                (expires_at, FilterState::COMPLETE, 1, value.len() as u64)
            }
            _ => return None,
        };
        let history_or_default = history.unwrap_or_default();
        let KeyHistory { final_state, final_expiry, added_layer_count, added_layer_bytes, .. } =
            history_or_default;
        let has_quotient_layer = history_or_default.has_added_quotient_layer
            || matches!(change, Change::Create { header, .. } if header.layers.iter().any(|layer| layer.shape.is_quotient()));
        // An item takes less than half as much memory in a quotient layer as its hash does in an edit.
        let grown_bytes = if has_quotient_layer { history_or_default.edit_bytes / 2 } else { 0 };
        let state = final_state.unwrap_or(state);
        let overhead_bytes = (size_of::<Entry>() + key.bytes.len()) as u64
            + (layer_count + added_layer_count - 1) * size_of::<Layer>() as u64
            + KEY_OVERHEAD_BYTES;
        Some(BackupKey {
            db: self.index.final_tables.find_database(key.db),
            name: key.bytes.into(),
            expires_at: final_expiry.unwrap_or(expires_at).map(u64::from),
            state: if self.index.has_possible_loss { state.with_possible_loss() } else { state },
            memory_bytes: (value_bytes + overhead_bytes + grown_bytes).saturating_add(added_layer_bytes),
            is_contiguous: history.is_none(),
        })
    }
}
