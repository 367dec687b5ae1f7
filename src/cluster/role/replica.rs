//! The state of a node that replicates from one primary.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::cluster::link::ReturnedLease;
use crate::cluster::metadata::NodeRecord;
use crate::cluster::timing::AtomicDeadline;
use crate::record::ShardId;

pub(crate) struct Replica {
    pub shard_id: ShardId,
    pub epoch: u64,
    pub primary: NodeRecord,
    /// Present if this node was the primary of the previous epoch.
    pub returned_lease: Option<ReturnedLease>,
    /// Once this is set, the replica accepts no read lease and does not reconnect.
    is_leaving: AtomicBool,
    /// Whether the replication stream is arriving. This is false during a full sync.
    is_streaming: AtomicBool,
    read_lease_expiry: AtomicDeadline,
}

impl Replica {
    pub fn new(
        shard_id: ShardId,
        epoch: u64,
        primary: NodeRecord,
        returned_lease: Option<ReturnedLease>,
    ) -> Self {
        Self {
            shard_id,
            epoch,
            primary,
            returned_lease,
            is_leaving: AtomicBool::new(false),
            is_streaming: AtomicBool::new(false),
            read_lease_expiry: AtomicDeadline::default(),
        }
    }

    #[inline]
    pub fn has_read_lease(&self) -> bool {
        self.read_lease_expiry.is_in_future()
    }

    pub fn extend_read_lease(&self, expiry: Duration) {
        self.read_lease_expiry.set(self.read_lease_expiry.get().max(expiry));
    }

    pub fn revoke_read_lease(&self) {
        self.read_lease_expiry.set(Duration::ZERO);
    }

    pub fn begin_leaving(&self) {
        self.is_leaving.store(true, Relaxed);
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving.load(Relaxed)
    }

    pub fn is_streaming(&self) -> bool {
        self.is_streaming.load(Relaxed)
    }

    /// Returns the previous value.
    pub fn set_streaming(&self, is_streaming: bool) -> bool {
        self.is_streaming.swap(is_streaming, Relaxed)
    }
}
