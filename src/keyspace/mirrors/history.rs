//! The recent transactions on one mirrored key, encoded once for all its mirrors.
//!
//! A *sequence* counts the key's transactions. The history holds those after `start_sequence`, without gaps.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use sepal_filter::internal::{FeedMessage, MAX_FEED_MESSAGE_BYTES};

/// The limit on one key's history. A transaction that exceeds it causes a full sync, so no message does.
const MAX_KEY_BYTES: usize = MAX_FEED_MESSAGE_BYTES;
/// The limit on all histories, beyond [`GUARANTEED_KEY_BYTES`] per key.
const MAX_TOTAL_BYTES: usize = 256 << 20;
/// Above this total, transactions are no longer kept for mirrors that may reconnect.
const MAX_TOTAL_RETAINED_BYTES: usize = MAX_TOTAL_BYTES / 2;
/// Slow mirrors of other keys cannot make a history shorter than this.
const GUARANTEED_KEY_BYTES: usize = 16 << 10;
/// The approximate memory of a [`Frame`] apart from its message.
const FRAME_OVERHEAD_BYTES: usize = 96;

/// One encoded [`FeedMessage::Changes`]. It counts toward the total until the last connection has sent it.
pub(in crate::keyspace) struct Frame {
    pub message: Vec<u8>,
    /// The journal position that must be committed before a mirror may answer from this transaction, or 0.
    pub required_position: u64,
    total_bytes: Arc<AtomicUsize>,
}

impl Frame {
    fn memory_bytes(&self) -> usize {
        self.message.len() + FRAME_OVERHEAD_BYTES
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        self.total_bytes.fetch_sub(self.memory_bytes(), Relaxed);
    }
}

pub(super) struct History {
    start_sequence: u64,
    frames: VecDeque<Arc<Frame>>,
    key_bytes: usize,
    /// The memory of all keys' frames.
    total_bytes: Arc<AtomicUsize>,
}

impl History {
    pub fn new(total_bytes: Arc<AtomicUsize>) -> Self {
        Self { start_sequence: 0, frames: VecDeque::new(), key_bytes: 0, total_bytes }
    }

    /// The sequence of the latest transaction.
    pub fn end_sequence(&self) -> u64 {
        self.start_sequence + self.frames.len() as u64
    }

    /// Whether every transaction after `sequence` is in the history.
    pub fn can_continue_from(&self, sequence: u64) -> bool {
        (self.start_sequence..=self.end_sequence()).contains(&sequence)
    }

    /// Returns the transaction that follows `sequence`.
    pub fn get_frame_after(&self, sequence: u64) -> Option<&Arc<Frame>> {
        self.frames.get(sequence.checked_sub(self.start_sequence)? as usize)
    }

    pub fn push(&mut self, changes: &[u8], required_position: u64) {
        let mut message = Vec::with_capacity(changes.len() + 32);
        FeedMessage::Changes { sequence: self.end_sequence() + 1, changes }.encode(&mut message);
        let frame = Frame { message, required_position, total_bytes: Arc::clone(&self.total_bytes) };
        self.total_bytes.fetch_add(frame.memory_bytes(), Relaxed);
        self.key_bytes += frame.memory_bytes();
        self.frames.push_back(Arc::new(frame));
    }

    /// Counts a transaction that mirrors cannot repeat, so that each of them needs a full sync.
    pub fn push_replacement(&mut self) {
        self.start_sequence = self.end_sequence() + 1;
        self.frames = VecDeque::new();
        self.key_bytes = 0;
    }

    /// Drops the oldest transactions until the limits hold. Those up to `sent_sequence` have been sent to every
    /// connected mirror, and stay only if `retains_sent_frames` is true.
    pub fn trim(&mut self, sent_sequence: u64, retains_sent_frames: bool) {
        loop {
            let max_total_bytes = match (self.start_sequence < sent_sequence, retains_sent_frames) {
                (false, _) => Some(MAX_TOTAL_BYTES),
                (true, true) => Some(MAX_TOTAL_RETAINED_BYTES),
                (true, false) => None,
            };
            let is_within_limits = max_total_bytes.is_some_and(|max_total_bytes| {
                self.key_bytes <= GUARANTEED_KEY_BYTES
                    || (self.key_bytes <= MAX_KEY_BYTES && self.total_bytes.load(Relaxed) <= max_total_bytes)
            });
            let Some(frame) = self.frames.pop_front_if(|_| !is_within_limits) else { break };
            self.start_sequence += 1;
            self.key_bytes -= frame.memory_bytes();
        }
        if self.frames.capacity() > 4 * self.frames.len().max(64) {
            self.frames.shrink_to(2 * self.frames.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trim_keeps_unsent_frames_and_drops_sent_ones_unless_they_are_retained() {
        let mut history = History::new(Arc::default());
        (0..3).for_each(|_| history.push(b"changes", 0));
        history.trim(2, true);
        assert!(history.can_continue_from(0));
        history.trim(2, false);
        assert!(!history.can_continue_from(1) && history.can_continue_from(2));
        history.push_replacement();
        assert!(!history.can_continue_from(3) && history.can_continue_from(4));
        assert_eq!(history.total_bytes.load(Relaxed), 0);
    }

    #[test]
    fn trim_enforces_the_limits_per_key_and_in_total() {
        let total_bytes = Arc::<AtomicUsize>::default();
        let mut history = History::new(Arc::clone(&total_bytes));
        (0..20).for_each(|_| history.push(&vec![0; 1 << 20], 0));
        history.trim(0, false);
        assert_eq!(history.frames.len(), 15);

        total_bytes.fetch_add(MAX_TOTAL_RETAINED_BYTES, Relaxed);
        history.trim(10, true);
        assert_eq!(history.start_sequence, 10);

        total_bytes.fetch_add(MAX_TOTAL_BYTES, Relaxed);
        history.push(b"changes", 0);
        history.trim(10, true);
        assert_eq!((history.start_sequence, history.end_sequence()), (20, 21));
    }
}
