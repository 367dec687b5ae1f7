//! The deadline of the script that one event loop is running, and whether `SCRIPT KILL` may end it.
//!
//! Both are in one atomic word. A script's first write and a kill race for that word, so a killed script has changed
//! nothing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::error::ScriptError;
use crate::clock::read_coarse_time;

const IDLE: u64 = 0;
const HAS_WRITTEN: u64 = 1;
const KILLED: u64 = 1 << 1;
const CANCELLED: u64 = 1 << 2;
const FLAG_MASK: u64 = HAS_WRITTEN | KILLED | CANCELLED;

/// [`IDLE`], or the deadline in nanoseconds of [`read_coarse_time`] with the flags in its lowest bits.
#[derive(Default)]
pub(crate) struct RunStatus(CachePadded<AtomicU64>);

impl RunStatus {
    /// Applies `deadline` to the script that `body` runs, and fails if that script has been killed.
    #[inline]
    pub fn run_until<R>(&self, deadline: Duration, body: impl FnOnce() -> R) -> Result<R, ScriptError> {
        self.0.store((deadline.as_nanos() as u64 + FLAG_MASK) & !FLAG_MASK, Relaxed);
        let result = body();
        if self.0.swap(IDLE, Relaxed) & KILLED == 0 { Ok(result) } else { Err(ScriptError::Killed) }
    }

    /// Moves the deadline of the running script. Only the event loop's own thread may call this.
    pub fn postpone_deadline(&self, delay: Duration) {
        self.0.fetch_add((delay.as_nanos() as u64 + FLAG_MASK) & !FLAG_MASK, Relaxed);
    }

    /// Must precede each write of the running script.
    #[inline]
    pub fn record_write(&self) -> Result<(), ScriptError> {
        let set_flag = |word| (word & (HAS_WRITTEN | KILLED) == 0).then_some(word | HAS_WRITTEN);
        match self.0.try_update(Relaxed, Relaxed, set_flag) {
            Err(word) if word & KILLED != 0 => Err(ScriptError::Killed),
            _ => Ok(()),
        }
    }

    /// Ends the running script, if there is one, at its next check. Only the event loop's own thread may call this.
    pub fn cancel(&self) {
        if self.0.load(Relaxed) != IDLE {
            self.0.fetch_or(CANCELLED, Relaxed);
        }
    }

    /// Whether the script has been killed or cancelled.
    #[inline]
    pub(super) fn is_stopped(&self) -> bool {
        self.0.load(Relaxed) & (KILLED | CANCELLED) != 0
    }

    /// A script that has been stopped also counts as past its deadline.
    pub(super) fn is_past_deadline(&self) -> bool {
        let deadline = self.0.load(Relaxed) & !FLAG_MASK;
        self.is_stopped() || (deadline != IDLE && read_coarse_time() >= Duration::from_nanos(deadline))
    }
}

/// Makes the script with the earliest deadline fail at its next check. Ending all scripts would also end the short
/// ones that other event loops happen to be running. A script that is already killed may be waiting for the keys of
/// a newer one, so it comes last.
pub(super) fn kill_oldest_script<'a>(
    statuses: &(impl Iterator<Item = &'a RunStatus> + Clone),
) -> Result<(), ScriptError> {
    loop {
        let words = statuses.clone().map(|status| (status, status.0.load(Relaxed)));
        let oldest = words.filter(|&(_, word)| word != IDLE).min_by_key(|&(_, word)| (word & KILLED, word));
        let (status, word) = oldest.ok_or(ScriptError::NotRunning)?;
        if word & HAS_WRITTEN != 0 {
            return Err(ScriptError::Unkillable);
        }
        if status.0.compare_exchange(word, word | KILLED, Relaxed, Relaxed).is_ok() {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    #[test]
    fn a_kill_ends_only_the_oldest_script() {
        let statuses: [RunStatus; 3] = Default::default();
        let [_, newer, older] = &statuses;
        let older_result = older.run_until(Duration::from_secs(5), || {
            let kill = || kill_oldest_script(&statuses.iter()).unwrap();
            newer.run_until(Duration::from_secs(6), kill).unwrap();
            assert_matches!(older.record_write(), Err(ScriptError::Killed));
        });
        assert_matches!(older_result, Err(ScriptError::Killed));
        assert_matches!(kill_oldest_script(&statuses.iter()), Err(ScriptError::NotRunning));
    }

    #[test]
    fn a_second_kill_ends_the_next_script() {
        let statuses: [RunStatus; 2] = Default::default();
        let kill_twice = || (0..2).for_each(|_| kill_oldest_script(&statuses.iter()).unwrap());
        let older_result = statuses[0].run_until(Duration::from_secs(5), || {
            assert_matches!(
                statuses[1].run_until(Duration::from_secs(6), kill_twice),
                Err(ScriptError::Killed)
            );
        });
        assert_matches!(older_result, Err(ScriptError::Killed));
    }
}
