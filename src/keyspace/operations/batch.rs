//! The hashes of a command's items, and the result for each.

use sepal_filter::internal::{Family, Hash, Hasher, InsertPrefetcher, LARGE_LAYER_BYTES};

use crate::filter::{Filter, Removal};
use crate::keyspace::clock::TransactionClock;
use crate::keyspace::error::KeyspaceError;
use crate::keyspace::memory::budget::estimate_max_growth_bytes;
use crate::keyspace::stripe::entry::LookupCounts;

/// A smaller batch holds its stripe too briefly for prefetching to shorten that.
const MIN_PREFETCHED_ITEM_COUNT: usize = 8;

/// Reused by a connection from one command to the next.
pub(crate) struct ItemBatch {
    /// The hasher of the filter that was used last. The next filter nearly always has the same one, so items can be
    /// hashed before their filter is locked.
    hasher: Hasher,
    /// The hash of the key that the latest batch of adds went to, and the layer that took them.
    last_target: Option<(u64, InsertPrefetcher)>,
    pub(super) hashes: Vec<Hash>,
    pub(super) results: Vec<bool>,
    pub(super) rejected_indexes: Vec<usize>,
    pub(super) first_error: Option<Box<KeyspaceError>>,
    pub(super) removals: Vec<Removal>,
}

#[derive(Clone, Copy)]
pub(crate) struct AddOptions {
    /// A filter of another family gives [`KeyspaceError::WrongType`]. `None` accepts any.
    pub family: Option<Family>,
    /// Whether a cuckoo filter skips items that appear to be present.
    pub if_absent: bool,
    /// Whether to continue after an item is rejected.
    pub continue_on_error: bool,
    /// `cf-max-expansions` is checked once per request, and each item of a coalesced batch is a request.
    pub checks_table_limit_per_item: bool,
}

impl Default for ItemBatch {
    fn default() -> Self {
        Self {
            hasher: Hasher::Xxh3Bits64(0),
            last_target: None,
            hashes: Vec::new(),
            results: Vec::new(),
            rejected_indexes: Vec::new(),
            first_error: None,
            removals: Vec::new(),
        }
    }
}

impl ItemBatch {
    /// Per item: after a lookup, whether it may be present, and after an add, whether it was new.
    pub fn results(&self) -> &[bool] {
        &self.results
    }

    /// The indexes of the items that the latest add rejected, in ascending order.
    pub fn rejected_indexes(&self) -> &[usize] {
        &self.rejected_indexes
    }

    /// The error for the first rejected item.
    pub fn first_error(&self) -> Option<&KeyspaceError> {
        self.first_error.as_deref()
    }

    pub fn removals(&self) -> &[Removal] {
        &self.removals
    }

    /// Starts a new batch, with a result of `false` for each item.
    #[inline]
    pub fn hash_items<'i>(&mut self, items: impl Iterator<Item = &'i [u8]>) {
        self.hasher.hash_all(items, &mut self.hashes);
        self.results.clear();
        self.results.resize(self.hashes.len(), false);
        self.rejected_indexes.clear();
        self.first_error = None;
    }

    /// Hashes the same `items` again if `filter` has a different hasher than the previous filter.
    #[inline]
    pub(super) fn rehash_if_needed<'i>(&mut self, filter: &Filter, items: impl Iterator<Item = &'i [u8]>) {
        if filter.hasher() != self.hasher {
            self.hasher = filter.hasher();
            self.hash_items(items);
        }
    }

    /// Looks up the batch, and returns the counts of its results.
    #[inline]
    pub(super) fn find_in<'i>(
        &mut self,
        filter: &Filter,
        items: impl Iterator<Item = &'i [u8]>,
        clock: &TransactionClock,
    ) -> LookupCounts {
        self.rehash_if_needed(filter, items);
        filter.contains_hashes(&self.hashes, &mut self.results, filter.read_clock(|| clock.now()));
        let positive_count = self.results.iter().map(|&is_present| u64::from(is_present)).sum();
        LookupCounts { lookup_count: self.results.len() as u64, positive_count }
    }

    /// Remembers where the batch is inserted into `filter`, for [`find_prefetcher`](Self::find_prefetcher).
    #[inline]
    pub(super) fn record_target(&mut self, key_hash: u64, filter: &Filter, now_ms: u64) {
        if self.hashes.len() >= MIN_PREFETCHED_ITEM_COUNT {
            self.last_target =
                filter.create_insert_prefetcher(now_ms).map(|prefetcher| (key_hash, prefetcher));
        }
    }

    /// Returns `None` unless the previous batch went to the same key. The result may be outdated.
    #[inline]
    pub(super) fn find_prefetcher(&self, key_hash: u64) -> Option<&InsertPrefetcher> {
        let (last_key_hash, prefetcher) = self.last_target.as_ref()?;
        (*last_key_hash == key_hash).then_some(prefetcher)
    }

    pub(super) fn reject_item(&mut self, index: usize, error: KeyspaceError) {
        self.rejected_indexes.push(index);
        self.first_error.get_or_insert_with(|| Box::new(error));
    }

    /// Whether adding the batch would probably need a large layer. May overwrite the results.
    pub(super) fn needs_large_layer(&mut self, filter: &Filter, now_ms: u64) -> bool {
        estimate_max_growth_bytes(filter) >= LARGE_LAYER_BYTES
            && filter.would_grow(&self.hashes, &mut self.results, now_ms)
    }
}
