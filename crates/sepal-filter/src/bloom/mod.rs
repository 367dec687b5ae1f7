//! The operations on one Bloom layer. The `filter` module combines them across layers.

#![expect(
    clippy::trivially_copy_pass_by_ref,
    reason = "a layout passed by value is packed into a register and unpacked again"
)]

#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code, reason = "vector instructions")]
mod avx2;
mod kernels;
mod operations;
mod prefetcher;
mod probe;

pub(crate) use operations::{
    Insertion, contains, contains_batch, count, insert, insert_batch, remove, replay_shared,
};
pub use prefetcher::InsertPrefetcher;
