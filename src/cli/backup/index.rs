//! Notes what happens to a key after its first record, so that later passes know at that record how the key ends.
//!
//! Nearly every key has one *run* of image records and nothing else: its `Create` or `SetMarker`, and then its cells,
//! before the image of the next key begins. The index has an entry only for the other keys, so its size depends on the
//! writes during the backup and not on the number of keys.

use std::num::NonZeroU64;

use ahash::AHashMap;

use super::records::{Record, TableMap};
use crate::record::{Change, DATABASE_COUNT, FilterState, KeyRef, OwnedKey, StreamPart};

#[derive(Default)]
pub(super) struct ShardIndex {
    /// By table and key.
    histories: AHashMap<OwnedKey, KeyHistory>,
    /// The number of the last record that emptied each table.
    flush_numbers: [u64; DATABASE_COUNT as usize],
    /// The key whose image began last.
    current_run: Option<OwnedKey>,
    /// Whether a record marked all filters.
    pub has_possible_loss: bool,
    pub final_tables: TableMap,
}

/// The records of a key since its value last began or was deleted.
#[derive(Clone, Copy, Default)]
pub(super) struct KeyHistory {
    /// The number of that record. It is 0 if the value began before the key had an entry.
    reset_number: u64,
    pub last_number: u64,
    pub final_state: Option<FilterState>,
    #[expect(clippy::option_option, reason = "the outer `None` means that no record has set the expiry")]
    pub final_expiry: Option<Option<NonZeroU64>>,
    pub added_layer_count: u64,
    pub added_layer_bytes: u64,
    pub has_added_quotient_layer: bool,
    pub edit_bytes: u64,
}

impl ShardIndex {
    pub fn add_record(&mut self, record: &Record) {
        let number = record.number;
        let Some(key) = record.get_table_key() else {
            match record.change {
                Change::Flush { db: Some(db) } => {
                    self.flush_numbers[usize::from(record.tables.get_table(db))] = number;
                }
                Change::Flush { db: None } => self.flush_numbers.fill(number),
                Change::MarkPossibleLoss(_) => self.has_possible_loss = true,
                _ => {}
            }
            return;
        };
        let key = OwnedKey::from(key);
        if record.part == StreamPart::Image {
            if record.begins_value() {
                self.current_run = Some(key.clone());
            }
            let continues_run = self.current_run.as_ref() == Some(&key)
                && (record.begins_value() || matches!(record.change, Change::WriteCells { .. }));
            if continues_run && !self.histories.contains_key(&key) {
                return;
            }
        }
        let history = self.histories.entry(key).or_default();
        match record.change {
            Change::Create { .. } | Change::SetMarker { .. } | Change::Delete { .. } => {
                *history = KeyHistory { reset_number: number, ..KeyHistory::default() };
            }
            Change::SetState { state, .. } => history.final_state = Some(state),
            Change::SetExpiry { expires_at, .. } => history.final_expiry = Some(expires_at),
            Change::AddLayer { layer_header, .. } => {
                history.added_layer_count += 1;
                history.has_added_quotient_layer |= layer_header.shape.is_quotient();
                history.added_layer_bytes =
                    history.added_layer_bytes.saturating_add(layer_header.shape.byte_count());
            }
            Change::Edit { edits, .. } => history.edit_bytes += edits.len() as u64,
            _ => {}
        }
        history.last_number = number;
    }

    /// Returns `None` for a key that has only its run. `key` has its table in place of its database.
    pub fn get_history(&self, key: KeyRef) -> Option<KeyHistory> {
        self.histories.get(&key.into()).copied()
    }

    /// Whether the value that begins at record `number` is still there at the end of the file.
    pub fn is_final_value(&self, key: KeyRef, number: u64) -> bool {
        number > self.flush_numbers[usize::from(key.db)]
            && self.get_history(key).is_none_or(|history| number >= history.reset_number)
    }
}
