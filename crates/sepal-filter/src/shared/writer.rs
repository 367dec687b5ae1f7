//! Applies another filter's changes to the shared layers.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use super::quotient::SharedQuotientLayer;
use super::transaction::may_insert_after_removal;
use super::view::{FilterView, SharedLayer};
use crate::bloom;
use crate::cuckoo;
use crate::error::Error;
use crate::field_reader::FieldReader;
use crate::filter::replay_quotient_insertions;
use crate::hash::Hash;
use crate::header::FilterHeader;
use crate::kind::Kind;
use crate::layer::{
    AtomicLines, Edit, EditKind, INVALID_EDIT, LayerCounters, LayerHeader, Layout, Lines, decode_hashes,
};
use crate::tag_locks::TagLocks;

/// The number of hashes whose lines are prefetched together.
const REPLAY_CHUNK_LEN: usize = 32;

/// The only writer of a filter's shared layers. It keeps what lookups need, and only a quotient layer's counters.
pub struct SharedFilter {
    kind: Kind,
    view: FilterView,
    tag_locks: TagLocks,
    byte_count: u64,
    revision: u64,
}

impl SharedFilter {
    /// Allocates a filter whose cells are all zero.
    ///
    /// # Errors
    /// If `header` is invalid, or an allocation fails.
    pub fn allocate(header: &FilterHeader) -> Result<Self, Error> {
        header.validate()?;
        // Feature detection takes a lock on first use, which must not be left to a lookup.
        crate::cpu::run_accelerated(|| ());
        let tag_locks = TagLocks::new();
        let view = FilterView {
            hasher: header.options.hasher(),
            layers: Vec::with_capacity(header.layers.len()),
            tag_versions: tag_locks.share_versions(),
        };
        let mut filter = Self { kind: header.options.kind, view, tag_locks, byte_count: 0, revision: 0 };
        header.layers.iter().try_for_each(|layer| filter.add_layer(layer))?;
        Ok(filter)
    }

    /// The current layers. Lookups need a new view whenever the [`revision`](Self::revision) has changed.
    #[must_use]
    pub fn create_view(&self) -> FilterView {
        self.view.clone()
    }

    /// Increases whenever a layer is added or dropped, or its expiry time changes.
    #[must_use]
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The total size of the layers.
    #[must_use]
    pub fn byte_count(&self) -> u64 {
        self.byte_count
    }

    /// Prepares for one transaction, whose encoded `MirrorChange`s the caller then applies. If the transaction may
    /// remove an item and insert it again, lookups of the removed items fail until it ends.
    pub fn begin_transaction(&mut self, changes: &[u8]) {
        self.tag_locks.set_unlock_deferred(may_insert_after_removal(&self.view, changes));
    }

    /// Makes the changes visible to every lookup that starts later. If the [`revision`](Self::revision) has changed,
    /// the caller must first publish a new view, and invalidate the lookups that are using an older one.
    pub fn end_transaction(&mut self) {
        self.tag_locks.set_unlock_deferred(false);
        self.tag_locks.unlock_all();
        fence(SeqCst);
    }

    /// Checks a header from an untrusted source, before its size is used.
    ///
    /// # Errors
    /// If the filter cannot have such a layer.
    pub fn validate_next_layer(&self, header: &LayerHeader) -> Result<(), Error> {
        if self.view.layers.len() >= self.kind.max_layer_count() {
            return Err(Error::TooManyLayers);
        }
        header.validate(self.kind)
    }

    /// Appends a zeroed layer.
    ///
    /// # Errors
    /// If the filter cannot have such a layer, or the allocation fails.
    pub fn add_layer(&mut self, header: &LayerHeader) -> Result<(), Error> {
        self.validate_next_layer(header)?;
        let shape = header.shape;
        let quotient = shape.is_quotient().then(|| SharedQuotientLayer::allocate(header)).transpose()?;
        let lines = if shape.layout.stores_items() && quotient.is_none() {
            Lines::allocate_zeroed(shape.line_count)?
        } else {
            Lines::default()
        };
        let expiry_ms = self.get_expiry_ms(header.counters);
        self.view.layers.push(SharedLayer {
            lines: Arc::new(AtomicLines::new(lines)),
            quotient: quotient.map(Arc::new),
            shape,
            expiry_ms,
        });
        self.byte_count += shape.byte_count();
        self.revision += 1;
        Ok(())
    }

    /// Removes the layer at `index`. Its memory is freed with the last view that has it.
    ///
    /// # Errors
    /// If the layer does not exist, is the only one, or is a cuckoo filter's first table.
    pub fn drop_layer(&mut self, index: usize) -> Result<(), Error> {
        self.kind.check_layer_drop(index, self.view.layers.len())?;
        self.byte_count -= self.view.layers.remove(index).shape.byte_count();
        self.revision += 1;
        Ok(())
    }

