//! A node's current role, and its latest view of the cluster's records.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use arc_swap::ArcSwap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::inbox::ControllerInbox;
use super::link::SlotReport;
use super::metadata::ClusterView;
use super::pause::RequestPause;
use super::role::{Primary, Replica};
use crate::config::{Address, TlsFiles};
use crate::keyspace::Keyspace;
use crate::record::ShardId;
use crate::sync::BiasedLock;

/// The cluster state of this node. The controller updates it, and commands read it through `lock_role`.
pub(crate) struct Cluster {
    /// The address that this node advertises.
    pub address: Address,
    /// A command must check this after it has locked the role.
    pub pause: RequestPause,
    /// The setting `min-replicas-to-write`, which also applies to the keys that a slot move imports.
    pub min_replicas_to_write: Arc<AtomicUsize>,
    /// For connections to other nodes. A reload can change the paths.
    pub tls_files: ArcSwap<TlsFiles>,
    pub(super) inbox: ControllerInbox,
    /// Set when a shutdown begins.
    pub(super) is_stopping: AtomicBool,
    pub(super) keyspace: Arc<Keyspace>,
    pub(super) view: ArcSwap<ClusterView>,
    /// The message for clients and the log while etcd cannot be used.
    pub(super) etcd_error: RwLock<Option<String>>,
    /// Set by the watchdog while commands are blocked.
    pub(super) is_stalled: AtomicBool,
    /// Commands run under the read lock, so the write lock guarantees that no command of the old role is running.
    pub(super) role: BiasedLock<Role>,
    role_changed: Notify,
    /// The fields that describe the latest move from this node. A report takes the others from the keyspace.
    pub(super) move_report: Mutex<SlotReport>,
    /// The mode that the node presents until it has read the cluster config.
    pub(super) assumes_sentinel_mode: AtomicBool,
    /// The `change_count` of the config whose conversion this node has accepted. Set under the role's write lock.
    pub(super) accepted_conversion: AtomicU64,
}

#[derive(Clone, Default)]
pub(super) enum Role {
    #[default]
    None,
    Primary(Arc<Primary>),
    Replica(Arc<Replica>),
}

impl Role {
    pub fn get_shard_id(&self) -> Option<ShardId> {
        match self {
            Self::None => None,
            Self::Primary(primary) => Some(primary.shard_id),
            Self::Replica(replica) => Some(replica.shard_id),
        }
    }

    pub fn get_epoch(&self) -> Option<u64> {
        match self {
            Self::None => None,
            Self::Primary(primary) => Some(primary.epoch),
            Self::Replica(replica) => Some(replica.epoch),
        }
    }
}

impl Cluster {
    pub fn new(address: Address, keyspace: Arc<Keyspace>) -> Self {
        Self {
            address,
            pause: RequestPause::default(),
            min_replicas_to_write: Arc::default(),
            tls_files: ArcSwap::default(),
            inbox: ControllerInbox::default(),
            is_stopping: AtomicBool::new(false),
            keyspace,
            view: ArcSwap::default(),
            etcd_error: RwLock::new(Some("etcd has not answered yet".into())),
            is_stalled: AtomicBool::new(false),
            role: BiasedLock::default(),
            role_changed: Notify::new(),
            move_report: Mutex::default(),
            accepted_conversion: AtomicU64::new(0),
            assumes_sentinel_mode: AtomicBool::new(false),
        }
    }

    pub(super) fn get_view(&self) -> Arc<ClusterView> {
        self.view.load_full()
    }

    pub(super) fn get_role(&self) -> Role {
        self.role.read().clone()
    }

    /// Blocks until the commands that run in the old role have finished.
    pub(super) fn set_role(&self, role: Role) {
        *self.role.write() = role;
        self.role_changed.notify_one();
    }

    /// Completes if the role has changed since the previous call completed. Only one task may wait.
    pub async fn wait_for_role_change(&self) {
        self.role_changed.notified().await;
    }

    pub(super) fn is_etcd_usable(&self) -> bool {
        self.etcd_error.read().is_none()
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.is_stalled.load(Relaxed)
    }
}
