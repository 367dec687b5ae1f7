//! Decides whether lookups may see the intermediate states of a transaction.
//!
//! They may unless it removes an item and then inserts it again. In any other transaction, an item that is missing
//! from an intermediate state is also missing before the transaction or after it.

use super::view::FilterView;
use crate::cuckoo::classify_slot_writes;
use crate::field_reader::FieldReader;
use crate::format::MirrorChange;
use crate::layer::{Edit, EditKind, Layout};

/// Whether any insertion follows any removal in the encoded `changes`. The scan stops at malformed input, which the
/// caller then fails to apply.
pub(super) fn may_insert_after_removal(view: &FilterView, changes: &[u8]) -> bool {
    let mut changes = FieldReader::new(changes);
    let mut has_removed = false;
    let mut has_inserted_after_removal = false;
    let mut record_write = |is_removal: bool| {
        has_inserted_after_removal |= has_removed && !is_removal;
        has_removed |= is_removal;
    };
    let mut has_other_layers = false;
    while let Ok(change) = MirrorChange::decode(&mut changes) {
        has_other_layers |= matches!(change, MirrorChange::AddLayer(_) | MirrorChange::DropLayer(_));
        let MirrorChange::Edit(edits) = change else { continue };
        let mut edits = FieldReader::new(edits);
        while let Ok(Edit { kind, layer_index, payload }) = Edit::decode(&mut edits) {
            match kind {
                EditKind::Insert | EditKind::Remove => record_write(kind == EditKind::Remove),
                // Decoding the payload needs the table's shape, which `view` may no longer have at this index.
                EditKind::Slots if has_other_layers => return true,
                EditKind::Slots => {
                    if let Some(layer) = view.layers.get(layer_index)
                        && let Layout::Cuckoo(layout) = layer.shape.layout
                    {
                        classify_slot_writes(layout, layer.shape.line_count, payload, &mut record_write);
                    }
                }
                EditKind::Counters => {}
            }
        }
    }
    has_inserted_after_removal
}
