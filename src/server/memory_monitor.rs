//! Measures the memory that the process holds beyond its charges, and has the allocator return what is free.
//!
//! The allocator releases pages only during later allocations, so an idle server would keep them indefinitely.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use crate::allocator::{disable_huge_pages, release_free_pages};
use crate::keyspace::{MemoryBudget, ProcessProbe, REPLICATION_BACKLOG_BYTES};
use crate::process::read_resident_bytes;
use crate::state::ServerState;

const MEASUREMENT_INTERVAL: Duration = Duration::from_millis(500);
/// Freed memory is kept for this long, since a server that has deleted filters often creates new ones.
const RECLAIM_DELAY: Duration = Duration::from_secs(4);
/// Less overhead than this is not reclaimed, since a busy server soon reuses it.
const MIN_RECLAIMED_BYTES: u64 = 8 << 20;

/// Must be called before the data is loaded. The thread ends with the process.
pub(super) fn start_memory_monitor(server: &ServerState) -> io::Result<()> {
    let backlog_bytes = if server.cluster.is_some() { REPLICATION_BACKLOG_BYTES } else { 0 };
    let keyspace = Arc::clone(&server.keyspace);
    keyspace.memory.set_process_probe(ProcessProbe {
        read_resident_bytes,
        release_free_pages,
        disable_huge_pages,
        exempt_bytes: read_resident_bytes() + backlog_bytes,
    });
    thread::Builder::new().name("memory".into()).spawn(move || monitor_overhead(&keyspace.memory))?;
    Ok(())
}

fn monitor_overhead(memory: &MemoryBudget) {
    // The extremes since the last reclaim.
    let mut max_used_bytes = 0;
    let mut min_overhead = 0;
    let mut reclaim_time = None;
    loop {
        thread::sleep(MEASUREMENT_INTERVAL);
        let used_bytes = memory.used_bytes();
        let overhead = memory.measure_overhead();
        max_used_bytes = max_used_bytes.max(used_bytes);
        min_overhead = min_overhead.min(overhead);
        // Freeing a few blocks can empty many pages.
        let expected_overhead = if used_bytes < max_used_bytes { 0 } else { min_overhead };
        if overhead < expected_overhead + MIN_RECLAIMED_BYTES {
            reclaim_time = None;
        } else if Instant::now() >= *reclaim_time.get_or_insert_with(|| Instant::now() + RECLAIM_DELAY) {
            max_used_bytes = used_bytes;
            min_overhead = memory.reclaim_overhead();
            reclaim_time = None;
        }
    }
}
