//! Reads all cells of some filters in order to copy, combine or compare them.
//!
//! For large filters this runs as a job on a blocking thread. The job locks a source for one slice at a time, and
//! [pins](crate::keyspace::pins) the sources so that their writers wait.

use sepal_filter::internal::{Combiner, FilterHeader, Layer};

use super::allocation::{AllocationPolicy, EnforceLimit};
use super::locks::LockSet;
use crate::filter::{self, Filter, Operation};
use crate::keyspace::error::KeyspaceError;
use crate::keyspace::memory::budget::{MemoryBudget, sum_layer_bytes};
use crate::keyspace::pins::PinGuard;
use crate::keyspace::store::Keyspace;
use crate::keyspace::stripe::entry::Entry;
use crate::record::{KeyRef, OwnedKey};

/// How much is copied under one lock.
const SLICE_BYTES: usize = 256 << 10;
/// After this many attempts that a writer has invalidated, the command reads its sources with their stripes locked.
const MAX_ATTEMPTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::keyspace) enum CombineTask {
    Copy,
    Combine(Operation),
    Compare,
}

pub(in crate::keyspace) struct CombineOutput {
    /// Reserved in the memory budget. Empty for [`CombineTask::Compare`].
    pub layers: Vec<Layer>,
    /// `None` for [`CombineTask::Copy`].
    pub combiner: Option<Combiner>,
}

#[derive(Debug)]
pub(crate) struct CombineJob {
    task: CombineTask,
    sources: Vec<OwnedKey>,
}

pub(crate) struct FinishedJob {
    /// `None` after an error, which the command then meets and reports.
    output: Option<CombineOutput>,
    pin: PinGuard,
}

impl CombineJob {
    pub(in crate::keyspace) fn new(task: CombineTask, sources: &[KeyRef]) -> Self {
        Self { task, sources: sources.iter().map(|&key| key.into()).collect() }
    }

    /// The keys whose writers wait while the job runs. A comparison is an estimate and needs no consistent view.
    pub fn pinned_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.sources.iter().filter(|_| self.task != CombineTask::Compare).map(|key| key.as_key_ref().bytes)
    }

    /// Can block for seconds.
    pub fn run(&self, keyspace: &Keyspace) -> FinishedJob {
        let sources: Vec<_> = self.sources.iter().map(OwnedKey::as_key_ref).collect();
        let mut job = FinishedJob { output: None, pin: keyspace.pins.pin_keys(self.pinned_keys()) };
        let mut policy = EnforceLimit { prepared_layers: None };
        for _ in 0..MAX_ATTEMPTS {
            job.output = compute_output(&mut LockSet::new(keyspace), &mut policy, self.task, &sources).ok();
            if !job.pin.take_invalidation() {
                break;
            }
            job.discard_output(&keyspace.memory);
        }
        job
    }
}

impl FinishedJob {
    /// The output, unless a source has changed since it was read. The caller must hold the sources' stripes.
    pub(in crate::keyspace) fn take_valid_output(&mut self, budget: &MemoryBudget) -> Option<CombineOutput> {
        if self.pin.take_invalidation() {
            self.discard_output(budget);
        }
        self.output.take()
    }

    pub(super) fn discard_output(&mut self, budget: &MemoryBudget) {
        if let Some(output) = self.output.take() {
            budget.release_layers(output.layers);
        }
    }
}

/// Performs `task`. Unless `locks` holds the sources' stripes, each is locked for one slice at a time.
pub(in crate::keyspace) fn compute_output(
    locks: &mut LockSet,
    policy: &mut impl AllocationPolicy,
    task: CombineTask,
    sources: &[KeyRef],
) -> Result<CombineOutput, KeyspaceError> {
    let read_header = |entry: Option<&Entry>| -> Result<FilterHeader, KeyspaceError> {
        let entry = entry.ok_or(KeyspaceError::NotFound)?;
        let filter = if task == CombineTask::Copy {
            entry.get_any_filter()?
        } else {
            entry.get_loaded_filter(None)?
        };
        Ok(filter.to_header())
    };
    let headers: Vec<_> =
        sources.iter().map(|&key| locks.read_entry(key, read_header)).collect::<Result<_, _>>()?;
    let shapes =
        headers.first().filter(|_| task != CombineTask::Compare).map_or_default(FilterHeader::collect_shapes);
    let mut combiner = match task {
        CombineTask::Copy => None,
        CombineTask::Combine(operation) => Some(Combiner::new(operation, headers)?),
        CombineTask::Compare => Some(Combiner::new(Operation::Union, headers)?),
    };

    let budget = &locks.keyspace.memory;
    let mut layers = policy.allocate_layers(budget, &shapes, 0)?;
    let result = match &mut combiner {
        Some(combiner) => combiner.merge_sources(layers.first_mut(), |source_index, fold| {
            with_filter(locks, sources[source_index], fold)
        }),
        None => copy_cells(locks, sources[0], &mut layers),
    };
    // Slices of different filters, which only a job whose source was replaced reads, can enlarge a quotient layer.
    budget.force_reserve(
        layers.iter().map(|layer| layer.shape().byte_count()).sum::<u64>() - sum_layer_bytes(&shapes),
    );
    if let Err(error) = result {
        budget.release_layers(layers);
        return Err(error);
    }
    Ok(CombineOutput { layers, combiner })
}

fn copy_cells(locks: &mut LockSet, source_key: KeyRef, layers: &mut [Layer]) -> Result<(), KeyspaceError> {
    for (layer_index, layer) in layers.iter_mut().enumerate() {
        let mut next_offset = Some(0);
        while let Some(offset) = next_offset {
            next_offset = with_filter(locks, source_key, |source| {
                let source_layer =
                    source.layers().get(layer_index).filter(|source| source.shape() == layer.shape());
                let slice = source_layer.and_then(|source| source.read_slice(offset, SLICE_BYTES));
                let slice = slice.ok_or(filter::Error::Changed)?;
                layer.write_bytes(offset, &slice.bytes)?;
                Ok(slice.next_offset)
            })?;
        }
    }
    Ok(())
}

fn with_filter<R>(
    locks: &mut LockSet,
    key: KeyRef,
    read: impl FnOnce(&Filter) -> Result<R, filter::Error>,
) -> Result<R, KeyspaceError> {
    locks.read_entry(key, |entry| Ok(read(entry.ok_or(KeyspaceError::NotFound)?.get_any_filter()?)?))
}
