//! The invalidations that wait for one client's connection to send them.

use std::mem;
use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;

/// Past this size, the keys of an inbox are replaced by one invalidation of all keys.
const MAX_INBOX_BYTES: usize = 256 << 10;
/// The approximate size of a message without its key.
const MESSAGE_OVERHEAD_BYTES: usize = 32;

pub(crate) enum Invalidations {
    Keys(Vec<Arc<[u8]>>),
    All,
}

impl Default for Invalidations {
    fn default() -> Self {
        Self::Keys(Vec::new())
    }
}

#[derive(Default)]
pub(super) struct Inbox(Mutex<InboxState>);

#[derive(Default)]
struct InboxState {
    pending: Invalidations,
    pending_bytes: usize,
    waker: Option<Waker>,
}

impl Inbox {
    pub fn post_key(&self, key: &Arc<[u8]>) {
        let state = &mut *self.0.lock();
        if let Invalidations::Keys(keys) = &mut state.pending {
            keys.push(Arc::clone(key));
            state.pending_bytes += key.len() + MESSAGE_OVERHEAD_BYTES;
        }
        if state.pending_bytes > MAX_INBOX_BYTES {
            state.pending = Invalidations::All;
        }
        state.wake_connection();
    }

    pub fn post_all(&self) {
        let mut state = self.0.lock();
        state.pending = Invalidations::All;
        state.wake_connection();
    }

    pub fn take(&self, waker: Option<&Waker>) -> Invalidations {
        let mut state = self.0.lock();
        if let Some(waker) = waker {
            state.waker.get_or_insert_with(|| waker.clone()).clone_from(waker);
        }
        state.pending_bytes = 0;
        mem::take(&mut state.pending)
    }
}

impl InboxState {
    /// The connection registers its waker again before it next sleeps.
    fn wake_connection(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}
