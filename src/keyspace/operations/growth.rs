//! Adds layers to a filter and drops them, within the memory budget.
//!
//! While memory is low, a window keeps its expired layers until it needs a new one, and exchanges them then. Other
//! filters therefore cannot take the memory that its next generation depends on.

use sepal_filter::internal::{GrowthReason, Hash, LayerHeader};

use crate::filter::Filter;
use crate::keyspace::error::KeyspaceError;
use crate::keyspace::memory::budget::MemoryBudget;
use crate::keyspace::transaction::Transaction;
use crate::keyspace::transaction::deferred::{Attempt, finish_or_defer};
use crate::record::{Change, KeyRef, truncate_for_display};

/// Smaller layers are added too often for a log line each.
const MIN_WARNED_LAYER_BYTES: u64 = 512 << 10;

/// A filter's sizes before a layer is added.
#[derive(Clone, Copy)]
struct GrowthPlan {
    old_bytes: u64,
    /// The part of `old_bytes` in expired layers, which the new layer may replace.
    expired_bytes: u64,
    /// Whether other filters could take the memory of those layers if the command were deferred.
    needs_immediate_allocation: bool,
}

impl GrowthPlan {
    /// The index of an expired layer that must be dropped for the filter to stay within its old size with
    /// `added_bytes` more.
    fn find_surplus_layer(self, filter: &Filter, added_bytes: u64, now_ms: u64) -> Option<usize> {
        filter.find_expired_layer(now_ms).filter(|_| filter.memory() + added_bytes > self.old_bytes)
    }
}

/// The index of an expired layer that need not be kept for an exchange.
#[inline]
pub(super) fn find_droppable_layer(filter: &Filter, budget: &MemoryBudget, now_ms: u64) -> Option<usize> {
    filter.find_expired_layer(now_ms).filter(|_| !budget.is_low_for_growth(filter))
}

