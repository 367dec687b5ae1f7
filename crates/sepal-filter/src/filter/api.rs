//! The public operations on items, which handle hashing, growth and the clock.

use std::time::SystemTime;

use super::chain::Filter;
use super::growth::{Standalone, insert_with_growth};
use super::lookup::contains_hash;
use super::update::InsertOptions;
use crate::batch_mask::CHUNK_LEN;
use crate::clock::{self, to_unix_ms};
use crate::error::Error;
use crate::hash::{Hash, Hasher};
use crate::layer::EditWriter;
use crate::options::Options;
use crate::outcome::Removal;

impl Filter {
    /// Creates an empty filter.
    ///
    /// # Errors
    /// If an option is out of range, or the allocation fails.
    pub fn new(options: &Options) -> Result<Self, Error> {
        Self::new_at(options, SystemTime::now())
    }

    /// Like [`new`](Self::new), with `now` as a window filter's current time.
    ///
    /// # Errors
    /// As for `new`.
    pub fn new_at(options: &Options, now: SystemTime) -> Result<Self, Error> {
        Self::allocate(&options.create_header(to_unix_ms(now))?)
    }

    /// Whether `item` may be present. `false` means that it is definitely absent.
    #[must_use]
    #[inline]
    pub fn contains(&self, item: impl AsRef<[u8]>) -> bool {
        let hash = self.hasher().hash(item.as_ref());
        contains_hash(self.get_unexpired_layers(self.read_clock(clock::now_ms)), hash)
    }

    /// The result of [`contains`](Self::contains) for each of `items`.
    #[must_use]
    pub fn contains_many<T: AsRef<[u8]>>(&self, items: impl IntoIterator<Item = T>) -> Vec<bool> {
        self.contains_many_at(items, SystemTime::now())
    }

    /// Like [`contains_many`](Self::contains_many), with `now` as a window filter's current time.
    #[must_use]
    pub fn contains_many_at<T: AsRef<[u8]>>(
        &self,
        items: impl IntoIterator<Item = T>,
        now: SystemTime,
    ) -> Vec<bool> {
        let Ok(results) = process_in_chunks(self.hasher(), items, |hashes, results| {
            self.contains_hashes(hashes, results, to_unix_ms(now));
            Ok::<_, !>(())
        });
        results
    }

    /// Inserts `item`, and grows the filter if needed. Returns `false` if `item` already appeared present. A cuckoo
    /// filter does not check that, and always returns `true`.
    ///
    /// # Errors
    /// If `item` needs a new layer and the filter cannot grow. The filter is then unchanged.
    #[inline]
    pub fn insert(&mut self, item: impl AsRef<[u8]>) -> Result<bool, Error> {
        let mut results = [false];
        self.insert_and_grow(
            &[self.hasher().hash(item.as_ref())],
            &mut results,
            self.read_clock(clock::now_ms),
        )?;
        Ok(results[0])
    }

    /// Calls [`insert`](Self::insert) for each of `items`, in order.
    ///
    /// # Errors
    /// At the first item for which the filter cannot grow. The preceding items have been inserted.
    pub fn insert_many<T: AsRef<[u8]>>(
        &mut self,
        items: impl IntoIterator<Item = T>,
    ) -> Result<Vec<bool>, Error> {
        // The clock is read per chunk, because `items` may be slow and an item's expiry counts from its insertion.
        process_in_chunks(self.hasher(), items, |hashes, results| {
            self.insert_and_grow(hashes, results, self.read_clock(clock::now_ms))
        })
    }

    /// Like [`insert_many`](Self::insert_many), with `now` as a window filter's current time.
    ///
    /// # Errors
    /// As for `insert_many`.
    pub fn insert_many_at<T: AsRef<[u8]>>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        now: SystemTime,
    ) -> Result<Vec<bool>, Error> {
        process_in_chunks(self.hasher(), items, |hashes, results| {
            self.insert_and_grow(hashes, results, to_unix_ms(now))
        })
    }

    /// Undoes one insertion of `item`. Removing an item that was never inserted can remove another item.
    ///
    /// # Errors
    /// If the filter's kind does not [support removal](crate::kind::Kind::removes).
    pub fn remove(&mut self, item: impl AsRef<[u8]>) -> Result<Removal, Error> {
        let mut removals = [Removal::Absent];
        self.remove_and_shrink(&[self.hasher().hash(item.as_ref())], &mut removals)?;
        Ok(removals[0])
    }

    /// Calls [`remove`](Self::remove) for each of `items`, in order.
    ///
    /// # Errors
    /// As for `remove`.
    pub fn remove_many<T: AsRef<[u8]>>(
        &mut self,
        items: impl IntoIterator<Item = T>,
    ) -> Result<Vec<Removal>, Error> {
        process_in_chunks(self.hasher(), items, |hashes, removals| self.remove_and_shrink(hashes, removals))
    }

    /// An upper bound on the insertions of `item` minus its removals. A counting filter's counters saturate at 15.
    ///
    /// # Errors
    /// If the filter is neither a counting filter nor a cuckoo filter.
    pub fn count(&self, item: impl AsRef<[u8]>) -> Result<u64, Error> {
        self.count_hash(self.hasher().hash(item.as_ref()))
    }

    fn remove_and_shrink(&mut self, hashes: &[Hash], removals: &mut [Removal]) -> Result<(), Error> {
        for _ in 0..self.remove_hashes(hashes, removals, &mut EditWriter::disabled())? {
            self.drop_layer(self.layers().len() - 1)?;
        }
        Ok(())
    }

    #[inline]
    fn insert_and_grow(&mut self, hashes: &[Hash], results: &mut [bool], now_ms: u64) -> Result<(), Error> {
        let options = InsertOptions { now_ms, if_absent: false };
        insert_with_growth(&mut Standalone(self), hashes, results, options).map_err(|rejected| rejected.error)
    }
}

/// Hashes `items` one chunk at a time, so that the hashes stay in the cache while `process_chunk` uses them.
fn process_in_chunks<T: AsRef<[u8]>, R: Copy + Default, E>(
    hasher: Hasher,
    items: impl IntoIterator<Item = T>,
    mut process_chunk: impl FnMut(&[Hash], &mut [R]) -> Result<(), E>,
) -> Result<Vec<R>, E> {
    let mut items = items.into_iter();
    let mut hashes = Vec::new();
    let mut results = Vec::new();
    loop {
        hasher.hash_all(items.by_ref().take(CHUNK_LEN), &mut hashes);
        let start = results.len();
        results.resize(start + hashes.len(), R::default());
        process_chunk(&hashes, &mut results[start..])?;
        if hashes.len() < CHUNK_LEN {
            return Ok(results);
        }
    }
}
