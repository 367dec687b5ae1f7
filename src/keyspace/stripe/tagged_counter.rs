//! Packs a counter and a random tag into one `u64`, so that an entry has an identity without an extra field.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The low 16 bits are the tag, or 0 until one is assigned. The high 48 bits are the count, which wraps without
/// affecting the tag.
#[derive(Default)]
pub(super) struct TaggedCounter(AtomicU64);

impl TaggedCounter {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount << u16::BITS, Relaxed);
    }

    pub fn count(&self) -> u64 {
        self.0.load(Relaxed) >> u16::BITS
    }

    /// Concurrent callers get the same tag.
    pub fn get_or_assign_tag(&self) -> u16 {
        // Each `RandomState` has its own keys, derived from a per-thread random seed.
        let generate_tag = || 1 + RandomState::new().hash_one(()) % u64::from(u16::MAX);
        let _ = self
            .0
            .try_update(Relaxed, Relaxed, |packed| (packed as u16 == 0).then(|| packed | generate_tag()));
        self.0.load(Relaxed) as u16
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tag_and_the_count_are_independent_even_when_the_count_wraps() {
        let counter = TaggedCounter::default();
        counter.add(5);
        let tag = counter.get_or_assign_tag();
        assert_eq!(counter.count(), 5);
        counter.add((1 << 48) - 2);
        assert_eq!((counter.count(), counter.get_or_assign_tag()), (3, tag));
    }
}
