//! First-in, first-out queues for the requests that prepare a large layer, read a large filter, or wait for such
//! a read. A request stays at the head of its queues until it has run again, so that later requests cannot starve it.

use tokio::sync::{Mutex, MutexGuard};

use crate::keyspace::STRIPE_COUNT;

/// One queue per stripe of the keyspace.
pub(super) struct StripeQueues([Mutex<()>; STRIPE_COUNT]);

/// Keeps a request at the head of some queues until it is dropped.
pub(super) type QueueGuard<'a> = Vec<MutexGuard<'a, ()>>;

impl Default for StripeQueues {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Mutex::new(())))
    }
}

impl StripeQueues {
    /// `stripe_indexes` must be in ascending order and the caller must hold no [`QueueGuard`], which rules out
    /// deadlock.
    pub async fn lock_queues(&self, stripe_indexes: impl IntoIterator<Item = usize>) -> QueueGuard<'_> {
        let mut guards = Vec::new();
        for stripe_index in stripe_indexes {
            guards.push(self.0[stripe_index].lock().await);
        }
        guards
    }
}
