//! Writes the filters of a backup to the target, in batches.
//!
//! A filter is built under a temporary key with `BF.LOADSYNC`. Its final key is set only after every request that
//! builds it has succeeded, so a restore that fails or is killed leaves complete filters and nothing partial.

use std::collections::BTreeSet;
use std::mem;

use anyhow::{Context, ensure};

use super::keys::{BackupKey, KeyVisitor, OmittedKeys, VerifiedBackup};
use super::markers::restore_markers;
use super::pipeline::NodePipeline;
use super::topology::Topology;
use crate::cli::client::Request;
use crate::cli::transfer::{MAX_LOADSYNC_BYTES, build_loadsync_request, generate_temporary_key};
use crate::record::{Change, FilterState};

/// A batch is sent once its requests and its completed filters together have this size, or at this many requests.
pub(super) const MAX_BATCH_BYTES: u64 = 2 << 20;
const MAX_BATCH_REQUESTS: usize = 4096;

#[derive(Default)]
pub struct RestoreSummary {
    pub filter_count: u64,
    pub marker_count: u64,
    /// The number of those filters that are sealed in the backup.
    pub sealed_count: u64,
    pub omitted_keys: OmittedKeys,
}

/// Unless `keeps_seals` is set, every filter gets the possible-loss mark instead of its state in the backup.
pub fn restore_backup(
    backup: &VerifiedBackup,
    topology: &Topology,
    replace: bool,
    keeps_seals: bool,
) -> anyhow::Result<RestoreSummary> {
    let nodes = NodePipeline::connect_all(topology)?.into_iter().map(NodeLoader::new).collect();
    let mut loader = FilterLoader {
        topology,
        nodes,
        replace,
        keeps_seals,
        batch_bytes: 0,
        batch_request_count: 0,
        summary: RestoreSummary::default(),
    };
    let result = backup.visit_keys("Restoring", &mut loader).and_then(|omitted_keys| {
        loader.summary.omitted_keys = omitted_keys;
        loader.send_batch()
    });
    if result.is_err() {
        loader.nodes.iter_mut().for_each(NodeLoader::delete_temporary_keys);
    }
    result?;
    if loader.summary.marker_count > 0 {
        let pipelines = loader.nodes.into_iter().map(|node| node.pipeline);
        restore_markers(backup, topology, pipelines.collect(), replace)?;
    }
    Ok(loader.summary)
}

struct FilterLoader<'a> {
    topology: &'a Topology,
    nodes: Vec<NodeLoader>,
    replace: bool,
    keeps_seals: bool,
    batch_bytes: u64,
    batch_request_count: usize,
    summary: RestoreSummary,
}

struct TemporaryFilter {
    key: BackupKey,
    temporary_key: Vec<u8>,
    node_index: usize,
}

struct NodeLoader {
    pipeline: NodePipeline,
    /// The unsent records, as the database, the temporary key and the records of each request.
    record_groups: Vec<(u8, Vec<u8>, Vec<u8>)>,
    /// The filters whose last record is in `record_groups` or has been sent.
    completed_filters: Vec<TemporaryFilter>,
    /// The temporary keys that may exist on the node, with their databases.
    temporary_keys: BTreeSet<(u8, Vec<u8>)>,
}

impl KeyVisitor for FilterLoader<'_> {
    type OpenFilter = TemporaryFilter;

    fn begin_filter(&mut self, key: BackupKey) -> anyhow::Result<TemporaryFilter> {
        let node_index = self.topology.find_owner(&key.name);
        let temporary_key = generate_temporary_key(&key.name)?;
        self.nodes[node_index].temporary_keys.insert((key.db, temporary_key.clone()));
        Ok(TemporaryFilter { key, temporary_key, node_index })
    }

    fn receive_change(&mut self, filter: &TemporaryFilter, change: &Change) -> anyhow::Result<()> {
        let groups = &mut self.nodes[filter.node_index].record_groups;
        let records = match groups.last_mut() {
            Some((_, key, records)) if *key == filter.temporary_key && records.len() < MAX_LOADSYNC_BYTES => {
                records
            }
            _ => {
                self.batch_request_count += 1;
                self.batch_bytes += filter.temporary_key.len() as u64;
                &mut groups.push_mut((filter.key.db, filter.temporary_key.clone(), Vec::new())).2
            }
        };
        let old_len = records.len();
        change.encode(records);
        self.batch_bytes += (records.len() - old_len) as u64;
        self.send_batch_if_full()
    }

    fn end_filter(&mut self, filter: TemporaryFilter) -> anyhow::Result<()> {
        self.summary.filter_count += 1;
        self.summary.sealed_count += u64::from(filter.key.state == FilterState::SEALED);
        // The key that the filter replaces holds its memory until the batch is sent.
        self.batch_bytes += filter.key.memory_bytes;
        self.nodes[filter.node_index].completed_filters.push(filter);
        self.send_batch_if_full()
    }

    fn receive_marker(&mut self, _: BackupKey, _: &[u8]) -> anyhow::Result<()> {
        self.summary.marker_count += 1;
        Ok(())
    }
}

