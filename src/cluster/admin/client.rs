//! Reads the records from etcd and the reports from the nodes, for all admin commands.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::cluster::link::{LinkError, Message, NodeReport, connect_to_node};
use crate::cluster::metadata::{ClusterConfig, ClusterView, MetadataStore, NodeRecord, ShardRecord};
use crate::config::{Address, TlsFiles};

/// Longer than a node's timeout, which must not delay a failover.
const ETCD_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a command waits for the nodes to register, and then for them to serve.
pub(super) const POLL_TIMEOUT: Duration = Duration::from_secs(20);
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Keeps the links to the nodes well below the usual limit of 1,024 open files.
const MAX_CONCURRENT_LINKS: usize = 256;

/// The records, and a report from each node that they name.
pub(crate) struct ClusterStatus {
    pub view: ClusterView,
    pub reports: BTreeMap<Address, Result<NodeReport, LinkError>>,
}

impl ClusterStatus {
    pub fn get_report(&self, address: &Address) -> Option<&NodeReport> {
        self.reports.get(address)?.as_ref().ok()
    }

    /// Whether the shard of `record` has a primary that holds its lease.
    pub fn is_serving(&self, record: &ShardRecord) -> bool {
        let report = record.primary.as_ref().and_then(|primary| self.get_report(&primary.address));
        report.is_some_and(|report| report.has_lease)
    }

    pub fn get_primary_report(&self, shard: u16) -> Option<&NodeReport> {
        self.get_report(&self.view.shards.get(usize::from(shard))?.primary.as_ref()?.address)
    }

    pub fn count_serving_shards(&self) -> usize {
        self.view.shards.iter().filter(|record| self.is_serving(record)).count()
    }

    pub fn are_all_shards_serving(&self) -> bool {
        self.count_serving_shards() == self.view.iter_shards().count()
    }
}

impl ClusterView {
    pub(super) fn require_config(&self) -> anyhow::Result<&ClusterConfig> {
        match &self.config {
            Some(config) => Ok(config),
            None if self.iter_directories().next().is_some() => {
                bail!("etcd has no records of the running nodes' cluster; run sepal cluster recover")
            }
            None => bail!("the cluster is not set up; run sepal cluster init"),
        }
    }
}

pub(crate) struct ClusterAdmin {
    pub(super) store: MetadataStore,
    pub(super) tls_files: TlsFiles,
}

impl ClusterAdmin {
    /// `tls_files` is used both for etcd and for the nodes.
    pub fn new(urls: &str, tls_files: TlsFiles) -> anyhow::Result<Self> {
        Ok(Self { store: MetadataStore::new(urls, tls_files.clone(), ETCD_TIMEOUT)?, tls_files })
    }

    pub async fn fetch_status(&mut self) -> anyhow::Result<ClusterStatus> {
        let view = self.read_view().await?;
        let config = Arc::new(view.require_config()?.clone());
        // A primary that cannot reach etcd is not registered, but may still be serving.
        let primaries = view.shards.iter().filter_map(|record| record.primary.as_ref());
        let nodes: BTreeMap<_, _> =
            primaries.chain(view.nodes.values()).map(|node| (&node.address, node.clone())).collect();
        let mut requests = JoinSet::new();
        let mut reports = BTreeMap::new();
        for node in nodes.into_values() {
            if requests.len() == MAX_CONCURRENT_LINKS {
                reports.extend(requests.join_next().await.transpose()?);
            }
            let config = Arc::clone(&config);
            let tls_files = self.tls_files.clone();
            requests.spawn(async move {
                let report = fetch_report(&node, &config, &tls_files).await;
                (node.address, report)
            });
        }
        reports.extend(requests.join_all().await);
        Ok(ClusterStatus { view, reports })
    }

    /// Reads the records, after putting the shards into recovery if etcd was restored and no node has done so.
    pub(super) async fn read_view_for_update(&mut self) -> anyhow::Result<ClusterView> {
        loop {
            let view = self.read_view().await?;
            if !view.is_restored() {
                return Ok(view);
            }
            self.store.begin_recovery(&view, None).await?;
        }
    }

    /// Writes the config that `propose` returns, if any, and calls it again if the records have changed meanwhile.
    pub(super) async fn change_config(
        &mut self,
        propose: impl Fn(&ClusterConfig, &ClusterView) -> anyhow::Result<Option<ClusterConfig>>,
    ) -> anyhow::Result<()> {
        loop {
            let view = self.read_view_for_update().await?;
            let config = view.require_config()?;
            let Some(next_config) = propose(config, &view)? else { return Ok(()) };
            if self.store.update_config(&next_config, &view).await? {
                return Ok(());
            }
        }
    }

    pub(super) async fn read_view(&mut self) -> anyhow::Result<ClusterView> {
        Ok(self.store.read_view().await?)
    }
}

/// Returns the first result of `fetch` that satisfies `condition`, or the last one after [`POLL_TIMEOUT`].
pub(super) async fn poll_until<T>(
    mut fetch: impl AsyncFnMut() -> anyhow::Result<T>,
    condition: impl Fn(&T) -> bool,
) -> anyhow::Result<T> {
    let deadline = Instant::now() + POLL_TIMEOUT;
    loop {
        let value = fetch().await?;
        if condition(&value) || Instant::now() > deadline {
            return Ok(value);
        }
        sleep(POLL_INTERVAL).await;
    }
}

pub(super) async fn fetch_report(
    node: &NodeRecord,
    config: &ClusterConfig,
    tls_files: &TlsFiles,
) -> Result<NodeReport, LinkError> {
    let mut link = connect_to_node(node, config, tls_files).await?;
    link.writer.send_message(&Message::GetReport).await?;
    match link.reader.receive_frame().await?.message {
        Message::Report(report) => Ok(report),
        message => Err(link.reader.create_unexpected_message_error(message)),
    }
}
