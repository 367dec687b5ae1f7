//! Applies changes that were committed earlier or elsewhere: from the log, a snapshot, a primary or a subscription.
//!
//! Unlike a [`Transaction`](super::Transaction), a replayer never consults the clock, is never deferred, and may
//! exceed `maxmemory`. It offers no way to read the keyspace or to run a command.

use std::thread;
use std::time::Duration;

use redis_protocol::redis_keyslot;
use sepal_filter::internal::now_ms;

use super::allocation::IgnoreLimit;
use super::applier::ChangeApplier;
use super::locks::LockSet;
use crate::filter;
use crate::keyspace::error::KeyspaceError;
use crate::keyspace::store::Keyspace;
use crate::record::{
    Change, ChangeBuffer, ChangeReader, FilterState, LossCause, LossEvent, ReplicationState, StreamPart,
};

pub(crate) struct Replayer<'a> {
    keyspace: &'a Keyspace,
    applied_changes: ChangeBuffer,
    /// Format 1 has one possible-loss flag for all filters. This is set while an image that has the flag is read.
    image_has_global_loss_flag: bool,
}

impl<'a> Replayer<'a> {
    /// One replayer must read the whole of a stream.
    pub fn new(keyspace: &'a Keyspace) -> Self {
        Self { keyspace, applied_changes: ChangeBuffer::default(), image_has_global_loss_flag: false }
    }

    /// Applies stored changes without journaling them again, and continues after one that does not apply. `on_change`
    /// gets each change that was not skipped, with its result.
    ///
    /// # Errors
    /// If `bytes` cannot be decoded, or the operating system has no memory for a layer.
    pub fn recover(
        &mut self,
        part: StreamPart,
        bytes: &[u8],
        mut on_change: impl FnMut(&Change, Result<(), KeyspaceError>),
    ) -> Result<(), filter::Error> {
        let mut locks = LockSet::new(self.keyspace);
        for change in ChangeReader::new(bytes) {
            let change = self.migrate_from_format_1(part, change?);
            let result = ChangeApplier::new(&mut locks, IgnoreLimit { prefault: true }).apply(&change);
            delete_stale_target(&mut locks, &change, &result);
            locks.release_all();
            match result {
                Err(KeyspaceError::NotFound) if part == StreamPart::Live => {}
                Err(KeyspaceError::Filter(error @ filter::Error::OutOfMemory(_))) => return Err(error),
                result => on_change(&change, result),
            }
        }
        Ok(())
    }

    /// Applies another server's changes atomically, and journals them. The records of a replication stream are
    /// journaled byte for byte, whichever version encoded them, so that a replica's journal position and the replication
    /// offset advance together. After an error the keyspace needs a full sync.
    pub fn replicate(&mut self, part: StreamPart, bytes: &[u8]) -> Result<(), KeyspaceError> {
        let mut locks = LockSet::new(self.keyspace);
        locks.is_in_group = true;
        locks.acquire_multi_key_lock();
        let result = ChangeReader::new(bytes).with_records().try_for_each(|item| {
            let (change, record) = item?;
            let change = self.migrate_from_format_1(part, change);
            if let Change::Delete { key } = change
                && self.keyspace.slots.has_outdated_commands()
                && self.keyspace.slots.load_state().excludes_slot(redis_keyslot(key.bytes))
            {
                self.wait_for_outdated_commands(&mut locks);
            }
            self.replicate_change(&mut locks, part, &change, (part == StreamPart::Log).then_some(record))
        });
        if result.is_err()
            && let Some(state) = self.keyspace.replication_state()
        {
            let change = Change::SetReplicationState(ReplicationState { is_intact: false, ..state });
            let _ = self.replicate_change(&mut locks, StreamPart::Log, &change, None);
        }
        locks.commit_to_journal(&mut self.applied_changes);
        result
    }

    /// Applies and journals one change to hidden keys from the source of a move. No client can see those keys, so the
    /// source's transactions need not stay atomic, and other keys' commands wait for one change at most.
    pub fn import_change(&mut self, part: StreamPart, change: &Change) -> Result<(), KeyspaceError> {
        let mut locks = LockSet::new(self.keyspace);
        if let Change::Create { state, .. } | Change::SetState { state, .. } = change
            && state.has_possible_loss()
            && self.keyspace.possible_loss.active_event().is_none()
        {
            let event = LossEvent { cause: LossCause::ImportedFilter, detected_at: now_ms() };
            self.replicate_change(&mut locks, part, &Change::SetLossEvent(event), None)?;
        }
        let result = self.replicate_change(&mut locks, part, change, None);
        locks.commit_to_journal(&mut self.applied_changes);
        result
    }

