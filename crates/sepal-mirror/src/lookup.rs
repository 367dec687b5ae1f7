//! The state that the background thread publishes for lookups, and the lookups themselves.
//!
//! A lookup loads the deadline, reads the clock, and only then loads the view and probes it. The probed state is
//! therefore at least as new as the state that the deadline confirms. The `epoch` increases whenever the deadline is
//! cleared or the view is replaced, and a lookup during which it has changed starts again.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicI64, AtomicU64, fence};

use arc_swap::ArcSwapOption;
use sepal_filter::internal::{FilterView, Hash};

use crate::clock::{ServerClock, Time};

/// A lookup starts again only if a layer was added or dropped meanwhile.
const MAX_ATTEMPTS: usize = 4;
/// The number of items that are probed together, under one reading of the clock.
const CHUNK_LEN: usize = 256;

/// The result of a lookup. The discriminants are the replies of `BF.GUARD`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(i8)]
pub enum Answer {
    /// The filter certainly does not contain the item.
    Absent = 0,
    /// The filter contains the item, or this is a false positive.
    MaybePresent = 1,
    /// The mirror cannot answer at the moment. Treat the item as possibly present.
    Unknown = -1,
}

impl Answer {
    #[inline]
    fn from_search(result: Option<bool>) -> Self {
        result.map_or(Self::Unknown, |is_found| if is_found { Self::MaybePresent } else { Self::Absent })
    }
}

/// Aligned so that it shares no cache line with data that changes more often.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct LookupState {
    epoch: AtomicU64,
    /// The [`Time`] until which lookups may answer.
    deadline: AtomicU64,
    server_clock: AtomicI64,
    /// Loading it writes only to a slot of the calling thread.
    view: ArcSwapOption<FilterView>,
}

impl LookupState {
    /// Lets lookups answer until `deadline`.
    pub fn set_deadline(&self, deadline: Time, server_clock: ServerClock) {
        self.server_clock.store(server_clock.0, Relaxed);
        self.deadline.store(deadline.0, Release);
    }

    /// No lookup answers from a change that is made after this call, until the next deadline is set.
    pub fn clear_deadline(&self) {
        self.deadline.store(0, Release);
        self.advance_epoch();
    }

    /// Returns the previous view, which lookups may still be using.
    pub fn replace_view(&self, view: Option<FilterView>) -> Option<Arc<FilterView>> {
        let old_view = self.view.swap(view.map(Arc::new));
        self.advance_epoch();
        old_view
    }

    fn advance_epoch(&self) {
        self.epoch.fetch_add(1, SeqCst);
        fence(SeqCst);
    }

    pub fn can_answer(&self) -> bool {
        self.deadline.load(Acquire) > Time::now().0
    }

    /// Calls `search` with the view and the server's time. Returns `None` if its result cannot be guaranteed.
    #[inline]
    fn search_view<R>(&self, mut search: impl FnMut(&FilterView, u64) -> Option<R>) -> Option<R> {
        for _ in 0..MAX_ATTEMPTS {
            let epoch = self.epoch.load(Acquire);
            let deadline = self.deadline.load(Acquire);
            let now = Time::now();
            if now.0 >= deadline {
                break;
            }
            let server_ms = ServerClock(self.server_clock.load(Relaxed)).to_server_ms(now);
            let result = search(self.view.load().as_deref()?, server_ms);
            fence(Acquire);
            if self.epoch.load(Relaxed) == epoch {
                return result;
            }
        }
        None
    }

    #[inline]
    pub fn look_up_item(&self, item: &[u8]) -> Answer {
        Answer::from_search(
            self.search_view(|view, server_ms| view.contains_hash(view.hasher().hash(item), server_ms)),
        )
    }

    /// Passes the answers for `items` to `emit`, in order.
    pub fn look_up_items(&self, items: impl Iterator<Item: AsRef<[u8]>>, mut emit: impl FnMut(Answer)) {
        let mut items = items.fuse();
        let mut hashes = [Hash::default(); CHUNK_LEN];
        let mut results = [None; CHUNK_LEN];
        loop {
            // The caller's iterator may be slow, so it must not run while a view keeps an old filter allocated.
            let Some(hasher) = self.view.load().as_deref().map(FilterView::hasher) else {
                return items.for_each(|_| emit(Answer::Unknown));
            };
            let item_count = hashes
                .iter_mut()
                .zip(&mut items)
                .map(|(hash, item)| *hash = hasher.hash(item.as_ref()))
                .count();
            let results = &mut results[..item_count];
            let outcome = self.search_view(|view, server_ms| {
                (view.hasher() == hasher)
                    .then(|| view.contains_hashes(&hashes[..item_count], results, server_ms))
            });
            for &result in &*results {
                emit(Answer::from_search(outcome.and(result)));
            }
            if item_count < CHUNK_LEN {
                return;
            }
        }
    }
}
