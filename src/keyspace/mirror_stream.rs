//! Produces the messages to one mirror: full syncs, the key's transactions, and the replies to renewals.
//!
//! A full sync reads one piece of the image at a time under the stripe's read lock, and only when the connection has
//! taken every transaction. Pieces and transactions are therefore in their true order, and writers never wait for it.

use std::sync::Arc;
use std::time::Duration;

use sepal_filter::internal::{FeedMessage, FieldReader, MirrorChange, now_ms};
use tokio::sync::futures::OwnedNotified;

use super::journal::pending_images::ImageProgress;
use super::mirrors::feed::{Feed, FeedOutput, LeaseDenial, MemberId};
use super::mirrors::history::Frame;
use super::store::Keyspace;
use super::stripe::{Stripe, get_stripe_index};
use super::subscription::read_image_slice;
use crate::record::{FilterState, KeyRef};

/// A batch has about this size, or twice as much during a full sync.
const BATCH_BYTES: usize = 64 << 10;
/// A mirror renews at least this often, so that its connection is never idle for long.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);

pub(crate) struct MirrorStream {
    keyspace: Arc<Keyspace>,
    feed: Arc<Feed>,
    member_id: MemberId,
    phase: Phase,
    /// The latest transaction that has been taken from the history, or that the image includes.
    sent_sequence: u64,
    /// A transaction that exceeds a batch, and the number of its bytes that earlier batches had.
    partial_frame: Option<(Arc<Frame>, usize)>,
    pending_reply: Option<PendingReply>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The mirror's copy is valid up to `sent_sequence`, and it has yet to be told.
    Resuming,
    Syncing(ImageProgress),
    Streaming,
}

/// The reply to a renewal, which must follow the transaction `sequence` and the commit of `position`.
struct PendingReply {
    message: FeedMessage<'static>,
    sequence: u64,
    position: u64,
}

/// The bytes to send next.
#[derive(Default)]
pub(crate) struct MirrorBatch {
    pub bytes: Vec<u8>,
    /// The journal position that must be committed before the bytes are sent, or 0.
    pub required_position: u64,
}

/// What a mirror asks for when it connects.
pub(crate) struct MirrorOptions {
    /// `None` for an unleased mirror.
    pub leased_mirror_id: Option<u64>,
    /// The stream id and the sequence of the mirror's copy.
    pub resume_from: Option<(u64, u64)>,
}

impl MirrorStream {
    /// Returns `None` if the server has `max_count` mirrors. The caller must hold no lock of the keyspace.
    pub fn open(
        keyspace: &Arc<Keyspace>,
        key: KeyRef,
        options: &MirrorOptions,
        max_count: usize,
    ) -> Option<Self> {
        let key_hash = keyspace.hash_key(key.bytes);
        let stripe_feeds = &mut keyspace.stripes[get_stripe_index(key_hash)].write().feeds;
        let (feed, member_id) = keyspace.mirrors.add_connection(
            stripe_feeds,
            (key, key_hash),
            options.leased_mirror_id,
            max_count,
        )?;
        let (phase, sent_sequence) = match options.resume_from {
            Some((stream_id, sequence))
                if stream_id == feed.stream_id && feed.try_resume(member_id, sequence) =>
            {
                (Phase::Resuming, sequence)
            }
            _ => (Phase::Syncing(ImageProgress::NotStarted), 0),
        };
        keyspace.schedule_mirror_maintenance();
        let keyspace = Arc::clone(keyspace);
        Some(Self {
            keyspace,
            feed,
            member_id,
            phase,
            sent_sequence,
            partial_frame: None,
            pending_reply: None,
        })
    }

    /// Completes when the key changes or the lease is recalled after this call.
    pub fn wait_for_output(&self) -> OwnedNotified {
        Arc::clone(&self.feed.output_available).notified_owned()
    }

    /// Whether the latest batch ended with a complete message.
    pub fn is_between_messages(&self) -> bool {
        self.partial_frame.is_none()
    }

    /// Whether the mirror has a complete copy, so that its renewals are answered.
    pub fn is_synced(&self) -> bool {
        self.phase == Phase::Streaming
    }

    /// Appends the next messages to `batch`. Returns whether more may be available without another write to the key.
    pub fn fill_batch(&mut self, batch: &mut MirrorBatch) -> bool {
        match self.phase {
            Phase::Streaming => !self.append_transactions(batch),
            Phase::Resuming => {
                self.finish_sync(batch);
                true
            }
            Phase::Syncing(_) => {
                let keyspace = Arc::clone(&self.keyspace);
                self.continue_sync(&keyspace.stripes[get_stripe_index(self.feed.key_hash)].read(), batch);
                true
            }
        }
    }

    /// Returns `false` if `sequence` has not been sent.
    pub fn record_ack(&self, sequence: u64) -> bool {
        let is_valid = sequence <= self.sent_sequence;
        if is_valid {
            self.feed.record_ack(self.member_id, sequence);
        }
        is_valid
    }

