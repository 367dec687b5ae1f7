//! Applies the edits that an `EditWriter` has encoded.

use super::chain::Filter;
use super::dispatch;
use super::quotient_layer::replay_quotient_insertions;
use crate::batch_mask::{BatchMask, CHUNK_LEN};
use crate::error::Error;
use crate::field_reader::FieldReader;
use crate::kind::Family;
use crate::layer::{Edit, EditKind, INVALID_EDIT, Layer, LayerCounters, decode_hashes};

impl Filter {
    #[doc(hidden)]
    pub fn apply_edits(&mut self, edits: &[u8]) -> Result<(), Error> {
        let words_per_hash = self.hasher().word_count();
        let family = self.kind().family();
        let mut reader = FieldReader::new(edits);
        self.record_slot_change();
        while !reader.is_empty() {
            let Edit { kind, layer_index, payload } = Edit::decode(&mut reader)?;
            let layer = self.layers_mut().get_mut(layer_index).ok_or(INVALID_EDIT)?;
            match (kind, family) {
                (EditKind::Insert, Family::Bloom) => apply_insert_edit(layer, payload, words_per_hash)?,
                (EditKind::Remove, Family::Bloom) => {
                    for hash in decode_hashes(payload, words_per_hash) {
                        dispatch::remove(layer, hash);
                    }
                }
                (EditKind::Insert | EditKind::Remove, Family::Cuckoo) => return Err(INVALID_EDIT),
                (EditKind::Slots, _) => dispatch::apply_slots_edit(layer, payload).ok_or(INVALID_EDIT)?,
                (EditKind::Counters, _) => {
                    layer.set_counters(LayerCounters::decode(&mut FieldReader::new(payload))?)?;
                }
            }
        }
        Ok(())
    }
}

fn apply_insert_edit(layer: &mut Layer, payload: &[u8], words_per_hash: usize) -> Result<(), Error> {
    for chunk in payload.chunks(CHUNK_LEN * words_per_hash * 8) {
        let hashes: Vec<_> = decode_hashes(chunk, words_per_hash).collect();
        if layer.layout.is_quotient() {
            replay_quotient_insertions(layer, &hashes)?;
            continue;
        }
        let mut counters = layer.counters;
        dispatch::insert_batch(layer, &hashes, &mut BatchMask::from_len(hashes.len()), i64::MAX);
        // Every logged hash counts, even if its cells are already set, as they can be in a partially loaded filter.
        counters.record_insertions(hashes.len() as u64, hashes.len() as i64);
        layer.counters = counters;
    }
    Ok(())
}
