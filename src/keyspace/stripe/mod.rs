//! A stripe is the part of the keyspace that one lock protects. A key's stripe depends on its hash and not on its
//! database, so a filter and the replacement of its rebuild share a lock.

mod compact_bytes;
mod deadline_index;
pub(super) mod entry;
pub(super) mod hidden_keys;
pub(super) mod lookup_counts;
pub(super) mod rebuilds;
pub(super) mod table;
mod tagged_counter;
mod watchers;

use super::mirrors::feed_table::FeedTable;
use crate::record::{DatabaseSwap, KeyRef};
use crate::sync::{BiasedLock, ThreadState};
use entry::Entry;
use hidden_keys::HiddenKeys;
use lookup_counts::LookupCountCache;
use rebuilds::RebuildRegistry;
use table::Table;
use watchers::WatcherRegistry;

pub(crate) const STRIPE_COUNT: usize = 256;

pub(super) type StripeLock = BiasedLock<Stripe, LookupCountCache>;

/// The first field is the only one that an add writes, and it shares a cache line with the lock.
#[derive(Default)]
#[repr(C)]
pub(super) struct Stripe {
    /// The journal position or the stamp of the latest commit that held this stripe for writing and changed anything.
    pub last_change_position: u64,
    /// Indexed by database, up to the highest one in use.
    pub tables: Vec<Table>,
    pub watchers: WatcherRegistry,
    pub feeds: FeedTable,
    pub rebuilds: RebuildRegistry,
    pub hidden_keys: HiddenKeys,
}

impl ThreadState<Stripe> for LookupCountCache {
    fn flush(&mut self, stripe: &Stripe) {
        self.flush_into(&stripe.tables);
    }
}

/// Uses bits of the hash that a table's index does not use.
pub(super) fn get_stripe_index(key_hash: u64) -> usize {
    (key_hash >> 40) as usize % STRIPE_COUNT
}

impl Stripe {
    pub fn table(&self, db: u8) -> Option<&Table> {
        self.tables.get(usize::from(db))
    }

    /// Creates the table if it does not exist.
    pub fn table_mut(&mut self, db: u8) -> &mut Table {
        let db = usize::from(db);
        if self.tables.len() <= db {
            self.tables.resize_with(db + 1, Table::default);
        }
        &mut self.tables[db]
    }

    pub fn swap_tables(&mut self, swap: DatabaseSwap) {
        self.table_mut(swap.0.max(swap.1));
        self.tables.swap(swap.0.into(), swap.1.into());
    }

    /// Must precede each change that creates or removes `key`, or sets its expiry. See [`HiddenKeys::record_change`].
    #[inline]
    pub fn update_hidden_counts(&mut self, key: KeyRef, key_hash: u64, has_expiry: Option<bool>) {
        self.hidden_keys.record_change(key, || self.tables.first()?.get(key.bytes, key_hash), has_expiry);
    }

    /// The entry may have expired.
    #[inline]
    pub fn get(&self, key: KeyRef, key_hash: u64) -> Option<&Entry> {
        self.table(key.db)?.get(key.bytes, key_hash)
    }
}
