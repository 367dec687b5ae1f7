//! The protocol that a cluster presents to its clients.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The name that Redis's sample configuration and most clients' examples use.
const DEFAULT_SERVICE_NAME: &str = "mymaster";
const MAX_SERVICE_NAME_LENGTH: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ClusterMode {
    /// Keys are assigned to shards by slot, and clients use the Redis Cluster protocol.
    #[default]
    Cluster,
    /// The only shard behaves as a single Redis server, and clients find its primary through the Sentinel protocol.
    Sentinel { name: ServiceName },
}

impl ClusterMode {
    #[inline]
    pub fn is_cluster(&self) -> bool {
        matches!(self, Self::Cluster)
    }
}

/// What remains of a cluster's earlier modes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ModeHistory {
    /// Increases whenever `sepal cluster set-mode` or a conversion changes the config.
    pub change_count: u64,
    /// In cluster mode, the name that the cluster had in Sentinel mode.
    pub previous_name: Option<ServiceName>,
}

impl ModeHistory {
    pub(super) fn is_empty(&self) -> bool {
        self.change_count == 0
    }
}

/// The name by which Sentinel clients ask for the primary. It contains no separator of `INFO` or of a Sentinel event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct ServiceName(String);

#[derive(Debug, thiserror::Error)]
#[error("a service name must have 1 to {MAX_SERVICE_NAME_LENGTH} ASCII letters, digits, '.', '-' or '_'")]
pub(crate) struct InvalidServiceName;

impl ServiceName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for ServiceName {
    fn default() -> Self {
        Self(DEFAULT_SERVICE_NAME.into())
    }
}

impl TryFrom<String> for ServiceName {
    type Error = InvalidServiceName;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_valid = (1..=MAX_SERVICE_NAME_LENGTH).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        if is_valid { Ok(Self(name)) } else { Err(InvalidServiceName) }
    }
}

impl FromStr for ServiceName {
    type Err = InvalidServiceName;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for ServiceName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}
