//! Looks up, adds and removes a batch of items under one lock.

#![expect(clippy::inline_always, reason = "returning results through memory shows in profiles")]

use sepal_filter::internal::{
    EditWriter, Family, GrowthReason, GrowthTarget, Hash, InsertOptions, LARGE_LAYER_BYTES, LayerHeader,
    insert_with_growth,
};

use super::batch::{AddOptions, ItemBatch};
use super::growth::find_droppable_layer;
use crate::filter::{Filter, Removal};
use crate::keyspace::clock::TransactionClock;
use crate::keyspace::error::KeyspaceError;
use crate::keyspace::stripe::entry::Entry;
use crate::keyspace::stripe::get_stripe_index;
use crate::keyspace::transaction::Transaction;
use crate::keyspace::transaction::deferred::{Attempt, finish_or_defer};
use crate::record::{FilterState, KeyRef};

impl Transaction<'_> {
    /// Sets each result to whether the item may be in the filter. A missing filter holds nothing. Returns whether the
    /// key exists.
    #[inline]
    pub fn find_items<'i>(
        &mut self,
        key: KeyRef,
        family: Family,
        items: impl Iterator<Item = &'i [u8]> + Clone,
        batch: &mut ItemBatch,
    ) -> Result<bool, KeyspaceError> {
        batch.hash_items(items.clone());
        let clock = &self.clock;
        self.locks.count_lookups(key, |entry| {
            if entry.has_expired(clock) {
                return Ok(None);
            }
            Ok(Some(batch.find_in(entry.get_loaded_filter(Some(family))?, items, clock)))
        })
    }

    /// Like [`find_items`](Self::find_items), but only in a sealed filter. Returns whether the key holds one, or `None`
    /// if the key is missing.
    #[inline]
    pub fn find_items_if_sealed<'i>(
        &mut self,
        key: KeyRef,
        items: impl Iterator<Item = &'i [u8]> + Clone,
        batch: &mut ItemBatch,
    ) -> Option<bool> {
        batch.hash_items(items.clone());
        let clock = &self.clock;
        let mut key_exists = false;
        let Ok(is_sealed) = self.locks.count_lookups::<!>(key, |entry| {
            key_exists = !entry.has_expired(clock);
            let filter =
                entry.get_any_filter().ok().filter(|_| key_exists && entry.state == FilterState::SEALED);
            Ok(filter.map(|filter| batch.find_in(filter, items, clock)))
        });
        key_exists.then_some(is_sealed)
    }

    /// Calls `on_count` with an upper bound on the number of adds of each item. An error comes before the first call.
    /// Returns whether the key exists.
    pub fn count_items<'i>(
        &mut self,
        key: KeyRef,
        family: Family,
        items: impl Iterator<Item = &'i [u8]> + Clone,
        batch: &mut ItemBatch,
        mut on_count: impl FnMut(u64),
    ) -> Result<bool, KeyspaceError> {
        batch.hash_items(items.clone());
        self.read_entry(key, |entry| {
            let filter = entry.map(|entry| entry.get_loaded_filter(Some(family))).transpose()?;
            if let Some(filter) = filter {
                batch.rehash_if_needed(filter, items);
                // A batch lookup brings the cells of all items into the cache with overlapping misses.
                filter.contains_hashes(&batch.hashes, &mut batch.results, 0);
            }
            for &hash in &batch.hashes {
                on_count(filter.map_or(Ok(0), |filter| filter.count_hash(hash))?);
            }
            Ok(filter.is_some())
        })
    }

    /// Adds `items`, which `batch` must have [hashed](ItemBatch::hash_items), to the filter and to the replacement of
    /// its rebuild. The filter grows as needed. Single items may be [rejected](ItemBatch::rejected_indexes), whereas an
    /// error means that nothing was added.
    #[inline(always)]
    pub fn add_items<'i>(
        &mut self,
        key: KeyRef,
        items: impl Iterator<Item = &'i [u8]> + Clone,
        batch: &mut ItemBatch,
        options: AddOptions,
    ) -> Result<Attempt, KeyspaceError> {
        let key_hash = self.keyspace().hash_key(key.bytes);
        // Loading the cells in place of waiting for the stripe takes the cache misses out of the locked section.
        if let Some(prefetcher) = batch.find_prefetcher(key_hash)
            && self.locks.is_empty()
            && self.keyspace().stripes[get_stripe_index(key_hash)].is_write_locked()
        {
            prefetcher.prefetch_lines(&batch.hashes);
        }
        finish_or_defer!(self.add_to_filter(key, key_hash, items.clone(), batch, options)?);
        if self.locks.write_stripe(get_stripe_index(key_hash)).rebuilds.contains(key) {
            self.forward_to_replacement(key, key_hash, items);
        }
        Ok(Attempt::Done(()))
    }

    /// Removes one add of each item, where that cannot lose another item. The replacement of a rebuild keeps the
    /// items: it may not have received them yet, and would then lose others.
    pub fn remove_items<'i>(
        &mut self,
        key: KeyRef,
        family: Family,
        items: impl Iterator<Item = &'i [u8]> + Clone,
        batch: &mut ItemBatch,
    ) -> Result<(), KeyspaceError> {
        batch.hash_items(items.clone());
        batch.removals.clear();
        batch.removals.resize(batch.hashes.len(), Removal::Absent);
        let emptied_table_count =
            self.edit_filter(key, self.keyspace().hash_key(key.bytes), |entry, edits, _| {
                batch.rehash_if_needed(entry.get_loaded_filter(Some(family))?, items);
                Ok(entry.get_any_filter_mut()?.remove_hashes(&batch.hashes, &mut batch.removals, edits)?)
            })?;
        if let Some(publisher) = &mut self.locks.feed_publisher {
            publisher.record_removal();
        }
        self.drop_empty_tables(key, emptied_table_count)
    }

    /// [`add_items`](Self::add_items) for one filter.
    #[inline(always)]
    pub(super) fn add_to_filter<'i>(
        &mut self,
        key: KeyRef,
        key_hash: u64,
        items: impl Iterator<Item = &'i [u8]>,
        batch: &mut ItemBatch,
        options: AddOptions,
    ) -> Result<Attempt, KeyspaceError> {
        let (insert_options, progress) = self.add_without_growing(key, key_hash, items, batch, options)?;
        let next_index = match progress {
            AddProgress::Finished => return Ok(Attempt::Done(())),
            AddProgress::StoppedAt(index) => index,
            AddProgress::NotStarted => {
                finish_or_defer!(self.grow_before_batch(key, batch, insert_options.now_ms)?);
                0
            }
        };
        self.add_remaining_items(key, key_hash, batch, next_index, insert_options, options);
        Ok(Attempt::Done(()))
    }

    /// The fast path, which nearly every batch finishes in.
    #[inline(always)]
    fn add_without_growing<'i>(
        &mut self,
        key: KeyRef,
        key_hash: u64,
        items: impl Iterator<Item = &'i [u8]>,
        batch: &mut ItemBatch,
        options: AddOptions,
    ) -> Result<(InsertOptions, AddProgress), KeyspaceError> {
        let keyspace = self.keyspace();
        let budget = &keyspace.memory;
        self.edit_filter(key, key_hash, |entry, edits, clock| {
            batch.rehash_if_needed(entry.get_loaded_filter(options.family)?, items);
            let filter = entry.get_any_filter_mut()?;
            keyspace.check_classic_table_limit(filter)?;
            let insert_options = InsertOptions {
                now_ms: filter.read_clock(|| clock.read_current_time()),
                if_absent: options.if_absent,
            };
            if find_droppable_layer(filter, budget, insert_options.now_ms).is_some()
                || batch.needs_large_layer(filter, insert_options.now_ms)
            {
                return Ok((insert_options, AddProgress::NotStarted));
            }
            batch.record_target(key_hash, filter, insert_options.now_ms);
            let stop = filter.insert_hashes(&batch.hashes, &mut batch.results, insert_options, edits);
            Ok((
                insert_options,
                stop.map_or(AddProgress::Finished, |stop| AddProgress::StoppedAt(stop.index)),
            ))
        })
    }

    /// Adds a large layer that the batch will need, while the command can still be deferred for it.
    fn grow_before_batch(
        &mut self,
        key: KeyRef,
        batch: &mut ItemBatch,
        now_ms: u64,
    ) -> Result<Attempt, KeyspaceError> {
        self.drop_expired_layers(key, now_ms)?;
        // If the layer is rejected, the first item that needs it gets that error.
        while let Ok(layer_header) = self.plan_next_layer(key, GrowthReason::Capacity, now_ms) {
            let filter = self.get_filter_for_update(key)?;
            let is_large = layer_header.shape.byte_count() >= LARGE_LAYER_BYTES;
            // A window's small layers are added first, because a large one can follow them within the batch.
            let leads_to_large = filter.options().estimate_regular_layer_bytes() >= LARGE_LAYER_BYTES;
            if !(is_large || leads_to_large) || !batch.needs_large_layer(filter, now_ms) {
                break;
            }
            match self.add_layer_or_defer(key, layer_header, now_ms) {
                Ok(Attempt::Done(())) if !is_large => {}
                Ok(attempt) => return Ok(attempt),
                Err(_) => break,
            }
        }
        Ok(Attempt::Done(()))
    }

    fn add_remaining_items(
        &mut self,
        key: KeyRef,
        key_hash: u64,
        batch: &mut ItemBatch,
        mut next_index: usize,
        insert_options: InsertOptions,
        options: AddOptions,
    ) {
        let keyspace = self.keyspace();
        let item_count = batch.hashes.len();
        let checks_each_item = options.checks_table_limit_per_item
            && self.get_filter_for_update(key).is_ok_and(Filter::has_classic_tables_only);
        let mut target = LockedFilter { transaction: self, key, key_hash };
        while next_index < item_count {
            let mut range = next_index..item_count;
            if checks_each_item {
                range.end = next_index + 1;
                if let Err(error) =
                    target.with_filter(|filter, _| keyspace.check_classic_table_limit(filter)).flatten()
                {
                    batch.reject_item(next_index, error);
                    next_index += 1;
                    continue;
                }
            }
            let results = &mut batch.results[range.clone()];
            match insert_with_growth(&mut target, &batch.hashes[range.clone()], results, insert_options) {
                Ok(()) => next_index = range.end,
                Err(rejected) => {
                    batch.reject_item(next_index + rejected.index, rejected.error);
                    next_index =
                        if options.continue_on_error { next_index + rejected.index + 1 } else { item_count };
                }
            }
        }
    }

    /// Adds the items of a live add to the replacement of the key's rebuild. An error fails only the rebuild.
    fn forward_to_replacement<'i>(
        &mut self,
        key: KeyRef,
        key_hash: u64,
        items: impl Iterator<Item = &'i [u8]> + Clone,
    ) {
        let replacement_key = key.to_replacement();
        let mut batch = ItemBatch::default();
        batch.hash_items(items.clone());
        // The live filter has the items already, so the command can no longer be deferred.
        let result =
            self.add_without_growing(replacement_key, key_hash, items, &mut batch, REPLACEMENT_ADD_OPTIONS);
        match result {
            Ok((_, AddProgress::Finished)) => {}
            Ok((insert_options, progress)) => {
                let next_index = if let AddProgress::StoppedAt(index) = progress { index } else { 0 };
                self.add_remaining_items(
                    replacement_key,
                    key_hash,
                    &mut batch,
                    next_index,
                    insert_options,
                    REPLACEMENT_ADD_OPTIONS,
                );
            }
            Err(error) => batch.first_error = Some(Box::new(error)),
        }
        self.fail_rebuild_on_error(key, &batch);
    }

    /// If the replacement of the key's rebuild has rejected an item of `batch`, the rebuild can no longer be committed.
    pub(super) fn fail_rebuild_on_error(&mut self, key: KeyRef, batch: &ItemBatch) {
        if let Some(error) = batch.first_error()
            && let Some(rebuild) = self.locks.write_stripe_of(key).0.rebuilds.get_mut(key)
        {
            rebuild.error.get_or_insert_with(|| error.clone());
        }
    }

    /// Lets `edit` change the filter's cells, and records its edits. A filter that has expired is deleted instead.
    #[inline(always)]
    pub(super) fn edit_filter<R>(
        &mut self,
        key: KeyRef,
        key_hash: u64,
        edit: impl FnOnce(&mut Entry, &mut EditWriter, &TransactionClock) -> Result<R, KeyspaceError>,
    ) -> Result<R, KeyspaceError> {
        let keyspace = self.keyspace();
        let stripe = self.locks.write_key(key, key_hash);
        let Some(entry) = stripe.table_mut(key.db).get_mut(key.bytes, key_hash) else {
            return Err(KeyspaceError::NotFound);
        };
        if entry.has_expired(&self.clock) {
            self.delete(key);
            return Err(KeyspaceError::NotFound);
        }
        let (result, has_changed) =
            self.buffers.changes.push_edit(key, |out| edit(entry, &mut EditWriter::new(out), &self.clock));
        if has_changed {
            keyspace.notify_key_changed(stripe, key);
        }
        result
    }
}

