//! The state that a connection keeps between commands.

use std::sync::Arc;
use std::time::Duration;

use sepal_filter::internal::Hash;
use tokio::sync::OwnedSemaphorePermit;

use super::buffer_reservation::BufferReservation;
use super::client_tracking::ClientTracking;
use super::multi_queue::MultiQueue;
use super::sentinel_client::SentinelClient;
use super::source_lookups::SourceLookups;
use crate::config::{Role, User};
use crate::keyspace::{ItemBatch, MAX_SUBSCRIBER_BYTES, Subscription, WatchSet};
use crate::record::OwnedKey;
use crate::resp::{ReplyBuffer, RequestBatch};
use crate::state::{ClientInfo, MonitorHandle};

pub(super) struct ClientState {
    pub info: Arc<ClientInfo>,
    /// `None` until the client has authenticated.
    pub user: Option<Arc<User>>,
    /// The generation of the settings with which `user` was last compared.
    pub settings_generation: u64,
    pub db: u8,
    /// Whether the client has sent `READONLY`.
    pub allows_replica_reads: bool,
    /// The hashes and results of the current command's items.
    pub batch: ItemBatch,
    /// `Some` between `MULTI` and `EXEC` or `DISCARD`.
    pub multi_queue: Option<MultiQueue>,
    pub watch: WatchSet,
    /// The approximate memory of `watch`. Stale while `watch` is empty.
    pub watched_bytes: usize,
    pub buffer_reservation: BufferReservation,
    pub group: GroupState,
    pub key_sync: Option<Box<KeySync>>,
    /// Like a snapshot's, its buffer does not count toward `maxmemory`, so a full server can be backed up.
    pub backup: Option<Box<BackupStream>>,
    /// `Some` after `CLIENT TRACKING ON`.
    pub tracking: Option<Box<ClientTracking>>,
    /// `Some` after `MONITOR`.
    pub monitor: Option<MonitorHandle>,
    /// `Some` after the first lookup in a source.
    pub source_lookups: Option<Box<SourceLookups>>,
    /// `Some` on the Sentinel port.
    pub sentinel: Option<Box<SentinelClient>>,
    /// Once this is set, no further request runs.
    pub close_mode: Option<CloseMode>,
}

/// How a connection must close.
#[derive(Clone, Copy)]
pub(crate) enum CloseMode {
    /// After its replies have been sent.
    Graceful,
    /// Without sending its remaining replies.
    Immediate(EvictionReason),
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum EvictionReason {
    #[error("it sent an HTTP request")]
    HttpRequest,
    #[error("its unread replies exceed 'max-reply-backlog'")]
    ReplyBacklogLimit,
    #[error("its unread replies do not fit in 'maxmemory'")]
    MemoryLimit,
    #[error("its unread replies exceed the limit of the Sentinel port")]
    SentinelReplyLimit,
}

/// The state of the running group, which is a `MULTI` block or a script.
#[derive(Default)]
pub(super) struct GroupState {
    /// The request of a script's current `redis.call`.
    pub script_request: RequestBatch,
    /// The reply to `script_request`.
    pub script_replies: ReplyBuffer,
    /// The total run time of the group's scripts.
    pub script_time: Duration,
    /// Whether the running script was started by `EVAL_RO` or `EVALSHA_RO`.
    pub is_script_read_only: bool,
    /// `Some` while the group runs optimistically on a replica.
    pub read_set: Option<Box<ReadSet>>,
}

/// The keys that one attempt of a group has read on a replica.
#[derive(Default)]
pub(super) struct ReadSet {
    pub watch: WatchSet,
    /// The total length of the keys in `watch`.
    pub key_bytes: usize,
    /// The journal's end when the group first read keys that are not in `watch`. Any later change conflicts.
    pub journal_position: Option<u64>,
    pub has_conflict: bool,
}

/// The `BF.SYNC` stream that a connection is reading.
pub(super) struct KeySync {
    pub key: OwnedKey,
    pub subscription: Subscription,
    pub _permit: OwnedSemaphorePermit,
}

/// The `BACKUP` stream that a connection is reading, with the node's epoch and slot map version when it began.
pub(super) struct BackupStream {
    pub subscription: Subscription,
    pub epoch: Option<u64>,
    pub map_version: u64,
    pub _permit: OwnedSemaphorePermit,
}

impl ClientState {
    pub fn new(info: Arc<ClientInfo>, user: Option<Arc<User>>, settings_generation: u64) -> Self {
        info.set_user(user.clone());
        Self {
            info,
            user,
            settings_generation,
            db: 0,
            allows_replica_reads: false,
            batch: ItemBatch::default(),
            multi_queue: None,
            watch: WatchSet::default(),
            watched_bytes: 0,
            buffer_reservation: BufferReservation::default(),
            group: GroupState::default(),
            key_sync: None,
            backup: None,
            tracking: None,
            monitor: None,
            source_lookups: None,
            sentinel: None,
            close_mode: None,
        }
    }

    pub fn set_user(&mut self, user: Option<Arc<User>>) {
        if user.as_ref().is_none_or(|user| user.role != Role::Admin) {
            self.monitor = None;
        }
        self.info.set_user(user.clone());
        self.user = user;
    }

    /// The approximate size of the buffers after the last command. Even a short script can make them large.
    #[inline]
    pub fn buffer_capacity_bytes(&self) -> usize {
        self.batch.results().len() * size_of::<Hash>()
            + self.group.script_request.capacity()
            + self.group.script_replies.capacity()
            + if self.key_sync.is_some() { MAX_SUBSCRIBER_BYTES } else { 0 }
            + self.source_lookups.as_ref().map_or(0, |lookups| lookups.answers.capacity())
            + self.multi_queue.as_ref().map_or(0, MultiQueue::capacity)
            + if self.watch.len() > 0 { self.watched_bytes } else { 0 }
    }
}
