//! Lookups and counts across a filter's layers.

use super::chain::Filter;
use super::dispatch;
use super::selection::Selection;
use crate::batch_mask::{BatchMask, CHUNK_LEN};
use crate::cuckoo::count_classic_copies;
use crate::error::Error;
use crate::hash::Hash;
use crate::layer::Layer;

impl Filter {
    /// Sets `results[i]` to whether the filter contains `hashes[i]`.
    #[doc(hidden)]
    #[inline]
    pub fn contains_hashes(&self, hashes: &[Hash], results: &mut [bool], now_ms: u64) {
        search_layers(self.get_unexpired_layers(now_ms), hashes, results);
    }

    /// An upper bound on the number of insertions of `hash` into a counting or cuckoo filter.
    #[doc(hidden)]
    pub fn count_hash(&self, hash: Hash) -> Result<u64, Error> {
        if !self.kind().supports_count() {
            return Err(Error::CannotCount);
        }
        let layers = self.layers();
        if self.has_classic_tables_only() {
            return Ok(count_classic_copies(layers, hash));
        }
        Ok((0..layers.len()).map(|layer_index| dispatch::count(layers, layer_index, hash)).sum())
    }
}

/// Whether any of `layers` contains `hash`.
#[inline]
pub(super) fn contains_hash(layers: &[Layer], hash: Hash) -> bool {
    !bool::from_len(1).find_absent(layers, &[hash])
}

/// Sets `results[i]` to whether any of `layers` contains `hashes[i]`.
#[inline]
pub(super) fn search_layers(layers: &[Layer], hashes: &[Hash], results: &mut [bool]) {
    if let ([hash], [result]) = (hashes, &mut *results) {
        *result = contains_hash(layers, *hash);
    } else {
        search_layers_in_chunks(layers, hashes, results);
    }
}

fn search_layers_in_chunks(layers: &[Layer], hashes: &[Hash], results: &mut [bool]) {
    for (hashes, results) in hashes.chunks(CHUNK_LEN).zip(results.chunks_mut(CHUNK_LEN)) {
        let all = BatchMask::from_len(hashes.len());
        all.difference(all.find_absent(layers, hashes)).write_flags(results);
    }
}
