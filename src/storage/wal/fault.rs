//! Records why the log rejects writes, and what it takes to resume.
//!
//! A write that failed on a full disk is retried at the same offset. Any other failure leaves the segment in an unknown
//! state, because the kernel may drop the pages of a failed sync and report success for the next one. The log then
//! rejects writes until a snapshot has made that segment obsolete.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

use crate::storage::error::{LogFault, StorageError};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FaultKind {
    /// Ends with the next successful write.
    DiskFull,
    /// Ends with a durable snapshot that contains all changes of `segment`.
    UnreliableSegment { segment: u64 },
}

/// Callers that change the state must hold the log's writer lock.
#[derive(Default)]
pub(super) struct FaultState {
    /// Saves readers the lock while `fault` is `None`.
    has_fault: AtomicBool,
    fault: Mutex<Option<(FaultKind, LogFault)>>,
}

impl FaultState {
    #[inline]
    pub fn get(&self) -> Option<LogFault> {
        if !self.has_fault.load(Acquire) {
            return None;
        }
        self.fault.lock().as_ref().map(|(_, fault)| fault.clone())
    }

    pub fn has_unreliable_segment(&self) -> bool {
        self.has_fault.load(Acquire)
            && matches!(*self.fault.lock(), Some((FaultKind::UnreliableSegment { .. }, _)))
    }

    pub fn set(&self, kind: FaultKind, error: StorageError) {
        let fault = LogFault(Arc::new(error));
        let previous_fault = self.fault.lock().replace((kind, fault.clone()));
        if previous_fault.is_none() {
            tracing::error!("writes are disabled until a log write succeeds: {fault}");
        }
        self.has_fault.store(true, Release);
    }

    pub fn clear_if(&self, is_resolved: impl FnOnce(FaultKind) -> bool) {
        if self.has_fault.load(Acquire) && self.fault.lock().take_if(|(kind, _)| is_resolved(*kind)).is_some()
        {
            self.has_fault.store(false, Release);
            tracing::info!("the log is writable again; writes are enabled");
        }
    }
}
