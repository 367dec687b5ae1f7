//! The time as one transaction sees it.

use std::cell::Cell;

use sepal_filter::internal::now_ms;

/// All times are Unix time in milliseconds.
#[derive(Default)]
pub(super) struct TransactionClock {
    frozen_time: Cell<Option<u64>>,
    #[cfg(test)]
    is_simulated: bool,
}

impl TransactionClock {
    /// A clock that always shows `now`.
    #[cfg(test)]
    pub fn simulated(now: u64) -> Self {
        Self { frozen_time: Cell::new(Some(now)), is_simulated: true }
    }

    /// Reads the system clock at the first call and then stays frozen, so that no key expires within a transaction.
    pub fn now(&self) -> u64 {
        let now = self.frozen_time.get().unwrap_or_else(now_ms);
        self.frozen_time.set(Some(now));
        now
    }

    /// The time of an add to a window filter. It advances within a transaction, because the window must not count
    /// from before the add. It is never earlier than [`now`](Self::now), which lookups use.
    pub fn read_current_time(&self) -> u64 {
        #[cfg(test)]
        if self.is_simulated {
            return self.now();
        }
        self.frozen_time.get().map_or_else(|| self.now(), |frozen_time| frozen_time.max(now_ms()))
    }
}