    /// Overwrites the cells at `offset` of a layer. A concurrent lookup may miss any item.
    ///
    /// # Errors
    /// If the range is outside the layer.
    pub fn write_cells(&mut self, layer_index: usize, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        const OUT_OF_RANGE: Error = Error::Malformed("a byte range is outside its layer");
        let layer = self.view.layers.get(layer_index).ok_or(OUT_OF_RANGE)?;
        if let Some(quotient) = &layer.quotient {
            self.byte_count += quotient.write(|layer| layer.write_bytes(offset, bytes))?;
        } else if layer.shape.layout.stores_items() {
            layer.as_cells().write_range(offset as usize, bytes).ok_or(OUT_OF_RANGE)?;
        }
        Ok(())
    }

    /// Applies the output of an `EditWriter`.
    ///
    /// # Errors
    /// If an edit is malformed or does not fit its layer. The edits before it have been applied.
    pub fn apply_edits(&mut self, edits: &[u8]) -> Result<(), Error> {
        let mut reader = FieldReader::new(edits);
        while !reader.is_empty() {
            self.apply_edit(Edit::decode(&mut reader)?)?;
        }
        Ok(())
    }

    fn apply_edit(&mut self, Edit { kind, layer_index, payload }: Edit) -> Result<(), Error> {
        let layer = self.view.layers.get(layer_index).ok_or(INVALID_EDIT)?;
        let words_per_hash = self.view.hasher.word_count();
        if let Some(quotient) = &layer.quotient {
            return match kind {
                EditKind::Insert => for_each_chunk(payload, words_per_hash, |hashes| {
                    self.byte_count += quotient.write(|layer| replay_quotient_insertions(layer, hashes))?;
                    Ok(())
                }),
                EditKind::Counters => {
                    let counters = LayerCounters::decode(&mut FieldReader::new(payload))?;
                    quotient.write(|layer| layer.set_counters(counters)).map(drop)
                }
                EditKind::Remove | EditKind::Slots => Err(INVALID_EDIT),
            };
        }
        match (kind, &layer.shape.layout) {
            (EditKind::Insert | EditKind::Remove, Layout::Bloom(layout)) => {
                for_each_chunk(payload, words_per_hash, |hashes| {
                    if kind == EditKind::Remove && self.tag_locks.is_unlock_deferred() {
                        for tag in hashes.iter().filter_map(|&hash| self.view.compute_tag(hash)) {
                            self.tag_locks.lock(tag);
                        }
                    }
                    bloom::replay_shared(layout, layer.as_cells(), hashes, kind);
                    Ok(())
                })?;
            }
            (EditKind::Slots, Layout::Cuckoo(layout)) => {
                cuckoo::apply_shared_table_edit(*layout, layer.as_cells(), &mut self.tag_locks, payload)
                    .ok_or(INVALID_EDIT)?;
            }
            (EditKind::Slots, Layout::Repeats) => {}
            (EditKind::Counters, _) => {
                let expiry_ms = self.get_expiry_ms(LayerCounters::decode(&mut FieldReader::new(payload))?);
                if expiry_ms != layer.expiry_ms {
                    self.view.layers[layer_index].expiry_ms = expiry_ms;
                    self.revision += 1;
                }
            }
            (EditKind::Slots, Layout::Bloom(_) | Layout::Quotient(_))
            | (
                EditKind::Insert | EditKind::Remove,
                Layout::Cuckoo(_) | Layout::Repeats | Layout::Quotient(_),
            ) => {
                return Err(INVALID_EDIT);
            }
        }
        Ok(())
    }

    fn get_expiry_ms(&self, counters: LayerCounters) -> u64 {
        if self.kind.is_time_dependent() { counters.window_expiry_ms() } else { u64::MAX }
    }
}

/// Passes the hashes in the `payload` of an insert or remove edit to `apply`, a few at a time.
fn for_each_chunk(
    payload: &[u8],
    words_per_hash: usize,
    mut apply: impl FnMut(&[Hash]) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut hashes = [Hash::default(); REPLAY_CHUNK_LEN];
    payload.chunks(REPLAY_CHUNK_LEN * words_per_hash * 8).try_for_each(|chunk| {
        let decoded = hashes.iter_mut().zip(decode_hashes(chunk, words_per_hash));
        let hash_count = decoded.map(|(slot, hash)| *slot = hash).count();
        apply(&hashes[..hash_count])
    })
}
