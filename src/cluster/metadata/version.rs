//! The nodes' versions, for the operations in which Sepal 0.1.0 cannot take part.
//!
//! The version is in the node's registration and not in its [`NodeRecord`](super::NodeRecord), because Sepal 0.1.0
//! would drop the field from a shard's `primary` whenever it rewrote the shard's record.

use super::records::Registration;
use super::view::ClusterView;
use crate::config::Address;

#[derive(Debug, thiserror::Error)]
#[error("{address} runs Sepal 0.1.0; upgrade it first")]
pub(crate) struct OutdatedNodeError {
    pub address: Address,
}

impl Registration {
    pub(super) fn new_local(sentinel_port: Option<u16>) -> Self {
        Self { version: Some(env!("CARGO_PKG_VERSION").into()), sentinel_port, ..Self::default() }
    }
}

impl ClusterView {
    /// Returns the version of the node at `address`, or `None` if the node is not registered.
    pub fn get_node_version(&self, address: &Address) -> Option<&str> {
        Some(self.registrations.get(address)?.version.as_deref().unwrap_or("0.1.0"))
    }

    /// Whether the node at `address` is registered, and runs a later version than 0.1.0.
    pub fn is_node_upgraded(&self, address: &Address) -> bool {
        self.registrations.get(address).is_some_and(|registration| registration.version.is_some())
    }

    /// Fails if a registered node runs Sepal 0.1.0. Spares count too, because they can join a shard at any time.
    pub fn check_all_nodes_upgraded(&self) -> Result<(), OutdatedNodeError> {
        match self.nodes.keys().find(|address| !self.is_node_upgraded(address)) {
            Some(address) => Err(OutdatedNodeError { address: address.clone() }),
            None => Ok(()),
        }
    }
}
