//! The latest changes of a shard, kept in memory so that its replicas can read them.
//!
//! An *offset* counts the bytes of a shard's changes, and is the same on all its nodes. Two nodes at the same epoch and
//! offset have the same filters.

use std::collections::VecDeque;

/// A replica that is more than this many bytes behind needs a full sync.
pub(crate) const REPLICATION_BACKLOG_BYTES: u64 = 64 << 20;
/// Writers wait while a replica that blocks commits or is catching up has not acknowledged this many bytes.
const MAX_UNACKNOWLEDGED_BYTES: u64 = 32 << 20;
const CHUNK_BYTES: usize = 128 << 10;
const MAX_PREVIOUS_EPOCHS: usize = 16;

pub(crate) struct ReplicationBacklog {
    /// Oldest first.
    chunks: VecDeque<Chunk>,
    end_offset: u64,
    /// Changes from this offset on must not be dropped.
    retained_offset: u64,
    /// Newest first.
    epochs: VecDeque<EpochBoundary>,
}

/// Contains only entire transactions and merges. A replica commits and acknowledges up to the end of a chunk or of the backlog.
struct Chunk {
    start_offset: u64,
    changes: Vec<u8>,
}

struct EpochBoundary {
    epoch: u64,
    /// A node in `epoch` has the same history as this one up to here. It is `u64::MAX` for the current epoch.
    end_offset: u64,
}

impl ReplicationBacklog {
    pub(in crate::keyspace) fn new(offset: u64) -> Self {
        Self {
            chunks: VecDeque::new(),
            end_offset: offset,
            retained_offset: u64::MAX,
            epochs: VecDeque::new(),
        }
    }

    pub fn end_offset(&self) -> u64 {
        self.end_offset
    }

    /// Ends the current epoch at the end offset, and makes `epoch` the current one.
    pub(in crate::keyspace) fn enter_epoch(&mut self, epoch: u64) {
        if let Some(current_epoch) = self.epochs.front_mut() {
            current_epoch.end_offset = self.end_offset;
        }
        self.epochs.truncate(MAX_PREVIOUS_EPOCHS);
        self.epochs.push_front(EpochBoundary { epoch, end_offset: u64::MAX });
    }

    /// Whether a node at `epoch` and `offset` has a prefix of this history, and the backlog contains the rest.
    pub fn can_resume(&self, epoch: u64, offset: u64) -> bool {
        let start_offset = self.chunks.front().map_or(self.end_offset, |chunk| chunk.start_offset);
        (start_offset..=self.end_offset).contains(&offset)
            && self.epochs.iter().any(|boundary| boundary.epoch == epoch && offset <= boundary.end_offset)
    }

    /// Returns the changes from `offset` to the end of their chunk, or `None` if they have been dropped.
    pub fn read_from(&self, offset: u64) -> Option<&[u8]> {
        if offset == self.end_offset {
            return Some(&[]);
        }
        let chunk_index = self.chunks.partition_point(|chunk| chunk.start_offset <= offset).checked_sub(1)?;
        let chunk = &self.chunks[chunk_index];
        chunk.changes.get((offset - chunk.start_offset) as usize..)
    }

    /// Keeps all changes from `offset` on, even beyond [`REPLICATION_BACKLOG_BYTES`].
    pub fn retain_from(&mut self, offset: u64) {
        self.retained_offset = offset;
    }

    pub(super) fn is_congested(&self) -> bool {
        self.end_offset.saturating_sub(self.retained_offset) >= MAX_UNACKNOWLEDGED_BYTES
    }

    /// `changes` must be an entire transaction, or an entire merge of the thread buffers.
    pub(super) fn push(&mut self, changes: &[u8]) {
        match self.chunks.back_mut() {
            Some(chunk) if chunk.changes.len() + changes.len() <= CHUNK_BYTES => {
                chunk.changes.extend_from_slice(changes);
            }
            previous_chunk => {
                // Large merges would otherwise leave up to half of the backlog's memory unused.
                if let Some(chunk) = previous_chunk.filter(|chunk| chunk.changes.len() < CHUNK_BYTES / 4 * 3)
                {
                    chunk.changes = chunk.changes.clone();
                }
                let mut buffer = self.drop_old_chunks().unwrap_or_else(|| Vec::with_capacity(CHUNK_BYTES));
                buffer.extend_from_slice(changes);
                self.chunks.push_back(Chunk { start_offset: self.end_offset, changes: buffer });
            }
        }
        self.end_offset += changes.len() as u64;
    }

    /// Returns the emptied buffer of the last dropped chunk for reuse, if it has the standard capacity.
    fn drop_old_chunks(&mut self) -> Option<Vec<u8>> {
        let first_required_offset =
            self.retained_offset.min(self.end_offset.saturating_sub(REPLICATION_BACKLOG_BYTES));
        let is_obsolete =
            |chunk: &mut Chunk| chunk.start_offset + chunk.changes.len() as u64 <= first_required_offset;
        let mut reusable_buffer = None;
        while let Some(Chunk { mut changes, .. }) = self.chunks.pop_front_if(is_obsolete) {
            changes.clear();
            reusable_buffer = (changes.capacity() == CHUNK_BYTES).then_some(changes);
        }
        reusable_buffer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_node_with_a_prefix_of_the_history_can_resume() {
        let mut backlog = ReplicationBacklog::new(100);
        backlog.enter_epoch(1);
        backlog.push(b"0123456789");
        backlog.enter_epoch(3);
        backlog.push(b"abcde");
        for (epoch, offset) in [(1, 100), (1, 110), (3, 105), (3, 115)] {
            assert!(backlog.can_resume(epoch, offset), "epoch {epoch}, offset {offset}");
        }
        for (epoch, offset) in [(1, 115), (2, 105), (3, 116), (1, 99)] {
            assert!(!backlog.can_resume(epoch, offset), "epoch {epoch}, offset {offset}");
        }
        assert_eq!(backlog.read_from(110), Some(&b"abcde"[..]));
    }

    #[test]
    fn the_backlog_exceeds_its_limit_only_for_retained_changes() {
        let mut backlog = ReplicationBacklog::new(0);
        let changes = vec![7; CHUNK_BYTES];
        backlog.retain_from(CHUNK_BYTES as u64);
        for _ in 0..600 {
            backlog.push(&changes);
        }
        assert!(backlog.is_congested());
        assert!(backlog.read_from(0).is_none());
        assert!(backlog.read_from(CHUNK_BYTES as u64).is_some());
        backlog.retain_from(backlog.end_offset());
        backlog.push(&changes);
        assert!(!backlog.is_congested());
        assert!(backlog.chunks.len() * CHUNK_BYTES <= REPLICATION_BACKLOG_BYTES as usize + CHUNK_BYTES);
    }
}
