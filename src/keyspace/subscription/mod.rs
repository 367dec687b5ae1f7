//! Streams some or all keys while they change. Snapshots, full syncs, exports and slot moves are all built on this.
//!
//! The stream alternates between [live](StreamPart::Live) changes from the journal and pieces of the
//! [image](StreamPart::Image). Each piece is copied under its stripe's read lock, after the live changes have been
//! taken under that same lock, so the stream has both in their true order. A [`Replayer`](super::Replayer) skips live
//! changes to a filter whose image has not begun, because that image includes them. Once the image is complete, the
//! consumer's filters equal the server's.
//!
//! Any number of subscriptions can be open. Each has its own bounded buffer.

mod image;
#[cfg(test)]
mod tests;

use std::mem;
use std::sync::Arc;

use sepal_filter::internal::FilterHeader;

use super::journal::SubscriberId;
use super::journal::pending_images::ImageProgress;
use super::journal::subscriber::{KeySelector, OverflowPolicy, Subscriber, SubscriberOverflow};
use super::store::Keyspace;
use super::stripe::get_stripe_index;
use crate::record::{OwnedKey, StreamPart};
pub(super) use image::read_image_slice;
use image::{PIECE_BYTES, ScanCursor, encode_global_state, encode_slice, encode_small_filters};

/// More live changes than this before one piece mean that clients write faster than the stream is consumed.
const BUSY_THRESHOLD_BYTES: usize = 4 * PIECE_BYTES;
/// The limit on the image and live changes that are collected before they are passed to the consumer.
const MAX_COLLECTED_BYTES: usize = 16 << 20;

pub(crate) struct Subscription {
    keyspace: Arc<Keyspace>,
    id: SubscriberId,
    selector: KeySelector,
    /// The state that belongs to no key, until it has been passed to the consumer.
    global_state: Vec<u8>,
    /// `None` once the scan over the stripes has ended, or if the selector needs none.
    scan_cursor: Option<ScanCursor>,
    piece: Piece,
}

#[derive(Default)]
struct Piece {
    /// The changes that happened before `image` was copied.
    live_changes: Vec<u8>,
    /// Several small filters, or a slice of a large one.
    image: Vec<u8>,
}

/// The last part of a stream.
pub(crate) struct StreamEnd {
    pub live_changes: Vec<u8>,
    /// The journal position after those changes.
    pub position: u64,
}

impl Subscription {
    /// Whether the image of a filter with this header can be spread over several pieces.
    pub fn may_split_image(header: &FilterHeader) -> bool {
        header.layers.len() > 1 || header.byte_count() > PIECE_BYTES as u64
    }

    /// With [`KeySelector::All`], the caller must hold no stripe.
    pub fn open(keyspace: &Arc<Keyspace>, selector: KeySelector, overflow_policy: OverflowPolicy) -> Self {
        let selects_all = matches!(selector, KeySelector::All);
        // A change to the global state holds this lock until it is in the journal.
        let _multi_key_guard = selects_all.then(|| keyspace.multi_key_lock.lock());
        Self {
            keyspace: Arc::clone(keyspace),
            id: keyspace.journal.add_subscriber(Subscriber::new(selector.clone(), overflow_policy)),
            global_state: if selects_all { encode_global_state(keyspace) } else { Vec::new() },
            scan_cursor: (!matches!(selector, KeySelector::Key(_))).then(ScanCursor::default),
            selector,
            piece: Piece::default(),
        }
    }

    /// Passes the next pieces of the stream to `consume`, which runs with no lock held. Returns whether the image is
    /// complete.
    pub fn read_next<E: From<SubscriberOverflow>>(
        &mut self,
        mut consume: impl FnMut(StreamPart, &[u8]) -> Result<(), E>,
    ) -> Result<bool, E> {
        let mut consume_unless_empty =
            |part, changes: &[u8]| if changes.is_empty() { Ok(()) } else { consume(part, changes) };
        consume_unless_empty(StreamPart::Image, &mem::take(&mut self.global_state))?;

        let mut is_complete = !self.copy_next_piece()?;
        let mut quota_bytes = self.compute_image_quota();
        let mut earlier_pieces = Vec::new();
        while quota_bytes > self.piece.image.len() && !is_complete {
            quota_bytes -= self.piece.image.len();
            earlier_pieces.push(mem::take(&mut self.piece));
            is_complete = !self.copy_next_piece()?;
            // Slices of zeros are left out of the image, so live changes count too, or memory would be unbounded.
            quota_bytes = quota_bytes.saturating_sub(self.piece.live_changes.len());
        }
        for piece in earlier_pieces.iter().chain([&self.piece]) {
            consume_unless_empty(StreamPart::Live, &piece.live_changes)?;
            consume_unless_empty(StreamPart::Image, &piece.image)?;
        }
        Ok(is_complete)
    }

