//! Performs a [`Change`] on the stripes. Commands, recovery and replicas all go through this code.
//!
//! It ignores expiry and records nothing in the journal; its callers do both. If a method fails, nothing has changed.

use std::mem;
use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;

use sepal_filter::internal::{FilterHeader, LARGE_LAYER_BYTES, Layer};

use super::allocation::AllocationPolicy;
use super::combine_job::{CombineOutput, CombineTask, compute_output};
use super::locks::{LockMode, LockSet};
use crate::filter::{self, Filter, Operation};
use crate::keyspace::error::{KeyspaceError, MAX_MARKER_BYTES, check_key_length};
use crate::keyspace::store::Keyspace;
use crate::keyspace::stripe::entry::Entry;
use crate::keyspace::stripe::table::Table;
use crate::keyspace::stripe::{STRIPE_COUNT, Stripe};
use crate::record::{Change, DatabaseSwap, FilterState, KeyRef, LossEvent};

pub(in crate::keyspace) struct ChangeApplier<'l, 'a, P> {
    pub(super) keyspace: &'a Keyspace,
    pub(super) locks: &'l mut LockSet<'a>,
    pub(super) policy: P,
}

impl<'l, 'a, P: AllocationPolicy> ChangeApplier<'l, 'a, P> {
    #[inline]
    pub fn new(locks: &'l mut LockSet<'a>, policy: P) -> Self {
        Self { keyspace: locks.keyspace, locks, policy }
    }

    pub fn apply(&mut self, change: &Change) -> Result<(), KeyspaceError> {
        match *change {
            Change::Create { key, expires_at, state, ref header } => {
                self.create(key, header, expires_at, state)?;
            }
            Change::SetMarker { key, expires_at, value } => self.set_marker(key, value, expires_at)?,
            Change::AddLayer { key, ref layer_header } => self.add_layer(key, layer_header, 0)?,
            Change::DropLayer { key, layer_index } => self.drop_layer(key, layer_index.into())?,
            Change::SetOptions { key, ref options } => self.modify_filter(key)?.set_options(options)?,
            Change::Edit { key, edits } => {
                self.update_cells(key, |_| Ok(edits.len() as u64), |filter| filter.apply_edits(edits))?;
            }
            Change::WriteCells { key, layer_index, offset, bytes } => {
                self.write_cells(key, layer_index.into(), offset, bytes)?;
            }
            Change::SetState { key, state } => {
                let entry = self.modify_entry(key)?;
                entry.get_any_filter()?;
                let old_state = mem::replace(&mut entry.state, state);
                self.keyspace.possible_loss.record_transition(old_state, state);
                self.schedule_window(key);
            }
            Change::SetExpiry { key, expires_at } => self.set_expiry(key, expires_at)?,
            Change::Delete { key } => {
                let entry = self.remove_entry(key)?;
                self.keyspace.memory.release_and_drop(entry.memory_bytes(), entry);
            }
            Change::Rename { from, to } => self.rename(from, to)?,
            Change::Copy { from, to } => {
                check_key_length(to)?;
                self.locks.lock_keys([from.bytes, to.bytes].into_iter(), LockMode::Write);
                let output = self.compute_output(CombineTask::Copy, &[from])?;
                self.store_copy(from, to, output.layers)?;
            }
            Change::Combine { operation, to, ref sources, ref header } => {
                self.combine(operation, to, sources, header)?;
            }
            Change::Flush { db: None | Some(0) } if self.keyspace.slots.has_hidden_keys() => {
                self.flush_visible_keys();
            }
            Change::Flush { db } => self.flush(db),
            Change::SwapDatabases(swap) => self.swap_databases(swap),
            Change::SetDefaultSeed(seed) => self.keyspace.default_seed.store(seed, Relaxed),
            Change::SetMirrorLease { lease_ms } => self.keyspace.mirrors.set_recorded_lease_ms(lease_ms),
            Change::MarkPossibleLoss(event) => self.mark_all_filters(event),
            Change::SetLossEvent(event) => self.keyspace.possible_loss.set_latest_event(Some(event)),
            Change::SetSlotOwnership(ref ownership) => self.set_slot_ownership(ownership.as_deref()),
            Change::SetReplicationState(state) => {
                self.abort_all_rebuilds();
                *self.keyspace.replication_state.lock() = (state.shard_id.cluster != 0).then_some(state);
            }
        }
        if matches!(change, Change::Flush { .. } | Change::SwapDatabases(_) | Change::MarkPossibleLoss(_)) {
            self.locks.select_feeds_affected_by(change);
        }
        Ok(())
    }