/// A replacement takes every item, because skipping one that only appears to be present would let its later removal
/// cause a false negative for another item.
pub(super) const REPLACEMENT_ADD_OPTIONS: AddOptions = AddOptions {
    family: None,
    if_absent: false,
    continue_on_error: false,
    checks_table_limit_per_item: false,
};

/// How far a batch got without a change to the filter's layers.
enum AddProgress {
    Finished,
    /// The item at this index needs more memory.
    StoppedAt(usize),
    /// A layer must be dropped or a large one added before the first item.
    NotStarted,
}

/// A filter whose stripe a transaction holds. It grows within the memory budget, and each step is recorded.
struct LockedFilter<'t, 'a, 'k> {
    transaction: &'t mut Transaction<'a>,
    key: KeyRef<'k>,
    key_hash: u64,
}

impl GrowthTarget for LockedFilter<'_, '_, '_> {
    type Error = KeyspaceError;

    fn with_filter<R>(
        &mut self,
        operation: impl FnOnce(&mut Filter, &mut EditWriter) -> R,
    ) -> Result<R, KeyspaceError> {
        self.transaction.edit_filter(self.key, self.key_hash, |entry, edits, _| {
            Ok(operation(entry.get_any_filter_mut()?, edits))
        })
    }

    fn drop_expired_layers(&mut self, now_ms: u64) -> Result<(), KeyspaceError> {
        self.transaction.drop_expired_layers(self.key, now_ms)
    }

    fn plan_next_layer(&mut self, reason: GrowthReason, now_ms: u64) -> Result<LayerHeader, KeyspaceError> {
        self.transaction.plan_next_layer(self.key, reason, now_ms)
    }

    fn append_layer(&mut self, header: LayerHeader, now_ms: u64) -> Result<(), KeyspaceError> {
        self.transaction.add_layer(self.key, header, now_ms)
    }

    fn grow_block(&mut self, hash: Hash) -> Result<(), KeyspaceError> {
        self.transaction.grow_block(self.key, hash)
    }

    fn is_over_budget(error: &KeyspaceError) -> bool {
        matches!(error, KeyspaceError::MemoryLimit { .. })
    }
}
