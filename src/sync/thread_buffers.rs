//! One byte stream that many threads append to, without writing a shared cache line for each append.
//!
//! An I/O thread appends to a buffer of its own. A *merge* locks all buffers at once and joins their appends, so only
//! then does an append get its exact position. Until then it has a *stamp*, as in a Lamport clock: its length, plus the
//! highest of the end of the latest merge, the thread's previous stamp, and the stamp of any append that it must
//! follow. A merge orders its appends by these stamps.
//!
//! A stamp is above the start of its merge, and at most the merge's end. Any end of a merge that has reached a stamp
//! therefore includes that append, so a stamp can stand for the position wherever merges are never split.

use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::primitives::{AtomicBool, AtomicU64, Mutex, get_thread_index, get_thread_limit};

/// A thread's buffer accepts no append that would take it past this size.
const MAX_BUFFER_BYTES: usize = 256 << 10;

pub(crate) struct ThreadBuffers {
    /// The end of the latest merge. It changes only while all buffers are locked.
    merged_position: CachePadded<AtomicU64>,
    /// Set under a buffer's lock, and cleared under all of them after `merged_position` has advanced.
    has_unmerged_appends: CachePadded<AtomicBool>,
    buffers: Box<[CachePadded<Mutex<ThreadBuffer>>]>,
}

#[derive(Default)]
struct ThreadBuffer {
    bytes: Vec<u8>,
    appends: Vec<Append>,
}

struct Append {
    stamp: u64,
    buffer_index: u32,
    byte_range: Range<u32>,
}

/// The allocations that the merges of a [`ThreadBuffers`] reuse. There must be only one, so that merges do not overlap.
#[derive(Default)]
pub(crate) struct Merger {
    /// Each is exchanged for the buffer at its index, so that no bytes are copied while the buffers are locked.
    taken_buffers: Vec<ThreadBuffer>,
    merged: ThreadBuffer,
}

impl Default for ThreadBuffers {
    fn default() -> Self {
        let create_buffer = |_| CachePadded::new(Mutex::new(ThreadBuffer::default()));
        Self {
            merged_position: CachePadded::new(AtomicU64::new(0)),
            has_unmerged_appends: CachePadded::new(AtomicBool::new(false)),
            buffers: (0..get_thread_limit()).map(create_buffer).collect(),
        }
    }
}

impl ThreadBuffers {
    /// Returns the position after the latest append, or `None` if there is an append that must be merged first.
    #[inline]
    pub fn try_get_end_position(&self) -> Option<u64> {
        (!self.has_unmerged_appends.load(Acquire)).then(|| self.merged_position.load(Relaxed))
    }

    /// Makes the stream continue at `position`. Nobody may append meanwhile, all appends must have been merged, and
    /// no earlier stamp that is still in use may exceed `position`.
    pub fn seek(&self, position: u64) {
        self.merged_position.store(position, Relaxed);
    }

    /// Appends `bytes` after the append whose stamp or position is `preceding_stamp`, which must have returned before
    /// this call. Returns the new stamp, or `None` if the calling thread has no buffer or it is full.
    #[inline]
    pub fn try_append(&self, bytes: &[u8], preceding_stamp: u64) -> Option<u64> {
        let buffer_index = get_thread_index();
        let buffer = &mut *self.buffers.get(buffer_index)?.lock();
        let byte_range = buffer.bytes.len()..buffer.bytes.len() + bytes.len();
        if byte_range.end > MAX_BUFFER_BYTES {
            return None;
        }
        let previous_stamp = if let Some(previous_append) = buffer.appends.last() {
            previous_append.stamp
        } else {
            self.has_unmerged_appends.store(true, Relaxed);
            self.merged_position.load(Relaxed)
        };
        let stamp = previous_stamp.max(preceding_stamp) + bytes.len() as u64;
        let byte_range = byte_range.start as u32..byte_range.end as u32;
        buffer.appends.push(Append { stamp, buffer_index: buffer_index as u32, byte_range });
        buffer.bytes.extend_from_slice(bytes);
        Some(stamp)
    }

    /// Merges and returns all appends so far, and reserves the next `reserved_bytes` positions for bytes that the
    /// caller supplies itself. It also returns the position after those.
    pub fn merge_and_reserve<'r>(&self, merger: &'r mut Merger, reserved_bytes: usize) -> (&'r [u8], u64) {
        if reserved_bytes == 0
            && let Some(end_position) = self.try_get_end_position()
        {
            return (&[], end_position);
        }
        merger.taken_buffers.resize_with(self.buffers.len(), ThreadBuffer::default);
        merger.taken_buffers.iter_mut().for_each(ThreadBuffer::clear);

        let mut guards: Vec<_> = self.buffers.iter().map(|buffer| buffer.lock()).collect();
        let mut end_position = self.merged_position.load(Relaxed) + reserved_bytes as u64;
        for (guard, taken_buffer) in guards.iter_mut().zip(&mut merger.taken_buffers) {
            end_position += guard.bytes.len() as u64;
            mem::swap(&mut **guard, taken_buffer);
        }
        self.merged_position.store(end_position, Relaxed);
        self.has_unmerged_appends.store(false, Release);
        drop(guards);
        (merger.merge_buffers(), end_position)
    }
}

impl ThreadBuffer {
    fn clear(&mut self) {
        self.bytes.clear();
        self.appends.clear();
    }
}

impl Merger {
    fn merge_buffers(&mut self) -> &[u8] {
        let Self { taken_buffers, merged } = self;
        let mut used_buffers =
            taken_buffers.iter().enumerate().filter(|(_, buffer)| !buffer.bytes.is_empty());
        match (used_buffers.next(), used_buffers.next()) {
            (None, _) => return &[],
            (Some((only_index, _)), None) => return &taken_buffers[only_index].bytes,
            _ => merged.clear(),
        }
        for buffer in &mut *taken_buffers {
            merged.appends.append(&mut buffer.appends);
        }
        // The stable sort merges the sequences that are already sorted.
        merged.appends.sort_by_key(|append| append.stamp);
        for Append { buffer_index, byte_range, .. } in &merged.appends {
            let bytes = &taken_buffers[*buffer_index as usize].bytes;
            merged.bytes.extend_from_slice(&bytes[byte_range.start as usize..byte_range.end as usize]);
        }
        &merged.bytes
    }
}
