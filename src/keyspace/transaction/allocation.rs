//! Whether a change may be rejected for the memory that it needs, and where its layers come from.

use std::mem;

use sepal_filter::internal::{Layer, Shape};

use crate::keyspace::error::KeyspaceError;
use crate::keyspace::memory::budget::{MemoryBudget, sum_layer_bytes};

pub(in crate::keyspace) trait AllocationPolicy {
    /// Returns empty layers whose memory is reserved in `budget`. They are never rejected if they are no larger than
    /// `replaced_bytes`, which the caller frees before it writes to them.
    fn allocate_layers(
        &mut self,
        budget: &MemoryBudget,
        shapes: &[Shape],
        replaced_bytes: u64,
    ) -> Result<Vec<Layer>, KeyspaceError>;

    /// Reserves `bytes` that are not cells.
    fn reserve(&self, budget: &MemoryBudget, bytes: u64) -> Result<(), KeyspaceError>;

    /// Checks that an entry may grow by `bytes` that are not cells.
    fn check_available(&self, budget: &MemoryBudget, bytes: u64) -> Result<(), KeyspaceError>;
}

/// The policy for commands: an allocation beyond `maxmemory` is rejected.
pub(in crate::keyspace) struct EnforceLimit<'a> {
    /// The layers that the command was deferred for, if any.
    pub prepared_layers: Option<&'a mut Vec<Layer>>,
}

impl AllocationPolicy for EnforceLimit<'_> {
    fn allocate_layers(
        &mut self,
        budget: &MemoryBudget,
        shapes: &[Shape],
        replaced_bytes: u64,
    ) -> Result<Vec<Layer>, KeyspaceError> {
        if let Some(layers) = &mut self.prepared_layers
            && layers.iter().map(Layer::shape).eq(shapes.iter().copied())
        {
            return Ok(mem::take(layers));
        }
        let bytes = sum_layer_bytes(shapes);
        if let Err(error) = budget.reserve(bytes) {
            if bytes > replaced_bytes {
                return Err(error);
            }
            budget.force_reserve(bytes);
        }
        budget.allocate_reserved_layers(shapes)
    }

    fn reserve(&self, budget: &MemoryBudget, bytes: u64) -> Result<(), KeyspaceError> {
        budget.reserve(bytes)
    }

    fn check_available(&self, budget: &MemoryBudget, bytes: u64) -> Result<(), KeyspaceError> {
        budget.check_available(bytes)
    }
}

/// The policy for replay: `maxmemory` may be exceeded, because rejecting a committed change would lose data.
pub(in crate::keyspace) struct IgnoreLimit {
    /// Whether to make new layers resident at once, which is faster in total but blocks the caller for longer.
    pub prefault: bool,
}

impl AllocationPolicy for IgnoreLimit {
    fn allocate_layers(
        &mut self,
        budget: &MemoryBudget,
        shapes: &[Shape],
        _: u64,
    ) -> Result<Vec<Layer>, KeyspaceError> {
        budget.force_reserve(sum_layer_bytes(shapes));
        let mut layers = budget.allocate_reserved_layers(shapes)?;
        if self.prefault {
            layers.iter_mut().for_each(Layer::prefault_pages);
        }
        Ok(layers)
    }

    fn reserve(&self, budget: &MemoryBudget, bytes: u64) -> Result<(), KeyspaceError> {
        budget.force_reserve(bytes);
        Ok(())
    }

    fn check_available(&self, _: &MemoryBudget, _: u64) -> Result<(), KeyspaceError> {
        Ok(())
    }
}
