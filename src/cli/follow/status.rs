//! The state that the threads of one source node share, and that the main thread displays.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::error::FollowError;
use crate::cli::client::Endpoint;

pub(super) struct NodeStatus {
    /// Changes when a replica has taken over from the primary.
    pub endpoint: Mutex<Endpoint>,
    pub snapshot_bytes: AtomicU64,
    pub is_connected: AtomicBool,
    pub is_stopped: AtomicBool,
    pub is_checked: AtomicBool,
    pub write_count: AtomicU64,
    offsets: Mutex<Offsets>,
}

#[derive(Default)]
struct Offsets {
    /// The target has acknowledged every write before this offset. `None` until the snapshot has been loaded.
    applied: Option<u64>,
    /// The source's offsets that are above `applied`, each with the time at which it was first seen.
    unapplied: VecDeque<(u64, Instant)>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Lag {
    pub byte_count: u64,
    pub duration: Duration,
}

/// Offsets that are seen within this time share one sample, which bounds the memory of a long lag.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

impl NodeStatus {
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint: Mutex::new(endpoint),
            snapshot_bytes: AtomicU64::new(0),
            is_connected: AtomicBool::new(false),
            is_stopped: AtomicBool::new(false),
            is_checked: AtomicBool::new(false),
            write_count: AtomicU64::new(0),
            offsets: Mutex::default(),
        }
    }

    pub fn check_stop(&self) -> Result<(), FollowError> {
        if self.is_stopped.load(Relaxed) { Err(FollowError::Cancelled) } else { Ok(()) }
    }

    pub fn get_applied_offset(&self) -> Option<u64> {
        self.offsets.lock().applied
    }

    pub fn set_applied_offset(&self, offset: u64) {
        let mut offsets = self.offsets.lock();
        offsets.applied = offsets.applied.max(Some(offset));
        while offsets.unapplied.pop_front_if(|(unapplied, _)| *unapplied <= offset).is_some() {}
    }

    /// Records that the source's stream has reached `offset`.
    pub fn record_source_offset(&self, offset: u64) {
        let mut offsets = self.offsets.lock();
        if offsets.applied >= Some(offset) {
            return;
        }
        match offsets.unapplied.back_mut() {
            Some((latest, time)) if *latest >= offset || time.elapsed() < SAMPLE_INTERVAL => {
                *latest = offset.max(*latest);
            }
            _ => offsets.unapplied.push_back((offset, Instant::now())),
        }
    }

    /// Returns `None` until the snapshot has been loaded.
    pub fn get_lag(&self) -> Option<Lag> {
        let offsets = self.offsets.lock();
        let applied = offsets.applied?;
        Some(Lag {
            byte_count: offsets.unapplied.back().map_or(0, |(latest, _)| latest - applied),
            duration: offsets.unapplied.front().map_or(Duration::ZERO, |(_, time)| time.elapsed()),
        })
    }
}
