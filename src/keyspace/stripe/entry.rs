//! A filter or the string of a marker key, with its key and its metadata.

use std::num::NonZeroU64;

use sepal_filter::internal::Family;

use super::compact_bytes::CompactBytes;
use super::tagged_counter::TaggedCounter;
use crate::filter::Filter;
use crate::keyspace::clock::TransactionClock;
use crate::keyspace::error::KeyspaceError;
use crate::record::FilterState;

/// The size of this struct dominates the memory of a small filter, and a test limits it.
pub(crate) struct Entry {
    key: CompactBytes,
    value: Value,
    /// Unix time in milliseconds. Only the table sets this field, because it has an index of deadlines.
    pub(super) expires_at: Option<NonZeroU64>,
    /// Always [`FilterState::COMPLETE`] for a marker key.
    pub state: FilterState,
    /// The tags of the two counters form the [identity](Self::identity).
    lookups: TaggedCounter,
    positives: TaggedCounter,
}

/// The number of items that were looked up, and the number of those that were found.
#[derive(Clone, Copy, Default)]
pub(crate) struct LookupCounts {
    pub lookup_count: u64,
    pub positive_count: u64,
}

/// The discriminant occupies a niche of [`Filter`], so marker keys add nothing to the size of an entry.
enum Value {
    Filter(Filter),
    Marker(CompactBytes),
}

/// A table's index takes five bytes per bucket, and up to half its buckets are empty.
const INDEX_BYTES_PER_ENTRY: usize = 10;

impl Entry {
    #[inline]
    pub(in crate::keyspace) fn new(
        key: &[u8],
        filter: Filter,
        expires_at: Option<NonZeroU64>,
        state: FilterState,
    ) -> Self {
        Self::from_value(key, Value::Filter(filter), expires_at, state)
    }

    pub(in crate::keyspace) fn new_marker(key: &[u8], value: &[u8], expires_at: Option<NonZeroU64>) -> Self {
        Self::from_value(key, Value::Marker(CompactBytes::new(value)), expires_at, FilterState::COMPLETE)
    }

    #[inline]
    fn from_value(key: &[u8], value: Value, expires_at: Option<NonZeroU64>, state: FilterState) -> Self {
        Self {
            key: CompactBytes::new(key),
            value,
            expires_at,
            state,
            lookups: TaggedCounter::default(),
            positives: TaggedCounter::default(),
        }
    }

    pub(in crate::keyspace) fn with_key(self, key: &[u8]) -> Self {
        Self { key: CompactBytes::new(key), ..self }
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        self.key.as_slice()
    }

    /// Keys of 8 to 32 bytes are compared as an overlapping prefix and suffix, which avoids a call to `memcmp`.
    #[inline]
    pub(in crate::keyspace) fn has_key(&self, key: &[u8]) -> bool {
        fn get_prefix_and_suffix<const LEN: usize>(key: &[u8]) -> Option<(&[u8; LEN], &[u8; LEN])> {
            key.first_chunk().zip(key.last_chunk())
        }
        let stored_key = self.key();
        stored_key.len() == key.len()
            && match key.len() {
                8..16 => get_prefix_and_suffix::<8>(stored_key) == get_prefix_and_suffix(key),
                16..=32 => get_prefix_and_suffix::<16>(stored_key) == get_prefix_and_suffix(key),
                _ => stored_key == key,
            }
    }

    pub fn expires_at(&self) -> Option<NonZeroU64> {
        self.expires_at
    }

    #[inline]
    pub(in crate::keyspace) fn has_expired(&self, clock: &TransactionClock) -> bool {
        self.expires_at.is_some_and(|deadline| deadline.get() <= clock.now())
    }

    /// The time from which a window filter has generations to free. A load depends on the layers in its header, so a
    /// filter that is being loaded has none.
    #[inline]
    pub(in crate::keyspace) fn find_window_deadline(&self) -> Option<u64> {
        let Value::Filter(filter) = &self.value else { return None };
        filter.find_free_time_ms().filter(|_| self.state.unloaded_bytes() == 0)
    }

