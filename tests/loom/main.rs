//! Checks `src/sync` with loom, which runs each test under every interleaving and every reordering that the memory
//! model allows. Loom also fails a test on a data race and on a deadlock.

#[path = "../../src/sync/biased_lock.rs"]
mod biased_lock;
mod biased_lock_tests;
#[path = "../../src/sync/bits.rs"]
mod bits;
mod primitives;
#[path = "../../src/sync/thread_buffers.rs"]
mod thread_buffers;
mod thread_buffers_tests;