    /// A lookup that was admitted before its slot moved away must not find its key deleted. Transactions that delete
    /// hidden keys change no visible key, so they can be split. No I/O thread commits one, so this never splits a
    /// merge of the primary's thread buffers.
    #[cold]
    fn wait_for_outdated_commands(&mut self, locks: &mut LockSet) {
        locks.commit_to_journal(&mut self.applied_changes);
        while self.keyspace.slots.has_outdated_commands() {
            thread::sleep(Duration::from_millis(1));
        }
        locks.is_in_group = true;
        locks.acquire_multi_key_lock();
    }

    /// Journals `record` if it is given, and otherwise this version's encoding of `change`.
    fn replicate_change(
        &mut self,
        locks: &mut LockSet,
        part: StreamPart,
        change: &Change,
        record: Option<&[u8]>,
    ) -> Result<(), KeyspaceError> {
        // That is the state of the primary, and each node has its own.
        if part == StreamPart::Image && matches!(change, Change::SetReplicationState(_)) {
            return Ok(());
        }
        // A replica must keep up with its primary, so it lets pages fault in as they are written.
        let result = ChangeApplier::new(locks, IgnoreLimit { prefault: false }).apply(change);
        if let Some(deletion) = delete_stale_target(locks, change, &result) {
            self.applied_changes.push(&deletion);
        }
        match result {
            Ok(()) if let Some(record) = record => self.applied_changes.push_record(change, record),
            Ok(()) => self.applied_changes.push(change),
            Err(KeyspaceError::NotFound) if part == StreamPart::Live => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// In a format 1 image, every unsealed filter that follows the global flag gets the possible-loss mark. A format 2
    /// image has no such flag.
    fn migrate_from_format_1<'c>(&mut self, part: StreamPart, mut change: Change<'c>) -> Change<'c> {
        let is_image = part == StreamPart::Image;
        match &mut change {
            Change::MarkPossibleLoss(_) if is_image => self.image_has_global_loss_flag = true,
            Change::Flush { db: None } | Change::SetLossEvent(_) => self.image_has_global_loss_flag = false,
            Change::Create { state, .. }
                if is_image && self.image_has_global_loss_flag && *state != FilterState::SEALED =>
            {
                *state = state.with_possible_loss();
            }
            _ => {}
        }
        change
    }
}

/// A set operation is skipped while the image of a source has not begun, but the old filter at its target must still
/// go. Returns the deletion, if one was applied.
fn delete_stale_target<'c>(
    locks: &mut LockSet,
    change: &Change<'c>,
    result: &Result<(), KeyspaceError>,
) -> Option<Change<'c>> {
    let (Change::Combine { to, .. }, Err(KeyspaceError::NotFound)) = (change, result) else { return None };
    let deletion = Change::Delete { key: *to };
    ChangeApplier::new(locks, IgnoreLimit { prefault: false }).apply(&deletion).ok()?;
    Some(deletion)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::{Operation, Options};
    use crate::record::KeyRef;

    #[test]
    fn a_set_operation_that_does_not_apply_deletes_its_target_only_for_a_missing_source() {
        let [to, small, large, missing] = [b"t", b"s", b"l", b"m"].map(|bytes| KeyRef { db: 0, bytes });
        let keyspace = Keyspace::new(u64::MAX);
        let recover = |change: Change| {
            let mut bytes = Vec::new();
            change.encode(&mut bytes);
            let mut last_result = None;
            Replayer::new(&keyspace)
                .recover(StreamPart::Log, &bytes, |_, result| last_result = Some(result))
                .unwrap();
            last_result.unwrap()
        };
        let create_header = |capacity| Options::new(capacity, 0.01).create_header(0).unwrap();
        for (key, capacity) in [(to, 100), (small, 100), (large, 10_000)] {
            let header = create_header(capacity);
            recover(Change::Create { key, expires_at: None, state: FilterState::COMPLETE, header }).unwrap();
        }
        for (sources, is_kept) in
            [(vec![], true), (vec![small, large], true), (vec![large], true), (vec![missing], false)]
        {
            let header = create_header(100);
            recover(Change::Combine { operation: Operation::Union, to, sources, header }).unwrap_err();
            assert_eq!(LockSet::new(&keyspace).read_entry(to, |entry| entry.is_some()), is_kept);
        }
    }

    #[test]
    fn a_replica_advances_by_the_length_of_the_records_that_a_0_1_0_primary_sent() {
        // Tag 1, database 0, the key `k`, no expiry and state 0.
        let mut records = [&[1, 0, 1, 0, 0, 0, b'k'][..], &[0; 16]].concat();
        Options::new(100, 0.01).create_header(0).unwrap().encode(&mut records);
        let keyspace = Keyspace::new(u64::MAX);
        keyspace.journal.start(0, true);
        Replayer::new(&keyspace).replicate(StreamPart::Log, &records).unwrap();
        let mut logged_records = Vec::new();
        keyspace.journal.swap_log_buffer(&mut logged_records);
        assert_eq!((keyspace.journal.end_position(), logged_records), (records.len() as u64, records));
    }
}