    pub fn create(
        &mut self,
        key: KeyRef,
        header: &FilterHeader,
        expires_at: Option<NonZeroU64>,
        state: FilterState,
    ) -> Result<(), KeyspaceError> {
        check_key_length(key)?;
        let budget = &self.keyspace.memory;
        let cell_bytes = header.byte_count();
        let mut reserved_bytes = cell_bytes + Entry::compute_base_bytes(key.bytes);
        // Nearly all filters are small and fit. They take one reservation, and need no intermediate list of layers.
        let filter = if cell_bytes < LARGE_LAYER_BYTES && budget.reserve(reserved_bytes).is_ok() {
            Filter::allocate(header).inspect_err(|_| budget.release(reserved_bytes))?
        } else {
            reserved_bytes = cell_bytes;
            let replaced_bytes =
                self.locks.read_entry(key, |old_entry| old_entry.map_or(0, Entry::memory_bytes));
            Filter::from_layers(
                header,
                self.policy.allocate_layers(budget, &header.collect_shapes(), replaced_bytes)?,
            )
        };
        let entry = Entry::new(key.bytes, filter, expires_at, state);
        if state.unloaded_bytes() > 0 {
            self.insert_filled_entry(key, entry, reserved_bytes);
        } else {
            self.insert_entry(key, entry, reserved_bytes);
        }
        Ok(())
    }

    /// The sources' stripes must be locked.
    pub fn compute_output(
        &mut self,
        task: CombineTask,
        sources: &[KeyRef],
    ) -> Result<CombineOutput, KeyspaceError> {
        compute_output(self.locks, &mut self.policy, task, sources)
    }

    /// `layers` hold the cells of `from`. The copy is not sealed, since it will not receive the original's adds.
    pub fn store_copy(&mut self, from: KeyRef, to: KeyRef, layers: Vec<Layer>) -> Result<(), KeyspaceError> {
        let (stripe, key_hash) = self.locks.write_stripe_of(from);
        let source = stripe.get(from, key_hash).ok_or(KeyspaceError::NotFound)?;
        let header = source.get_any_filter()?.to_header();
        let filter = Filter::from_layers(&header, layers);
        let entry = Entry::new(to.bytes, filter, source.expires_at(), source.state.without_seal());
        self.insert_filled_entry(to, entry, header.byte_count());
        Ok(())
    }

    /// Replaces any value at `key` with `filter`, whose cells are reserved in the memory budget.
    pub fn store_filter(&mut self, key: KeyRef, filter: Filter) {
        let cell_bytes = filter.to_header().byte_count();
        self.insert_filled_entry(key, Entry::new(key.bytes, filter, None, FilterState::COMPLETE), cell_bytes);
    }

    /// The result has the possible-loss mark if any source has it.
    pub fn store_combination(
        &mut self,
        to: KeyRef,
        sources: &[KeyRef],
        header: &FilterHeader,
        layers: Vec<Layer>,
    ) {
        let is_marked = |entry: Option<&Entry>| entry.is_some_and(|entry| entry.state.has_possible_loss());
        let inherits_mark = sources.iter().any(|&source| self.locks.read_entry(source, is_marked));
        let state =
            if inherits_mark { FilterState::COMPLETE.with_possible_loss() } else { FilterState::COMPLETE };
        let entry = Entry::new(to.bytes, Filter::from_layers(header, layers), None, state);
        self.keyspace.journal.add_replay_cell_bytes(header.byte_count() * sources.len() as u64);
        self.insert_filled_entry(to, entry, header.byte_count());
    }

    /// Ends the key's rebuild, if it has one. The expiry sweep then deletes the replacement.
    pub fn abort_rebuild(&mut self, key: KeyRef) {
        if self.locks.write_stripe_of(key).0.rebuilds.remove(key) {
            self.keyspace.expiry.request_sweep_now();
        }
    }

    /// A value that is no larger than the one it replaces is accepted even above `maxmemory`, so that an application
    /// can always turn a flag off.
    fn set_marker(
        &mut self,
        key: KeyRef,
        value: &[u8],
        expires_at: Option<NonZeroU64>,
    ) -> Result<(), KeyspaceError> {
        check_key_length(key)?;
        if value.len() > MAX_MARKER_BYTES {
            return Err(KeyspaceError::MarkerTooLong { value_bytes: value.len() });
        }
        let (stripe, key_hash) = self.locks.write_stripe_of(key);
        let has_rebuild = stripe.rebuilds.contains(key);
        let mut replaced_bytes = 0;
        if let Some(old_entry) = stripe.table_mut(key.db).get_mut(key.bytes, key_hash) {
            if !has_rebuild && old_entry.try_overwrite_marker(value) {
                if old_entry.expires_at() != expires_at {
                    return self.set_expiry(key, expires_at);
                }
                self.keyspace.notify_key_changed(stripe, key);
                return Ok(());
            }
            replaced_bytes = old_entry.memory_bytes();
        }
        let entry = Entry::new_marker(key.bytes, value, expires_at);
        let required_bytes = entry.memory_bytes().saturating_sub(replaced_bytes);
        if required_bytes > 0 && self.policy.reserve(&self.keyspace.memory, required_bytes).is_err() {
            return Err(KeyspaceError::MarkerMemoryLimit { required_bytes });
        }
        self.insert_filled_entry(key, entry, required_bytes);
        Ok(())
    }

