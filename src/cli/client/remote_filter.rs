//! The filter that a subcommand's `KEY` argument names on a server.

use std::ffi::OsStr;

use anyhow::{Context, bail};
use sepal_filter::internal::Family;
use sepal_net::Endpoint;

use super::family::KeyType;
use super::request::Request;
use super::session::Client;

pub struct RemoteFilter {
    /// Connected to the node that owns `key`.
    pub client: Client,
    pub key: Vec<u8>,
    /// `None` if `key` did not exist when the client connected.
    pub family: Option<Family>,
}

impl RemoteFilter {
    /// Fails if `key` exists and is not a supported filter.
    pub fn connect(endpoint: Endpoint, key: &OsStr) -> anyhow::Result<Self> {
        let key = key.as_encoded_bytes().to_vec();
        let mut client = Client::connect_to_primary(endpoint)?;
        let family = match client.route_to_key(&key)? {
            KeyType::Missing => None,
            KeyType::Filter(family) => Some(family),
            KeyType::UnsupportedFilter(error) => bail!(error),
            KeyType::Other { type_name } => {
                bail!("\"{}\" is not a filter: its type is {type_name}", key.escape_ascii())
            }
        };
        Ok(Self { client, key, family })
    }

    /// Returns the filter's family, or fails if the filter does not exist.
    pub fn require_family(&self) -> anyhow::Result<Family> {
        self.family.with_context(|| format!("there is no filter \"{}\"", self.key.escape_ascii()))
    }

    /// Starts the request `command key`.
    pub fn build_request(&self, command: &str) -> Request {
        Request::new(command).arg(&self.key)
    }
}
