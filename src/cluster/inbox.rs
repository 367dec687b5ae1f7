//! The requests that other threads pass to the controller, which works on one of them at a time.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use super::link::RoleChange;

/// The controller abandons a request after this time. By then a primary has removed an unresponsive replica from the
/// in-sync set, and that replica's read lease has expired.
pub(super) const ROLE_CHANGE_TIMEOUT: Duration = Duration::from_millis(2500);
/// Allows for a request to etcd that is running when [`ROLE_CHANGE_TIMEOUT`] ends.
pub(super) const ROLE_CHANGE_REPLY_TIMEOUT: Duration = Duration::from_secs(4);

/// Why a node has abandoned a [`RoleChange`].
#[derive(Debug, thiserror::Error)]
pub(crate) enum RoleChangeError {
    #[error("another change of the node's role is in progress")]
    Busy,
    #[error("the node cannot use etcd: {0}")]
    EtcdUnavailable(String),
    #[error("the node is not the primary of epoch {epoch}")]
    NotPrimary { epoch: u64 },
    #[error("the node is not a replica in a shard that has more members than it should have")]
    NotSurplusReplica,
    #[error("no replica is in sync, connected to etcd and able to become primary")]
    NoSuccessor,
    #[error("a running command did not finish within {0:?}")]
    CommandTimeout(Duration),
    #[error("the replicas did not acknowledge the last changes within {0:?}")]
    CatchUpTimeout(Duration),
    #[error("etcd or another member of the shard did not answer within {ROLE_CHANGE_TIMEOUT:?}")]
    Timeout,
}

pub(super) struct RoleChangeRequest {
    pub change: RoleChange,
    pub reply_sender: oneshot::Sender<Result<(), RoleChangeError>>,
}

#[derive(Default)]
pub(super) struct ControllerInbox {
    request: Mutex<Option<RoleChangeRequest>>,
    wakeup: Notify,
}

impl ControllerInbox {
    /// Returns once the controller has written `change` to etcd or abandoned it. After an error, a write to etcd may
    /// still take effect.
    pub async fn request_role_change(&self, change: RoleChange) -> Result<(), RoleChangeError> {
        let (reply_sender, reply_receiver) = oneshot::channel();
        match &mut *self.request.lock() {
            Some(request) if !request.reply_sender.is_closed() => return Err(RoleChangeError::Busy),
            request => *request = Some(RoleChangeRequest { change, reply_sender }),
        }
        self.wake_controller();
        match timeout(ROLE_CHANGE_REPLY_TIMEOUT, reply_receiver).await {
            Ok(Ok(result)) => result,
            _ => Err(RoleChangeError::Timeout),
        }
    }

    /// Discards a request whose sender has stopped waiting.
    pub fn take_request(&self) -> Option<RoleChangeRequest> {
        self.request.lock().take().filter(|request| !request.reply_sender.is_closed())
    }

    pub fn wake_controller(&self) {
        self.wakeup.notify_one();
    }

    pub async fn wait_for_wakeup(&self) {
        self.wakeup.notified().await;
    }
}