    pub fn release_lease(&mut self) {
        // The server must never send a grant that it has stopped accounting for.
        self.pending_reply = None;
        self.feed.release_lease(self.member_id);
    }

    /// Answers the renewal of an unleased mirror.
    pub fn confirm_progress(&mut self, token: u64) {
        let message = FeedMessage::Grant { token, lease_us: 0, server_time_ms: now_ms() };
        self.pending_reply =
            Some(PendingReply { message, sequence: self.feed.get_end_sequence(), position: 0 });
    }

    /// Answers a renewal with a lease of `duration`, which must not exceed `lease_ms`, or with a denial. The node must
    /// be allowed to write.
    pub fn renew_lease(&mut self, token: u64, duration: Duration, lease_ms: u32) {
        if !self.is_sealed() {
            // The mirror could not use a lease, so the load of an unsealed filter need not wait for it.
            self.feed.revoke_lease(self.member_id);
            let denial =
                LeaseDenial { reason: "the key holds no sealed filter", retry_delay: MAX_RETRY_DELAY };
            return self.deny_lease(token, &denial);
        }
        let keyspace = &self.keyspace;
        let commit_record = |lease_ms| keyspace.commit_mirror_lease(lease_ms);
        match keyspace.mirrors.grant_lease((&self.feed, self.member_id), duration, lease_ms, commit_record) {
            Ok(conditions) => {
                let lease_us = duration.as_micros() as u64;
                let message = FeedMessage::Grant { token, lease_us, server_time_ms: now_ms() };
                self.pending_reply = Some(PendingReply {
                    message,
                    sequence: conditions.sequence,
                    position: conditions.position,
                });
            }
            Err(denial) => self.deny_lease(token, &denial),
        }
    }

    /// The denial directly follows what has been sent, so it precedes any later seal.
    pub fn deny_lease(&mut self, token: u64, denial: &LeaseDenial) {
        let retry_after_ms = denial.retry_delay.min(MAX_RETRY_DELAY).as_millis() as u64 + 1;
        let message = FeedMessage::Deny { token, retry_after_ms, reason: denial.reason };
        self.pending_reply = Some(PendingReply { message, sequence: 0, position: 0 });
    }

    fn is_sealed(&self) -> bool {
        let stripe = self.keyspace.stripes[get_stripe_index(self.feed.key_hash)].read();
        let entry = stripe.get(self.feed.key.as_key_ref(), self.feed.key_hash);
        entry.is_some_and(|entry| entry.state == FilterState::SEALED)
    }

    /// Returns whether every transaction has been appended.
    fn append_transactions(&mut self, batch: &mut MirrorBatch) -> bool {
        while batch.bytes.len() < BATCH_BYTES {
            if let Some((frame, start)) = self.partial_frame.take() {
                let end = frame.message.len().min(start + BATCH_BYTES);
                batch.bytes.extend_from_slice(&frame.message[start..end]);
                self.partial_frame = (end < frame.message.len()).then_some((frame, end));
                continue;
            }
            if let Some(reply) = self.pending_reply.take_if(|reply| reply.sequence <= self.sent_sequence) {
                reply.message.encode(&mut batch.bytes);
                batch.required_position = batch.required_position.max(reply.position);
            }
            match self.feed.take_output(self.member_id) {
                FeedOutput::UpToDate => return true,
                FeedOutput::Changes(frame) => self.begin_frame(frame, batch),
                FeedOutput::Revoke => {
                    self.pending_reply = None;
                    FeedMessage::Revoke.encode(&mut batch.bytes);
                }
                FeedOutput::FullSync => {
                    self.pending_reply = None;
                    self.phase = Phase::Syncing(ImageProgress::NotStarted);
                    break;
                }
            }
        }
        false
    }

    fn begin_frame(&mut self, frame: Arc<Frame>, batch: &mut MirrorBatch) {
        self.sent_sequence += 1;
        match &mut self.phase {
            // The end of the sync waits for the commit of all these transactions.
            Phase::Syncing(progress) => track_dropped_layers(&frame, progress),
            _ => batch.required_position = batch.required_position.max(frame.required_position),
        }
        self.partial_frame = Some((frame, 0));
    }

