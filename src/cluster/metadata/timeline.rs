//! Detects that etcd was restored from a snapshot, using only what etcd itself reports.
//!
//! A restore keeps the keys and their revisions, and can keep the cluster id, but it starts a new Raft log. Within
//! one log the term never decreases. Neither does the index minus the revision, because a log entry raises the
//! revision by at most one. The `timeline` record stores a Raft position, so a restored copy of that record is
//! ahead of the etcd that serves it. Restarts, leader elections and compactions all keep the log.

use serde::{Deserialize, Serialize};

/// etcd's position in its Raft log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RaftPosition {
    pub cluster_id: u64,
    pub term: u64,
    /// `None` if the etcd user is not permitted to read it.
    pub index: Option<u64>,
}

/// The `timeline` record, which identifies a history of the records that contains no rollback.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timeline {
    /// Random, and replaced after each rollback. Revisions are comparable only within one timeline.
    pub id: u64,
    /// Read before this record was written.
    raft: RaftPosition,
    /// The revision at which this record was written.
    #[serde(skip)]
    pub revision: i64,
}

impl Timeline {
    pub fn new(raft: RaftPosition) -> Result<Self, getrandom::Error> {
        Ok(Self { id: getrandom::u64()?, raft, revision: 0 })
    }

    /// Whether etcd has started a new Raft log since this record was written. `raft` must have been read after
    /// `revision`, so that a concurrent write cannot make the difference between them look smaller.
    pub fn is_restored(&self, raft: RaftPosition, revision: i64) -> bool {
        let has_lost_entries = self.raft.index.zip(raft.index).is_some_and(|(stored_index, index)| {
            (index as i64) - revision < (stored_index as i64) - self.revision
        });
        has_lost_entries || raft.term < self.raft.term || raft.cluster_id != self.raft.cluster_id
    }

    /// Returns the record to write if the stored position is outdated. A recent position keeps a restored etcd from
    /// reaching that position before any node has connected.
    pub fn advance_to(&self, raft: RaftPosition) -> Option<Self> {
        let is_outdated = raft.term > self.raft.term || raft.index > self.raft.index.map(|index| 2 * index);
        is_outdated.then_some(Self { raft, ..*self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_position(term: u64, index: u64) -> RaftPosition {
        RaftPosition { cluster_id: 7, term, index: Some(index) }
    }

    #[test]
    fn only_a_new_raft_log_counts_as_a_restore() {
        let timeline = Timeline { id: 1, raft: create_position(3, 100), revision: 80 };
        assert!(!timeline.is_restored(create_position(3, 101), 80));
        assert!(!timeline.is_restored(create_position(9, 5000), 4900));
        assert!(!timeline.is_restored(RaftPosition { index: None, ..create_position(3, 0) }, 90));

        assert!(timeline.is_restored(create_position(3, 8), 90));
        assert!(timeline.is_restored(RaftPosition { index: None, ..create_position(2, 0) }, 90));
        assert!(timeline.is_restored(RaftPosition { cluster_id: 8, ..create_position(3, 101) }, 80));
        // Writes by other users of etcd raise the index and the revision alike, so they hide nothing.
        assert!(timeline.is_restored(create_position(9, 5008), 5090));
    }

    #[test]
    fn the_stored_position_advances_with_the_term_or_when_the_index_doubles() {
        let timeline = Timeline { id: 1, raft: create_position(3, 100), revision: 80 };
        assert_eq!(timeline.advance_to(create_position(3, 200)), None);
        for raft in [create_position(3, 201), create_position(4, 102)] {
            assert_eq!(timeline.advance_to(raft), Some(Timeline { raft, ..timeline }));
        }
    }
}
