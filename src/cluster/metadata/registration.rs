//! Keeps a node registered in etcd. While etcd has no cluster config, the registration also describes the node's data
//! directory.

use redis_protocol::redis_keyslot;

use super::error::MetadataError;
use super::records::{DirectoryContents, Inventory, NodeRecord, StandaloneContents};
use super::state_file::StateFile;
use super::store::MetadataStore;
use super::view::ClusterView;
use crate::keyspace::{Keyspace, Transaction, TransactionBuffers};
use crate::record::DATABASE_COUNT;

/// How many keys of each database are sampled for [`DirectoryContents::slot_bounds`].
const SAMPLED_KEY_COUNT: u64 = 10_000;

/// This node's own record under `nodes/`.
#[derive(Default)]
pub(crate) struct LocalRegistration {
    etcd_lease_id: Option<i64>,
    /// The timeline of the last view that was read before the record was written.
    timeline_id: Option<u64>,
    /// The revision of that view.
    revision: i64,
    has_inventory: bool,
    sentinel_port: Option<u16>,
}

impl LocalRegistration {
    pub fn new(sentinel_port: Option<u16>) -> Self {
        Self { sentinel_port, ..Self::default() }
    }

    /// Whether another process has overwritten the record. An older record from a restore of etcd does not count.
    pub fn is_overwritten(&self, node: &NodeRecord, view: &ClusterView) -> bool {
        self.etcd_lease_id.is_some()
            && self.timeline_id == view.get_timeline_id()
            && view.registrations.get(&node.address).is_some_and(|stored| stored.revision > self.revision)
            && view.nodes.get(&node.address) != Some(node)
    }

    /// Writes the record if it is missing from `view` or outdated, and otherwise renews its lease if `is_renewal_due`.
    pub async fn renew_or_register(
        &mut self,
        store: &mut MetadataStore,
        node: &NodeRecord,
        view: &ClusterView,
        is_renewal_due: bool,
        create_inventory: impl FnOnce() -> Inventory,
    ) -> Result<(), MetadataError> {
        let needs_inventory = view.config.is_none();
        let valid_registration = view.registrations.get(&node.address).filter(|stored| {
            Some(stored.etcd_lease_id) == self.etcd_lease_id
                && self.has_inventory == needs_inventory
                && self.timeline_id == view.get_timeline_id()
        });
        match valid_registration {
            Some(_) if !is_renewal_due => {}
            Some(registration) => store.renew_lease(registration.etcd_lease_id).await?,
            None => {
                self.etcd_lease_id = Some(
                    store
                        .register_node(node, self.sentinel_port, needs_inventory.then(create_inventory))
                        .await?,
                );
                self.timeline_id = view.get_timeline_id();
                self.revision = view.revision;
                self.has_inventory = needs_inventory;
            }
        }
        Ok(())
    }

    /// Removes the record. If that fails, the record expires with its lease.
    pub async fn deregister_node(&mut self, store: &mut MetadataStore) {
        if let Some(lease_id) = self.etcd_lease_id.take() {
            let _ = store.revoke_lease(lease_id).await;
        }
    }
}

pub(crate) fn create_inventory(keyspace: &Keyspace, state_file: &StateFile) -> Inventory {
    let contents = keyspace.replication_state().map(|state| DirectoryContents {
        cluster_id: state.shard_id.cluster,
        shard: state.shard_id.shard,
        epoch: state.epoch,
        slot_bounds: sample_slot_bounds(keyspace),
        seed: keyspace.default_seed(),
        layout: state_file.get_state(state.shard_id.cluster).map(|saved| saved.layout.clone()),
    });
    let standalone = if contents.is_none() { describe_standalone_keys(keyspace) } else { None };
    Inventory { contents, standalone }
}

fn describe_standalone_keys(keyspace: &Keyspace) -> Option<StandaloneContents> {
    let key_counts = Transaction::new(keyspace, &mut TransactionBuffers::default()).count_keys();
    let last_used_database = key_counts.iter().rposition(|counts| counts.total > 0)?;
    Some(StandaloneContents {
        seed: keyspace.default_seed(),
        has_keys_outside_database_0: last_used_database > 0,
    })
}

fn sample_slot_bounds(keyspace: &Keyspace) -> Option<(u16, u16)> {
    let mut bounds = None::<(u16, u16)>;
    // In Sentinel mode, all keys can be outside database 0.
    for database in 0..DATABASE_COUNT {
        Transaction::new(keyspace, &mut TransactionBuffers::default()).scan(
            database,
            0,
            SAMPLED_KEY_COUNT,
            |entry| {
                let slot = redis_keyslot(entry.key());
                bounds = Some(bounds.map_or((slot, slot), |(min, max)| (min.min(slot), max.max(slot))));
            },
        );
    }
    bounds
}
