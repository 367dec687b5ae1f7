//! Lets the thread that deletes expired keys sleep until the earliest deadline.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use sepal_filter::internal::now_ms;

/// Deadlines are in Unix time, so a sleep is cut at this length in case the system clock has been set forward.
const MAX_SLEEP: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct ExpirySchedule {
    /// Unix time in milliseconds. It is written under `lock`, and starts at 0 so that the first sweep runs at once.
    next_sweep_time: AtomicU64,
    lock: Mutex<()>,
    schedule_changed: Condvar,
}

impl ExpirySchedule {
    /// Requests a sweep at `time` at the latest. A caller that has given a key this deadline must still hold the key's
    /// stripe: a running sweep then either finds the deadline or has already reset the schedule.
    #[inline]
    pub fn schedule_sweep(&self, time: u64) {
        if time < self.next_sweep_time.load(Relaxed) {
            self.advance_to(time);
        }
    }

    pub fn request_sweep_now(&self) {
        self.advance_to(0);
    }

    /// Blocks until a sweep is due, and then clears the schedule. The sweep must schedule the next one.
    pub fn wait_until_due(&self) {
        let mut guard = self.lock.lock();
        while let remaining_ms @ 1.. = self.next_sweep_time.load(Relaxed).saturating_sub(now_ms()) {
            self.schedule_changed.wait_for(&mut guard, MAX_SLEEP.min(Duration::from_millis(remaining_ms)));
        }
        self.next_sweep_time.store(u64::MAX, Relaxed);
    }

    #[cold]
    fn advance_to(&self, time: u64) {
        let _guard = self.lock.lock();
        self.next_sweep_time.fetch_min(time, Relaxed);
        self.schedule_changed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};
    use std::thread;

    use super::*;

    #[test]
    fn an_earlier_deadline_wakes_a_thread_that_sleeps_until_a_later_one() {
        let schedule = Arc::new(ExpirySchedule::default());
        // The first sweep is due immediately.
        schedule.wait_until_due();
        schedule.schedule_sweep(now_ms() + 3_600_000);

        let (wake_time_sender, wake_time_receiver) = mpsc::channel();
        let thread_schedule = Arc::clone(&schedule);
        thread::spawn(move || {
            thread_schedule.wait_until_due();
            wake_time_sender.send(now_ms()).unwrap();
        });
        assert!(
            wake_time_receiver.recv_timeout(Duration::from_millis(200)).is_err(),
            "woke before any deadline"
        );

        let deadline = now_ms() + 50;
        schedule.schedule_sweep(deadline);
        schedule.schedule_sweep(deadline + 60_000);
        // Without a notification, the thread would sleep for `MAX_SLEEP`.
        let wake_time = wake_time_receiver.recv_timeout(MAX_SLEEP / 2).unwrap();
        assert!(wake_time >= deadline, "woke at {wake_time}, before the deadline {deadline}");
    }
}
