//! Decides whether a command runs on this node, is redirected to another node, or fails.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::Guard;

use super::link::{NodeReport, ReportedRole, SlotReport};
use super::metadata::ClusterView;
use super::role::Primary;
use super::state::{Cluster, Role};
use crate::config::Address;
use crate::keyspace::{Prerequisite, SlotState};
use crate::sync::ReadGuard;

/// Keeps the node's role from changing while commands run.
///
/// The guard must be taken after the requests have arrived. A lease that is valid at that time guarantees that the
/// node has every write that was acknowledged before they were sent, however long the thread is delayed afterwards.
pub(crate) struct RoleGuard<'a> {
    pub cluster: &'a Cluster,
    pub view: Guard<Arc<ClusterView>>,
    /// Whether the node behaves as a single Redis server, which has no slots and redirects no request.
    pub is_sentinel_mode: bool,
    /// Whether some requests may have to [wait](Self::must_wait_for_switch) for a slot to change its owner.
    pub is_switching_slots: bool,
    slots: Guard<Arc<SlotState>>,
    role: ReadGuard<'a, Role>,
    has_lease: bool,
}

/// The reply to a request that cannot run on this node.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RoutingError {
    #[error("MOVED {slot} {primary}")]
    Moved { slot: u16, primary: Address },
    #[error("CLUSTERDOWN {0}")]
    ClusterDown(Outage),
    /// Replaces `ClusterDown` in Sentinel mode. A Redis replica that refuses stale reads sends the same code.
    #[error("MASTERDOWN {0}")]
    MasterDown(Outage),
    #[error("READONLY You can't write against a read only replica.")]
    ReadOnly,
}

/// Why a node can neither serve nor redirect a request.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Outage {
    #[error("The cluster is not set up; run sepal cluster init")]
    NotInitialized,
    #[error("etcd has no records of this node's cluster; run sepal cluster recover")]
    RecordsLost,
    #[error("The node cannot serve while it cannot use etcd: {0}")]
    EtcdUnavailable(String),
    #[error("The shard has no primary with a valid lease; try again")]
    ShardUnavailable,
    #[error("The slot is moving to another shard; try again")]
    SlotMoving,
    #[error("The node has no valid lease, and may lack acknowledged writes; reconnect to the primary")]
    NoLease,
}

impl Cluster {
    pub fn lock_role(&self) -> RoleGuard<'_> {
        let role = self.role.read();
        let has_lease = match &*role {
            Role::None => false,
            Role::Primary(primary) => primary.has_lease(),
            Role::Replica(replica) => replica.has_read_lease(),
        };
        let view = self.view.load();
        let is_sentinel_mode = match &view.config {
            Some(config) => !config.mode.is_cluster(),
            None => self.assumes_sentinel_mode.load(Relaxed),
        };
        let slots = self.keyspace.slots.load_state();
        // Sentinel mode checks no slots. A replica that cannot reach etcd can miss a conversion and a later slot move.
        let has_lease = has_lease && !(is_sentinel_mode && slots.excludes_any_slot());
        let is_switching_slots = has_lease
            && matches!(*role, Role::Primary(_))
            && (slots.paused_slots.is_some() || slots.get_map_version() < view.get_map_version());
        RoleGuard {
            cluster: self,
            view,
            is_sentinel_mode,
            is_switching_slots,
            slots,
            role,
            has_lease: has_lease && !self.is_stalled(),
        }
    }
}

