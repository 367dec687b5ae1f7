//! The changes to an existing filter's layers, which keep the memory budget equal to the filter's size.

use sepal_filter::internal::LayerHeader;

use super::allocation::AllocationPolicy;
use super::applier::ChangeApplier;
use crate::filter::{self, Filter};
use crate::keyspace::error::KeyspaceError;
use crate::record::KeyRef;

impl<P: AllocationPolicy> ChangeApplier<'_, '_, P> {
    /// See [`AllocationPolicy::allocate_layers`] for `replaced_bytes`.
    pub fn add_layer(
        &mut self,
        key: KeyRef,
        layer_header: &LayerHeader,
        replaced_bytes: u64,
    ) -> Result<(), KeyspaceError> {
        // The layer may still be rejected, so watches must not be invalidated yet.
        let (stripe, key_hash) = self.locks.write_stripe_of(key);
        let filter = stripe.get(key, key_hash).ok_or(KeyspaceError::NotFound)?.get_any_filter()?;
        filter.validate_next_layer(layer_header)?;
        let old_bytes = filter.memory();
        let layers =
            self.policy.allocate_layers(&self.keyspace.memory, &[layer_header.shape], replaced_bytes)?;

        let filter = self.modify_filter(key)?;
        for layer in layers {
            filter.push_layer(layer, layer_header);
        }
        let added_bytes = filter.memory() - old_bytes;
        self.keyspace.journal.add_replay_cell_bytes(added_bytes);
        self.keyspace.memory.force_reserve(added_bytes - layer_header.shape.byte_count());
        self.locks.write_stripe_of(key).0.table_mut(key.db).memory_bytes += added_bytes;
        self.schedule_window(key);
        Ok(())
    }

    pub(super) fn drop_layer(&mut self, key: KeyRef, layer_index: usize) -> Result<(), KeyspaceError> {
        let filter = self.modify_filter(key)?;
        let old_bytes = filter.memory();
        let layer = filter.drop_layer(layer_index)?;
        let freed_bytes = old_bytes - filter.memory();
        self.locks.write_stripe_of(key).0.table_mut(key.db).memory_bytes -= freed_bytes;
        self.keyspace.memory.release_and_drop(freed_bytes, layer);
        Ok(())
    }

    pub(super) fn write_cells(
        &mut self,
        key: KeyRef,
        layer_index: usize,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), KeyspaceError> {
        const NO_LAYER: filter::Error = filter::Error::Malformed("the layer index is out of range");
        self.update_cells(
            key,
            |filter| Ok(filter.layers().get(layer_index).ok_or(NO_LAYER)?.estimate_write_growth(bytes)),
            |filter| filter.layers_mut().get_mut(layer_index).ok_or(NO_LAYER)?.write_bytes(offset, bytes),
        )
    }

    /// Runs `update`. If the filter has a quotient layer, this first reserves the result of `estimate_growth`, and then
    /// accounts for what `update` has really added.
    pub fn update_cells(
        &mut self,
        key: KeyRef,
        estimate_growth: impl FnOnce(&Filter) -> Result<u64, filter::Error>,
        update: impl FnOnce(&mut Filter) -> Result<(), filter::Error>,
    ) -> Result<(), KeyspaceError> {
        let budget = &self.keyspace.memory;
        let (stripe, key_hash) = self.locks.write_stripe_of(key);
        let table = stripe.table_mut(key.db);
        let filter =
            table.get_mut(key.bytes, key_hash).ok_or(KeyspaceError::NotFound)?.get_any_filter_mut()?;
        let result = if filter.has_quotient_layer() {
            let estimated_bytes = estimate_growth(filter)?;
            // A server that is over its limit rejects even an empty reservation.
            if estimated_bytes > 0 {
                self.policy.reserve(budget, estimated_bytes)?;
            }
            let old_bytes = filter.memory();
            let result = update(filter);
            let added_bytes = filter.memory() - old_bytes;
            budget.force_reserve(added_bytes);
            budget.release(estimated_bytes);
            table.memory_bytes += added_bytes;
            result
        } else {
            update(filter)
        };
        self.keyspace.notify_key_changed(stripe, key);
        Ok(result?)
    }
}
