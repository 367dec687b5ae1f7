//! The sweep that frees expired keys and the expired generations of windows. Until it has, commands treat them as missing.

use crate::keyspace::store::Keyspace;
use crate::keyspace::stripe::table::Table;
use crate::keyspace::stripe::{STRIPE_COUNT, Stripe};
use crate::keyspace::transaction::{Transaction, TransactionBuffers};
use crate::record::{DATABASE_COUNT, KeyRef, OwnedKey};

/// The most keys that are deleted under one lock, and the most windows that are visited.
const MAX_KEYS_PER_LOCK: usize = 256;

impl Keyspace {
    /// Deletes expired keys and the replacements of aborted rebuilds, and frees the expired generations of windows,
    /// up to a limit per stripe. Schedules the next sweep, and returns the number of keys that it found.
    pub fn delete_expired_keys(&self) -> usize {
        let mut buffers = TransactionBuffers::default();
        let mut transaction = Transaction::new(self, &mut buffers);
        let mut found_count = 0;
        for stripe_index in 0..STRIPE_COUNT {
            let now = transaction.now();
            let keys: Vec<_> = transaction.locks.read_stripe(stripe_index, |stripe| {
                iter_expired_keys(stripe, now)
                    // Only the source of a move decides whether an imported key has expired.
                    .filter(|&key| !stripe.hidden_keys.contains(key))
                    .chain(iter_orphans(stripe))
                    .take(MAX_KEYS_PER_LOCK)
                    .map(OwnedKey::from)
                    .collect()
            });
            for key in keys.iter().map(OwnedKey::as_key_ref) {
                // The stripe was unlocked in between, so both conditions are checked again.
                // `get_for_update` deletes a key that has expired.
                let exists = transaction.get_for_update(key).is_some();
                if exists
                    && key.is_replacement()
                    && !transaction.locks.write_stripe(stripe_index).rebuilds.contains(key)
                {
                    transaction.delete(key);
                }
            }
            let windows: Vec<_> = transaction.locks.read_stripe(stripe_index, |stripe| {
                iter_due_windows(stripe, now).take(MAX_KEYS_PER_LOCK).map(OwnedKey::from).collect()
            });
            for key in &windows {
                transaction.sweep_window(key.as_key_ref());
            }
            let next_deadline = transaction.update_deadlines(stripe_index, now);
            transaction.commit_to_journal();
            if keys.len() == MAX_KEYS_PER_LOCK {
                self.expiry.request_sweep_now();
            } else if let Some(deadline) = next_deadline {
                self.expiry.schedule_sweep(deadline);
            }
            found_count += keys.len() + windows.len();
        }
        found_count
    }
}

impl Transaction<'_> {
    /// Brings the stripe's deadlines up to date after its sweep at `now`, and returns the earliest.
    fn update_deadlines(&mut self, stripe_index: usize, now: u64) -> Option<u64> {
        let deadline = self.locks.read_stripe(stripe_index, find_earliest_deadline)?;
        if deadline > now {
            return Some(deadline);
        }
        let stripe = self.locks.write_stripe(stripe_index);
        for table in &mut stripe.tables {
            table.update_expiry_bounds(now);
        }
        find_earliest_deadline(stripe)
    }
}

fn find_earliest_deadline(stripe: &Stripe) -> Option<u64> {
    stripe.tables.iter().filter_map(Table::earliest_deadline).min()
}

fn iter_expired_keys(stripe: &Stripe, now: u64) -> impl Iterator<Item = KeyRef<'_>> {
    (0..).zip(&stripe.tables).flat_map(move |(db, table)| {
        table.iter_expired(now).map(move |entry| KeyRef { db, bytes: entry.key() })
    })
}

fn iter_due_windows(stripe: &Stripe, now: u64) -> impl Iterator<Item = KeyRef<'_>> {
    (0..).zip(&stripe.tables).flat_map(move |(db, table)| {
        table.iter_due_windows(now).map(move |entry| KeyRef { db, bytes: entry.key() })
    })
}

/// The replacements that no rebuild owns.
fn iter_orphans(stripe: &Stripe) -> impl Iterator<Item = KeyRef<'_>> {
    let hidden_tables = (0..).zip(&stripe.tables).skip(DATABASE_COUNT.into());
    // Each rebuild has one replacement, so equal counts make the search unnecessary.
    let replacement_count: usize = hidden_tables.clone().map(|(_, table)| table.len()).sum();
    let has_orphans = replacement_count != stripe.rebuilds.len();
    hidden_tables
        .filter(move |_| has_orphans)
        // Every replacement has an expiry, so this lists all of them.
        .flat_map(|(db, table)| {
            table.iter_expired(u64::MAX).map(move |entry| KeyRef { db, bytes: entry.key() })
        })
        .filter(|&key| !stripe.rebuilds.contains(key))
}
