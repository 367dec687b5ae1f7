//! Encodes the current contents of the keyspace as changes that recreate them.

use std::borrow::Cow;

use crate::filter::Filter;
use crate::keyspace::journal::pending_images::{ImageProgress, ScanOrder};
use crate::keyspace::journal::subscriber::KeySelector;
use crate::keyspace::store::Keyspace;
use crate::keyspace::stripe::entry::Entry;
use crate::keyspace::stripe::{STRIPE_COUNT, Stripe};
use crate::record::{Change, KeyRef, TABLE_COUNT, encode_create};

/// About how much is copied under one lock, which takes some tens of microseconds.
pub(super) const PIECE_BYTES: usize = 256 << 10;
const MAX_SLOTS_PER_PIECE: u32 = 4096;
/// The cells of small filters are scattered over the heap, so they are prefetched this many slots ahead.
const CELL_PREFETCH_DISTANCE: u32 = 4;

/// The next slot of a scan over all stripes.
#[derive(Clone, Copy, Default)]
pub(super) struct ScanCursor {
    pub stripe_index: usize,
    /// An index into the [`ScanOrder`].
    table_index: u8,
    slot: u32,
}

pub(super) fn encode_global_state(keyspace: &Keyspace) -> Vec<u8> {
    let mut image = Vec::new();
    Change::SetDefaultSeed(keyspace.default_seed()).encode(&mut image);
    if let Some(event) = keyspace.possible_loss.latest_event() {
        Change::SetLossEvent(event).encode(&mut image);
    }
    if let lease_ms @ 1.. = keyspace.mirrors.get_recorded_lease_ms() {
        Change::SetMirrorLease { lease_ms }.encode(&mut image);
    }
    if let Some(state) = keyspace.replication_state() {
        Change::SetReplicationState(state).encode(&mut image);
    }
    if let Some(ownership) = keyspace.slots.get_ownership() {
        Change::SetSlotOwnership(Some(Box::new((*ownership).clone()))).encode(&mut image);
    }
    image
}

/// Appends about one piece of entries from `cursor` on, and passes the filters that exceed a piece to `on_large_filter`
/// instead. Returns the next cursor, or `None` after the last stripe.
pub(super) fn encode_small_filters(
    stripe: &Stripe,
    selector: &KeySelector,
    scan_order: &ScanOrder,
    mut cursor: ScanCursor,
    image: &mut Vec<u8>,
    mut on_large_filter: impl FnMut(KeyRef),
) -> Option<ScanCursor> {
    for _ in 0..MAX_SLOTS_PER_PIECE {
        if cursor.table_index == TABLE_COUNT || image.len() >= PIECE_BYTES {
            break;
        }
        let db = scan_order[usize::from(cursor.table_index)];
        let Some(table) = stripe.table(db).filter(|table| cursor.slot < table.slot_count()) else {
            cursor = ScanCursor { table_index: cursor.table_index + 1, slot: 0, ..cursor };
            continue;
        };
        table.prefetch_ahead_of(cursor.slot);
        if let Some(later_entry) = table.get_at(cursor.slot + CELL_PREFETCH_DISTANCE) {
            later_entry.prefetch_cells_if_small();
        }
        if let Some(entry) = table.get_at(cursor.slot)
            && let key = (KeyRef { db, bytes: entry.key() })
            && selector.contains(key)
        {
            match entry.get_any_filter() {
                Ok(filter) if filter.memory() > PIECE_BYTES as u64 => on_large_filter(key),
                Ok(filter) => encode_filter(key, entry, filter, image),
                Err(_) => encode_marker(key, entry, image),
            }
        }
        cursor.slot += 1;
    }
    if cursor.table_index < TABLE_COUNT {
        return Some(cursor);
    }
    let stripe_index = cursor.stripe_index + 1;
    (stripe_index < STRIPE_COUNT).then(|| ScanCursor { stripe_index, ..ScanCursor::default() })
}

/// Appends the slice of a filter that follows `progress`. Returns the new progress, or `None` if nothing was left.
pub(super) fn encode_slice(
    key: KeyRef,
    entry: &Entry,
    progress: ImageProgress,
    image: &mut Vec<u8>,
) -> Option<ImageProgress> {
    let Ok(filter) = entry.get_any_filter() else {
        encode_marker(key, entry, image);
        return None;
    };
    let (layer_index, offset) = match progress {
        ImageProgress::NotStarted => {
            encode_header(key, entry, filter, image);
            (0, 0)
        }
        ImageProgress::Copied { layer_index, offset } => (layer_index, offset),
    };
    let (cells, next_progress) = read_image_slice(filter, layer_index, offset, PIECE_BYTES)?;
    if let Some(cells) = cells {
        encode_cells(key, layer_index, offset as u64, &cells, image);
    }
    Some(next_progress)
}

/// Returns about `max_bytes` of a layer from `offset` on and the progress after them, or `None` after the last layer.
/// The cells are `None` if the consumer has them already, because they are zero.
pub(in crate::keyspace) fn read_image_slice(
    filter: &Filter,
    layer_index: usize,
    offset: usize,
    max_bytes: usize,
) -> Option<(Option<Cow<'_, [u8]>>, ImageProgress)> {
    let slice = filter.layers().get(layer_index)?.read_slice(offset as u64, max_bytes)?;
    let next_progress = match slice.next_offset {
        Some(offset) => ImageProgress::Copied { layer_index, offset: offset as usize },
        None => ImageProgress::Copied { layer_index: layer_index + 1, offset: 0 },
    };
    // A consumer that has subtracted partly copied filters can have nonzero cells where the real filter has none.
    Some(((filter.kind().removes() || !slice.is_initial()).then_some(slice.bytes), next_progress))
}

fn encode_marker(key: KeyRef, entry: &Entry, image: &mut Vec<u8>) {
    if let Some(value) = entry.as_marker() {
        Change::SetMarker { key, expires_at: entry.expires_at(), value }.encode(image);
    }
}

fn encode_filter(key: KeyRef, entry: &Entry, filter: &Filter, image: &mut Vec<u8>) {
    encode_header(key, entry, filter, image);
    for (layer_index, layer) in filter.layers().iter().enumerate() {
        for slice in layer.iter_slices(PIECE_BYTES).filter(|slice| !slice.is_initial()) {
            encode_cells(key, layer_index, slice.offset, &slice.bytes, image);
        }
    }
}

fn encode_header(key: KeyRef, entry: &Entry, filter: &Filter, image: &mut Vec<u8>) {
    encode_create(key, entry.expires_at(), entry.state, image, |out| filter.encode_compact_header(out));
}

fn encode_cells(key: KeyRef, layer_index: usize, offset: u64, bytes: &[u8], image: &mut Vec<u8>) {
    Change::WriteCells { key, layer_index: layer_index as u16, offset, bytes }.encode(image);
}
