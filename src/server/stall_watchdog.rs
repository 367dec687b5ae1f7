//! The `standby` thread, which runs an I/O thread's event loop while that thread is blocked in a log write.
//!
//! An I/O thread leaves its event loop to write the log, and only one thread can be writing at a time, so one
//! watchdog thread is enough to keep all readers served.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::worker::EventLoop;

/// A log write that is in progress at two consecutive checks counts as stalled.
const CHECK_INTERVAL: Duration = Duration::from_millis(2);
/// After this many checks without a log write, the thread parks until the next write.
const IDLE_CHECKS_BEFORE_PARKING: u32 = 10;

#[derive(Default)]
pub(super) struct StallWatchdog {
    is_parked: AtomicBool,
    is_stopped: Mutex<bool>,
    wakeup: Condvar,
}

impl StallWatchdog {
    /// Must be called after a worker's `log_write_sequence` has become odd.
    pub fn notify_write_started(&self) {
        if self.is_parked.load(SeqCst) {
            let _guard = self.is_stopped.lock();
            self.wakeup.notify_one();
        }
    }

    pub fn stop(&self) {
        *self.is_stopped.lock() = true;
        self.wakeup.notify_one();
    }

    /// Monitors `event_loops` until [`stop`](Self::stop) is called.
    pub fn run(&self, event_loops: &[EventLoop]) {
        let read_sequences =
            || event_loops.iter().map(|event_loop| event_loop.worker.log_write_sequence.load(SeqCst));
        let mut previous_sequences: Vec<u64> = read_sequences().collect();
        let mut idle_check_count = 0;
        while !*self.is_stopped.lock() {
            std::thread::sleep(CHECK_INTERVAL);
            idle_check_count += 1;
            for (event_loop, previous_sequence) in event_loops.iter().zip(&mut previous_sequences) {
                let sequence = event_loop.worker.log_write_sequence.load(SeqCst);
                if sequence != *previous_sequence {
                    *previous_sequence = sequence;
                    idle_check_count = 0;
                } else if sequence % 2 == 1 {
                    idle_check_count = 0;
                    run_loop_until_write_ends(event_loop, sequence);
                }
            }
            if idle_check_count >= IDLE_CHECKS_BEFORE_PARKING {
                let mut is_stopped = self.is_stopped.lock();
                self.is_parked.store(true, SeqCst);
                // A write that started before `is_parked` was set has sent no notification.
                if !*is_stopped && read_sequences().eq(previous_sequences.iter().copied()) {
                    self.wakeup.wait(&mut is_stopped);
                }
                self.is_parked.store(false, SeqCst);
            }
        }
    }
}

fn run_loop_until_write_ends(event_loop: &EventLoop, stalled_sequence: u64) {
    event_loop.runtime.block_on(async {
        while event_loop.worker.log_write_sequence.load(SeqCst) == stalled_sequence {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    });
}
