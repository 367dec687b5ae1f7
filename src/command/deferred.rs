//! How a request that cannot finish immediately returns control to its connection.

use tokio::sync::oneshot;

use super::error::CommandResult;
use super::mirror_session::MirrorSession;
use super::replica_wait::ReplicaWait;
use crate::keyspace::{Attempt, Prerequisite};
use crate::state::ServerState;
use crate::storage::SnapshotResult;

/// The result of a handler that may be [deferred](Attempt::Deferred).
pub(super) type DeferrableResult = CommandResult<Attempt>;

/// The handler has written its reply.
pub(super) const DONE: DeferrableResult = Ok(Attempt::Done(()));

/// Work that waits for the disk. Its error is the complete error reply.
type BlockingJob = Box<dyn FnOnce(&ServerState) -> Result<(), String> + Send>;

/// The reason why a session stopped before its last request. A suspended session holds no lock.
pub(crate) enum Suspension {
    /// The next request must run again once the prerequisite is satisfied.
    Deferred(Prerequisite),
    /// The time slice is over, and the event loop's other connections must run before the next request.
    Yield,
    /// The shard is changing to a new primary, and the next request must wait for the end of that pause.
    Handover,
    /// The previous request was `SAVE`, and its reply is the result of this snapshot.
    Snapshot(oneshot::Receiver<SnapshotResult>),
    /// The previous request's reply is the result of this job, which must run on a blocking thread.
    Blocking(BlockingJob),
    /// The previous request was `WAIT`, and its reply is the result of this wait.
    Replicas(ReplicaWait),
    /// The previous request was `BF.MIRROR`, and the connection runs no further request.
    Mirror(Box<MirrorSession>),
}
