//! Replaces a live filter with one that is filled beside it.
//!
//! The replacement is an ordinary entry under the same key in a hidden table, so it shares the live filter's stripe,
//! and reaches logs and snapshots like any other entry. Committing the rebuild renames it. Only the token is kept in
//! memory alone: after a restart or a failover the replacement is an orphan, which the expiry sweep deletes.

use std::num::NonZeroU64;

use super::batch::ItemBatch;
use super::items::REPLACEMENT_ADD_OPTIONS;
use crate::filter::Options;
use crate::keyspace::error::{KeyspaceError, REBUILD_IDLE_TIMEOUT_MINUTES};
use crate::keyspace::stripe::rebuilds::Rebuild;
use crate::keyspace::transaction::Transaction;
use crate::keyspace::transaction::deferred::{Attempt, finish_or_defer};
use crate::record::{Change, FilterState, KeyRef};

const IDLE_TIMEOUT_MS: u64 = REBUILD_IDLE_TIMEOUT_MINUTES * 60_000;

impl Transaction<'_> {
    /// Creates an empty replacement, which also receives every later add to `key`.
    pub fn begin_rebuild(
        &mut self,
        key: KeyRef,
        options: &Options,
        token: u64,
        ttl_ms: Option<u64>,
    ) -> Result<Attempt, KeyspaceError> {
        if self.find_rebuild(key).is_some_and(|rebuild| rebuild.error.is_none()) {
            return Err(KeyspaceError::RebuildInProgress);
        }
        finish_or_defer!(self.create_filter(key.to_replacement(), options, self.compute_idle_deadline())?);
        self.locks.write_stripe_of(key).0.rebuilds.insert(key, Rebuild { token, ttl_ms, error: None });
        Ok(Attempt::Done(()))
    }

    /// [`add_items`](Self::add_items) for the replacement alone.
    pub fn add_to_rebuild<'i>(
        &mut self,
        key: KeyRef,
        token: u64,
        items: impl Iterator<Item = &'i [u8]>,
        batch: &mut ItemBatch,
    ) -> Result<Attempt, KeyspaceError> {
        self.get_healthy_rebuild(key, token)?;
        let replacement_key = key.to_replacement();
        let key_hash = self.keyspace().hash_key(key.bytes);
        finish_or_defer!(self.add_to_filter(
            replacement_key,
            key_hash,
            items,
            batch,
            REPLACEMENT_ADD_OPTIONS
        )?);
        self.apply(&Change::SetExpiry { key: replacement_key, expires_at: self.compute_idle_deadline() })?;
        self.fail_rebuild_on_error(key, batch);
        Ok(Attempt::Done(()))
    }

    /// Renames the replacement to `key` and seals it. The key keeps its expiry unless the rebuild was given one.
    pub fn commit_rebuild(&mut self, key: KeyRef, token: u64) -> Result<(), KeyspaceError> {
        let ttl_ms = self.get_healthy_rebuild(key, token)?.ttl_ms;
        let family = self.get_filter_for_update(key.to_replacement())?.kind().family();
        let mut expires_at = None;
        if let Some(live_entry) = self.get_for_update(key) {
            // A key that was missing when the rebuild began may since have been created with the other family.
            live_entry.get_filter(family)?;
            expires_at = live_entry.expires_at();
        }
        if let Some(ttl_ms) = ttl_ms {
            expires_at = NonZeroU64::new((self.now() + ttl_ms).min(i64::MAX as u64));
        }
        self.rename(key.to_replacement(), key)?;
        self.apply(&Change::SetExpiry { key, expires_at })?;
        self.apply(&Change::SetState { key, state: FilterState::SEALED })
    }

    pub fn abort_rebuild(&mut self, key: KeyRef, token: u64) -> Result<(), KeyspaceError> {
        self.get_rebuild(key, token)?;
        self.apply(&Change::Delete { key: key.to_replacement() })
    }

    fn get_healthy_rebuild(&mut self, key: KeyRef, token: u64) -> Result<&Rebuild, KeyspaceError> {
        let rebuild = self.get_rebuild(key, token)?;
        match &rebuild.error {
            Some(error) => Err(KeyspaceError::RebuildFailed(Box::new(error.clone()))),
            None => Ok(rebuild),
        }
    }

    fn get_rebuild(&mut self, key: KeyRef, token: u64) -> Result<&Rebuild, KeyspaceError> {
        self.find_rebuild(key)
            .filter(|rebuild| rebuild.token == token)
            .ok_or(KeyspaceError::UnknownRebuildToken)
    }

    fn find_rebuild(&mut self, key: KeyRef) -> Option<&Rebuild> {
        // If either entry has expired, this deletes it and thereby ends the rebuild.
        self.get_for_update(key);
        self.get_for_update(key.to_replacement());
        self.locks.write_stripe_of(key).0.rebuilds.get(key)
    }

    fn compute_idle_deadline(&self) -> Option<NonZeroU64> {
        NonZeroU64::new(self.now() + IDLE_TIMEOUT_MS)
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;
    use crate::keyspace::store::Keyspace;
    use crate::keyspace::transaction::TransactionBuffers;

    const KEY: KeyRef = KeyRef { db: 0, bytes: b"k" };
    const TOKEN: u64 = 7;

    fn run_at<R>(keyspace: &Keyspace, now: u64, run: impl FnOnce(&mut Transaction) -> R) -> R {
        let mut buffers = TransactionBuffers::default();
        let mut transaction = Transaction::new(keyspace, &mut buffers);
        transaction.set_now(now);
        run(&mut transaction)
    }

    fn create_filter(transaction: &mut Transaction, expires_at: Option<NonZeroU64>) {
        transaction.create_filter(KEY, &Options::new(100, 0.01), expires_at).unwrap().expect_done();
    }

    fn begin_rebuild(transaction: &mut Transaction) -> Result<(), KeyspaceError> {
        transaction.begin_rebuild(KEY, &Options::new(100, 0.01), TOKEN, None).map(Attempt::expect_done)
    }

    #[test]
    fn only_adds_to_the_rebuild_reset_its_idle_timeout() {
        let keyspace = Keyspace::new(u64::MAX);
        let items = std::iter::once(&b"a"[..]);
        let mut batch = ItemBatch::default();
        batch.hash_items(items.clone());
        run_at(&keyspace, 0, |transaction| create_filter(transaction, None));
        let used_bytes = keyspace.memory.used_bytes();
        run_at(&keyspace, 0, begin_rebuild).unwrap();
        run_at(&keyspace, IDLE_TIMEOUT_MS - 1, |transaction| {
            transaction.add_to_rebuild(KEY, TOKEN, items.clone(), &mut batch).unwrap().expect_done();
        });
        let deadline = 2 * IDLE_TIMEOUT_MS - 1;
        assert_matches!(
            run_at(&keyspace, deadline - 1, begin_rebuild),
            Err(KeyspaceError::RebuildInProgress)
        );
        for now in [deadline - 1, deadline] {
            run_at(&keyspace, now, |transaction| {
                transaction
                    .add_items(KEY, items.clone(), &mut batch, REPLACEMENT_ADD_OPTIONS)
                    .unwrap()
                    .expect_done();
            });
            assert!(batch.first_error().is_none());
        }
        assert_matches!(
            run_at(&keyspace, deadline, |transaction| transaction.commit_rebuild(KEY, TOKEN)),
            Err(KeyspaceError::UnknownRebuildToken)
        );
        assert_eq!(keyspace.memory.used_bytes(), used_bytes);
    }

    #[test]
    fn an_add_to_an_expired_key_ends_its_rebuild() {
        let keyspace = Keyspace::new(u64::MAX);
        run_at(&keyspace, 0, |transaction| create_filter(transaction, NonZeroU64::new(5)));
        run_at(&keyspace, 0, begin_rebuild).unwrap();
        let result = run_at(&keyspace, 5, |transaction| {
            let items = std::iter::once(&b"a"[..]);
            transaction
                .add_items(KEY, items, &mut ItemBatch::default(), REPLACEMENT_ADD_OPTIONS)
                .unwrap_err();
            create_filter(transaction, None);
            transaction.commit_rebuild(KEY, TOKEN)
        });
        assert_matches!(result, Err(KeyspaceError::UnknownRebuildToken));
    }

    #[test]
    fn the_largest_ttl_does_not_overflow_at_a_later_commit() {
        let keyspace = Keyspace::new(u64::MAX);
        let max_time = i64::MAX as u64;
        run_at(&keyspace, 0, |transaction| {
            transaction
                .begin_rebuild(KEY, &Options::new(100, 0.01), TOKEN, Some(max_time))
                .unwrap()
                .expect_done();
        });
        run_at(&keyspace, 5, |transaction| transaction.commit_rebuild(KEY, TOKEN)).unwrap();
        let expires_at = run_at(&keyspace, 5, |transaction| transaction.get_for_update(KEY)?.expires_at());
        assert_eq!(expires_at, NonZeroU64::new(max_time));
    }

    #[test]
    fn the_expiry_sweep_frees_an_abandoned_rebuild() {
        let keyspace = Keyspace::new(u64::MAX);
        run_at(&keyspace, 0, begin_rebuild).unwrap();
        assert_eq!((keyspace.delete_expired_keys(), keyspace.memory.used_bytes()), (1, 0));
        run_at(&keyspace, 0, begin_rebuild).unwrap();
    }
}