    /// Must follow each change that can give a window filter an earlier deadline.
    pub(super) fn schedule_window(&mut self, key: KeyRef) {
        let (stripe, key_hash) = self.locks.write_stripe_of(key);
        if let Some(deadline) = stripe.get(key, key_hash).and_then(Entry::find_window_deadline) {
            stripe.table_mut(key.db).set_window_deadline(key.bytes, key_hash, Some(deadline));
            self.keyspace.expiry.schedule_sweep(deadline);
        }
    }

    fn set_expiry(&mut self, key: KeyRef, expires_at: Option<NonZeroU64>) -> Result<(), KeyspaceError> {
        let (stripe, key_hash) = self.modify_stripe(key);
        stripe.get(key, key_hash).ok_or(KeyspaceError::NotFound)?;
        stripe.update_hidden_counts(key, key_hash, Some(expires_at.is_some()));
        stripe.table_mut(key.db).set_expiry(key.bytes, key_hash, expires_at);
        if let Some(deadline) = expires_at {
            self.keyspace.expiry.schedule_sweep(deadline.get());
        }
        Ok(())
    }

    fn rename(&mut self, from: KeyRef, to: KeyRef) -> Result<(), KeyspaceError> {
        self.locks.lock_keys([from.bytes, to.bytes].into_iter(), LockMode::Write);
        check_key_length(to)?;
        let added_key_bytes = to.bytes.len().saturating_sub(from.bytes.len());
        self.policy.check_available(&self.keyspace.memory, added_key_bytes as u64)?;
        let entry = self.remove_entry(from)?;
        self.keyspace.memory.release(entry.memory_bytes());
        self.insert_filled_entry(to, entry.with_key(to.bytes), 0);
        Ok(())
    }

    fn combine(
        &mut self,
        operation: Operation,
        to: KeyRef,
        sources: &[KeyRef],
        header: &FilterHeader,
    ) -> Result<(), KeyspaceError> {
        self.locks.lock_keys(sources.iter().chain([&to]).map(|key| key.bytes), LockMode::Write);
        let CombineOutput { layers, combiner } =
            self.compute_output(CombineTask::Combine(operation), sources)?;
        if combiner.is_none_or(|combiner| header.collect_shapes() != [combiner.shape()]) {
            self.keyspace.memory.release_layers(layers);
            return Err(
                filter::Error::Malformed("the header of a set operation does not match its sources").into()
            );
        }
        self.store_combination(to, sources, header, layers);
        Ok(())
    }

    fn flush(&mut self, db: Option<u8>) {
        self.locks.acquire_multi_key_lock();
        let keyspace = self.keyspace;
        let mut flushed_tables = Vec::new();
        for stripe_index in 0..STRIPE_COUNT {
            let stripe = self.locks.write_stripe(stripe_index);
            stripe.watchers.notify_where(|key| {
                db.is_none_or(|db| db == key.db) && stripe.get(key, keyspace.hash_key(key.bytes)).is_some()
            });
            stripe.rebuilds.clear(db);
            match db {
                Some(db) => flushed_tables.extend(stripe.tables.get_mut(usize::from(db)).map(mem::take)),
                None => flushed_tables.append(&mut stripe.tables),
            }
        }
        keyspace.pins.invalidate_all();
        keyspace.tracking.invalidate_all();
        keyspace.expiry.request_sweep_now();
        if keyspace.possible_loss.marked_filter_count() > 0 {
            for entry in flushed_tables.iter_mut().flat_map(Table::entries_mut) {
                keyspace.possible_loss.record_transition(entry.state, FilterState::COMPLETE);
            }
        }
        keyspace
            .memory
            .release_and_drop(flushed_tables.iter().map(|table| table.memory_bytes).sum(), flushed_tables);
        if db.is_none() {
            keyspace.possible_loss.set_latest_event(None);
        }
    }

    /// Leaves all stripes locked, so no client sees a partial swap. A rebuild in either database ends, because its key
    /// now holds another filter, whose items the replacement has not received.
    fn swap_databases(&mut self, swap: DatabaseSwap) {
        self.locks.acquire_multi_key_lock();
        let keyspace = self.keyspace;
        for stripe_index in 0..STRIPE_COUNT {
            let stripe = self.locks.write_stripe(stripe_index);
            stripe.watchers.notify_where(|key| {
                let exists_in = |db| stripe.get(KeyRef { db, ..key }, keyspace.hash_key(key.bytes)).is_some();
                swap.contains(key.db) && (exists_in(swap.0) || exists_in(swap.1))
            });
            stripe.rebuilds.clear(Some(swap.0));
            stripe.rebuilds.clear(Some(swap.1));
            stripe.swap_tables(swap);
        }
        keyspace.pins.invalidate_all();
        keyspace.tracking.invalidate_all();
        keyspace.expiry.request_sweep_now();
    }

