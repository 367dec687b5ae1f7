//! The servers under comparison, and values that are measured on each of them.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::support::client::Client;
use crate::support::dataset::Dataset;
use crate::support::options::Options;
use crate::support::table::format_cell;

/// Sepal syncs its log once a second. Waiting for the sync attributes its cost to the round that wrote.
const LOG_SYNC_DELAY: Duration = Duration::from_millis(1100);

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    pub(crate) is_sepal: bool,
    /// The fixtures on this server, by dataset name.
    pub(crate) fixtures: HashMap<&'static str, FixtureState>,
    /// The number of items sent so far. Each lookup round resumes the item sequence at this index, so that it
    /// does not benefit from cache lines that the previous round loaded.
    pub(crate) sent_item_count: u64,
    /// Whether the server has received writes since the last wait for a log sync.
    pub(crate) has_unsynced_writes: bool,
}

/// The contents of a fixture on one server. The sizes include `--scale`.
pub(crate) struct FixtureState {
    pub(crate) dataset: Dataset,
    pub(crate) capacity: u64,
    /// The items numbered below this count are present. `None` means that the contents are unknown.
    pub(crate) item_count: Option<u64>,
}

impl Server {
    fn new(address: SocketAddr, is_sepal: bool) -> Result<Self> {
        Client::connect(address)?.execute("PING")?;
        Ok(Self {
            address,
            is_sepal,
            fixtures: HashMap::new(),
            sent_item_count: 0,
            has_unsynced_writes: false,
        })
    }

    pub(crate) fn connect_client(&self) -> Result<Client> {
        Client::connect(self.address)
    }

    /// Returns the result of `action` and the server CPU seconds that it cost. The time includes the log
    /// syncs and snapshots that `action` causes, and excludes those of earlier writes.
    pub(crate) fn measure_cpu_seconds<T>(
        &mut self,
        options: &Options,
        client: &mut Client,
        is_write: bool,
        action: impl FnOnce() -> Result<T>,
    ) -> Result<(T, f64)> {
        self.wait_for_background_tasks(options, client)?;
        let initial_cpu_seconds = client.get_cpu_seconds()?;
        let value = action()?;
        self.has_unsynced_writes = is_write;
        self.wait_for_background_tasks(options, client)?;
        Ok((value, client.get_cpu_seconds()? - initial_cpu_seconds))
    }

    fn wait_for_background_tasks(&mut self, options: &Options, client: &mut Client) -> Result<()> {
        if self.has_unsynced_writes && self.is_sepal {
            sleep(LOG_SYNC_DELAY.mul_f64(options.scale.min(1.0)));
        }
        self.has_unsynced_writes = false;
        client.wait_for_snapshot()
    }
}

/// One value for Sepal, and one for the peer if there is a peer.
pub(crate) struct PerServer<T> {
    pub(crate) sepal: T,
    pub(crate) peer: Option<T>,
}

impl<T> PerServer<T> {
    /// Returns Sepal's table cell followed by the peer's.
    pub(crate) fn format_cells(&self, format: impl Fn(&T) -> String) -> [String; 2] {
        [format(&self.sepal), format_cell(self.peer.as_ref(), format)]
    }

    pub(crate) fn map<U>(&self, convert: impl Fn(&T) -> U) -> PerServer<U> {
        PerServer { sepal: convert(&self.sepal), peer: self.peer.as_ref().map(convert) }
    }
}

impl PerServer<f64> {
    /// Sepal's speedup if the values are costs, such as CPU time per item.
    pub(crate) fn peer_to_sepal_ratio(&self) -> Option<f64> {
        self.peer.map(|peer| peer / self.sepal)
    }

    /// Sepal's speedup if the values are throughputs.
    pub(crate) fn sepal_to_peer_ratio(&self) -> Option<f64> {
        self.peer.map(|peer| self.sepal / peer)
    }
}

pub(crate) fn format_speedup(ratio: Option<f64>) -> String {
    format_cell(ratio, |ratio| format!("{ratio:.2}x"))
}

pub(crate) type Servers = PerServer<Server>;

impl Servers {
    pub(crate) fn connect(sepal: SocketAddr, peer: Option<SocketAddr>) -> Result<Self> {
        let peer = peer.map(|address| Server::new(address, false)).transpose()?;
        Ok(Self { sepal: Server::new(sepal, true)?, peer })
    }

    /// Calls `measure` once per round on each server, alternating between the servers.
    pub(crate) fn measure_rounds<T>(
        &mut self,
        options: &Options,
        mut measure: impl FnMut(&mut Server) -> Result<T>,
    ) -> Result<PerServer<Vec<T>>> {
        let mut sepal = Vec::new();
        let mut peer = Vec::new();
        for _ in 0..options.rounds {
            let round = self.measure_each(&mut measure)?;
            sepal.push(round.sepal);
            peer.push(round.peer);
        }
        Ok(PerServer { sepal, peer: peer.into_iter().collect() })
    }

    /// Measures Sepal first, so that an unsupported command fails before the peer's slower set-up.
    pub(crate) fn measure_each<T>(
        &mut self,
        mut measure: impl FnMut(&mut Server) -> Result<T>,
    ) -> Result<PerServer<T>> {
        let sepal = measure(&mut self.sepal).context("Sepal")?;
        let peer = self.peer.as_mut().map(measure).transpose().context("peer")?;
        Ok(PerServer { sepal, peer })
    }
}
