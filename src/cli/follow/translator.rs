//! Turns the events of the source's stream into writes for the target, and keeps the tracked keys current.

use std::time::{Duration, Instant};

use sepal_filter::internal::{Family, now_ms};

use super::creation::CreationOptions;
use super::error::FollowError;
use super::event::{Event, ExpiryChange, FilterChange};
use super::expiry::{build_expired_deletion, build_final_expiry, build_postponed_expiry};
use super::filter_writes::{build_filter_write, build_initial_writes};
use super::key::SourceKey;
use super::tracked_keys::{FilterId, KeyState, TrackedKey, TrackedKeys};
use super::write::{Operation, Write};
use crate::cli::client::Request;
use crate::cli::output::print_message;
use crate::cli::transfer::KeySelection;
use crate::keyspace::MAX_MARKER_BYTES;
use crate::rdb::{PayloadType, inspect_payload};

/// A filter that is being loaded with `LOADCHUNK` is read from the source once its chunks have stopped for this long.
pub(super) const LOAD_IDLE_TIME: Duration = Duration::from_secs(1);
/// The source replicates an expiry as a deletion, so a deletion this close to the expiry time counts as the expiry.
const MAX_CLOCK_SKEW_MS: u64 = 5000;

pub(super) struct Translator<'a> {
    pub keys: TrackedKeys,
    /// The writes that have not been sent yet.
    writes: Vec<Write>,
    /// Whether `writes` deletes a key.
    pub has_deletion: bool,
    /// When the source last made a change that the target must not miss. Deletions and expiry do not count.
    pub last_write_time: Option<Instant>,
    /// An offset of the stream at or before the current event.
    pub batch_offset: u64,
    /// Once the source has evicted a key, a deletion in its stream may be an eviction.
    pub has_source_evicted: bool,
    pub db: u32,
    selection: &'a KeySelection<'a>,
    target_database_count: u32,
    transaction: Option<u64>,
    transaction_count: u64,
}

impl<'a> Translator<'a> {
    pub fn new(selection: &'a KeySelection<'a>, target_database_count: u32) -> Self {
        Self {
            keys: TrackedKeys::default(),
            writes: Vec::new(),
            has_deletion: false,
            last_write_time: None,
            batch_offset: 0,
            has_source_evicted: false,
            selection,
            target_database_count,
            db: 0,
            transaction: None,
            transaction_count: 0,
        }
    }

    pub fn is_in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    /// Removes and returns the writes before any unfinished transaction.
    pub fn take_complete_writes(&mut self) -> Vec<Write> {
        let is_complete = |write: &Write| self.transaction.is_none() || write.transaction != self.transaction;
        let complete_count = self.writes.partition_point(is_complete);
        self.writes.drain(..complete_count).collect()
    }

