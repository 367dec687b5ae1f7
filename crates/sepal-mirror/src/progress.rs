//! The progress that the background thread reports, and the waits for it. Lookups never use this module's lock.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::error::Error;
use crate::lookup::LookupState;

/// What a mirror is doing. Lookups answer [`Unknown`](crate::Answer::Unknown) in every state but `Ready`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It has no connection, and is trying to open one.
    #[default]
    Connecting,
    /// It is copying the filter.
    Syncing,
    /// The key holds no filter.
    MissingKey,
    /// The filter is not sealed.
    Unsealed,
    /// It has a complete copy, and is waiting for the server to confirm that the copy is current.
    Unconfirmed,
    /// It answers lookups. That can continue without a connection, until its lease or its `max_staleness` runs out.
    Ready,
    /// It has been closed.
    Closed,
}

impl State {
    /// The state's name in snake case, such as `missing_key`.
    #[must_use]
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Connecting => "connecting",
            Self::Syncing => "syncing",
            Self::MissingKey => "missing_key",
            Self::Unsealed => "unsealed",
            Self::Unconfirmed => "unconfirmed",
            Self::Ready => "ready",
            Self::Closed => "closed",
        }
    }
}

/// A mirror's state and counters in this process. A forked child starts with new counters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// What the mirror is doing.
    pub state: State,
    /// The latest failure of a connection. It stays after the mirror has recovered.
    pub last_error: Option<Error>,
    /// The size of the copy of the filter.
    pub byte_count: u64,
    /// The number of full syncs that have been completed.
    pub sync_count: u64,
    /// The number of times that the mirror has reconnected and received only the changes that it had missed.
    pub resume_count: u64,
}

#[derive(Default)]
pub(crate) struct Progress {
    /// Its `state` is the one that applies whenever lookups cannot answer.
    pub status: Status,
    /// The number of assignments to `status.last_error`.
    pub error_count: u64,
    /// The server's reason for refusing the latest renewal.
    pub denial_reason: Option<String>,
    /// Whether the background thread may be in a call that a close cannot interrupt.
    pub is_opening_stream: bool,
    pub has_stopped: bool,
}

impl Progress {
    /// Why lookups cannot answer.
    fn find_cause(&self) -> Error {
        match self.status.state {
            State::Connecting => self.status.last_error.clone().unwrap_or(Error::NotSynced),
            State::Syncing => Error::NotSynced,
            State::MissingKey => Error::MissingKey,
            State::Unsealed => Error::Unsealed,
            State::Unconfirmed | State::Ready => Error::NotConfirmed(
                self.denial_reason.clone().unwrap_or_else(|| "its reply has not arrived".into()),
            ),
            State::Closed => Error::Closed,
        }
    }
}

#[derive(Default)]
pub(crate) struct SharedProgress {
    progress: Mutex<Progress>,
    has_changed: Condvar,
}

impl SharedProgress {
    fn lock(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Wakes the waiting threads, so it must also be called after lookups have become able to answer.
    pub fn update(&self, modify: impl FnOnce(&mut Progress)) {
        let mut progress = self.lock();
        let is_closed = progress.status.state == State::Closed;
        modify(&mut progress);
        if is_closed {
            progress.status.state = State::Closed;
        }
        self.has_changed.notify_all();
    }

    pub fn record_error(&self, error: Error, byte_count: u64) {
        self.update(|progress| {
            progress.status.state = State::Connecting;
            progress.status.last_error = Some(error);
            progress.status.byte_count = byte_count;
            progress.error_count += 1;
        });
    }

    pub fn get_status(&self, lookups: &LookupState) -> Status {
        let status = self.lock().status.clone();
        let is_ready = status.state != State::Closed && lookups.can_answer();
        if is_ready { Status { state: State::Ready, ..status } } else { status }
    }

    pub fn wait_until_ready(&self, lookups: &LookupState, timeout: Duration) -> Result<(), Error> {
        let initial_error_count = self.lock().error_count;
        let mut is_ready = false;
        let progress = self.wait_until(timeout, |progress| {
            let is_closed = progress.status.state == State::Closed;
            // The cause of an earlier error may have been corrected since, which the next attempt soon shows. After
            // `TooLarge`, that attempt is too far off to wait for.
            let has_failed = match progress.find_cause() {
                Error::TooLarge { .. } => true,
                cause => cause.is_persistent() && progress.error_count > initial_error_count,
            };
            is_ready = !is_closed && lookups.can_answer();
            is_ready || is_closed || has_failed
        });
        if is_ready { Ok(()) } else { Err(progress.find_cause()) }
    }

    /// Does not wait for a thread that is opening a stream, which has no lease to release on that stream.
    pub fn wait_until_stopped(&self, timeout: Duration) {
        drop(self.wait_until(timeout, |progress| progress.has_stopped || progress.is_opening_stream));
    }

    fn wait_until(
        &self,
        timeout: Duration,
        mut condition: impl FnMut(&Progress) -> bool,
    ) -> MutexGuard<'_, Progress> {
        let result =
            self.has_changed.wait_timeout_while(self.lock(), timeout, |progress| !condition(progress));
        result.unwrap_or_else(PoisonError::into_inner).0
    }
}
