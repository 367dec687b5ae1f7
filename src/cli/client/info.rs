//! The fields of a server's `INFO` reply.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::str::FromStr;

use sepal_net::Endpoint;

use super::error::ClientError;
use super::request::Request;
use super::session::Client;

pub struct ServerInfo {
    pub text: String,
}

impl ServerInfo {
    pub fn fetch(client: &mut Client, section: &str) -> Result<Self, ClientError> {
        Ok(Self { text: client.call(&Request::new("INFO").arg(section))?.into_text()? })
    }

    pub fn get_field(&self, name: &str) -> Option<&str> {
        self.text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    pub fn parse_field<T: FromStr>(&self, name: &'static str) -> Result<T, ClientError> {
        self.get_field(name).and_then(|value| value.parse().ok()).ok_or(ClientError::MissingField { name })
    }

    /// Returns the replicas in the `replication` section that accept connections, with the credentials of `primary`.
    pub fn list_replicas(&self, primary: &Endpoint) -> Vec<Endpoint> {
        let parse_line = |line: &str| {
            let (host, fields) = line.strip_prefix("slave")?.split_once(":ip=")?.1.split_once(",port=")?;
            let port: NonZeroU16 = fields.split(',').next()?.parse().ok()?;
            Some(primary.with_address(host, port.get()))
        };
        self.text.lines().filter_map(parse_line).collect()
    }

    /// Returns the key count of each database in the `keyspace` section.
    pub fn parse_key_counts(&self) -> BTreeMap<u32, u64> {
        let parse_line = |line: &str| -> Option<(u32, u64)> {
            let (db, counts) = line.strip_prefix("db")?.split_once(":keys=")?;
            Some((db.parse().ok()?, counts.split(',').next()?.parse().ok()?))
        };
        self.text.lines().filter_map(parse_line).collect()
    }

    /// Needs the `server` section.
    pub fn is_sepal(&self) -> bool {
        self.get_field("sepal_version").is_some()
    }

    pub fn is_cluster_node(&self) -> bool {
        self.get_field("cluster_enabled") == Some("1")
    }
}