impl Transaction<'_> {
    /// Sizes the next layer for an add at `now_ms`. While memory is low, a window's generation does not shrink with its
    /// traffic, because other filters would take the difference.
    pub(super) fn plan_next_layer(
        &mut self,
        key: KeyRef,
        reason: GrowthReason,
        now_ms: u64,
    ) -> Result<LayerHeader, KeyspaceError> {
        let budget = &self.keyspace().memory;
        let filter = self.get_filter_for_update(key)?;
        let planned_layer = filter.plan_next_layer(reason, now_ms)?;
        if filter.count_expired_layers(now_ms) > 0
            && budget.is_low_for_growth(filter)
            && let Ok(reused_layer) = filter.plan_next_layer(GrowthReason::MinimumCapacity, now_ms)
            && reused_layer.shape.byte_count() > planned_layer.shape.byte_count()
        {
            return Ok(reused_layer);
        }
        Ok(planned_layer)
    }

    /// Appends a layer for an add at `now_ms`, in exchange for expired layers if there are any.
    pub(super) fn add_layer(
        &mut self,
        key: KeyRef,
        layer_header: LayerHeader,
        now_ms: u64,
    ) -> Result<(), KeyspaceError> {
        let plan = self.begin_growth(key, layer_header.shape.byte_count(), now_ms)?;
        self.finish_growth(key, layer_header, plan, now_ms)
    }

    /// [`add_layer`](Self::add_layer) for a command that has added no item yet, and so can be deferred.
    pub(super) fn add_layer_or_defer(
        &mut self,
        key: KeyRef,
        layer_header: LayerHeader,
        now_ms: u64,
    ) -> Result<Attempt, KeyspaceError> {
        let plan = self.begin_growth(key, layer_header.shape.byte_count(), now_ms)?;
        if !plan.needs_immediate_allocation {
            finish_or_defer!(self.defer_if_large(key, vec![layer_header.shape]));
        }
        self.finish_growth(key, layer_header, plan, now_ms).map(Attempt::Done)
    }

    /// Enlarges the block of a quotient layer that `hash` needs.
    pub(super) fn grow_block(&mut self, key: KeyRef, hash: Hash) -> Result<(), KeyspaceError> {
        self.applier().update_cells(
            key,
            |filter| filter.estimate_block_growth(hash),
            |filter| filter.grow_block(hash),
        )
    }

    pub(super) fn drop_expired_layers(&mut self, key: KeyRef, now_ms: u64) -> Result<(), KeyspaceError> {
        let budget = &self.keyspace().memory;
        self.drop_layers(key, |filter| find_droppable_layer(filter, budget, now_ms))
    }

    /// Drops layers for as long as `find_layer` returns the index of one.
    pub(super) fn drop_layers(
        &mut self,
        key: KeyRef,
        find_layer: impl Fn(&Filter) -> Option<usize>,
    ) -> Result<(), KeyspaceError> {
        while let Some(layer_index) = find_layer(self.get_filter_for_update(key)?) {
            self.apply(&Change::DropLayer { key, layer_index: layer_index as u16 })?;
        }
        Ok(())
    }

    pub(super) fn get_filter_for_update(&mut self, key: KeyRef) -> Result<&Filter, KeyspaceError> {
        self.get_for_update(key).ok_or(KeyspaceError::NotFound)?.get_any_filter()
    }

    /// Drops the expired layers that a new layer of `layer_bytes` replaces.
    fn begin_growth(
        &mut self,
        key: KeyRef,
        layer_bytes: u64,
        now_ms: u64,
    ) -> Result<GrowthPlan, KeyspaceError> {
        let budget = &self.keyspace().memory;
        let filter = self.get_filter_for_update(key)?;
        let expired_layers = filter.layers().iter().take(filter.count_expired_layers(now_ms));
        let expired_bytes: u64 = expired_layers.map(|layer| layer.shape().byte_count()).sum();
        if expired_bytes > 0 && layer_bytes > expired_bytes {
            budget.check_available(layer_bytes - expired_bytes)?;
        }
        let needs_immediate_allocation = expired_bytes > 0 && budget.is_low_for_growth(filter);
        let plan = GrowthPlan { old_bytes: filter.memory(), expired_bytes, needs_immediate_allocation };
        self.drop_layers(key, |filter| plan.find_surplus_layer(filter, layer_bytes, now_ms))?;
        Ok(plan)
    }

    fn finish_growth(
        &mut self,
        key: KeyRef,
        layer_header: LayerHeader,
        plan: GrowthPlan,
        now_ms: u64,
    ) -> Result<(), KeyspaceError> {
        self.applier().add_layer(key, &layer_header, plan.expired_bytes)?;
        self.buffers.changes.push(&Change::AddLayer { key, layer_header });
        // A filter's only layer cannot be dropped until it has a successor.
        self.drop_layers(key, |filter| plan.find_surplus_layer(filter, 0, now_ms))?;

        let budget = &self.keyspace().memory;
        let filter = self.get_filter_for_update(key)?;
        if layer_header.shape.byte_count() >= MIN_WARNED_LAYER_BYTES
            && !budget.can_grow(filter, sepal_filter::internal::now_ms)
        {
            tracing::warn!(
                key = ?truncate_for_display(key.bytes),
                capacity = filter.capacity(),
                "a filter's next layer would be rejected, so the filter will reject new items once it is full"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::batch::ItemBatch;
    use super::super::items::REPLACEMENT_ADD_OPTIONS;
    use super::*;
    use crate::filter::{Kind, Options};
    use crate::keyspace::store::Keyspace;
    use crate::keyspace::transaction::TransactionBuffers;

    const KEY: KeyRef = KeyRef { db: 0, bytes: b"w" };

    /// Adds `item_count` new items at `second`, and asserts that none is rejected.
    fn add_items_at(transaction: &mut Transaction, second: u32, item_count: u32) {
        let items: Vec<_> = (0..item_count).map(|index| format!("{second}:{index}")).collect();
        let items = items.iter().map(String::as_bytes);
        let mut batch = ItemBatch::default();
        batch.hash_items(items.clone());
        transaction.set_now(u64::from(second) * 1000);
        transaction.add_items(KEY, items, &mut batch, REPLACEMENT_ADD_OPTIONS).unwrap().expect_done();
        assert!(batch.first_error().is_none(), "second {second}: {:?}", batch.first_error());
    }

    #[test]
    fn at_the_memory_limit_a_window_keeps_its_memory_through_a_period_of_low_traffic() {
        // With the larger capacity, `grow_before_batch` adds the layers.
        for (capacity, pause_seconds) in [(4000, 0), (4000, 6), (4_000_000, 0), (4_000_000, 6)] {
            let keyspace = Keyspace::new(u64::MAX);
            let mut buffers = TransactionBuffers::default();
            let mut transaction = Transaction::new(&keyspace, &mut buffers);
            let options = Options::new(capacity, 1e-9).kind(Kind::Window { seconds: 4 });
            transaction.set_now(1000);
            transaction.create_filter(KEY, &options, None).unwrap().expect_done();
            for second in 1..=5 {
                add_items_at(&mut transaction, second, 900);
            }
            let item_counts = [[1; 8], [900; 8]].concat();
            for (second, item_count) in (6 + pause_seconds..).zip(item_counts) {
                // This has the effect of other filters that take all free memory.
                keyspace.memory.set_limit(keyspace.memory.used_bytes());
                add_items_at(&mut transaction, second, item_count);
            }
            transaction.commit_to_journal();
        }
    }
}
