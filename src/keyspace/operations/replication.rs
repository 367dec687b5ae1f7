//! Transitions of a keyspace's [`ReplicationState`]. Nothing else may write to the keyspace while one of them runs.

use sepal_filter::internal::now_ms;

use crate::keyspace::journal::replication_backlog::ReplicationBacklog;
use crate::keyspace::store::Keyspace;
use crate::keyspace::transaction::{Transaction, TransactionBuffers};
use crate::record::{
    Change, LossCause, LossEvent, REPLICATION_STATE_CHANGE_BYTES, ReplicationState, ShardId,
};

impl Keyspace {
    /// The number of bytes of changes in the shard's history. It is the same on all nodes that hold the same data.
    pub fn replication_offset(&self) -> u64 {
        self.replication_state()
            .map_or(0, |state| self.journal.end_position().wrapping_add(state.offset_delta))
    }

    /// A journal position that includes the change which set the replication state that the caller last read.
    pub fn read_end_position_locked(&self) -> u64 {
        // That change holds this lock until it is in the journal.
        let _multi_key_guard = self.multi_key_lock.lock();
        self.journal.end_position()
    }

    /// Records that the keyspace is at `offset` in `epoch`, and keeps a replication backlog from there on.
    pub fn enter_epoch(
        &self,
        shard_id: ShardId,
        epoch: u64,
        offset: u64,
        revision: u64,
        address_digest: u64,
    ) {
        let continued_backlog =
            self.journal.replace_backlog(None).filter(|backlog| backlog.end_offset() == offset);
        let mut backlog = continued_backlog.unwrap_or_else(|| {
            let mut backlog = ReplicationBacklog::new(offset);
            if let Some(old_state) =
                self.replication_state().filter(|state| state.is_intact && state.shard_id == shard_id)
            {
                backlog.enter_epoch(old_state.epoch);
            }
            backlog
        });
        let offset_delta = self.compute_offset_delta(offset);
        self.set_replication_state(ReplicationState {
            shard_id,
            epoch,
            offset_delta,
            revision,
            address_digest,
            is_intact: true,
        });
        backlog.enter_epoch(epoch);
        self.journal.replace_backlog(Some(backlog));
    }

    /// Deletes all keys, and sets the epoch to 0.
    pub fn reset_for_full_sync(&self, shard_id: ShardId) {
        self.journal.replace_backlog(None);
        self.set_replication_state(ReplicationState { shard_id, ..ReplicationState::default() });
        self.delete_all_keys(None);
    }

    /// Marks every filter, because acknowledged adds may be missing. No replica can resume from the earlier history.
    pub fn mark_possible_loss(&self, cause: LossCause) {
        self.journal.replace_backlog(None);
        self.apply_global_change(&Change::MarkPossibleLoss(LossEvent { cause, detected_at: now_ms() }));
    }

    /// Makes this the keyspace of a standalone server.
    pub fn clear_replication_state(&self) {
        self.clear_slot_ownership();
        self.set_replication_state(ReplicationState::default());
    }

    /// For a repair, after which journal positions start again. Sets the epoch and the offset from `last_verified`, the
    /// replication state and the position just before the first damage. A node whose data is undamaged up to a later
    /// offset then wins an election against this one.
    pub fn set_verified_offset(&self, last_verified: Option<(ReplicationState, u64)>) {
        let Some(state) = self.replication_state().filter(|state| state.epoch > 0) else { return };
        let (epoch, offset) = match last_verified {
            Some((verified, position)) if verified.shard_id == state.shard_id && verified.epoch > 0 => {
                (verified.epoch, position.wrapping_add(verified.offset_delta))
            }
            _ => (1, 0),
        };
        self.set_replication_state(ReplicationState {
            epoch,
            offset_delta: self.compute_offset_delta(offset),
            ..state
        });
    }

    /// Commits a change that has no [subject key](Change::subject_key), and so cannot fail.
    pub fn apply_global_change(&self, change: &Change) {
        let _ = Transaction::new(self, &mut TransactionBuffers::default()).apply(change);
    }

    fn set_replication_state(&self, state: ReplicationState) {
        self.apply_global_change(&Change::SetReplicationState(state));
    }

    /// The delta that puts the keyspace at `offset` once the change that stores the delta is in the journal.
    fn compute_offset_delta(&self, offset: u64) -> u64 {
        offset.wrapping_sub(self.journal.end_position() + REPLICATION_STATE_CHANGE_BYTES)
    }
}
