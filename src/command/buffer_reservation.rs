//! Charges one connection's buffers to `maxmemory`.
//!
//! The first few kilobytes are never charged, so that small requests work however full the budget is. A connection that
//! needs more takes an allowance from a bounded pool, so that a busy connection does not contend on the shared counter.
//! Only the bytes beyond the allowance are charged.

use crate::keyspace::{BUFFER_ALLOWANCE_BYTES, MemoryBudget};
use crate::state::ServerState;

/// Buffers up to this total size need no allowance, and are kept while the connection is idle.
pub(crate) const SMALL_BUFFER_BYTES: usize = 6 << 10;
/// Replies above this size are charged twice while they are being written.
const LARGE_REPLY_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct BufferReservation {
    charged_bytes: u64,
    has_allowance: bool,
}

impl BufferReservation {
    /// Sets the charge for buffers of `total_bytes`. Returns `false`, and leaves the charge unchanged, if they do
    /// not fit. A closing connection must call this with 0.
    #[inline]
    pub fn update(&mut self, memory: &MemoryBudget, total_bytes: usize) -> bool {
        let needs_allowance = total_bytes > SMALL_BUFFER_BYTES;
        if needs_allowance && !self.has_allowance {
            self.has_allowance = memory.acquire_buffer_allowance();
        } else if !needs_allowance && std::mem::take(&mut self.has_allowance) {
            memory.release_buffer_allowance();
        }
        let uncharged_bytes = if self.has_allowance { BUFFER_ALLOWANCE_BYTES } else { SMALL_BUFFER_BYTES };
        // Rounding up keeps small variations in size from changing the charge.
        let new_charge = if total_bytes > uncharged_bytes {
            (total_bytes - uncharged_bytes).next_multiple_of(uncharged_bytes) as u64
        } else {
            0
        };
        if new_charge != self.charged_bytes {
            if !memory.can_resize_buffers(self.charged_bytes, new_charge) {
                return false;
            }
            memory.resize_buffer_reservation(self.charged_bytes, new_charge);
            self.charged_bytes = new_charge;
        }
        true
    }

    /// Like [`update`](Self::update), for a command that is writing replies and knows only their size.
    pub fn grow_for_replies(&mut self, memory: &MemoryBudget, reply_bytes: usize) -> bool {
        // A buffer grows by copying, and its previous allocations stay resident for a while.
        let total_bytes = if reply_bytes > LARGE_REPLY_BYTES { 2 * reply_bytes } else { reply_bytes };
        total_bytes <= BUFFER_ALLOWANCE_BYTES.max(self.charged_bytes as usize)
            || self.update(memory, total_bytes)
    }

    /// Like [`grow_for_replies`](Self::grow_for_replies), but also fails beyond `max-reply-backlog`.
    pub fn grow_within_limits(&mut self, server: &ServerState, reply_bytes: usize) -> bool {
        reply_bytes <= server.limits.load().max_reply_backlog_bytes
            && self.grow_for_replies(&server.keyspace.memory, reply_bytes)
    }

    /// Whether the connection is charged because the pool was empty, and so should free its buffers early.
    #[inline]
    pub fn lacks_allowance(&self) -> bool {
        self.charged_bytes > 0 && !self.has_allowance
    }
}
