//! Wakes a background thread.

use std::mem;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// A notification that arrives while the thread is not waiting is kept for its next wait.
#[derive(Default)]
pub(super) struct Notifier {
    is_notified: Mutex<bool>,
    condvar: Condvar,
}

impl Notifier {
    pub fn notify(&self) {
        *self.is_notified.lock() = true;
        self.condvar.notify_one();
    }

    /// Returns `true` after a notification, and `false` after `timeout`.
    pub fn wait_for_notification(&self, timeout: Duration) -> bool {
        let mut is_notified = self.is_notified.lock();
        self.condvar.wait_while_for(&mut is_notified, |is_notified| !*is_notified, timeout);
        mem::take(&mut is_notified)
    }
}