    pub fn translate_event(&mut self, event: Event) -> Result<(), FollowError> {
        let db = self.db;
        let to_key = |bytes| SourceKey::new(db, bytes);
        match event {
            Event::BeginTransaction => {
                self.transaction_count += 1;
                self.transaction = Some(self.transaction_count);
            }
            Event::EndTransaction => self.transaction = None,
            Event::SelectDatabase(db) => self.db = db,
            Event::Filter { key, family, change } if self.selection.matches(key) => {
                self.change_filter(to_key(key), family, &change)?;
            }
            Event::SetString { key, value, expiry } => self.set_string(key, value, expiry)?,
            Event::SetStrings { pairs, pair_count, expiry } => {
                for index in 0..pair_count {
                    self.set_string(pairs.at(2 * index), Some(pairs.at(2 * index + 1)), expiry)?;
                }
            }
            Event::Increment { key, command } if self.keys.get_state(db, key) == Some(KeyState::Marker) => {
                self.record_write_time();
                let request = Request::default().args(command.iter_from(0));
                self.queue_write(Write::new(to_key(key), request, Operation::IncrementMarker));
            }
            Event::Increment { key, .. } => self.set_string(key, None, ExpiryChange::Keep)?,
            Event::Overwrite { key } => self.delete_key(db, key),
            Event::Replace { db: new_db, key } => {
                self.mark_unknown(SourceKey::new(new_db.unwrap_or(db), key), Duration::ZERO);
            }
            Event::Restore { key, expiry_ms, payload } => {
                self.restore_key(&to_key(key), expiry_ms, payload)?;
            }
            Event::Delete { keys } => {
                let may_be_eviction = self.has_source_evicted && keys.len() == 1;
                for key in keys.iter_from(0) {
                    self.delete_or_expire_key(key, may_be_eviction);
                }
            }
            Event::SetExpiry { key, expiry_ms } => self.set_expiry(key, expiry_ms),
            Event::Rename { key, new_key, can_overwrite } => {
                let request =
                    Request::new(if can_overwrite { "RENAME" } else { "RENAMENX" }).args([key, new_key]);
                self.relocate_key(to_key(key), to_key(new_key), request)?;
            }
            Event::Move { key, new_db } => {
                let request = Request::new("MOVE").arg(key).integer_arg(new_db);
                self.relocate_key(to_key(key), SourceKey::new(new_db, key), request)?;
            }
            Event::SwapDatabases(first_db, second_db) => self.swap_databases(first_db, second_db)?,
            Event::Flush { is_for_all_databases } => self.flush_databases(is_for_all_databases),
            Event::Filter { .. } | Event::Irrelevant => {}
        }
        Ok(())
    }

    /// Starts to track a key that the target has or is about to get.
    pub fn track_key(
        &mut self,
        key: SourceKey,
        state: KeyState,
        expiry_ms: Option<u64>,
    ) -> Result<(), FollowError> {
        self.check_database(key.db)?;
        self.keys.insert(key, TrackedKey { state, expiry_ms });
        Ok(())
    }

    pub fn create_filter_state(&mut self, family: Family) -> KeyState {
        KeyState::Filter { family, id: self.keys.allocate_filter_id() }
    }

    /// Gives `key` the value of a `DUMP` payload, or stops tracking it if that value is not copied.
    pub fn restore_key(
        &mut self,
        key: &SourceKey,
        expiry_ms: Option<u64>,
        payload: &[u8],
    ) -> Result<(), FollowError> {
        let state = match inspect_payload(payload) {
            PayloadType::Filter { family, .. } if self.selection.matches(&key.bytes) => {
                self.create_filter_state(family)
            }
            PayloadType::String { byte_count }
                if byte_count <= MAX_MARKER_BYTES as u64 && self.selection.includes_string(&key.bytes) =>
            {
                KeyState::Marker
            }
            _ => {
                self.delete_key(key.db, &key.bytes);
                return Ok(());
            }
        };
        // A filter that only the target has is not overwritten.
        let can_overwrite = state == KeyState::Marker
            || self.keys.get(key.db, &key.bytes).is_some_and(TrackedKey::is_on_target);
        let request = Request::new("RESTORE").arg(&key.bytes).arg("0").arg(payload);
        self.track_key(key.clone(), state, expiry_ms)?;
        self.record_write_time();
        self.queue_write(Write::new(
            key.clone(),
            request.args(can_overwrite.then_some("REPLACE")),
            Operation::Idempotent,
        ));
        self.queue_writes(build_initial_writes(key, TrackedKey { state, expiry_ms }));
        Ok(())
    }

    /// Schedules `key` to be read from the source after `delay`. Until then, the target keeps any copy that it has.
    pub fn mark_unknown(&mut self, key: SourceKey, delay: Duration) {
        if self.selection.matches(&key.bytes) {
            let tracked = self.keys.get(key.db, &key.bytes);
            let state = KeyState::Unknown {
                fetch_time: Instant::now() + delay,
                has_stale_copy: tracked.is_some_and(TrackedKey::is_on_target),
                since_offset: tracked
                    .and_then(|tracked| tracked.state.get_unknown_offset())
                    .unwrap_or(self.batch_offset),
            };
            self.keys.insert(key, TrackedKey { state, expiry_ms: None });
        }
    }

