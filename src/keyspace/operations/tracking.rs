//! Registers the keys that a tracking client reads.

use std::num::NonZeroU64;

use crate::keyspace::stripe::entry::Entry;
use crate::keyspace::tracking::Tracker;
use crate::keyspace::transaction::Transaction;
use crate::record::KeyRef;

impl Transaction<'_> {
    /// Makes `tracker` receive an invalidation when any reply about `key` may change. It must precede the read.
    pub fn track_key(&mut self, tracker: &Tracker, key: KeyRef) {
        let max_memory_bytes = self.keyspace().memory.limit_bytes();
        // Registering under the stripe's lock keeps a write from changing the deadline unnoticed.
        self.read_entry_with_clock(key, |entry, clock| {
            let deadline_ms = entry.and_then(|entry| find_next_expiry(entry, || clock.now()));
            tracker.register_key(key.bytes, deadline_ms, max_memory_bytes);
        });
    }
}

/// Returns the time at which the key expires, or at which a window filter next forgets items if that is earlier.
fn find_next_expiry(entry: &Entry, read_clock: impl FnOnce() -> u64) -> Option<u64> {
    let window_filter = entry.get_any_filter().ok().filter(|filter| filter.kind().is_time_dependent());
    let oldest_layer =
        window_filter.and_then(|filter| filter.layers().get(filter.count_expired_layers(read_clock())));
    let layer_expiry_ms = oldest_layer.map(|layer| layer.header().counters.window_expiry_ms());
    layer_expiry_ms.into_iter().chain(entry.expires_at().map(NonZeroU64::get)).min()
}
