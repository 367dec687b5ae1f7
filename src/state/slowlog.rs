//! The most recent slow commands. An entry has a command's name and first key, but never an item or a password.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use sepal_filter::internal::now_ms;

use super::clients::ClientInfo;
use crate::clock::{COARSE_RESOLUTION, read_coarse_time, read_precise_time};
use crate::config::Config;

#[derive(Default)]
pub(crate) struct Slowlog {
    threshold_micros: AtomicU64,
    max_entry_count: AtomicUsize,
    next_id: AtomicU64,
    /// Newest first.
    pub entries: Mutex<VecDeque<SlowlogEntry>>,
}

pub(crate) struct SlowlogEntry {
    pub id: u64,
    pub unix_seconds: u64,
    pub duration: Duration,
    pub redacted_args: Vec<String>,
    pub client_address: String,
    pub client_name: String,
}

/// Times consecutive commands with one reading of the clock for each. It counts nanoseconds, because arithmetic on a
/// [`Duration`] costs more than that reading.
pub(crate) struct CommandTimer {
    threshold_nanos: u64,
    /// The monotonic time at which the current command started.
    pub start_nanos: u64,
}

impl CommandTimer {
    /// Ends the current command and starts the next. Returns the duration if the command was slow.
    #[inline]
    pub fn finish_command(&mut self) -> Option<Duration> {
        let end_nanos = self.read_clock();
        let duration_nanos = end_nanos.saturating_sub(std::mem::replace(&mut self.start_nanos, end_nanos));
        (duration_nanos >= self.threshold_nanos).then(|| Duration::from_nanos(duration_nanos))
    }

    /// Reads the cheapest clock whose resolution is sufficient for the threshold.
    #[inline]
    fn read_clock(&self) -> u64 {
        let is_coarse = self.threshold_nanos >= COARSE_RESOLUTION.as_nanos() as u64;
        if is_coarse { read_coarse_time() } else { read_precise_time() }.as_nanos() as u64
    }
}

impl Slowlog {
    pub(super) fn new(config: &Config) -> Self {
        let slowlog = Self::default();
        slowlog.apply_config(config);
        slowlog
    }

    pub fn apply_config(&self, config: &Config) {
        self.threshold_micros.store(config.slowlog_log_slower_than.try_into().unwrap_or(u64::MAX), Relaxed);
        self.max_entry_count.store(config.slowlog_max_len, Relaxed);
    }

    /// Starts timing a sequence of commands, with the current threshold.
    #[inline]
    pub fn start_timer(&self) -> CommandTimer {
        let threshold_nanos = self.threshold_micros.load(Relaxed).saturating_mul(1000);
        let mut timer = CommandTimer { threshold_nanos, start_nanos: 0 };
        timer.start_nanos = timer.read_clock();
        timer
    }

    pub fn add_entry(&self, client: &ClientInfo, redacted_args: Vec<String>, duration: Duration) {
        let client_address = client.address.clone();
        let client_name = client.name();
        let mut entries = self.entries.lock();
        let id = self.next_id.fetch_add(1, Relaxed);
        entries.push_front(SlowlogEntry {
            id,
            unix_seconds: now_ms() / 1000,
            duration,
            redacted_args,
            client_address,
            client_name,
        });
        entries.truncate(self.max_entry_count.load(Relaxed));
    }
}
