//! Dumps and restores one key as a payload. With a large filter, the command is deferred for a [`PayloadJob`].

use std::num::NonZeroU64;

use sepal_filter::internal::LARGE_LAYER_BYTES;

use crate::keyspace::error::{KeyspaceError, check_key_length};
use crate::keyspace::transaction::Transaction;
use crate::keyspace::transaction::deferred::{Attempt, PreparedWork, Prerequisite, finish_or_defer};
use crate::keyspace::transaction::locks::LockMode;
use crate::keyspace::transaction::payload_job::{
    FinishedPayloadJob, PayloadJob, RestoreError, RestoredFilter, RestoredValue, decode_payload,
    encode_payload,
};
use crate::rdb::PayloadError;
use crate::record::{Change, KeyRef};

impl Transaction<'_> {
    /// Returns the payload of the filter at `key`, which is about `payload_bytes` long.
    pub fn dump_filter(
        &mut self,
        key: KeyRef,
        payload_bytes: u64,
    ) -> Result<Attempt<Vec<u8>>, KeyspaceError> {
        if payload_bytes >= LARGE_LAYER_BYTES && self.can_defer() {
            return Ok(Prerequisite::PayloadJob(PayloadJob::Dump { key: key.into() }).into());
        }
        self.lock_keys([key.bytes].into_iter(), LockMode::Read);
        if let Some(PreparedWork::PayloadJob(FinishedPayloadJob::Dump(dumped))) =
            &mut self.buffers.prepared_work
            && let Some(payload) = dumped.take_valid_payload()
        {
            return Ok(Attempt::Done(payload));
        }
        encode_payload(&mut self.locks, key).map(Attempt::Done)
    }

    /// Replaces any value at `key` with that of `payload`, or deletes it if `expires_at` has passed. A restored filter
    /// is not sealed, because it lacks the adds since its dump.
    pub fn restore_value(
        &mut self,
        key: KeyRef,
        payload: &[u8],
        expires_at: Option<NonZeroU64>,
    ) -> Result<Attempt, RestoreError> {
        check_key_length(key)?;
        let value = finish_or_defer!(self.get_restored_value(key, payload)?);
        match value {
            _ if expires_at.is_some_and(|deadline| deadline.get() <= self.now()) => {
                value.release(&self.keyspace().memory);
                self.delete(key);
            }
            RestoredValue::Marker(value) => self.set_marker(key, &value, expires_at)?,
            RestoredValue::Filter(restored) => self.store_restored_filter(key, restored, expires_at)?,
        }
        Ok(Attempt::Done(()))
    }

    /// Takes the value from the job that the command was deferred for, or else decodes it.
    fn get_restored_value(
        &mut self,
        key: KeyRef,
        payload: &[u8],
    ) -> Result<Attempt<RestoredValue>, RestoreError> {
        if let Some(PreparedWork::PayloadJob(FinishedPayloadJob::Restore(result))) =
            &mut self.buffers.prepared_work
            && let Some(result) = result.take()
        {
            return (*result).map(Attempt::Done);
        }
        let budget = &self.keyspace().memory;
        let max_inline_bytes = if self.can_defer() { LARGE_LAYER_BYTES } else { u64::MAX };
        if payload.len() as u64 <= max_inline_bytes {
            match decode_payload(budget, key, payload, max_inline_bytes, self.uncommitted_bytes() as u64) {
                Err(RestoreError::Payload(PayloadError::FilterTooLarge { .. })) => {}
                result => return result.map(Attempt::Done),
            }
        }
        budget.check_available(payload.len() as u64)?;
        Ok(Prerequisite::PayloadJob(PayloadJob::Restore { key: key.into(), payload: payload.to_vec() })
            .into())
    }

    fn store_restored_filter(
        &mut self,
        key: KeyRef,
        restored: RestoredFilter,
        expires_at: Option<NonZeroU64>,
    ) -> Result<(), KeyspaceError> {
        let RestoredFilter { filter, has_possible_loss, changes, reserved_change_bytes } = restored;
        self.applier().store_filter(key, filter);
        self.buffers.changes.append(changes);
        self.keyspace().memory.release(reserved_change_bytes);
        if expires_at.is_some() {
            self.apply(&Change::SetExpiry { key, expires_at })?;
        }
        if has_possible_loss {
            self.mark_possible_loss(key)?;
        }
        Ok(())
    }
}
