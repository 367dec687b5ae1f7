//! Lookups in a filter that another thread is updating.

use std::sync::Arc;

use super::quotient::SharedQuotientLayer;
use crate::batch_mask::{BatchMask, CHUNK_LEN};
use crate::bloom;
use crate::cuckoo;
use crate::hash::{Hash, Hasher};
use crate::layer::{AtomicCells, AtomicLines, Layout, Shape};
use crate::quotient::Directory;
use crate::tag_locks::TagVersions;

#[derive(Clone)]
pub(super) struct SharedLayer {
    /// Empty in a quotient layer, and in a repeats layer, which lookups never read.
    pub lines: Arc<AtomicLines>,
    pub quotient: Option<Arc<SharedQuotientLayer>>,
    pub shape: Shape,
    /// `u64::MAX` unless the filter is a window.
    pub expiry_ms: u64,
}

impl SharedLayer {
    #[inline]
    pub fn as_cells(&self) -> AtomicCells<'_> {
        AtomicCells(self.lines.as_words())
    }

    #[inline]
    fn contains(&self, hash: Hash) -> bool {
        match &self.shape.layout {
            Layout::Bloom(layout) => bloom::contains(layout, self.as_cells(), hash),
            Layout::Cuckoo(layout) => cuckoo::contains_shared(*layout, self.as_cells(), hash),
            Layout::Repeats => false,
            Layout::Quotient(_) => self.read_quotient(|directory| directory.contains(hash)).unwrap_or(true),
        }
    }

    fn contains_batch(&self, hashes: &[Hash], mask: BatchMask) -> BatchMask {
        match &self.shape.layout {
            Layout::Bloom(layout) => bloom::contains_batch(layout, self.as_cells(), hashes, mask),
            Layout::Cuckoo(layout) => cuckoo::contains_shared_batch(*layout, self.as_cells(), hashes, mask),
            Layout::Repeats => BatchMask::default(),
            Layout::Quotient(_) => {
                self.read_quotient(|directory| directory.contains_batch(hashes, mask)).unwrap_or(mask)
            }
        }
    }

    fn read_quotient<R>(&self, operation: impl FnOnce(&Directory) -> R) -> Option<R> {
        self.quotient.as_ref()?.read(operation)
    }
}

/// The layers that a [`SharedFilter`](super::SharedFilter) had at one time.
#[derive(Clone)]
pub struct FilterView {
    pub(super) hasher: Hasher,
    /// Oldest first, and never empty.
    pub(super) layers: Vec<SharedLayer>,
    pub(super) tag_versions: Arc<TagVersions>,
}

impl FilterView {
    /// The filter's hash function.
    #[inline]
    #[must_use]
    pub fn hasher(&self) -> Hasher {
        self.hasher
    }

    /// Whether the layers that are unexpired at `now_ms` contain `hash`. Returns `None` if concurrent writes
    /// interfered with every attempt.
    #[inline]
    #[must_use]
    pub fn contains_hash(&self, hash: Hash, now_ms: u64) -> Option<bool> {
        let search = || self.iter_unexpired_layers(now_ms).any(|layer| layer.contains(hash));
        match self.compute_tag(hash) {
            Some(tag) => self.tag_versions.run_search(tag, search),
            None => Some(search()),
        }
    }

    /// Sets `results[i]` to the result of [`contains_hash`](Self::contains_hash) for `hashes[i]`.
    pub fn contains_hashes(&self, hashes: &[Hash], results: &mut [Option<bool>], now_ms: u64) {
        for (hashes, results) in hashes.chunks(CHUNK_LEN).zip(results.chunks_mut(CHUNK_LEN)) {
            results.fill(Some(true));
            if self.compute_tag(hashes[0]).is_some() {
                self.search_with_validation(hashes, results, now_ms);
            } else {
                for index in self.find_absent(hashes, now_ms).iter() {
                    results[index] = Some(false);
                }
            }
        }
    }

    /// Overwrites the `results` of the hashes that the batch does not find. It searches again for those whose
    /// tags the writer has held meanwhile.
    fn search_with_validation(&self, hashes: &[Hash], results: &mut [Option<bool>], now_ms: u64) {
        let mut tags = [0; CHUNK_LEN];
        let mut versions = [0; CHUNK_LEN];
        for (index, &hash) in hashes.iter().enumerate() {
            tags[index] = self.compute_tag(hash).unwrap_or_default();
            versions[index] = self.tag_versions.read_version(tags[index]);
        }
        for index in self.find_absent(hashes, now_ms).iter() {
            let is_valid = self.tag_versions.is_unchanged(tags[index], versions[index]);
            results[index] = if is_valid { Some(false) } else { self.contains_hash(hashes[index], now_ms) };
        }
    }

    fn find_absent(&self, hashes: &[Hash], now_ms: u64) -> BatchMask {
        let all = BatchMask::from_len(hashes.len());
        self.iter_unexpired_layers(now_ms)
            .fold(all, |absent, layer| absent.difference(layer.contains_batch(hashes, absent)))
    }

    /// Newest first, because that layer is the largest.
    #[inline]
    fn iter_unexpired_layers(&self, now_ms: u64) -> impl Iterator<Item = &SharedLayer> {
        // Only a prefix expires: after the server's clock has stepped back, a later layer may have an earlier time.
        let expired_count = self.layers.iter().take_while(|layer| layer.expiry_ms <= now_ms).count();
        self.layers[expired_count..].iter().rev()
    }

    /// Returns `None` if no edit can hide an item, so that lookups need no validation.
    #[inline]
    pub(super) fn compute_tag(&self, hash: Hash) -> Option<u8> {
        let Shape { layout, line_count, .. } = self.layers[0].shape;
        match layout {
            Layout::Cuckoo(layout) => Some(cuckoo::compute_tag(layout, line_count as usize, hash)),
            Layout::Bloom(_) | Layout::Repeats | Layout::Quotient(_) => {
                layout.is_weighted().then_some(hash.low as u8)
            }
        }
    }
}