    fn continue_sync(&mut self, stripe: &Stripe, batch: &mut MirrorBatch) {
        let entry = stripe.get(self.feed.key.as_key_ref(), self.feed.key_hash);
        let entry_and_filter = entry.and_then(|entry| Some((entry, entry.get_any_filter().ok()?)));
        if self.phase == Phase::Syncing(ImageProgress::NotStarted) {
            self.sent_sequence = self.feed.skip_to_end(self.member_id);
            self.phase = Phase::Syncing(ImageProgress::Copied { layer_index: 0, offset: 0 });
            FeedMessage::Reset.encode(&mut batch.bytes);
            if let Some((entry, filter)) = entry_and_filter {
                let (expires_at, is_sealed) = (entry.expires_at(), entry.state == FilterState::SEALED);
                FeedMessage::Filter { expires_at, is_sealed, header: filter.to_header() }
                    .encode(&mut batch.bytes);
            }
            // The `Reset` is sent by itself, because writers wait until the mirror has released its lease.
            return;
        }
        if !self.append_transactions(batch) {
            return;
        }
        let Phase::Syncing(ImageProgress::Copied { layer_index, offset }) = self.phase else { return };
        match entry_and_filter
            .and_then(|(_, filter)| read_image_slice(filter, layer_index, offset, BATCH_BYTES))
        {
            Some((cells, next_progress)) => {
                if let Some(bytes) = cells.as_deref() {
                    FeedMessage::Cells { layer_index: layer_index as u16, offset: offset as u64, bytes }
                        .encode(&mut batch.bytes);
                }
                self.phase = Phase::Syncing(next_progress);
            }
            None => self.finish_sync(batch),
        }
    }

    /// The copy may include removals and replacements that are not committed, so the mirror must not use it before.
    fn finish_sync(&mut self, batch: &mut MirrorBatch) {
        FeedMessage::Synced { stream_id: self.feed.stream_id, sequence: self.sent_sequence }
            .encode(&mut batch.bytes);
        batch.required_position = self.keyspace.journal.end_position();
        self.phase = Phase::Streaming;
    }
}

impl Drop for MirrorStream {
    fn drop(&mut self) {
        self.keyspace.mirrors.remove_connection(&self.feed, self.member_id);
    }
}

fn track_dropped_layers(frame: &Frame, progress: &mut ImageProgress) {
    if let Ok(Some((FeedMessage::Changes { changes, .. }, _))) = FeedMessage::decode(&frame.message) {
        let mut fields = FieldReader::new(changes);
        while let Ok(change) = MirrorChange::decode(&mut fields) {
            if let MirrorChange::DropLayer(layer_index) = change {
                progress.track_dropped_layer(layer_index.into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::{Kind, Options};
    use crate::keyspace::transaction::{Transaction, TransactionBuffers};
    use crate::record::Change;

    const KEY: KeyRef = KeyRef { db: 0, bytes: b"window" };

    fn commit_change(keyspace: &Keyspace, change: &Change) {
        Transaction::new(keyspace, &mut TransactionBuffers::default()).apply(change).unwrap();
    }

    /// Returns the cells of the filter's three layers, each of which spans several batches.
    fn create_window_filter(keyspace: &Keyspace) -> Vec<Vec<u8>> {
        let options = Options::new(112_000, 0.01).kind(Kind::Window { seconds: 60 }).expansion(0);
        let mut header = options.create_header(0).unwrap();
        header.layers = header.layers.repeat(3);
        let layer_bytes = header.layers[0].shape.byte_count() as usize;
        assert!(layer_bytes > BATCH_BYTES);
        commit_change(
            keyspace,
            &Change::Create { key: KEY, expires_at: None, state: FilterState::SEALED, header },
        );
        let layers: Vec<_> = (1..=3).map(|byte| vec![byte; layer_bytes]).collect();
        for (layer_index, bytes) in (0..).zip(&layers) {
            commit_change(keyspace, &Change::WriteCells { key: KEY, layer_index, offset: 0, bytes });
        }
        layers
    }

    /// The only change that `input` may contain is the drop of the first layer.
    fn apply_messages(mut input: &[u8]) -> Vec<Vec<u8>> {
        let mut layers = Vec::new();
        while let Some((message, byte_count)) = FeedMessage::decode(input).unwrap() {
            input = &input[byte_count..];
            match message {
                FeedMessage::Filter { header, .. } => {
                    layers
                        .extend(header.layers.iter().map(|layer| vec![0; layer.shape.byte_count() as usize]));
                }
                FeedMessage::Cells { layer_index, offset, bytes } => {
                    layers[usize::from(layer_index)][offset as usize..][..bytes.len()].copy_from_slice(bytes);
                }
                FeedMessage::Changes { .. } => drop(layers.remove(0)),
                _ => {}
            }
        }
        layers
    }

    #[test]
    fn a_layer_that_is_dropped_at_any_point_of_a_full_sync_leaves_the_other_layers_complete() {
        for batches_before_drop in 0..16 {
            let keyspace = Arc::new(Keyspace::new(u64::MAX));
            let layers = create_window_filter(&keyspace);
            let options = MirrorOptions { leased_mirror_id: None, resume_from: None };
            let mut stream = MirrorStream::open(&keyspace, KEY, &options, 1).unwrap();
            let mut output = Vec::new();
            let mut read_batch = || {
                let mut batch = MirrorBatch::default();
                let has_more_output = stream.fill_batch(&mut batch);
                output.append(&mut batch.bytes);
                has_more_output
            };
            for _ in 0..batches_before_drop {
                read_batch();
            }
            commit_change(&keyspace, &Change::DropLayer { key: KEY, layer_index: 0 });
            while read_batch() {}
            assert!(apply_messages(&output) == layers[1..], "after {batches_before_drop} batches");
        }
    }
}
