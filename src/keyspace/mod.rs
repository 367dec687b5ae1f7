//! The filters and marker keys of a server.
//!
//! A [`Keyspace`] is divided into lock stripes. Commands change it through a [`Transaction`], and recovery and
//! replicas through a [`Replayer`]. A commit appends its changes to the journal before it releases its stripes, so
//! the journal has each filter's changes in their true order, and replaying them rebuilds the keyspace exactly. A
//! [`Subscription`] streams an image of the keyspace, followed by its changes, without stopping writers.

mod clock;
mod detached_filter;
mod error;
mod expiry_schedule;
mod journal;
mod memory;
mod mirror_stream;
mod mirrors;
mod operations;
mod pins;
mod possible_loss;
mod slot_tracker;
mod store;
mod stripe;
mod subscription;
mod tracking;
mod transaction;

pub(crate) use detached_filter::DetachedFilter;
pub(crate) use error::{KeyspaceError, MAX_MARKER_BYTES, check_key_length};
pub(crate) use journal::replication_backlog::{REPLICATION_BACKLOG_BYTES, ReplicationBacklog};
pub(crate) use journal::subscriber::{KeySelector, MAX_SUBSCRIBER_BYTES, OverflowPolicy, SubscriberOverflow};
pub(crate) use memory::budget::{BUFFER_ALLOWANCE_BYTES, MemoryBudget};
pub(crate) use memory::overhead::ProcessProbe;
pub(crate) use mirror_stream::{MirrorBatch, MirrorOptions, MirrorStream};
pub(crate) use mirrors::feed::LeaseDenial;
pub(crate) use mirrors::registry::{LeaseRecall, RECALL_DENIAL};
pub(crate) use mirrors::wait::MirrorWait;
pub(crate) use operations::batch::{AddOptions, ItemBatch};
pub(crate) use operations::prefetch::{PREFETCH_KEY_COUNT, PrefetchScope};
pub(crate) use operations::slots::DeletionCursor;
pub(crate) use operations::watch::WatchSet;
pub(crate) use slot_tracker::{SlotPause, SlotState};
pub(crate) use store::Keyspace;
pub(crate) use stripe::STRIPE_COUNT;
pub(crate) use stripe::entry::{Entry, LookupCounts, get_type_name};
pub(crate) use subscription::{StreamEnd, Subscription};
pub(crate) use tracking::{Invalidations, Tracker, TrackingTable};
pub(crate) use transaction::deferred::{Attempt, PreparedWork, Prerequisite, finish_or_defer};
pub(crate) use transaction::locks::LockMode;
pub(crate) use transaction::payload_job::RestoreError;
pub(crate) use transaction::replayer::Replayer;
pub(crate) use transaction::{Transaction, TransactionBuffers};