    fn change_filter(
        &mut self,
        key: SourceKey,
        family: Family,
        change: &FilterChange,
    ) -> Result<(), FollowError> {
        self.record_write_time();
        let filter_id = match (self.keys.get_state(key.db, &key.bytes), change) {
            (_, FilterChange::LoadChunk) => None,
            (Some(KeyState::Unknown { .. }), _) => return Ok(()),
            (Some(KeyState::Filter { id, .. }), _) => Some(id),
            (_, FilterChange::Reserve(options) | FilterChange::Add { options, .. }) => {
                Some(self.create_filter(&key, family, options)?)
            }
            (_, FilterChange::DeleteItem(_) | FilterChange::Compact) => None,
        };
        let Some(filter_id) = filter_id else {
            self.mark_unknown(key, LOAD_IDLE_TIME);
            return Ok(());
        };
        self.queue_writes(build_filter_write(key, family, filter_id, change));
        Ok(())
    }

    fn create_filter(
        &mut self,
        key: &SourceKey,
        family: Family,
        options: &CreationOptions,
    ) -> Result<FilterId, FollowError> {
        let filter_id = self.keys.allocate_filter_id();
        self.track_key(key.clone(), KeyState::Filter { family, id: filter_id }, None)?;
        let operation = match family {
            Family::Bloom => Operation::CreateBloomFilter,
            Family::Cuckoo => {
                Operation::CreateCuckooFilter { filter_id, min_bucket_count: options.get_min_bucket_count() }
            }
        };
        self.queue_write(Write::new(
            key.clone(),
            options.build_reserve_request(family, &key.bytes),
            operation,
        ));
        Ok(filter_id)
    }

    fn set_string(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        expiry: ExpiryChange,
    ) -> Result<(), FollowError> {
        if !self.selection.includes_string(key) || value.is_some_and(|value| value.len() > MAX_MARKER_BYTES) {
            self.delete_key(self.db, key);
            return Ok(());
        }
        let key = SourceKey::new(self.db, key);
        match (value, expiry, self.keys.get_state(key.db, &key.bytes)) {
            (Some(value), ExpiryChange::Set(expiry_ms), _) => {
                self.track_key(key.clone(), KeyState::Marker, None)?;
                self.queue_write(Write::new(
                    key.clone(),
                    Request::new("SET").args([&key.bytes, value]),
                    Operation::SetMarker,
                ));
                if expiry_ms.is_some() {
                    self.set_expiry(&key.bytes, expiry_ms);
                }
            }
            (Some(value), ExpiryChange::Keep, Some(KeyState::Marker)) => {
                let request = Request::new("SET").args([&key.bytes, value, b"KEEPTTL"]);
                self.queue_write(Write::new(key, request, Operation::SetMarker));
            }
            _ => self.mark_unknown(key, Duration::ZERO),
        }
        self.record_write_time();
        Ok(())
    }

    fn delete_key(&mut self, db: u32, key: &[u8]) {
        if self.keys.remove(db, key).is_some_and(TrackedKey::is_on_target) {
            self.has_deletion = true;
            self.queue_write(Write::for_key("DEL", SourceKey::new(db, key), Operation::Idempotent));
        }
    }

