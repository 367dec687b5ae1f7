//! The writes of one connection whose replies must wait for a commit, and for the mirrors of their keys.
//!
//! The replies stay in the connection's output, in order. Nothing from the first of them on may be sent, but the
//! connection continues to run requests, so that the next batch of writes fills while the previous one is synced.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::cluster::RoleGuard;
use crate::commit::ReplicationProgress;
use crate::keyspace::{MirrorWait, Transaction};
use crate::resp::ReplyBuffer;

/// A connection stops reading while this many bytes of replies wait for a commit.
const MAX_HELD_REPLY_BYTES: usize = 512 << 10;

#[derive(Default)]
pub(crate) struct PendingWrites {
    /// In the order of the output. Positions do not decrease.
    batches: VecDeque<ReplyBatch>,
    /// Whether the last batch comes from the requests that are running, and so can be extended.
    is_last_batch_open: bool,
    /// On a primary, the progress of the epoch in which the oldest batch was written.
    replication: Option<Arc<ReplicationProgress>>,
}

/// Adjacent replies to writes.
struct ReplyBatch {
    output_range: Range<usize>,
    reply_count: usize,
    /// The journal position that must be committed before the replies are sent.
    position: u64,
    /// These must also end before the replies are sent.
    mirror_waits: Vec<MirrorWait>,
}

impl PendingWrites {
    /// Holds back the `reply_count` replies in `output_range` until `position` is committed.
    #[inline]
    pub(super) fn push(
        &mut self,
        output_range: Range<usize>,
        reply_count: usize,
        position: u64,
        role: Option<&RoleGuard>,
    ) {
        if self.replication.is_none()
            && let Some(role) = role
        {
            self.replication = role.primary().map(|primary| Arc::clone(&primary.progress));
        }
        let position = self.batches.back().map_or(position, |last_batch| last_batch.position.max(position));
        match self.batches.back_mut() {
            Some(last_batch)
                if self.is_last_batch_open && last_batch.output_range.end == output_range.start =>
            {
                last_batch.output_range.end = output_range.end;
                last_batch.reply_count += reply_count;
                last_batch.position = position;
            }
            _ => self.batches.push_back(ReplyBatch {
                output_range,
                reply_count,
                position,
                mirror_waits: Vec::new(),
            }),
        }
        self.is_last_batch_open = true;
    }

    /// Makes the replies that were pushed last also wait for the mirrors of the keys that `transaction` has written.
    #[cold]
    pub(super) fn add_mirror_waits(&mut self, transaction: &mut Transaction) {
        if let Some(last_batch) = self.batches.back_mut() {
            transaction.take_mirror_waits(&mut last_batch.mirror_waits);
        }
    }

    /// A wait that must end before the oldest replies are sent.
    #[inline]
    pub fn next_mirror_wait(&self) -> Option<&MirrorWait> {
        self.batches.front()?.mirror_waits.last()
    }

    /// Removes the [next wait](Self::next_mirror_wait), which has ended.
    pub fn remove_mirror_wait(&mut self) {
        self.batches.front_mut().and_then(|batch| batch.mirror_waits.pop());
    }

    /// Ends the last batch, so that later writes do not delay its replies. Returns whether there were new writes
    /// since the previous call.
    #[inline]
    pub fn close_reply_batch(&mut self) -> bool {
        std::mem::take(&mut self.is_last_batch_open)
    }

    pub fn replication(&self) -> Option<&Arc<ReplicationProgress>> {
        self.replication.as_ref()
    }

    /// The position that the oldest replies wait for.
    #[inline]
    pub fn first_position(&self) -> Option<u64> {
        self.batches.front().map(|batch| batch.position)
    }

    /// The position that the newest replies wait for.
    #[inline]
    pub fn last_position(&self) -> Option<u64> {
        self.batches.back().map(|batch| batch.position)
    }

    /// Returns the unsent bytes of `replies` that precede the first held reply.
    #[inline]
    pub fn get_sendable_bytes<'a>(&self, replies: &'a ReplyBuffer) -> &'a [u8] {
        self.batches.front().map_or(replies.unsent(), |batch| replies.unsent_before(batch.output_range.start))
    }

    /// Whether the connection must wait for a commit before it reads more requests.
    #[inline]
    pub fn is_full(&self, replies: &ReplyBuffer) -> bool {
        self.batches
            .front()
            .is_some_and(|batch| replies.position() >= batch.output_range.start + MAX_HELD_REPLY_BYTES)
    }

    /// Releases the replies that waited for `position` or less, and wait for no mirror.
    pub fn release_replies(&mut self, position: u64) {
        while self
            .batches
            .pop_front_if(|batch| batch.position <= position && batch.mirror_waits.is_empty())
            .is_some()
        {}
        if self.batches.is_empty() {
            self.replication = None;
        }
    }

    /// Replaces every held reply to a write with `error`, since no later write can commit before a failed one.
    pub fn fail_replies(&mut self, error: &str, replies: &mut ReplyBuffer) {
        replies.replace_with_errors(
            self.batches.drain(..).map(|batch| (batch.output_range, batch.reply_count)),
            error,
        );
        self.replication = None;
    }

    /// The bytes that the queue has allocated.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.batches.capacity() * size_of::<ReplyBatch>()
    }

    pub(super) fn shrink(&mut self) {
        self.batches.shrink_to_fit();
    }
}
