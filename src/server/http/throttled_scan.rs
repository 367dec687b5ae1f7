//! Iterates over the entries of all databases without delaying clients: it holds each stripe's lock for a few entries,
//! and sleeps half of the time. It must run on a blocking thread.

use std::time::{Duration, Instant};

use crate::keyspace::{Entry, Transaction};
use crate::record::DATABASE_COUNT;

/// The maximum number of entries that are read under one lock.
const ENTRIES_PER_STEP: u64 = 64;
/// A scan alternates between running and sleeping for this long.
const TIME_SLICE: Duration = Duration::from_millis(2);

pub(super) struct ThrottledScan {
    db: u8,
    cursor: u64,
    slice_start: Instant,
}

impl ThrottledScan {
    pub fn new() -> Self {
        Self { db: 0, cursor: 0, slice_start: Instant::now() }
    }

    pub fn is_finished(&self) -> bool {
        self.db == DATABASE_COUNT
    }

    /// Calls `visit` with each of the next few entries and its database, under the lock of its stripe.
    pub fn visit_next_entries(&mut self, transaction: &mut Transaction, mut visit: impl FnMut(u8, &Entry)) {
        if self.slice_start.elapsed() >= TIME_SLICE {
            std::thread::sleep(TIME_SLICE);
            self.slice_start = Instant::now();
        }
        self.cursor = transaction.scan(self.db, self.cursor, ENTRIES_PER_STEP, |entry| visit(self.db, entry));
        if self.cursor == 0 {
            self.db += 1;
        }
    }
}
