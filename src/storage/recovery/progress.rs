//! Lets another thread observe or cancel a recovery.

use std::sync::atomic::{AtomicBool, AtomicU64};

#[derive(Default)]
pub(crate) struct RecoveryProgress {
    /// The total size of the data files.
    pub total_bytes: AtomicU64,
    pub processed_bytes: AtomicU64,
    pub is_cancelled: AtomicBool,
}
