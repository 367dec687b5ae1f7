//! The journal's side of a [`Subscription`](crate::keyspace::Subscription): selects and buffers its live changes.

use std::sync::Arc;
use std::{mem, slice};

use super::pending_images::{ImageProgress, PendingImages};
use crate::record::{Change, ChangeReader, KeyRef, OwnedKey, SlotSet};

/// The limit on the live changes that one subscriber has yet to read.
pub(crate) const MAX_SUBSCRIBER_BYTES: usize = 16 << 20;

/// The keys that a subscription covers.
#[derive(Clone)]
pub(crate) enum KeySelector {
    /// Every key, the replacements of rebuilds, and the state that belongs to no key.
    All,
    Key(OwnedKey),
    /// The keys of database 0 in these slots.
    Slots(Arc<SlotSet>),
    /// The keys that clients see, in these slots or else in all. A restore may send each key to another node, so the
    /// target of a rename, a copy or a set operation always arrives as an image.
    Backup(Option<Arc<SlotSet>>),
}

impl KeySelector {
    pub(in crate::keyspace) fn contains(&self, key: KeyRef) -> bool {
        match self {
            Self::All => true,
            Self::Key(selected_key) => selected_key.as_key_ref() == key,
            Self::Slots(slots) => key.db == 0 && slots.contains_key(key.bytes),
            Self::Backup(slots) => {
                !key.is_replacement() && slots.as_ref().is_none_or(|slots| slots.contains_key(key.bytes))
            }
        }
    }
}

/// What happens when a subscriber has [`MAX_SUBSCRIBER_BYTES`] unread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OverflowPolicy {
    /// Writers wait. This is for snapshots and full syncs, which must finish under any load: without them the log
    /// would fill the disk, or a shard would stay without its replica.
    ThrottleWriters,
    /// The subscription fails with [`SubscriberOverflow`], and its consumer must start again.
    Cancel,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the subscriber fell more than {MAX_SUBSCRIBER_BYTES} bytes behind the writers")]
pub(crate) struct SubscriberOverflow;

pub(in crate::keyspace) struct Subscriber {
    selector: KeySelector,
    overflow_policy: OverflowPolicy,
    has_overflowed: bool,
    pub(super) live_changes: Vec<u8>,
    pub pending_images: PendingImages,
}

impl Subscriber {
    pub fn new(selector: KeySelector, overflow_policy: OverflowPolicy) -> Self {
        let pending_images = match &selector {
            KeySelector::All | KeySelector::Slots(_) | KeySelector::Backup(_) => PendingImages::for_scan(),
            KeySelector::Key(key) => PendingImages::for_key(key.as_key_ref()),
        };
        Self { selector, overflow_policy, has_overflowed: false, live_changes: Vec::new(), pending_images }
    }

    /// Exchanges `empty_buffer` for the live changes since the previous call.
    pub fn swap_live_changes(&mut self, empty_buffer: &mut Vec<u8>) -> Result<(), SubscriberOverflow> {
        mem::swap(&mut self.live_changes, empty_buffer);
        if self.has_overflowed { Err(SubscriberOverflow) } else { Ok(()) }
    }

    pub(super) fn is_congested(&self) -> bool {
        self.live_changes.len() >= MAX_SUBSCRIBER_BYTES
    }

    /// Takes the changes of one or more entire commits. See [`ChangeBuffer::relocates_cells`].
    ///
    /// [`ChangeBuffer::relocates_cells`]: crate::record::ChangeBuffer::relocates_cells
    pub(super) fn receive(&mut self, changes: &[u8], relocates_cells: bool) {
        if self.has_overflowed {
            return;
        }
        let decoded_changes = ChangeReader::new(changes).flatten();
        match self.selector {
            KeySelector::All => {
                self.live_changes.extend_from_slice(changes);
                if relocates_cells {
                    decoded_changes.for_each(|change| self.pending_images.track(&change));
                }
            }
            KeySelector::Key(_) | KeySelector::Slots(_) | KeySelector::Backup(_) => {
                decoded_changes.for_each(|change| self.receive_if_selected(&change));
            }
        }
        if self.overflow_policy == OverflowPolicy::Cancel && self.is_congested() {
            self.has_overflowed = true;
            self.live_changes = Vec::new();
        }
    }

    fn receive_if_selected(&mut self, change: &Change) {
        let is_backup = matches!(self.selector, KeySelector::Backup(_));
        match change {
            Change::Rename { from, to } if is_backup || !self.selector.contains(*to) => {
                if self.selector.contains(*from) {
                    self.forward(&Change::Delete { key: *from });
                }
                self.receive_derived_filter(change, slice::from_ref(from), *to);
            }
            Change::Rename { from, to } | Change::Copy { from, to } => {
                self.receive_derived_filter(change, slice::from_ref(from), *to);
            }
            Change::Combine { to, sources, .. } => self.receive_derived_filter(change, sources, *to),
            Change::SwapDatabases(_) if is_backup => self.forward(change),
            Change::SwapDatabases(swap) => {
                if let KeySelector::Key(key) = self.selector.clone()
                    && swap.contains(key.as_key_ref().db)
                {
                    self.restart_image(key.as_key_ref());
                }
            }
            // These two affect the selected filters without naming them.
            Change::Flush { .. } | Change::MarkPossibleLoss(_) => self.forward(change),
            _ if change.subject_key().is_some_and(|key| self.selector.contains(key)) => self.forward(change),
            _ => {}
        }
    }

    /// Handles a `change` that makes `target` from `sources`. The consumer cannot repeat it without all the sources,
    /// so in that case it gets the target as an image.
    fn receive_derived_filter(&mut self, change: &Change, sources: &[KeyRef], target: KeyRef) {
        if !self.selector.contains(target) {
            return;
        }
        let forwards_derivations = !matches!(self.selector, KeySelector::Backup(_));
        if forwards_derivations && sources.iter().all(|&source| self.selector.contains(source)) {
            self.forward(change);
        } else {
            self.restart_image(target);
        }
    }

    /// Handles a change that gives `key` a value which the consumer cannot compute.
    fn restart_image(&mut self, key: KeyRef) {
        self.forward(&Change::Delete { key });
        self.pending_images.insert(key, ImageProgress::NotStarted);
    }

    fn forward(&mut self, change: &Change) {
        self.pending_images.track(change);
        change.encode(&mut self.live_changes);
    }
}
