//! Reads and writes a cluster's records in etcd. Every request has a timeout, and a failure selects the next endpoint.
//!
//! A node reads all records once per connection, and then follows a watch. While no record changes, its requests
//! therefore have a constant size, whatever the size of the cluster.

use std::time::Duration;

use futures_util::FutureExt;
use percent_encoding::percent_decode_str;
use serde::Serialize;
use tokio::time::timeout;
use url::{Position, Url};

use super::cache::RecordCache;
use super::error::{EtcdError, MetadataError};
use super::etcd::{Connection, Credentials, Precondition};
use super::records::{ClusterConfig, Inventory, NodeRecord, Registration};
use super::shard_record::ShardRecord;
use super::timeline::Timeline;
use super::view::ClusterView;
use crate::config::TlsFiles;
use crate::record::ReplicationState;

/// How long a node stays registered after its last renewal. Failover does not wait for this.
const REGISTRATION_TTL_SECONDS: i64 = 5;
const DEFAULT_CLUSTER_NAME: &str = "sepal";
/// If the watch has not reported the store's own write within this time, the store reads all records instead.
const WATCH_EVENT_TIMEOUT: Duration = Duration::from_millis(250);

pub(crate) struct MetadataStore {
    /// The URLs of etcd's members, without credentials. The first is in use.
    endpoints: Vec<String>,
    credentials: Option<Credentials>,
    tls_files: TlsFiles,
    key_prefix: String,
    request_timeout: Duration,
    connection: Option<Connection>,
    /// `None` unless it was filled through `connection`, and its watch has missed no event since.
    cache: Option<RecordCache>,
    /// The next view must have at least this revision, so that it includes the outcome of the store's own writes.
    min_view_revision: i64,
    last_view_revision: i64,
}

/// The value of `nodes/ADDRESS`.
#[derive(Serialize)]
struct RegisteredNode<'a> {
    #[serde(flatten)]
    node: &'a NodeRecord,
    #[serde(flatten)]
    registration: Registration,
}

