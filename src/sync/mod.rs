//! The structures through which I/O threads share data without contending for cache lines.
//! `tests/loom` checks them under all interleavings.

mod biased_lock;
mod bits;
mod primitives;
mod thread_buffers;

pub(crate) use biased_lock::{BiasedLock, ReadGuard, ThreadState, WriteGuard};
pub(crate) use bits::iter_set_bits;
pub(crate) use primitives::{is_io_thread, set_thread_index};
pub(crate) use thread_buffers::{Merger, ThreadBuffers};
