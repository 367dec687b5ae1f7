//! Converts between filters and the payloads of `DUMP` and `RESTORE`.
//!
//! For a large filter this runs as a job on a blocking thread. A dump job locks its filter for one chunk at a time,
//! and [pins](crate::keyspace::pins) it so that its writers wait. A restore job locks nothing.

use sepal_filter::internal::DumpHeader;

use super::allocation::{AllocationPolicy, EnforceLimit};
use super::locks::LockSet;
use crate::filter::{self, Filter};
use crate::keyspace::error::{KeyspaceError, MAX_MARKER_BYTES};
use crate::keyspace::memory::budget::MemoryBudget;
use crate::keyspace::pins::PinGuard;
use crate::keyspace::store::Keyspace;
use crate::keyspace::stripe::entry::Entry;
use crate::rdb::{self, FilterPayload, PayloadError, PayloadLimits, PayloadValue};
use crate::record::{Change, ChangeBuffer, FilterState, KeyRef, OwnedKey};

/// The limit on the changes of a command or group that restores filters. They enter the journal in one piece.
const MAX_RESTORED_CHANGE_BYTES: u64 = 1 << 30;
/// Cells are recorded in slices of this size, and a slice that is all zero is omitted.
const SLICE_BYTES: usize = 256 << 10;
/// An upper bound on the size of a change record or a layer's header, apart from its key and its cells.
const MAX_RECORD_OVERHEAD_BYTES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub(crate) enum RestoreError {
    #[error(transparent)]
    Payload(#[from] PayloadError),
    #[error(transparent)]
    Keyspace(#[from] KeyspaceError),
    #[error(
        "one command or transaction can restore at most {MAX_RESTORED_CHANGE_BYTES} bytes; use SCANDUMP and LOADCHUNK"
    )]
    TooManyChanges,
}

#[derive(Debug)]
pub(crate) enum PayloadJob {
    Dump { key: OwnedKey },
    Restore { key: OwnedKey, payload: Vec<u8> },
}

pub(crate) enum FinishedPayloadJob {
    Dump(DumpedPayload),
    /// `None` once the command has taken the result.
    Restore(Option<Box<Result<RestoredValue, RestoreError>>>),
}

pub(crate) struct DumpedPayload {
    /// `None` after an error, which the command then meets and reports.
    payload: Option<Vec<u8>>,
    pin: PinGuard,
}

impl DumpedPayload {
    /// The payload, unless the filter has changed since it was read. The caller must hold the filter's stripe.
    pub(in crate::keyspace) fn take_valid_payload(&mut self) -> Option<Vec<u8>> {
        self.payload.take().filter(|_| !self.pin.take_invalidation())
    }
}

pub(crate) enum RestoredValue {
    Marker(Vec<u8>),
    Filter(RestoredFilter),
}

/// A filter that is not in the keyspace yet.
pub(crate) struct RestoredFilter {
    /// Its cells are reserved in the memory budget.
    pub(in crate::keyspace) filter: Filter,
    pub(in crate::keyspace) has_possible_loss: bool,
    /// The changes that create the filter, without an expiry.
    pub(in crate::keyspace) changes: ChangeBuffer,
    /// The memory that is reserved for `changes` and for the journal's copy of them.
    pub(in crate::keyspace) reserved_change_bytes: u64,
}

impl PayloadJob {
    /// The keys whose writers wait while the job runs.
    pub fn pinned_keys(&self) -> impl Iterator<Item = &[u8]> {
        match self {
            Self::Dump { key } => Some(key.as_key_ref().bytes),
            Self::Restore { .. } => None,
        }
        .into_iter()
    }

    /// Can block for seconds.
    pub fn run(self, keyspace: &Keyspace) -> FinishedPayloadJob {
        match &self {
            Self::Dump { key } => {
                let pin = keyspace.pins.pin_keys(self.pinned_keys());
                let payload = encode_payload(&mut LockSet::new(keyspace), key.as_key_ref()).ok();
                FinishedPayloadJob::Dump(DumpedPayload { payload, pin })
            }
            Self::Restore { key, payload } => {
                let budget = &keyspace.memory;
                let payload_bytes = payload.len() as u64;
                budget.force_reserve(payload_bytes);
                let result = decode_payload(budget, key.as_key_ref(), payload, u64::MAX, 0);
                budget.release(payload_bytes);
                FinishedPayloadJob::Restore(Some(Box::new(result)))
            }
        }
    }
}

impl FinishedPayloadJob {
    /// Frees whatever the command has not used.
    pub(super) fn release(self, budget: &MemoryBudget) {
        if let Self::Restore(Some(result)) = self
            && let Ok(value) = *result
        {
            value.release(budget);
        }
    }
}

impl RestoredValue {
    pub(in crate::keyspace) fn release(self, budget: &MemoryBudget) {
        if let Self::Filter(restored) = self {
            let cell_bytes = restored.filter.to_header().byte_count();
            budget.release_and_drop(cell_bytes + restored.reserved_change_bytes, restored);
        }
    }
}