impl RoleGuard<'_> {
    pub fn primary(&self) -> Option<&Arc<Primary>> {
        if let Role::Primary(primary) = &*self.role { Some(primary) } else { None }
    }

    pub fn is_replica(&self) -> bool {
        matches!(*self.role, Role::Replica(_))
    }

    /// Whether the node has every acknowledged write of its shard.
    pub fn has_lease(&self) -> bool {
        self.has_lease
    }

    /// Returns the epoch in which this node is the primary, unless its lease expired long enough ago to fail writes.
    pub fn get_primary_epoch(&self) -> Option<u64> {
        self.primary().filter(|primary| !primary.has_timed_out_or_ended()).map(|primary| primary.epoch)
    }

    /// Returns the shard's primary according to the records, or else to this node's lease. A record in recovery names
    /// no primary, although a healthy shard continues to serve.
    pub fn find_primary_address(&self, shard: u16) -> Option<&Address> {
        match (&self.view.shards.get(usize::from(shard))?.primary, &*self.role) {
            (Some(primary), _) => Some(&primary.address),
            (None, Role::Primary(_)) if self.has_lease => Some(&self.cluster.address),
            (None, Role::Replica(replica)) if self.has_lease => Some(&replica.primary.address),
            (None, _) => None,
        }
    }

    /// Whether clients may use databases other than 0. They may select one while the mode is unknown, because some
    /// clients ignore an error from `SELECT`, and would later look their keys up in database 0.
    #[inline]
    pub fn allows_other_databases(&self) -> bool {
        self.view.config.as_ref().is_none_or(|config| {
            let is_conversion_accepted = config.is_converting
                && config.mode_history.change_count == self.cluster.accepted_conversion.load(Relaxed);
            self.is_sentinel_mode && !is_conversion_accepted
        })
    }

    /// Admits a read in Sentinel mode.
    #[inline]
    pub fn check_lease(&self) -> Result<(), RoutingError> {
        if self.has_lease { Ok(()) } else { Err(self.create_outage_error()) }
    }

    /// Admits a request for `slot`. `allows_replica` means that the request only reads and its client sent `READONLY`.
    #[inline]
    pub fn check_route(&self, slot: u16, allows_replica: bool) -> Result<(), RoutingError> {
        let shard = self.view.find_slot_shard(slot).ok_or_else(|| self.create_outage_error())?;
        let own_shard = match &*self.role {
            Role::Primary(primary) => Some(primary.shard_id.shard),
            Role::Replica(replica) => allows_replica.then_some(replica.shard_id.shard),
            Role::None => None,
        };
        // The shard's own slot map must assign it the slot, and so must the map in etcd unless that one is older.
        if let Some(own_shard) = own_shard
            && self.has_lease
            && !self.slots.excludes_slot(slot)
            && (own_shard == shard || self.slots.get_map_version() > self.view.get_map_version())
        {
            return Ok(());
        }
        match &self.view.shards[usize::from(shard)].primary {
            Some(primary) if primary.address != self.cluster.address => {
                Err(RoutingError::Moved { slot, primary: primary.address.clone() })
            }
            Some(_) if self.has_lease && self.slots.excludes_slot(slot) => {
                Err(RoutingError::ClusterDown(Outage::SlotMoving))
            }
            _ => Err(self.create_outage_error()),
        }
    }

    /// Whether a request for `slot` must wait. The source of a move pauses writes, and all requests once it has
    /// released the slot. The target pauses them between reading the new map from etcd and adopting it.
    pub fn must_wait_for_switch(&self, slot: u16, may_write: bool) -> bool {
        let is_excluded = self.slots.excludes_slot(slot);
        match &self.slots.paused_slots {
            Some(paused_slots) => paused_slots.contains(slot) && (may_write || is_excluded),
            None => {
                is_excluded && self.view.find_slot_shard(slot) == self.role.get_shard_id().map(|id| id.shard)
            }
        }
    }

    /// The version in etcd or in the shard, whichever is later. It changes before the node hides the keys of a slot.
    pub fn get_latest_map_version(&self) -> u64 {
        self.view.get_map_version().max(self.slots.get_map_version())
    }

    pub fn has_paused_slots(&self) -> bool {
        self.slots.paused_slots.is_some()
    }

    pub fn create_switch_prerequisite(&self) -> Prerequisite {
        Prerequisite::SlotSwitch { generation: self.slots.generation }
    }

    /// Admits a request that lists or counts this node's keys.
    pub fn check_can_list_keys(&self) -> Result<(), RoutingError> {
        // The slot map lists this node for every shard that has no members. A client that iterates over the map would
        // otherwise mistake this node's keys for that shard's, and skip the shard without an error.
        let owns_unserved_slots = self.view.iter_shards().any(|(_, shard)| shard.members.is_empty());
        if self.has_lease && !owns_unserved_slots { Ok(()) } else { Err(self.create_outage_error()) }
    }

    /// Admits a write that has no key, or any write in Sentinel mode.
    #[inline]
    pub fn check_can_write(&self) -> Result<(), RoutingError> {
        match self.primary() {
            Some(_) if self.has_lease => Ok(()),
            None if self.view.config.is_some() => Err(RoutingError::ReadOnly),
            _ => Err(self.create_outage_error()),
        }
    }

    /// Describes this node for `INFO`, the metrics and `sepal cluster status`.
    pub fn create_report(&self) -> NodeReport {
        let role = match &*self.role {
            Role::None => ReportedRole::Waiting,
            Role::Replica(replica) => ReportedRole::Replica {
                primary: replica.primary.address.clone(),
                is_streaming: replica.is_streaming(),
            },
            Role::Primary(primary) => ReportedRole::Primary { replicas: primary.create_replica_reports() },
        };
        let keyspace = &self.cluster.keyspace;
        NodeReport {
            role,
            has_lease: self.has_lease,
            is_etcd_usable: self.cluster.is_etcd_usable(),
            is_stalled: self.cluster.is_stalled(),
            is_sentinel_mode: self.is_sentinel_mode,
            is_below_min_replicas: self.primary().is_some_and(|primary| {
                primary.get_in_sync_replica_count() < self.cluster.min_replicas_to_write.load(Relaxed)
            }),
            has_keys: None,
            offset: keyspace.replication_offset(),
            used_memory_bytes: keyspace.memory.used_bytes(),
            max_memory_bytes: keyspace.memory.limit_bytes(),
            slots: SlotReport {
                map_version: self.slots.get_map_version(),
                has_hidden_keys: keyspace.slots.has_hidden_keys(),
                ..self.cluster.move_report.lock().clone()
            },
        }
    }

    /// Returns the error for a request that this node can neither serve nor redirect.
    #[cold]
    fn create_outage_error(&self) -> RoutingError {
        let outage = match (self.cluster.etcd_error.read().clone(), &self.view.config) {
            (Some(error), _) => Outage::EtcdUnavailable(error),
            (None, Some(_)) if self.is_sentinel_mode => Outage::NoLease,
            (None, Some(_)) => Outage::ShardUnavailable,
            (None, None) if self.cluster.keyspace.replication_state().is_some() => Outage::RecordsLost,
            (None, None) => Outage::NotInitialized,
        };
        if self.is_sentinel_mode {
            RoutingError::MasterDown(outage)
        } else {
            RoutingError::ClusterDown(outage)
        }
    }
}