    /// The reply to `TYPE`.
    pub fn type_name(&self) -> &'static str {
        match &self.value {
            Value::Filter(filter) => get_type_name(filter.kind().family()),
            Value::Marker(_) => "string",
        }
    }

    /// The string of a marker key, or `None` for a filter.
    pub fn as_marker(&self) -> Option<&[u8]> {
        match &self.value {
            Value::Marker(value) => Some(value.as_slice()),
            Value::Filter(_) => None,
        }
    }

    /// Replaces the string of a marker key if that leaves the entry's memory unchanged, and returns whether it did.
    #[inline]
    pub(in crate::keyspace) fn try_overwrite_marker(&mut self, new_value: &[u8]) -> bool {
        match &mut self.value {
            Value::Marker(value) => value.try_overwrite(new_value),
            Value::Filter(_) => false,
        }
    }

    /// Fails for a marker key.
    #[inline]
    pub fn get_any_filter(&self) -> Result<&Filter, KeyspaceError> {
        match &self.value {
            Value::Filter(filter) => Ok(filter),
            Value::Marker(_) => Err(KeyspaceError::WrongType),
        }
    }

    /// Fails for a marker key.
    #[inline]
    pub(in crate::keyspace) fn get_any_filter_mut(&mut self) -> Result<&mut Filter, KeyspaceError> {
        match &mut self.value {
            Value::Filter(filter) => Ok(filter),
            Value::Marker(_) => Err(KeyspaceError::WrongType),
        }
    }

    /// Fails unless the key holds a filter of `family`.
    #[inline]
    pub fn get_filter(&self, family: Family) -> Result<&Filter, KeyspaceError> {
        let filter = self.get_any_filter()?;
        if family == filter.kind().family() { Ok(filter) } else { Err(KeyspaceError::WrongType) }
    }

    /// Like [`get_filter`](Self::get_filter), where `None` accepts any family. It also fails while the filter is being
    /// loaded, since it could then give false negatives.
    #[inline]
    pub fn get_loaded_filter(&self, family: Option<Family>) -> Result<&Filter, KeyspaceError> {
        let filter = family.map_or_else(|| self.get_any_filter(), |family| self.get_filter(family))?;
        if self.state.unloaded_bytes() == 0 { Ok(filter) } else { Err(KeyspaceError::LoadInProgress) }
    }

    /// The number of bytes that the entry counts toward `maxmemory`.
    pub fn memory_bytes(&self) -> u64 {
        let heap_value_bytes = match &self.value {
            Value::Filter(filter) => filter.memory() - size_of::<Filter>() as u64,
            Value::Marker(value) => CompactBytes::compute_heap_bytes(value.as_slice().len()),
        };
        heap_value_bytes + Self::compute_base_bytes(self.key())
    }

    /// The part of [`memory_bytes`](Self::memory_bytes) that does not depend on the value.
    #[inline]
    pub(in crate::keyspace) fn compute_base_bytes(key: &[u8]) -> u64 {
        (size_of::<Self>() + INDEX_BYTES_PER_ENTRY) as u64 + CompactBytes::compute_heap_bytes(key.len())
    }

    #[inline]
    pub(in crate::keyspace) fn prefetch_cells_if_small(&self) {
        if let Value::Filter(filter) = &self.value {
            filter.prefetch_if_small();
        }
    }

    #[inline]
    pub(in crate::keyspace) fn record_lookups(&self, counts: LookupCounts) {
        self.lookups.add(counts.lookup_count);
        if counts.positive_count > 0 {
            self.positives.add(counts.positive_count);
        }
    }

    /// The counts since the filter was created or loaded. They lack those that I/O threads have cached since the latest
    /// [flush](crate::keyspace::Keyspace::flush_lookup_counts).
    pub fn lookup_counts(&self) -> LookupCounts {
        LookupCounts { lookup_count: self.lookups.count(), positive_count: self.positives.count() }
    }

    /// A random number that stays with this filter through adds and renames. Every reset, replacement, restart
    /// and replica has a new `Entry`, and so another identity. It is assigned on first use, so creating a filter
    /// costs nothing extra.
    pub fn identity(&self) -> u32 {
        u32::from(self.lookups.get_or_assign_tag()) << 16 | u32::from(self.positives.get_or_assign_tag())
    }
}

/// The reply to `TYPE` for a filter. These are RedisBloom's names, which clients and tools match on.
pub(crate) fn get_type_name(family: Family) -> &'static str {
    match family {
        Family::Bloom => "MBbloom--",
        Family::Cuckoo => "MBbloomCF",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_fits_in_120_bytes() {
        assert!(size_of::<Option<Entry>>() <= 120, "{} bytes", size_of::<Option<Entry>>());
    }
}