/// Returns the payload of the filter at `key`. Unless `locks` holds its stripe, that is locked for one chunk at a time,
/// and the result is valid only if the filter has not changed meanwhile.
pub(in crate::keyspace) fn encode_payload(
    locks: &mut LockSet,
    key: KeyRef,
) -> Result<Vec<u8>, KeyspaceError> {
    fn get_filter(entry: Option<&Entry>) -> Result<&Filter, KeyspaceError> {
        entry.ok_or(KeyspaceError::NotFound)?.get_loaded_filter(None)
    }
    let (family, capacity) = locks.read_entry(key, |entry| {
        get_filter(entry).map(|filter| (filter.kind().family(), rdb::estimate_payload_bytes(filter)))
    })?;
    rdb::write_filter_payload(family, capacity as usize, |cursor| {
        locks.read_entry(key, |entry| {
            let has_possible_loss = entry.is_some_and(|entry| entry.state.has_possible_loss());
            Ok(get_filter(entry)?.dump_chunk(cursor, 0, has_possible_loss)?)
        })
    })
}

/// Decodes a value for `key`, in a transaction that has `uncommitted_bytes` of changes. If the filter fits in `budget`
/// but has more than `max_cell_bytes`, the error is [`PayloadError::FilterTooLarge`].
pub(in crate::keyspace) fn decode_payload(
    budget: &MemoryBudget,
    key: KeyRef,
    payload: &[u8],
    max_cell_bytes: u64,
    uncommitted_bytes: u64,
) -> Result<RestoredValue, RestoreError> {
    let free_bytes = budget.limit_bytes().saturating_sub(budget.used_bytes());
    let limits =
        PayloadLimits { max_string_bytes: MAX_MARKER_BYTES, max_cell_bytes: max_cell_bytes.min(free_bytes) };
    match rdb::read_payload(payload, limits) {
        Ok(PayloadValue::String(value)) => Ok(RestoredValue::Marker(value)),
        Ok(PayloadValue::Filter(payload)) => {
            restore_filter(budget, key, &payload, uncommitted_bytes).map(RestoredValue::Filter)
        }
        Err(PayloadError::FilterTooLarge { min_bytes }) if min_bytes > free_bytes => {
            Err(KeyspaceError::MemoryLimit { required_bytes: min_bytes, free_bytes, overhead_bytes: 0 }
                .into())
        }
        Err(error) => Err(error.into()),
    }
}

fn restore_filter(
    budget: &MemoryBudget,
    key: KeyRef,
    payload: &FilterPayload,
    uncommitted_bytes: u64,
) -> Result<RestoredFilter, RestoreError> {
    let DumpHeader { ref header, has_possible_loss } = payload.dump_header;
    let layers =
        EnforceLimit { prepared_layers: None }.allocate_layers(budget, &header.collect_shapes(), 0)?;
    let mut filter = Filter::from_layers(header, layers);
    let result = load_cells(&mut filter, payload)
        .and_then(|()| record_filter(budget, key, &filter, uncommitted_bytes));
    match result {
        Ok((changes, reserved_change_bytes)) => {
            Ok(RestoredFilter { filter, has_possible_loss, changes, reserved_change_bytes })
        }
        Err(error) => {
            budget.release_and_drop(header.byte_count(), filter);
            Err(error)
        }
    }
}

fn load_cells(filter: &mut Filter, payload: &FilterPayload) -> Result<(), RestoreError> {
    let mut unloaded_bytes = payload.dump_header.header.dump_byte_count();
    let reserved_bytes = filter.memory();
    payload.read_chunks(|cursor, chunk| {
        filter.load_chunk(&mut unloaded_bytes, cursor, chunk)?;
        let is_within_reservation = filter.memory() == reserved_bytes;
        is_within_reservation.ok_or(filter::Error::Malformed("the filter is larger than its header states"))
    })?;
    if unloaded_bytes > 0 {
        return Err(PayloadError::from(filter::Error::Malformed("the filter's cells are incomplete")).into());
    }
    Ok(())
}

/// Returns the changes that create `filter` at `key`, and the memory that has been reserved for them.
fn record_filter(
    budget: &MemoryBudget,
    key: KeyRef,
    filter: &Filter,
    uncommitted_bytes: u64,
) -> Result<(ChangeBuffer, u64), RestoreError> {
    let record_bytes = key.bytes.len() + MAX_RECORD_OVERHEAD_BYTES;
    // This covers the header, and the expiry and the possible-loss mark that the command may append.
    let mut change_bytes = 4 * record_bytes + filter.layers().len() * MAX_RECORD_OVERHEAD_BYTES;
    let mut slices = Vec::new();
    for (layer_index, layer) in (0..=u16::MAX).zip(filter.layers()) {
        for slice in layer.iter_slices(SLICE_BYTES).filter(|slice| !slice.is_initial()) {
            change_bytes += record_bytes + slice.bytes.len();
            slices.push((layer_index, slice));
        }
    }
    let total_bytes = uncommitted_bytes + change_bytes as u64;
    if total_bytes > MAX_RESTORED_CHANGE_BYTES {
        return Err(RestoreError::TooManyChanges);
    }
    budget.reserve(2 * total_bytes)?;
    let mut changes = ChangeBuffer::with_capacity(change_bytes);
    let header = filter.to_header();
    changes.push(&Change::Create { key, expires_at: None, state: FilterState::COMPLETE, header });
    for (layer_index, slice) in slices {
        changes.push(&Change::WriteCells { key, layer_index, offset: slice.offset, bytes: &slice.bytes });
    }
    Ok((changes, 2 * total_bytes))
}
