//! Passes the changes of a transaction to the feeds of the mirrored keys that it has locked for writing.
//!
//! A key is selected even if the transaction does not change it. An add that finds its item present then waits for
//! the earlier add of that item, as it must.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use sepal_filter::internal::MirrorChange;

use super::feed::Feed;
use super::history::History;
use super::wait::MirrorWait;
use crate::record::{Change, ChangeBuffer, ChangeReader, FilterState, KeyRef};

/// Allocated only when a transaction writes a mirrored key.
#[derive(Default)]
pub(in crate::keyspace) struct FeedPublisher {
    updates: Vec<FeedUpdate>,
    has_removed_items: bool,
    /// What the replies to the published transactions must wait for.
    pub waits: Vec<MirrorWait>,
}

struct FeedUpdate {
    feed: Arc<Feed>,
    encoded_changes: Vec<u8>,
    is_replaced: bool,
    /// Whether a change can turn an answer into "absent". A mirror must not see such a change before it is committed,
    /// because a crash or a failover could undo it. Adds are sent at once, so they reach mirrors during the sync.
    requires_commit: bool,
}

impl FeedPublisher {
    /// Creates the publisher if `publisher` is `None`.
    #[cold]
    pub fn select_feed(publisher: &mut Option<Box<Self>>, feed: &Arc<Feed>) {
        let updates = &mut publisher.get_or_insert_default().updates;
        if updates.last().is_none_or(|update| !Arc::ptr_eq(&update.feed, feed)) {
            let feed = Arc::clone(feed);
            updates.push(FeedUpdate {
                feed,
                encoded_changes: Vec::new(),
                is_replaced: false,
                requires_commit: false,
            });
        }
    }

    /// Declares that an edit of this transaction may have removed items.
    pub fn record_removal(&mut self) {
        self.has_removed_items = true;
    }

    /// Publishes `changes`, whose journal position or stamp is `position`. Their stripes must still be locked.
    #[cold]
    pub fn publish(&mut self, changes: &ChangeBuffer, position: u64) {
        let has_removed_items = mem::take(&mut self.has_removed_items);
        if self.updates.is_empty() {
            return;
        }
        self.updates.sort_unstable_by(|first, second| first.feed.key.cmp(&second.feed.key));
        self.updates.dedup_by_key(|update| Arc::as_ptr(&update.feed));
        for change in ChangeReader::new(changes.as_bytes()).flatten() {
            self.distribute_change(&change);
        }
        let now = Instant::now();
        for FeedUpdate { feed, encoded_changes, is_replaced, requires_commit } in self.updates.drain(..) {
            if is_replaced {
                feed.publish(now, History::push_replacement);
            } else if !encoded_changes.is_empty() {
                let required_position = if requires_commit || has_removed_items { position } else { 0 };
                feed.publish(now, |history| history.push(&encoded_changes, required_position));
            }
            self.waits.extend(MirrorWait::for_feed(feed, now));
        }
    }

    fn distribute_change(&mut self, change: &Change) {
        let (key, mirror_change) = match *change {
            Change::Edit { key, edits } => (key, MirrorChange::Edit(edits)),
            Change::AddLayer { key, layer_header } => (key, MirrorChange::AddLayer(layer_header)),
            Change::DropLayer { key, layer_index } => (key, MirrorChange::DropLayer(layer_index)),
            Change::WriteCells { key, layer_index, offset, bytes } => {
                (key, MirrorChange::WriteCells { layer_index, offset, bytes })
            }
            Change::SetState { key, state } => (key, MirrorChange::SetSealed(state == FilterState::SEALED)),
            Change::SetExpiry { key, expires_at } => (key, MirrorChange::SetExpiry(expires_at)),
            Change::Create { key, .. }
            | Change::SetMarker { key, .. }
            | Change::Delete { key }
            | Change::Copy { to: key, .. }
            | Change::Combine { to: key, .. } => return self.mark_replaced(key),
            Change::Rename { from, to } => {
                self.mark_replaced(from);
                return self.mark_replaced(to);
            }
            _ => {
                for update in &mut self.updates {
                    update.is_replaced |= change.affects_database(update.feed.key.as_key_ref().db);
                }
                return;
            }
        };
        if let Some(update) = self.find_update(key) {
            update.requires_commit |=
                !matches!(mirror_change, MirrorChange::Edit(_) | MirrorChange::AddLayer(_));
            mirror_change.encode(&mut update.encoded_changes);
        }
    }

    fn mark_replaced(&mut self, key: KeyRef) {
        if let Some(update) = self.find_update(key) {
            update.is_replaced = true;
        }
    }

    fn find_update(&mut self, key: KeyRef) -> Option<&mut FeedUpdate> {
        let index = self.updates.binary_search_by(|update| update.feed.key.as_key_ref().cmp(&key)).ok()?;
        self.updates.get_mut(index)
    }
}
