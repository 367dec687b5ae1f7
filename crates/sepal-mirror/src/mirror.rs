//! [`Mirror`], the public handle. It starts a session in each process that uses it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::time::Duration;

use crate::error::Error;
use crate::fork::ProcessLocal;
use crate::lookup::Answer;
use crate::options::MirrorOptions;
use crate::progress::{State, Status};
use crate::session::{MirrorConfig, Session};

/// A read-only copy of one filter, which a background thread keeps current.
///
/// Any number of threads may share a mirror. In a forked child, the first call starts another background thread with
/// its own connection, and lookups answer [`Answer::Unknown`] until that has synchronised. Dropping the mirror
/// [closes](Self::close) it. A process may also exit with a mirror open, which delays the key's writers for at most
/// one lease.
pub struct Mirror {
    config: Arc<MirrorConfig>,
    session: ProcessLocal<Session>,
    is_closed: AtomicBool,
}

impl Mirror {
    /// Starts mirroring `key`, and returns without waiting for the server. The key need not exist yet.
    ///
    /// `url` is `redis://[[user]:password@]host[:port][/db]`, `rediss://...` for TLS, or
    /// `unix:///path[?db=0&user=name&password=secret]`. In a cluster, it may name any node.
    ///
    /// # Errors
    /// If `url` or `options` is not valid, or the operating system cannot start a thread.
    pub fn connect(url: &str, key: impl AsRef<[u8]>, options: MirrorOptions) -> Result<Self, Error> {
        let config =
            MirrorConfig { endpoint: options.create_endpoint(url)?, key: key.as_ref().into(), options };
        let session = ProcessLocal::new().map_err(|error| Error::StartThread(error.to_string()))?;
        let mirror = Self { config: Arc::new(config), session, is_closed: AtomicBool::new(false) };
        mirror.start_session()?;
        Ok(mirror)
    }

    /// Looks `item` up, as `BF.GUARD` does.
    #[inline]
    #[must_use]
    pub fn guard(&self, item: &[u8]) -> Answer {
        self.get_session().map_or(Answer::Unknown, |session| session.lookups().look_up_item(item))
    }

    /// Returns `false` only if [`guard`](Self::guard) answers [`Answer::Absent`].
    #[inline]
    #[must_use]
    pub fn might_contain(&self, item: &[u8]) -> bool {
        self.guard(item) != Answer::Absent
    }

    /// Returns one answer per item. A batch overlaps its cache misses, so it is faster than single lookups.
    #[must_use]
    pub fn guard_many(&self, items: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<Answer> {
        let items = items.into_iter();
        let mut answers = Vec::with_capacity(items.size_hint().0);
        self.look_up_items(items, |answer| answers.push(answer));
        answers
    }

    /// Like [`guard_many`](Self::guard_many), but writes to `answers` and allocates nothing.
    ///
    /// # Panics
    /// If `items` and `answers` have different lengths.
    pub fn guard_many_into(&self, items: &[impl AsRef<[u8]>], answers: &mut [Answer]) {
        assert_eq!(items.len(), answers.len(), "items and answers must have equal lengths");
        let mut index = 0;
        self.look_up_items(items.iter(), |answer| {
            answers[index] = answer;
            index += 1;
        });
    }

    /// Blocks until lookups can answer.
    ///
    /// # Errors
    /// Why they cannot, after `timeout`. The call returns early if the mirror is closed, if the server refuses the
    /// credentials or has no mirrors, or if the filter exceeds `max_bytes`. An open mirror keeps trying regardless.
    pub fn wait_until_ready(&self, timeout: Duration) -> Result<(), Error> {
        let session = self.get_session()?;
        session.shared_progress().wait_until_ready(session.lookups(), timeout)
    }

    /// The mirror's state and counters. Unlike a lookup, this takes a lock.
    #[must_use]
    pub fn status(&self) -> Status {
        match self.session.get().map_or_else(|| self.start_session(), Ok) {
            Ok(session) => session.shared_progress().get_status(session.lookups()),
            Err(Error::Closed) => Status { state: State::Closed, ..Status::default() },
            Err(error) => Status { last_error: Some(error), ..Status::default() },
        }
    }

    /// Gives the lease back, frees the copy and stops the background thread, which takes at most one second. Lookups
    /// then answer [`Answer::Unknown`]. In a forked child, this does not affect the parent's mirror.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        fence(SeqCst);
        if let Some(session) = self.session.get() {
            session.close();
        }
    }

    fn look_up_items(&self, items: impl Iterator<Item: AsRef<[u8]>>, mut emit: impl FnMut(Answer)) {
        match self.get_session() {
            Ok(session) => session.lookups().look_up_items(items, emit),
            Err(_) => items.for_each(|_| emit(Answer::Unknown)),
        }
    }

    #[inline]
    fn get_session(&self) -> Result<&Session, Error> {
        match self.session.get() {
            Some(session) if !self.is_closed.load(Relaxed) => Ok(session),
            _ => self.start_session(),
        }
    }

    #[cold]
    fn start_session(&self) -> Result<&Session, Error> {
        if self.is_closed.load(SeqCst) {
            return Err(Error::Closed);
        }
        let session = Session::start(Arc::clone(&self.config))
            .map_err(|error| Error::StartThread(error.to_string()))?;
        let session = self.session.get_or_insert(session);
        fence(SeqCst);
        // A concurrent `close` may have missed the new session.
        if self.is_closed.load(SeqCst) {
            session.close();
        }
        Ok(session)
    }
}

impl fmt::Debug for Mirror {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Mirror")
            .field("address", &self.config.endpoint.address.to_string())
            .field("key", &String::from_utf8_lossy(&self.config.key))
            .finish_non_exhaustive()
    }
}
