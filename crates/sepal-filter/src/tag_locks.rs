//! Sequence locks that tell a lookup whether a concurrent write may have hidden its item.
//!
//! Each item has an 8-bit *tag*. The writer keeps a tag's version odd while an item with that tag may be missing, and
//! a search that finds nothing is valid only if its tag's version was even and did not change. A write therefore
//! affects the lookups of one tag, and a lookup writes nothing.

use std::hint::spin_loop;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

/// A search fails this often only if the writer holds its tag for a long transaction, or has been preempted.
const MAX_SEARCH_ATTEMPTS: usize = 64;

/// The sequence locks of one filter, indexed by tag.
pub(crate) struct TagVersions([AtomicU64; 1 << u8::BITS]);

impl TagVersions {
    fn new() -> Self {
        Self([const { AtomicU64::new(0) }; _])
    }

    /// The version to pass to [`is_unchanged`](Self::is_unchanged) after a search.
    #[inline]
    pub fn read_version(&self, tag: u8) -> u64 {
        self.0[usize::from(tag)].load(Acquire)
    }

    /// Whether the writer has not held `tag` since `version` was read.
    #[inline]
    pub fn is_unchanged(&self, tag: u8, version: u64) -> bool {
        fence(Acquire);
        version.is_multiple_of(2) && self.0[usize::from(tag)].load(Relaxed) == version
    }

    /// Repeats `search` until it finds the item or no write interferes. Returns `None` if every attempt fails.
    #[inline]
    pub fn run_search(&self, tag: u8, search: impl Fn() -> bool) -> Option<bool> {
        for _ in 0..MAX_SEARCH_ATTEMPTS {
            let version = self.read_version(tag);
            let is_found = search();
            if is_found || self.is_unchanged(tag, version) {
                return Some(is_found);
            }
            spin_loop();
        }
        None
    }
}

/// The writer's side of a [`TagVersions`].
pub(crate) struct TagLocks {
    versions: Arc<TagVersions>,
    locked_tags: Vec<u8>,
    is_unlock_deferred: bool,
}

impl TagLocks {
    pub fn new() -> Self {
        Self { versions: Arc::new(TagVersions::new()), locked_tags: Vec::new(), is_unlock_deferred: false }
    }

    pub fn share_versions(&self) -> Arc<TagVersions> {
        Arc::clone(&self.versions)
    }

    /// Has no effect if `tag` is locked already.
    #[inline]
    pub fn lock(&mut self, tag: u8) {
        let version = &self.versions.0[usize::from(tag)];
        let value = version.load(Relaxed);
        if value.is_multiple_of(2) {
            version.store(value + 1, Relaxed);
            fence(Release);
            self.locked_tags.push(tag);
        }
    }

    /// Unlocks every tag, unless that is deferred.
    #[inline]
    pub fn unlock_all(&mut self) {
        if self.is_unlock_deferred {
            return;
        }
        for tag in self.locked_tags.drain(..) {
            let version = &self.versions.0[usize::from(tag)];
            version.store(version.load(Relaxed) + 1, Release);
        }
    }

    pub fn is_unlock_deferred(&self) -> bool {
        self.is_unlock_deferred
    }

    pub fn set_unlock_deferred(&mut self, is_deferred: bool) {
        self.is_unlock_deferred = is_deferred;
    }
}