impl FilterLoader<'_> {
    fn send_batch_if_full(&mut self) -> anyhow::Result<()> {
        let is_full = self.batch_bytes >= MAX_BATCH_BYTES || self.batch_request_count >= MAX_BATCH_REQUESTS;
        if is_full { self.send_batch() } else { Ok(()) }
    }

    fn send_batch(&mut self) -> anyhow::Result<()> {
        (self.batch_bytes, self.batch_request_count) = (0, 0);
        for node in &mut self.nodes {
            let apply_requests = mem::take(&mut node.record_groups)
                .into_iter()
                .map(|(db, key, records)| (db, build_loadsync_request(&key, "APPLY").arg(records)));
            let end_requests = node.completed_filters.iter().flat_map(|filter| {
                filter
                    .build_end_requests(self.keeps_seals)
                    .into_iter()
                    .map(|request| (filter.key.db, request))
            });
            node.pipeline.execute_all(apply_requests.chain(end_requests))?;
            node.rename_completed_filters(self.replace)?;
        }
        Ok(())
    }
}

impl TemporaryFilter {
    fn build_request(&self, command: &str) -> Request {
        Request::new(command).arg(&self.temporary_key)
    }

    /// The requests that end the load and set the filter's state and expiry.
    fn build_end_requests(&self, keeps_seals: bool) -> Vec<Request> {
        let state = self.key.state;
        let end_request = build_loadsync_request(&self.temporary_key, "END");
        let mut requests = vec![end_request.args((!keeps_seals).then_some("RESTORED"))];
        if keeps_seals && state == FilterState::SEALED {
            requests.push(self.build_request("BF.SEAL"));
        } else if keeps_seals && state.has_possible_loss() {
            requests.push(self.build_request("BF.UNSEAL").arg("POSSIBLE-LOSS"));
        }
        requests.push(match self.key.expires_at {
            Some(expires_at) => self.build_request("PEXPIREAT").integer_arg(expires_at),
            None => self.build_request("PERSIST"),
        });
        requests
    }
}

impl NodeLoader {
    fn new(pipeline: NodePipeline) -> Self {
        Self {
            pipeline,
            record_groups: Vec::new(),
            completed_filters: Vec::new(),
            temporary_keys: BTreeSet::new(),
        }
    }

    fn rename_completed_filters(&mut self, replace: bool) -> anyhow::Result<()> {
        let filters = mem::take(&mut self.completed_filters);
        let command = if replace { "RENAME" } else { "RENAMENX" };
        let requests =
            filters.iter().map(|filter| (filter.key.db, filter.build_request(command).arg(&filter.key.name)));
        let replies = self.pipeline.call_all(requests)?;
        for (TemporaryFilter { key, temporary_key, .. }, reply) in filters.into_iter().zip(replies) {
            match reply {
                // The filter has reached its expiry time since the backup was verified.
                Err(reply) if key.expires_at.is_some() && reply.message == "ERR no such key" => {}
                Err(reply) => return Err(reply).with_context(|| self.pipeline.describe_node()),
                Ok(reply) => ensure!(replace || reply.into_integer()? == 1, key.describe_conflict()),
            }
            self.temporary_keys.remove(&(key.db, temporary_key));
        }
        Ok(())
    }

    /// Errors are ignored, because the restore has already failed and a temporary key has a TTL.
    fn delete_temporary_keys(&mut self) {
        let _ = self
            .pipeline
            .call_all(self.temporary_keys.iter().map(|(db, key)| (*db, Request::new("DEL").arg(key))));
    }
}
