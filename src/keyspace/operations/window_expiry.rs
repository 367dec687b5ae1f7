//! The part of the expiry sweep that frees the expired generations of window filters.
//!
//! It records the same `DropLayer` and `AddLayer` changes as an add does, so the log, replicas, subscriptions and mirrors
//! need nothing else.

use crate::keyspace::error::KeyspaceError;
use crate::keyspace::transaction::Transaction;
use crate::record::KeyRef;

/// How long the sweep leaves a window that it cannot change now.
const RETRY_DELAY_MS: u64 = 10_000;
/// While memory is low, a window keeps its layers for this long after the last one has expired. A short pause in its
/// traffic then does not cost it the memory that its next generations need.
const LOW_MEMORY_GRACE_MS: u64 = 600_000;
/// How often the sweep checks whether memory is still low for such a window. Every window can be in that state at once.
const LOW_MEMORY_RETRY_DELAY_MS: u64 = 60_000;

impl Transaction<'_> {
    /// Frees what has expired in the window at `key`, and sets its next deadline.
    pub(super) fn sweep_window(&mut self, key: KeyRef) {
        let retry_time = Some(self.now() + RETRY_DELAY_MS);
        // Only the source of a move changes the layers of a key that is being imported.
        let is_hidden = self.locks.write_stripe_of(key).0.hidden_keys.contains(key);
        let deadline = if is_hidden { retry_time } else { self.free_generations(key).unwrap_or(retry_time) };
        let (stripe, key_hash) = self.locks.write_stripe_of(key);
        stripe.table_mut(key.db).set_window_deadline(key.bytes, key_hash, deadline);
    }

    /// Returns the window's next deadline.
    fn free_generations(&mut self, key: KeyRef) -> Result<Option<u64>, KeyspaceError> {
        let now_ms = self.now();
        let budget = &self.keyspace().memory;
        let Some(entry) = self.get_for_update(key).filter(|entry| entry.find_window_deadline().is_some())
        else {
            return Ok(None);
        };
        let filter = entry.get_any_filter()?;
        let newest_expiry_ms = filter.layers().last().map(|layer| layer.header().counters.window_expiry_ms());
        let idle_time = newest_expiry_ms.map(|expiry_ms| expiry_ms.saturating_add(LOW_MEMORY_GRACE_MS));
        if idle_time > Some(now_ms) && budget.is_low_for_growth(filter) {
            return Ok(idle_time.min(Some(now_ms + LOW_MEMORY_RETRY_DELAY_MS)));
        }
        self.drop_layers(key, |filter| filter.find_expired_layer(now_ms))?;
        if let Some(layer_header) = self.get_filter_for_update(key)?.plan_idle_layer(now_ms) {
            self.add_layer(key, layer_header, now_ms)?;
        }
        Ok(self.get_filter_for_update(key)?.find_free_time_ms())
    }
}

#[cfg(test)]
mod tests {
    use sepal_filter::internal::now_ms;

    use super::super::batch::ItemBatch;
    use super::super::items::REPLACEMENT_ADD_OPTIONS;
    use super::*;
    use crate::filter::{Kind, Options};
    use crate::keyspace::store::Keyspace;
    use crate::keyspace::transaction::TransactionBuffers;

    const WINDOW_MS: u64 = 4_000_000;

    /// Gives the window at `key` one generation per element of `add_times`.
    fn create_window(keyspace: &Keyspace, key: KeyRef, add_times: &[u64]) {
        let options = Options::new(200, 1e-9).kind(Kind::Window { seconds: (WINDOW_MS / 1000) as u32 });
        let mut buffers = TransactionBuffers::default();
        let mut transaction = Transaction::new(keyspace, &mut buffers);
        transaction.set_now(add_times[0]);
        transaction.create_filter(key, &options, None).unwrap().expect_done();
        let items: Vec<_> = (0..50u8).map(|number| [number]).collect();
        let items = items.iter().map(|item| &item[..]);
        for &add_time in add_times {
            transaction.set_now(add_time);
            let mut batch = ItemBatch::default();
            batch.hash_items(items.clone());
            transaction
                .add_items(key, items.clone(), &mut batch, REPLACEMENT_ADD_OPTIONS)
                .unwrap()
                .expect_done();
        }
        transaction.commit_to_journal();
    }

    #[test]
    fn the_sweep_visits_only_due_windows_and_each_of_them_once() {
        let keyspace = Keyspace::new(u64::MAX);
        for number in 0..3000u32 {
            let key = KeyRef { db: 0, bytes: &number.to_le_bytes() };
            let age_ms = if number % 3 == 0 { 0 } else { 2 * WINDOW_MS };
            create_window(&keyspace, key, &[now_ms() - age_ms]);
            if number % 3 == 1 {
                assert!(Transaction::new(&keyspace, &mut TransactionBuffers::default()).delete(key));
            }
        }
        assert_eq!([keyspace.delete_expired_keys(), keyspace.delete_expired_keys()], [1000, 0]);
    }

    #[test]
    fn a_window_is_freed_one_retry_delay_after_memory_was_low() {
        let keyspace = Keyspace::new(u64::MAX);
        let key = KeyRef { db: 0, bytes: b"w" };
        let start_ms = now_ms();
        create_window(&keyspace, key, &[start_ms - 2 * WINDOW_MS, start_ms - WINDOW_MS]);
        let used_bytes = keyspace.memory.used_bytes();
        let mut buffers = TransactionBuffers::default();
        let mut transaction = Transaction::new(&keyspace, &mut buffers);
        keyspace.memory.set_limit(used_bytes);
        transaction.set_now(start_ms);
        let retry_time = start_ms + LOW_MEMORY_RETRY_DELAY_MS;
        assert_eq!(transaction.free_generations(key).unwrap(), Some(retry_time));
        assert_eq!(keyspace.memory.used_bytes(), used_bytes);

        keyspace.memory.set_limit(u64::MAX);
        transaction.set_now(retry_time);
        transaction.sweep_window(key);
        transaction.commit_to_journal();
        assert!(keyspace.memory.used_bytes() < used_bytes);
    }

    #[test]
    fn while_memory_is_low_only_a_window_that_has_long_been_empty_is_freed() {
        for (is_low, newest_age_ms, is_freed) in
            [(false, WINDOW_MS, true), (true, WINDOW_MS, false), (true, WINDOW_MS * 3 / 2, true)]
        {
            let keyspace = Keyspace::new(u64::MAX);
            let add_times = [now_ms() - 2 * WINDOW_MS, now_ms() - newest_age_ms];
            create_window(&keyspace, KeyRef { db: 0, bytes: b"w" }, &add_times);
            let used_bytes = keyspace.memory.used_bytes();
            if is_low {
                keyspace.memory.set_limit(used_bytes);
            }
            assert_eq!([keyspace.delete_expired_keys(), keyspace.delete_expired_keys()], [1, 0]);
            assert_eq!(keyspace.memory.used_bytes() < used_bytes, is_freed, "{is_low}, {newest_age_ms}");
        }
    }
}
