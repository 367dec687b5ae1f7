//! Sets, deletes, renames and marks keys.

use std::num::NonZeroU64;

use crate::keyspace::error::KeyspaceError;
use crate::keyspace::transaction::Transaction;
use crate::keyspace::transaction::locks::LockMode;
use crate::record::{Change, FilterState, KeyRef, LossCause, LossEvent};

impl Transaction<'_> {
    /// Makes `key` a marker key, replacing any value.
    pub fn set_marker(
        &mut self,
        key: KeyRef,
        value: &[u8],
        expires_at: Option<NonZeroU64>,
    ) -> Result<(), KeyspaceError> {
        self.apply(&Change::SetMarker { key, expires_at, value })
    }

    /// Returns whether the key existed. Its rebuild is aborted either way, because deleting a filter is how its owner
    /// reports that it has missed some items.
    pub fn delete(&mut self, key: KeyRef) -> bool {
        let was_deleted = self.get_for_update(key).is_some() && self.apply(&Change::Delete { key }).is_ok();
        if !was_deleted {
            self.applier().abort_rebuild(key);
        }
        was_deleted
    }

    /// Replaces any value at `to`.
    pub fn rename(&mut self, from: KeyRef, to: KeyRef) -> Result<(), KeyspaceError> {
        self.lock_keys([from.bytes, to.bytes].into_iter(), LockMode::Write);
        let replaces_value = self.get_for_update(to).is_some();
        let change = Change::Rename { from, to };
        self.applier().apply(&change)?;
        self.record_replacing_change(&change, replaces_value.then_some(to));
        Ok(())
    }

    pub fn unseal_filter(&mut self, key: KeyRef) -> Result<(), KeyspaceError> {
        let entry = self.get_for_update(key).ok_or(KeyspaceError::NotFound)?;
        entry.get_any_filter()?;
        if entry.state == FilterState::SEALED {
            self.apply(&Change::SetState { key, state: FilterState::COMPLETE })?;
        }
        Ok(())
    }

    /// Unseals a filter and gives it the possible-loss mark, which its original on another server had.
    pub fn mark_possible_loss(&mut self, key: KeyRef) -> Result<(), KeyspaceError> {
        let entry = self.get_for_update(key).ok_or(KeyspaceError::NotFound)?;
        entry.get_any_filter()?;
        let state = entry.state.with_possible_loss();
        if self.keyspace().possible_loss.active_event().is_none() {
            self.apply(&Change::SetLossEvent(LossEvent {
                cause: LossCause::ImportedFilter,
                detected_at: self.now(),
            }))?;
        }
        self.apply(&Change::SetState { key, state })
    }

    /// Records a rename or a copy that has been applied. A subscriber that does not have the source yet skips the
    /// change but must still drop the old target, so that deletion is recorded first.
    pub(super) fn record_replacing_change(&mut self, change: &Change, replaced_key: Option<KeyRef>) {
        if let Some(key) = replaced_key {
            self.buffers.changes.push(&Change::Delete { key });
        }
        self.buffers.changes.push(change);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keyspace::store::Keyspace;
    use crate::keyspace::transaction::TransactionBuffers;

    #[test]
    fn overwriting_a_marker_key_keeps_its_value_expiry_and_memory_exact() {
        let keyspace = Keyspace::new(u64::MAX);
        let mut buffers = TransactionBuffers::default();
        let mut transaction = Transaction::new(&keyspace, &mut buffers);
        let key = KeyRef { db: 0, bytes: b"k" };
        // A value of up to 22 bytes is stored inline.
        for (step, value_len) in (0..).zip([3, 22, 0, 23, 23, 23, 22, 22, 100, 24]) {
            let value = vec![step; value_len];
            let expires_at = NonZeroU64::new(u64::from(step / 2 % 2) << 50);
            transaction.set_marker(key, &value, expires_at).unwrap();
            let entry = transaction.get_for_update(key).unwrap();
            assert_eq!((entry.as_marker(), entry.expires_at()), (Some(&value[..]), expires_at));
            assert_eq!(keyspace.memory.used_bytes(), entry.memory_bytes());
            transaction.commit_to_journal();
            assert_eq!(transaction.count_keys()[0].expiring, usize::from(expires_at.is_some()));
        }
    }
}