impl MetadataStore {
    /// `urls` is a comma-separated list. Any of the URLs may have credentials, and a path that names the cluster.
    pub fn new(urls: &str, tls_files: TlsFiles, request_timeout: Duration) -> Result<Self, MetadataError> {
        if !cfg!(feature = "cluster") {
            return Err(MetadataError::FeatureDisabled);
        }
        let urls = urls.split(',').map(|url| url.trim().parse()).collect::<Result<Vec<Url>, _>>();
        let urls = urls.map_err(|error| MetadataError::InvalidUrl(Some(error)))?;
        let is_supported =
            |url: &Url| ["http", "https"].contains(&url.scheme()) && url.query().or(url.fragment()).is_none();
        let cluster_name = urls
            .iter()
            .map(|url| url.path().trim_matches('/'))
            .find(|name| !name.is_empty())
            .unwrap_or(DEFAULT_CLUSTER_NAME);
        if !urls.iter().all(is_supported) || cluster_name.contains('/') {
            return Err(MetadataError::InvalidUrl(None));
        }
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let to_credentials =
            |url: &Url| Some(Credentials { user: decode(url.username()), password: decode(url.password()?) });
        let to_endpoint =
            |url: &Url| format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort]);
        Ok(Self {
            endpoints: urls.iter().map(to_endpoint).collect(),
            credentials: urls.iter().find_map(to_credentials),
            tls_files,
            key_prefix: format!("/{cluster_name}/"),
            request_timeout,
            connection: None,
            cache: None,
            min_view_revision: 0,
            last_view_revision: 0,
        })
    }

    pub fn close_connection(&mut self) {
        self.connection = None;
    }

    /// Reads all records, including the nodes' inventories. Tries each etcd endpoint once.
    pub async fn read_view(&mut self) -> Result<ClusterView, MetadataError> {
        for _ in 1..self.endpoints.len() {
            if let Ok(view) = self.read_view_once().await {
                return Ok(view);
            }
        }
        self.read_view_once().await
    }

    async fn read_view_once(&mut self) -> Result<ClusterView, MetadataError> {
        let start_key = self.key_prefix.clone();
        // `0` is the character after `/`.
        let end_key = format!("{}0", start_key.trim_end_matches('/'));
        let snapshot = self.send_request(async |etcd| etcd.read_range(&start_key..&end_key).await).await?;
        RecordCache::new(snapshot).create_view(&self.key_prefix)
    }

    /// Returns the records as the watch has reported them, without the inventories. The view includes the outcome of
    /// every earlier write through this store. `checks_timeline` also asks etcd for its Raft position.
    pub async fn read_watched_view(&mut self, checks_timeline: bool) -> Result<ClusterView, MetadataError> {
        let timeline_key = self.get_timeline_key();
        if checks_timeline && self.cache.is_some() {
            let end_key = format!("{timeline_key}\0");
            let snapshot =
                self.send_request(async |etcd| etcd.read_range(&timeline_key..&end_key).await).await?;
            self.cache.take_if(|cache| !cache.confirm_timeline(&snapshot, &timeline_key));
        }
        while let Some(cache) = &self.cache {
            if cache.revision < self.min_view_revision {
                if timeout(WATCH_EVENT_TIMEOUT, self.wait_for_change()).await.is_err() {
                    self.cache = None;
                }
            } else if self.wait_for_change().now_or_never().is_none() {
                break;
            }
        }
        let cache = match self.cache.take() {
            Some(cache) => cache,
            None => self.fill_cache().await?,
        };
        self.min_view_revision = 0;
        self.last_view_revision = cache.revision;
        self.cache.insert(cache).create_view(&self.key_prefix)
    }

    /// Completes when [`read_watched_view`](Self::read_watched_view) may return other records than at its last call.
    /// This is cancellation safe.
    pub async fn wait_for_change(&mut self) {
        let timeline_key = self.get_timeline_key();
        let is_cache_valid = match (&mut self.connection, &mut self.cache) {
            (Some(etcd), Some(cache)) => {
                etcd.receive_events().await.is_some_and(|events| cache.apply_events(events, &timeline_key))
            }
            _ => false,
        };
        if !is_cache_valid {
            self.cache = None;
        }
    }

    async fn fill_cache(&mut self) -> Result<RecordCache, MetadataError> {
        let start_key = self.key_prefix.clone();
        // The inventories sort after this key. Each of them holds a slot map, and only the tools need them.
        let end_key = format!("{start_key}~");
        self.send_request(async |etcd| {
            etcd.start_watch(&start_key..&end_key).await?;
            etcd.read_range(&start_key..&end_key).await.map(RecordCache::new)
        })
        .await
    }

    /// Returns `false` if a cluster already exists.
    pub async fn create_cluster(
        &mut self,
        config: &ClusterConfig,
        shards: &[ShardRecord],
        view: &ClusterView,
    ) -> Result<bool, MetadataError> {
        let key = format!("{}cluster", self.key_prefix);
        let mut entries = self.encode_new_timeline(shards, view)?;
        entries.push((key.clone(), encode_json(config)));
        self.put_if(entries, Precondition::KeyUnchanged { key, revision: 0 }).await
    }

    /// Replaces the cluster config, unless any record has changed since `view` was read. Returns whether it did.
    pub async fn update_config(
        &mut self,
        config: &ClusterConfig,
        view: &ClusterView,
    ) -> Result<bool, MetadataError> {
        self.update_config_and_shards(config, &[], view).await
    }

    /// Like [`update_config`](Self::update_config), and writes `records` at their indexes in the same transaction.
    pub async fn update_config_and_shards(
        &mut self,
        config: &ClusterConfig,
        records: &[(u16, ShardRecord)],
        view: &ClusterView,
    ) -> Result<bool, MetadataError> {
        let mut entries = vec![(format!("{}cluster", self.key_prefix), encode_json(config))];
        entries
            .extend(records.iter().map(|(shard, record)| (self.get_shard_key(*shard), encode_json(record))));
        let prefix = self.key_prefix.clone();
        self.put_if(entries, Precondition::PrefixUnchanged { prefix, revision: view.revision }).await
    }

    /// Puts all shards into recovery and starts a new timeline, in one transaction, unless a shard has changed since
    /// `view` was read. If `local_state` has a higher epoch than its shard's record, the record gets that epoch.
    pub async fn begin_recovery(
        &mut self,
        view: &ClusterView,
        local_state: Option<ReplicationState>,
    ) -> Result<(), MetadataError> {
        let mut shards: Vec<_> = view.shards.iter().map(ShardRecord::begin_recovery).collect();
        if let Some(state) = local_state
            && view.get_record(state.shard_id).is_some()
        {
            let record = &mut shards[usize::from(state.shard_id.shard)];
            record.epoch = record.epoch.max(state.epoch);
        }
        let entries = self.encode_new_timeline(&shards, view)?;
        self.put_if(entries, self.require_shards_unchanged(view)).await?;
        Ok(())
    }

    /// Creates the timeline record if `view` lacks it, or advances its Raft position if that is outdated.
    pub async fn update_timeline(&mut self, view: &ClusterView) -> Result<(), MetadataError> {
        let next_timeline = match view.timeline {
            Some(timeline) => timeline.advance_to(view.raft_position),
            None => Some(Timeline::new(view.raft_position)?),
        };
        let Some(timeline) = next_timeline else { return Ok(()) };
        let key = self.get_timeline_key();
        let entries = vec![(key.clone(), encode_json(&timeline))];
        self.put_if(entries, Precondition::KeyUnchanged { key, revision: timeline.revision }).await?;
        Ok(())
    }

    /// Writes `record` if the stored record is still at `record.revision`, and returns whether it did. After an error,
    /// the write may still take effect.
    pub async fn compare_and_swap_shard(
        &mut self,
        shard: u16,
        record: &ShardRecord,
    ) -> Result<bool, MetadataError> {
        let key = self.get_shard_key(shard);
        let entries = vec![(key.clone(), encode_json(record))];
        self.put_if(entries, Precondition::KeyUnchanged { key, revision: record.revision }).await
    }

    /// Writes `record` if no shard at all has changed since `view` was read, so that a node cannot join two shards.
    pub async fn put_shard_if_all_unchanged(
        &mut self,
        shard: u16,
        record: &ShardRecord,
        view: &ClusterView,
    ) -> Result<bool, MetadataError> {
        let entries = vec![(self.get_shard_key(shard), encode_json(record))];
        self.put_if(entries, self.require_shards_unchanged(view)).await
    }

    /// Registers `node` for as long as the returned etcd lease is renewed.
    pub async fn register_node(
        &mut self,
        node: &NodeRecord,
        sentinel_port: Option<u16>,
        inventory: Option<Inventory>,
    ) -> Result<i64, MetadataError> {
        let prefix = &self.key_prefix;
        let inventory_key = format!("{prefix}~inventories/{}", node.address);
        // The inventory comes first, so that no tool reads the registration without it.
        let mut entries = Vec::from_iter(inventory.map(|inventory| (inventory_key, encode_json(&inventory))));
        let value =
            encode_json(&RegisteredNode { node, registration: Registration::new_local(sentinel_port) });
        entries.push((format!("{prefix}nodes/{}", node.address), value));
        let (lease_id, revision) = self
            .send_request(async |etcd| etcd.put_with_lease(entries, REGISTRATION_TTL_SECONDS).await)
            .await?;
        self.min_view_revision = revision;
        Ok(lease_id)
    }

    pub async fn renew_lease(&mut self, lease_id: i64) -> Result<(), MetadataError> {
        self.send_request(async |etcd| etcd.renew_lease(lease_id).await).await
    }

    pub async fn revoke_lease(&mut self, lease_id: i64) -> Result<(), MetadataError> {
        self.send_request(async |etcd| etcd.revoke_lease(lease_id).await).await
    }

    async fn put_if(
        &mut self,
        entries: Vec<(String, Vec<u8>)>,
        precondition: Precondition,
    ) -> Result<bool, MetadataError> {
        let revision = self.send_request(async |etcd| etcd.put_if(entries, precondition).await).await?;
        // A precondition fails because of a change that the last view lacks.
        self.min_view_revision = revision.unwrap_or(self.min_view_revision.max(self.last_view_revision + 1));
        Ok(revision.is_some())
    }

    /// Encodes the records of all `shards`, and a new timeline that starts at `view`.
    fn encode_new_timeline(
        &self,
        shards: &[ShardRecord],
        view: &ClusterView,
    ) -> Result<Vec<(String, Vec<u8>)>, MetadataError> {
        let mut entries = vec![(self.get_timeline_key(), encode_json(&Timeline::new(view.raft_position)?))];
        entries.extend(
            (0..).zip(shards).map(|(shard, record)| (self.get_shard_key(shard), encode_json(record))),
        );
        Ok(entries)
    }

    fn require_shards_unchanged(&self, view: &ClusterView) -> Precondition {
        Precondition::PrefixUnchanged {
            prefix: format!("{}shards/", self.key_prefix),
            revision: view.revision,
        }
    }

    fn get_timeline_key(&self) -> String {
        format!("{}timeline", self.key_prefix)
    }

    /// The index is zero-padded, so that etcd lists the shards in order.
    fn get_shard_key(&self, shard: u16) -> String {
        format!("{}shards/{shard:05}", self.key_prefix)
    }

    async fn send_request<T>(
        &mut self,
        request: impl AsyncFnOnce(&mut Connection) -> Result<T, EtcdError>,
    ) -> Result<T, MetadataError> {
        self.send_to_current_endpoint(request).await.map_err(|error| {
            let endpoint = self.endpoints[0].clone();
            self.endpoints.rotate_left(1);
            MetadataError::Etcd { endpoint, error }
        })
    }

    /// Keeps the connection only if `request` succeeds.
    async fn send_to_current_endpoint<T>(
        &mut self,
        request: impl AsyncFnOnce(&mut Connection) -> Result<T, EtcdError>,
    ) -> Result<T, EtcdError> {
        self.cache.take_if(|_| self.connection.is_none());
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.open_connection().await?,
        };
        let response = timeout(self.request_timeout, request(&mut connection))
            .await
            .map_err(|_| EtcdError::RequestTimeout(self.request_timeout))??;
        self.connection = Some(connection);
        Ok(response)
    }

    async fn open_connection(&mut self) -> Result<Connection, EtcdError> {
        // Authentication makes etcd hash a password, which is deliberately slow.
        let connect_timeout = 2 * self.request_timeout;
        timeout(
            connect_timeout,
            Connection::open(&self.endpoints[0], self.credentials.as_ref(), &self.tls_files),
        )
        .await
        .map_err(|_| EtcdError::ConnectTimeout(connect_timeout))?
    }
}

fn encode_json(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(record).unwrap_or_else(|_| unreachable!("all map keys in a record are strings"))
}
