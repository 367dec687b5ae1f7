//! The filters that workloads run against.
//!
//! A fixture is built on first use, shared between workloads, and deleted after the last workload.

use anyhow::Result;

use crate::servers::{FixtureState, Server, Servers};
use crate::support::bulk;
use crate::support::dataset::{Dataset, KeyDistribution};
use crate::support::options::Options;

#[derive(Clone, Copy)]
pub(crate) struct Fixture {
    pub(crate) dataset: Dataset,
    /// The error rate for `BF.RESERVE`. With `None`, adds create the filters with the server's defaults.
    pub(crate) error_rate: Option<f64>,
    /// Arguments that are appended to `BF.RESERVE` on Sepal only.
    pub(crate) sepal_flags: &'static str,
    /// Whether the filter is created with `CF.RESERVE`, at each server's default error rate.
    pub(crate) is_cuckoo: bool,
    /// The command that stores the initial items.
    pub(crate) fill_template: &'static str,
    /// Whether snapshots of the fixture would delay other workloads. Such a fixture is built last and deleted
    /// immediately after its workload.
    pub(crate) is_oversized: bool,
    pub(crate) initial_item_count: u64,
    /// The maximum item count. The fixture is rebuilt if a round would exceed it.
    pub(crate) capacity: u64,
}

impl Fixture {
    /// One filter with an error rate of 1%, filled to 90% of `capacity`.
    pub(crate) const fn reserved(name: &'static str, capacity: u64) -> Self {
        Self::auto_created(name, KeyDistribution::Single, capacity / 10 * 9, capacity).with_error_rate(0.01)
    }

    /// Filters that their first add creates with the server's defaults.
    pub(crate) const fn auto_created(
        name: &'static str,
        keys: KeyDistribution,
        initial_item_count: u64,
        capacity: u64,
    ) -> Self {
        Self {
            dataset: Dataset::new(name, keys),
            error_rate: None,
            sepal_flags: "",
            is_cuckoo: false,
            fill_template: "BF.MADD $key $items",
            is_oversized: false,
            initial_item_count,
            capacity,
        }
    }

    pub(crate) const fn with_error_rate(self, error_rate: f64) -> Self {
        Self { error_rate: Some(error_rate), ..self }
    }

    pub(crate) const fn with_sepal_flags(self, sepal_flags: &'static str) -> Self {
        Self { sepal_flags, ..self }
    }

    pub(crate) const fn with_item_bytes(mut self, item_bytes: usize) -> Self {
        self.dataset.item_bytes = item_bytes;
        self
    }

    pub(crate) fn apply_scale(mut self, options: &Options) -> Self {
        if let KeyDistribution::Random { key_count } = &mut self.dataset.keys {
            *key_count = options.scale_count(*key_count);
        }
        self.initial_item_count = options.scale_count(self.initial_item_count);
        self.capacity = options.scale_count(self.capacity);
        self
    }

    /// Builds the fixture unless `server` already has it with capacity for `add_count` more items. Returns
    /// the current item count.
    pub(crate) fn ensure_built(&self, server: &mut Server, add_count: u64) -> Result<u64> {
        if let Some(item_count) = server.fixtures.get(self.dataset.name).and_then(|state| state.item_count)
            && item_count + add_count <= self.capacity
        {
            return Ok(item_count);
        }
        self.record_item_count(server, None);
        server.has_unsynced_writes = true;
        bulk::delete_dataset(server.address, self.dataset, self.capacity)?;
        if let Some(error_rate) = self.error_rate {
            self.reserve_filter(server, error_rate)?;
        }
        bulk::send_range(server.address, self.dataset, self.fill_template, 0..self.initial_item_count)?;
        self.record_item_count(server, Some(self.initial_item_count));
        Ok(self.initial_item_count)
    }

    fn reserve_filter(&self, server: &Server, error_rate: f64) -> Result<()> {
        let mut client = server.connect_client()?;
        let key = self.dataset.key();
        if self.is_cuckoo {
            client.execute(&format!("CF.RESERVE {key} {}", self.capacity))?;
        } else {
            let flags = if server.is_sepal { self.sepal_flags } else { "" };
            client.reserve_filter(&key, error_rate, self.capacity, flags)?;
        }
        if server.is_sepal {
            // `BF.GUARD` performs lookups only on a sealed filter.
            client.execute(&format!("BF.SEAL {key}"))?;
        }
        Ok(())
    }

    pub(crate) fn record_item_count(&self, server: &mut Server, item_count: Option<u64>) {
        let state = FixtureState { dataset: self.dataset, capacity: self.capacity, item_count };
        server.fixtures.insert(self.dataset.name, state);
    }

    /// Divides the size of a reserved filter by its capacity, and that of a grown filter by `item_count`.
    /// Returns `None` for a fixture with several filters.
    pub(crate) fn get_bits_per_item(&self, server: &Server, item_count: u64) -> Result<Option<f64>> {
        let KeyDistribution::Single = self.dataset.keys else { return Ok(None) };
        let mut client = server.connect_client()?;
        let key = self.dataset.key();
        let bytes =
            if self.is_cuckoo { client.get_cuckoo_bytes(&key)? } else { client.get_bloom_bytes(&key)? };
        let divisor = if self.error_rate.is_some() { self.capacity } else { item_count };
        Ok(Some(bytes as f64 * 8.0 / divisor as f64))
    }
}

/// Cleans up the peer even if Sepal has crashed, because the peer outlives the benchmark.
pub(crate) fn delete_all_fixtures(servers: &mut Servers) -> Result<()> {
    let peer_result = servers.peer.as_mut().map_or(Ok(()), delete_fixtures);
    let sepal_result = delete_fixtures(&mut servers.sepal);
    peer_result.and(sepal_result)
}

fn delete_fixtures(server: &mut Server) -> Result<()> {
    for (_, state) in server.fixtures.drain() {
        bulk::delete_dataset(server.address, state.dataset, state.capacity)?;
    }
    Ok(())
}
