//! Shows the state of all followers: on one line of a terminal, or in occasional messages.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish};

use super::status::{Lag, NodeStatus};
use crate::cli::interrupt::check_interrupt;
use crate::cli::output::print_message;
use crate::cli::quantity::format_size;

const MESSAGE_INTERVAL: Duration = Duration::from_secs(10);
/// A source that is being written always has some lag.
const MAX_CAUGHT_UP_LAG: Duration = Duration::from_millis(500);

pub(super) struct ProgressDisplay {
    spinner: ProgressBar,
    message_time: Instant,
    has_caught_up: bool,
    is_finishing: bool,
}

impl ProgressDisplay {
    pub fn new() -> Self {
        let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        Self { spinner, message_time: Instant::now(), has_caught_up: false, is_finishing: false }
    }

    pub fn update(&mut self, statuses: &[NodeStatus]) {
        let lag = statuses.iter().try_fold(Lag::default(), |total, status| {
            let lag = status.get_lag()?;
            Some(Lag {
                byte_count: total.byte_count + lag.byte_count,
                duration: total.duration.max(lag.duration),
            })
        });
        let is_connected = statuses.iter().all(|status| status.is_connected.load(Relaxed));
        let line = match lag {
            None => {
                let snapshot_bytes = statuses.iter().map(|status| status.snapshot_bytes.load(Relaxed)).sum();
                format!("Receiving and loading the snapshot ({}).", format_size(snapshot_bytes))
            }
            Some(_) if !is_connected => "Disconnected from the source, so the lag is unknown.".into(),
            Some(Lag { byte_count, duration }) => format!(
                "Lag: {:.1} s ({}). Writes applied: {}.",
                duration.as_secs_f64(),
                format_size(byte_count),
                statuses.iter().map(|status| status.write_count.load(Relaxed)).sum::<u64>()
            ),
        };
        if !self.has_caught_up && is_connected && lag.is_some_and(|lag| lag.duration < MAX_CAUGHT_UP_LAG) {
            self.has_caught_up = true;
            self.print_line("Caught up. Move the applications to the target, and then press Ctrl-C.");
        }
        if !self.is_finishing && lag.is_some() && check_interrupt().is_err() {
            self.is_finishing = true;
            self.print_line("Catching up and checking the filters.");
        }
        if self.spinner.is_hidden() && self.message_time.elapsed() >= MESSAGE_INTERVAL {
            self.message_time = Instant::now();
            print_message(&line);
        }
        self.spinner.set_message(line);
    }

    fn print_line(&self, line: &str) {
        self.spinner.suspend(|| print_message(line));
    }
}
