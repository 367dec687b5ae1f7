//! The lookup counts that one I/O thread keeps for a stripe, so that its lookups do not write the shared entries.
//!
//! The counts are the thread's state in the stripe's lock, which flushes them before any write. The database and the
//! slot number of an entry therefore identify it for as long as they are stored here.

use super::entry::{Entry, LookupCounts};
use super::table::Table;

/// This many fit beside a mutex in 128 bytes.
const CACHED_ENTRY_COUNT: usize = 4;
/// Every this many lookups that find another entry's counts cached, the entry of the lookup replaces it. A filter that
/// gets most lookups is thus cached most of the time, while lookups of many filters rarely touch a second entry.
const CONFLICTS_PER_REPLACEMENT: u8 = 64;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::keyspace) struct EntryLocation {
    pub db: u8,
    pub slot: u32,
}

#[derive(Default)]
pub(in crate::keyspace) struct LookupCountCache {
    /// Indexed by the slot number modulo the length.
    cached: [(EntryLocation, LookupCounts); CACHED_ENTRY_COUNT],
    conflict_count: u8,
}

impl LookupCountCache {
    /// Adds `counts` for `entry`, which is at `location` in `tables`.
    #[inline]
    pub fn add(&mut self, tables: &[Table], location: EntryLocation, entry: &Entry, counts: LookupCounts) {
        let (cached_location, cached_counts) = &mut self.cached[location.slot as usize % CACHED_ENTRY_COUNT];
        if *cached_location != location {
            if cached_counts.lookup_count > 0 {
                self.conflict_count = (self.conflict_count + 1) % CONFLICTS_PER_REPLACEMENT;
                if self.conflict_count > 0 {
                    return entry.record_lookups(counts);
                }
                move_counts(tables, *cached_location, cached_counts);
            }
            *cached_location = location;
        }
        cached_counts.lookup_count += counts.lookup_count;
        cached_counts.positive_count += counts.positive_count;
    }

    /// Moves all counts to their entries in `tables`.
    pub fn flush_into(&mut self, tables: &[Table]) {
        for (location, counts) in self.cached.iter_mut().filter(|(_, counts)| counts.lookup_count > 0) {
            move_counts(tables, *location, counts);
        }
    }
}

fn move_counts(tables: &[Table], location: EntryLocation, counts: &mut LookupCounts) {
    let entry = tables[usize::from(location.db)].get_at(location.slot);
    entry.expect("counts are flushed before their stripe is written").record_lookups(std::mem::take(counts));
}