    /// Ends a subscription to all keys that throttles writers, and so cannot have overflowed. Its image must be
    /// complete. In the same atomic step, the changes that the log has yet to write are moved to `log_changes`, so that
    /// the log can start a new segment where the stream ends.
    pub fn finish(self, log_changes: Option<&mut Vec<u8>>) -> StreamEnd {
        let (live_changes, position) = self.keyspace.journal.drain_to_same_position(self.id, log_changes);
        StreamEnd { live_changes, position }
    }

    /// How many bytes of image to copy before the consumer gets any. Writers refill the buffer while the consumer
    /// runs, so with one piece of image per refill, a busy server's stream would be many times the size of its data.
    fn compute_image_quota(&self) -> usize {
        let live_bytes = self.piece.live_changes.len();
        let catch_up_bytes = if live_bytes > BUSY_THRESHOLD_BYTES { live_bytes } else { 0 };
        let linked_filter_count = self
            .keyspace
            .journal
            .with_subscriber(self.id, |subscriber| subscriber.pending_images.linked_filter_count());
        catch_up_bytes.max(linked_filter_count * PIECE_BYTES).min(MAX_COLLECTED_BYTES)
    }

    /// Replaces `self.piece`. Returns `false` if the image is complete, in which case the piece has only live changes.
    fn copy_next_piece(&mut self) -> Result<bool, SubscriberOverflow> {
        self.piece.live_changes.clear();
        self.piece.image.clear();
        if let Some(cursor) = self.scan_cursor {
            self.scan_cursor = self.scan_stripe(cursor)?;
            return Ok(true);
        }
        // One step, so that no image can become pending between the check and the last live change.
        let next_key = self.keyspace.journal.with_subscriber(self.id, |subscriber| {
            let next_key = subscriber.pending_images.choose_next();
            if next_key.is_none() {
                subscriber.swap_live_changes(&mut self.piece.live_changes)?;
            }
            Ok(next_key)
        })?;
        let Some(key) = next_key else { return Ok(false) };
        self.copy_next_slice(&key)?;
        Ok(true)
    }

    /// Copies small filters from `cursor` on, and makes the large ones pending. Returns the next cursor.
    fn scan_stripe(&mut self, cursor: ScanCursor) -> Result<Option<ScanCursor>, SubscriberOverflow> {
        let Self { keyspace, id, selector, piece, .. } = self;
        let stripe = keyspace.stripes[cursor.stripe_index].read();
        let scan_order = keyspace.journal.with_subscriber(*id, |subscriber| {
            subscriber.swap_live_changes(&mut piece.live_changes)?;
            Ok(subscriber.pending_images.scan_order)
        })?;
        Ok(encode_small_filters(&stripe, selector, &scan_order, cursor, &mut piece.image, |large_key| {
            keyspace.journal.with_subscriber(*id, |subscriber| {
                subscriber.pending_images.insert(large_key, ImageProgress::NotStarted);
            });
        }))
    }

    fn copy_next_slice(&mut self, owned_key: &OwnedKey) -> Result<(), SubscriberOverflow> {
        let Self { keyspace, id, piece, .. } = self;
        let key = owned_key.as_key_ref();
        let key_hash = keyspace.hash_key(key.bytes);
        let stripe = keyspace.stripes[get_stripe_index(key_hash)].read();
        let progress = keyspace.journal.with_subscriber(*id, |subscriber| {
            subscriber.swap_live_changes(&mut piece.live_changes)?;
            Ok(subscriber.pending_images.remove(owned_key))
        })?;
        // The key cannot be renamed while its stripe is locked. If it holds a new filter by now, that filter's entire
        // history is in the stream, and copying more of it does no harm.
        if let Some((progress, entry)) = progress.zip(stripe.get(key, key_hash))
            && let Some(next_progress) = encode_slice(key, entry, progress, &mut piece.image)
        {
            keyspace
                .journal
                .with_subscriber(*id, |subscriber| subscriber.pending_images.insert(key, next_progress));
        }
        Ok(())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.keyspace.journal.remove_subscriber(self.id);
    }
}