    /// Leaves all stripes locked.
    fn abort_all_rebuilds(&mut self) {
        self.locks.acquire_multi_key_lock();
        for stripe_index in 0..STRIPE_COUNT {
            self.locks.write_stripe(stripe_index).rebuilds.clear(None);
        }
        self.keyspace.expiry.request_sweep_now();
    }

    fn mark_all_filters(&mut self, event: LossEvent) {
        self.abort_all_rebuilds();
        let tracker = &self.keyspace.possible_loss;
        for stripe_index in 0..STRIPE_COUNT {
            let entries =
                self.locks.write_stripe(stripe_index).tables.iter_mut().flat_map(Table::entries_mut);
            for entry in entries.filter(|entry| entry.as_marker().is_none()) {
                tracker.record_transition(entry.state, entry.state.with_possible_loss());
                entry.state = entry.state.with_possible_loss();
            }
        }
        tracker.set_latest_event(Some(event));
        self.keyspace.tracking.invalidate_all();
        if let Some(state) = &mut *self.keyspace.replication_state.lock() {
            state.is_intact = false;
        }
    }

    /// Locks the key's stripe, and invalidates the watches and pins on the key. Also returns the key's hash.
    fn modify_stripe(&mut self, key: KeyRef) -> (&mut Stripe, u64) {
        let (stripe, key_hash) = self.locks.write_stripe_of(key);
        self.keyspace.notify_key_changed(stripe, key);
        (stripe, key_hash)
    }

    fn modify_entry(&mut self, key: KeyRef) -> Result<&mut Entry, KeyspaceError> {
        let (stripe, key_hash) = self.modify_stripe(key);
        stripe.table_mut(key.db).get_mut(key.bytes, key_hash).ok_or(KeyspaceError::NotFound)
    }

    pub(super) fn modify_filter(&mut self, key: KeyRef) -> Result<&mut Filter, KeyspaceError> {
        self.modify_entry(key)?.get_any_filter_mut()
    }

    /// The entry's memory stays reserved.
    fn remove_entry(&mut self, key: KeyRef) -> Result<Entry, KeyspaceError> {
        let keyspace = self.keyspace;
        let (stripe, key_hash) = self.modify_stripe(key);
        if stripe.rebuilds.remove(key) {
            keyspace.expiry.request_sweep_now();
        }
        stripe.update_hidden_counts(key, key_hash, None);
        let entry = stripe.table_mut(key.db).remove(key.bytes, key_hash).ok_or(KeyspaceError::NotFound)?;
        keyspace.possible_loss.record_transition(entry.state, FilterState::COMPLETE);
        Ok(entry)
    }

    /// Replaces any entry at `key`. `reserved_bytes` of the new entry's memory are in the budget already.
    #[inline]
    fn insert_entry(&mut self, key: KeyRef, entry: Entry, reserved_bytes: u64) {
        let keyspace = self.keyspace;
        if let unreserved_bytes @ 1.. = entry.memory_bytes() - reserved_bytes {
            keyspace.memory.force_reserve(unreserved_bytes);
        }
        keyspace.journal.add_replay_cell_bytes(reserved_bytes);
        let (stripe, key_hash) = self.modify_stripe(key);
        keyspace.possible_loss.record_transition(FilterState::COMPLETE, entry.state);
        if let Some(deadline) = entry.expires_at() {
            keyspace.expiry.schedule_sweep(deadline.get());
        }
        stripe.update_hidden_counts(key, key_hash, Some(entry.expires_at().is_some()));
        let release_old_entry = |old_entry: Entry| {
            keyspace.possible_loss.record_transition(old_entry.state, FilterState::COMPLETE);
            keyspace.memory.release_and_drop(old_entry.memory_bytes(), old_entry);
        };
        let has_window_deadline = entry.find_window_deadline().is_some();
        stripe.table_mut(key.db).insert(entry, key_hash, |key| keyspace.hash_key(key), release_old_entry);
        if has_window_deadline {
            self.schedule_window(key);
        }
    }

    /// [`insert_entry`](Self::insert_entry) for a marker key, or for a filter that already contains items. A running
    /// rebuild of the key would lose those contents, so it is aborted.
    fn insert_filled_entry(&mut self, key: KeyRef, entry: Entry, reserved_bytes: u64) {
        self.abort_rebuild(key);
        self.insert_entry(key, entry, reserved_bytes);
    }
}
