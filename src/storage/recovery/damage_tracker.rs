//! Determines which filters may be affected by damage, for `sepal verify`.
//!
//! A filter is known to be complete if no damage that could concern it was found after its `Create`.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use sepal_filter::internal::Shape;

use crate::keyspace::{Keyspace, Subscription, Transaction, TransactionBuffers};
use crate::record::{Change, KeyRef, OwnedKey, ReplicationState, StreamPart, TABLE_COUNT};
use crate::storage::error::Damage;

/// What a damaged part of a file may have contained.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LossScope {
    NoChanges,
    /// One piece of a snapshot's image, which affects no filter whose image was already complete.
    ImagePiece,
    AnyChanges,
}

/// The layer with which an image ends.
#[derive(Clone, Copy)]
struct LastLayer {
    index: usize,
    shape: Shape,
}

#[derive(Default)]
pub(in crate::storage) struct DamageTracker {
    pub damage: Vec<Damage>,
    /// The filters that may lack items or be missing entirely.
    pub affected_keys: BTreeSet<OwnedKey>,
    /// Whether any damaged part may have contained changes, and so filters whose keys are unknown.
    pub has_lost_changes: bool,
    /// On a cluster node, the last position up to which no change was lost, with the replication state there.
    pub last_verified: Option<(ReplicationState, u64)>,
    /// The filters whose image may continue in a later piece, each with its last layer. There can be several,
    /// after a rename or a copy during the snapshot.
    partial_images: BTreeMap<OwnedKey, LastLayer>,
}

impl DamageTracker {
    pub(super) fn record_damage(&mut self, damage: Damage, loss_scope: LossScope, keyspace: &Keyspace) {
        self.damage.push(damage);
        self.has_lost_changes |= loss_scope != LossScope::NoChanges;
        match loss_scope {
            LossScope::NoChanges => {}
            LossScope::ImagePiece => self.affected_keys.extend(self.partial_images.keys().cloned()),
            LossScope::AnyChanges => {
                let mut buffers = TransactionBuffers::default();
                let mut transaction = Transaction::new(keyspace, &mut buffers);
                for db in 0..TABLE_COUNT {
                    transaction.scan_all(db, |entry| {
                        self.affected_keys.insert(KeyRef { db, bytes: entry.key() }.into());
                    });
                }
            }
        }
    }

    /// Records that `keyspace` has been recovered up to `position`.
    pub(super) fn record_position(&mut self, position: u64, keyspace: &Keyspace) {
        if !self.has_lost_changes {
            self.last_verified = keyspace.replication_state().map(|state| (state, position));
        }
    }

    /// Updates `affected_keys` for a change that recovery has applied, or has failed to apply.
    pub(super) fn track_change(&mut self, change: &Change, part: StreamPart, was_applied: bool) {
        let subject_key = change.subject_key().map(OwnedKey::from);
        if let Some(key) = &subject_key {
            self.track_partial_image(key, change, part);
        }
        match (change, subject_key) {
            (Change::Flush { db }, _) => {
                let is_retained = |key: &OwnedKey| db.is_some_and(|db| db != key.as_key_ref().db);
                self.affected_keys.retain(is_retained);
                self.partial_images.retain(|key, _| is_retained(key));
            }
            (Change::SwapDatabases(swap), _) => {
                let affected_keys = mem::take(&mut self.affected_keys);
                self.affected_keys = affected_keys.into_iter().map(|key| swap.map_key(key)).collect();
                swap.map_keys(&mut self.partial_images);
            }
            (Change::Create { .. } | Change::SetMarker { .. } | Change::Delete { .. }, Some(key)) => {
                self.affected_keys.remove(&key);
            }
            (Change::Rename { to, .. } | Change::Copy { to, .. }, Some(from)) => {
                let is_source_affected = self.affected_keys.contains(&from);
                if matches!(change, Change::Rename { .. }) {
                    self.affected_keys.remove(&from);
                }
                if is_source_affected || !was_applied {
                    self.affected_keys.insert((*to).into());
                }
            }
            (Change::Combine { sources, .. }, Some(to)) => {
                if !was_applied || sources.iter().any(|&source| self.affected_keys.contains(&source.into())) {
                    self.affected_keys.insert(to);
                } else {
                    self.affected_keys.remove(&to);
                }
            }
            (_, Some(key)) if !was_applied => {
                self.affected_keys.insert(key);
            }
            _ => {}
        }
    }

    /// Updates `partial_images` for a `change` whose subject is `key`.
    fn track_partial_image(&mut self, key: &OwnedKey, change: &Change, part: StreamPart) {
        let image_end = self.partial_images.get(key).copied();
        let new_image_end = match *change {
            Change::Create { ref header, .. }
                if part == StreamPart::Image && Subscription::may_split_image(header) =>
            {
                let last_layer = header.layers.iter().enumerate().next_back();
                last_layer.map(|(index, layer)| LastLayer { index, shape: layer.shape })
            }
            Change::Create { .. } | Change::SetMarker { .. } | Change::Delete { .. } => None,
            Change::WriteCells { layer_index, offset, bytes, .. } if part == StreamPart::Image => image_end
                .filter(|last_layer| match usize::from(layer_index).cmp(&last_layer.index) {
                    Ordering::Less => true,
                    Ordering::Equal => !last_layer.shape.is_last_slice(offset, bytes),
                    Ordering::Greater => false,
                }),
            Change::Combine { ref sources, .. } => {
                sources.iter().find_map(|&source| self.partial_images.get(&source.into())).copied()
            }
            Change::Rename { to, .. } | Change::Copy { to, .. } => {
                if let Some(image_end) = image_end {
                    self.partial_images.insert(to.into(), image_end);
                }
                if matches!(change, Change::Copy { .. }) { image_end } else { None }
            }
            _ => return,
        };
        match new_image_end {
            Some(image_end) => self.partial_images.insert(key.clone(), image_end),
            None => self.partial_images.remove(key),
        };
    }
}
