//! The settings of a node in a cluster.

use std::fmt;
use std::str::FromStr;

use sepal_net::TlsFiles;
use serde::{Deserialize, Serialize};

use super::error::{ConfigError, ValueError};
use super::port::Port;

/// As in Redis, `cluster-port` defaults to the advertised client port plus this offset.
const CLUSTER_PORT_OFFSET: u16 = 10_000;
/// The largest number of replicas in a shard.
pub(crate) const MAX_REPLICAS: u16 = 8;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ClusterSettings {
    /// The URLs of etcd's members, which may contain a password. Empty for a standalone server.
    pub etcd: String,
    pub etcd_tls: TlsFiles,
    pub advertise: Option<Address>,
    pub port: Port,
    pub announced_port: Port,
    pub tls: bool,
    pub min_replicas_to_write: usize,
}

impl ClusterSettings {
    /// The port to try first for `cluster-port auto`.
    pub fn preferred_port(&self) -> Option<u16> {
        self.advertise.as_ref()?.port.checked_add(CLUSTER_PORT_OFFSET)
    }

    /// Checks that the settings are consistent, and disables the port of a standalone server.
    pub fn resolve(&mut self) -> Result<(), ConfigError> {
        match (self.etcd.is_empty(), &self.advertise, self.port) {
            (true, None, _) => self.port = Port::Off,
            (false, Some(_), Port::Off) => return Err(ConfigError::ClusterPortDisabled),
            // `announced_port` is forwarded to one specific port, so `auto` must not fall back to a free port.
            (false, Some(_), Port::Auto) if self.announced_port.number().is_some() => {
                self.port = Port::Fixed(self.preferred_port().ok_or(ConfigError::ClusterPortOverflow)?);
            }
            (false, Some(_), _) => {}
            _ => return Err(ConfigError::IncompleteClusterSettings),
        }
        if self.etcd_tls.cert_file.is_some() != self.etcd_tls.key_file.is_some() {
            return Err(ConfigError::IncompleteEtcdIdentity);
        }
        Ok(())
    }
}

/// The address at which clients reach a node. It also identifies the node in the cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// The hash by which a data directory identifies its node.
    pub fn digest(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(self.to_string().as_bytes())
    }
}

/// Redis's clients expect no brackets around an IPv6 address.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl FromStr for Address {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host, port) = text.rsplit_once(':').ok_or(ValueError::Address)?;
        let host = host.trim_matches(['[', ']']);
        let has_valid_bytes =
            host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:".contains(&byte));
        let is_unspecified = ["", "0.0.0.0", "::"].contains(&host);
        match port.parse() {
            Ok(port @ 1..) if has_valid_bytes && !is_unspecified => Ok(Self { host: host.into(), port }),
            _ => Err(ValueError::Address),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = ValueError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}