    /// A filter that may have been evicted stays on the target, where applications that have moved still use it. Its
    /// idleness on the source makes it the first to be evicted.
    fn delete_or_expire_key(&mut self, key: &[u8], may_be_eviction: bool) {
        let Some(TrackedKey { state, expiry_ms }) = self.keys.get(self.db, key) else { return };
        let key = SourceKey::new(self.db, key);
        match (state, expiry_ms) {
            (_, Some(expiry_ms)) if expiry_ms <= now_ms() + MAX_CLOCK_SKEW_MS => {
                self.queue_write(build_expired_deletion(key.clone(), expiry_ms));
            }
            (KeyState::Filter { .. }, _) if may_be_eviction => {
                print_message(format_args!(
                    "Warning: the source deleted or evicted {key}. The target keeps it."
                ));
                self.queue_writes(expiry_ms.map(|expiry_ms| build_final_expiry(key.clone(), expiry_ms)));
            }
            _ => return self.delete_key(key.db, &key.bytes),
        }
        self.keys.remove(key.db, &key.bytes);
        self.has_deletion = true;
    }

    fn set_expiry(&mut self, key: &[u8], expiry_ms: Option<u64>) {
        let Some(tracked) = self.keys.get(self.db, key) else { return };
        // The key's expiry time is read from the source together with its value.
        if matches!(tracked.state, KeyState::Unknown { .. }) {
            return;
        }
        let key = SourceKey::new(self.db, key);
        self.keys.insert(key.clone(), TrackedKey { expiry_ms, ..tracked });
        self.queue_write(match expiry_ms {
            Some(expiry_ms) => build_postponed_expiry(key, tracked.expiry_ms, expiry_ms),
            None => Write::for_key("PERSIST", key, Operation::Idempotent),
        });
    }

    fn relocate_key(
        &mut self,
        key: SourceKey,
        new_key: SourceKey,
        request: Request,
    ) -> Result<(), FollowError> {
        match self.keys.get(key.db, &key.bytes) {
            Some(TrackedKey { state: state @ (KeyState::Filter { .. } | KeyState::Marker), expiry_ms })
                if self.selection.matches(&new_key.bytes) =>
            {
                self.keys.remove(key.db, &key.bytes);
                self.track_key(new_key, state, expiry_ms)?;
                self.record_write_time();
                self.queue_write(Write::new(key, request, Operation::Relocate));
            }
            // The key would be tracked if its type were one that is copied.
            None if self.selection.matches(&key.bytes) => self.delete_key(new_key.db, &new_key.bytes),
            _ => {
                self.delete_key(key.db, &key.bytes);
                self.mark_unknown(new_key, Duration::ZERO);
            }
        }
        Ok(())
    }

    /// Deletes only the tracked keys, because the target may have others in the same database.
    fn flush_databases(&mut self, is_for_all_databases: bool) {
        let flushed_keys = self.keys.iter().filter(|&(db, ..)| is_for_all_databases || db == self.db);
        for key in flushed_keys.map(|(db, key, _)| SourceKey::new(db, key)).collect::<Vec<_>>() {
            self.delete_key(key.db, &key.bytes);
        }
    }

    fn swap_databases(&mut self, first_db: u32, second_db: u32) -> Result<(), FollowError> {
        if first_db != second_db && (self.keys.has_keys_in(first_db) || self.keys.has_keys_in(second_db)) {
            self.check_database(first_db.max(second_db))?;
            let key_counts = [first_db, second_db].map(|db| (db, self.keys.count_keys_on_target(db)));
            self.keys.swap_databases(first_db, second_db);
            self.record_write_time();
            let request = Request::new("SWAPDB").integer_arg(first_db).integer_arg(second_db);
            self.queue_write(Write::new(
                SourceKey::new(first_db, b""),
                request,
                Operation::SwapDatabases { key_counts },
            ));
        }
        Ok(())
    }

    fn check_database(&self, db: u32) -> Result<(), FollowError> {
        if db < self.target_database_count { Ok(()) } else { Err(FollowError::DatabaseOutOfRange { db }) }
    }

    fn record_write_time(&mut self) {
        self.last_write_time = Some(Instant::now());
    }

    fn queue_writes(&mut self, writes: impl IntoIterator<Item = Write>) {
        for write in writes {
            self.queue_write(write);
        }
    }

    fn queue_write(&mut self, write: Write) {
        self.writes.push(Write { transaction: self.transaction, ..write });
    }
}
