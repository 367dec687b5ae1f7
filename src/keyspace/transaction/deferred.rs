//! Operations that must run again after a wait.
//!
//! A command runs on an event loop and holds stripe locks, so it must not block. When it needs something slow, it
//! returns [`Attempt::Deferred`] before it has replied. The connection releases the locks, satisfies the
//! [`Prerequisite`], and runs the command again from the start. A command inside a group is never deferred, and
//! neither is one that has been given [`PreparedWork`].

use std::collections::BTreeSet;

use sepal_filter::internal::{Layer, Shape};

use super::combine_job::{CombineJob, FinishedJob};
use super::payload_job::{FinishedPayloadJob, PayloadJob};
use crate::keyspace::memory::budget::MemoryBudget;

#[must_use]
#[derive(Debug)]
pub(crate) enum Attempt<T = ()> {
    Done(T),
    /// Boxed, so that the results of handlers fit in registers.
    Deferred(Box<Prerequisite>),
}

#[derive(Debug)]
pub(crate) enum Prerequisite {
    /// Large layers must be [allocated](MemoryBudget::prepare_layers) on a blocking thread, for a key in this stripe.
    LargeLayers { stripe_index: usize, shapes: Vec<Shape> },
    /// The job must [run](CombineJob::run) on a blocking thread.
    CombineJob(CombineJob),
    /// The job must [run](PayloadJob::run) on a blocking thread.
    PayloadJob(PayloadJob),
    /// Another client's combine job must release its pins on keys in these stripes.
    UnpinnedKeys { stripe_indexes: BTreeSet<usize> },
    /// The journal must stop being congested.
    JournalCapacity,
    /// The [`SlotState`](crate::keyspace::SlotState) must be later than `generation`, which ends the switch of a move.
    SlotSwitch { generation: u64 },
    /// The barrier of a source, for which the connection has taken a ticket, must complete or time out.
    ReadBarrier,
}

/// The result of a [`Prerequisite`], for the next attempt of its command.
pub(crate) enum PreparedWork {
    /// Empty if the allocation failed. The command then meets the same error and reports it.
    Layers(Vec<Layer>),
    CombineJob(FinishedJob),
    PayloadJob(FinishedPayloadJob),
}

impl PreparedWork {
    /// Frees whatever the command has not used.
    pub(super) fn release(self, budget: &MemoryBudget) {
        match self {
            Self::Layers(layers) => budget.release_layers(layers),
            Self::CombineJob(mut job) => job.discard_output(budget),
            Self::PayloadJob(job) => job.release(budget),
        }
    }
}

impl<T> From<Prerequisite> for Attempt<T> {
    fn from(prerequisite: Prerequisite) -> Self {
        Self::Deferred(Box::new(prerequisite))
    }
}

#[cfg(test)]
impl<T> Attempt<T> {
    pub fn expect_done(self) -> T {
        match self {
            Self::Done(value) => value,
            Self::Deferred(prerequisite) => panic!("the operation was deferred for {prerequisite:?}"),
        }
    }
}

/// Evaluates to the value of an [`Attempt::Done`], or returns `Ok(Attempt::Deferred(..))` from the calling function.
macro_rules! finish_or_defer {
    ($attempt:expr) => {
        match $attempt {
            $crate::keyspace::Attempt::Done(value) => value,
            $crate::keyspace::Attempt::Deferred(prerequisite) => {
                return Ok($crate::keyspace::Attempt::Deferred(prerequisite));
            }
        }
    };
}
pub(crate) use finish_or_defer;
