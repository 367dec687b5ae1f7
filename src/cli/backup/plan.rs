//! Checks, before a restore changes anything, that the target can take every key of the backup.

use anyhow::{Context, bail, ensure};

use super::keys::{BackupKey, KeyVisitor, VerifiedBackup};
use super::loader::MAX_BATCH_BYTES;
use super::pipeline::NodePipeline;
use super::topology::Topology;
use crate::cli::client::ServerInfo;
use crate::cli::quantity::format_size;
use crate::cli::transfer::build_memory_request;

const MAX_PENDING_KEYS: usize = 4096;
/// A restore's requests and its filters that have yet to replace a key both take memory for a short time.
const MAX_TRANSIENT_BYTES: u64 = 2 * MAX_BATCH_BYTES;

/// Fails if a key exists and `replace` is not set, if a node lacks memory, or if a cluster lacks a database.
pub fn check_restore(backup: &VerifiedBackup, topology: &Topology, replace: bool) -> anyhow::Result<()> {
    let nodes = NodePipeline::connect_all(topology)?.into_iter().map(NodePlan::new).collect();
    let mut plan =
        RestorePlan { topology, nodes, pending_count: 0, existing_count: 0, first_existing_key: None };
    backup.visit_keys("Checking the target", &mut plan)?;
    plan.look_up_pending_keys()?;
    if let Some(key) = plan.first_existing_key.filter(|_| !replace) {
        let count = plan.existing_count;
        bail!("the target has {count} of its keys, such as {key}; --replace overwrites them");
    }
    plan.nodes.iter_mut().try_for_each(NodePlan::check_server)
}

struct RestorePlan<'a> {
    topology: &'a Topology,
    nodes: Vec<NodePlan>,
    pending_count: usize,
    existing_count: u64,
    first_existing_key: Option<BackupKey>,
}

/// Follows a node's memory through the restore. A key that is replaced is freed only after its replacement is complete.
struct NodePlan {
    pipeline: NodePipeline,
    /// The keys that have not been looked up on the node yet.
    pending_keys: Vec<BackupKey>,
    added_bytes: u64,
    freed_bytes: u64,
    /// The most by which `added_bytes` has exceeded `freed_bytes`.
    peak_bytes: u64,
}

impl RestorePlan<'_> {
    fn add_key(&mut self, key: BackupKey) -> anyhow::Result<()> {
        ensure!(
            key.db == 0 || !self.topology.is_cluster(),
            "it has the key {key}, and a cluster has only database 0"
        );
        self.nodes[self.topology.find_owner(&key.name)].pending_keys.push(key);
        self.pending_count += 1;
        if self.pending_count == MAX_PENDING_KEYS { self.look_up_pending_keys() } else { Ok(()) }
    }

    fn look_up_pending_keys(&mut self) -> anyhow::Result<()> {
        self.pending_count = 0;
        for node in &mut self.nodes {
            let keys = std::mem::take(&mut node.pending_keys);
            let replies = node
                .pipeline
                .execute_all(keys.iter().map(|key| (key.db, build_memory_request(&key.name))))?;
            for (key, reply) in keys.into_iter().zip(replies) {
                node.added_bytes = node.added_bytes.saturating_add(key.memory_bytes);
                node.peak_bytes = node.peak_bytes.max(node.added_bytes.saturating_sub(node.freed_bytes));
                // The reply for a missing key is null.
                let Ok(existing_bytes) = reply.into_integer() else { continue };
                // A filter with interleaved records may stay incomplete until the end of its file.
                if key.is_contiguous {
                    node.freed_bytes = node.freed_bytes.saturating_add(existing_bytes.unsigned_abs());
                }
                self.existing_count += 1;
                self.first_existing_key.get_or_insert(key);
            }
        }
        Ok(())
    }
}

impl KeyVisitor for RestorePlan<'_> {
    type OpenFilter = ();

    fn begin_filter(&mut self, key: BackupKey) -> anyhow::Result<()> {
        self.add_key(key)
    }

    fn receive_marker(&mut self, key: BackupKey, _: &[u8]) -> anyhow::Result<()> {
        // Marker keys are written last, so what they replace is not free for any filter.
        self.add_key(BackupKey { is_contiguous: false, ..key })
    }
}

impl NodePlan {
    fn new(pipeline: NodePipeline) -> Self {
        Self { pipeline, pending_keys: Vec::new(), added_bytes: 0, freed_bytes: 0, peak_bytes: 0 }
    }

    fn check_server(&mut self) -> anyhow::Result<()> {
        let node = self.pipeline.describe_node();
        let info = ServerInfo::fetch(&mut self.pipeline.client, "default").with_context(|| node.clone())?;
        let is_outdated = info.get_field("sepal_version").is_some_and(|version| version.starts_with("0.1."));
        ensure!(!is_outdated, "{node} runs Sepal 0.1, and a restore needs 0.2.0 or later");
        let free_bytes =
            info.parse_field::<u64>("maxmemory")?.saturating_sub(info.parse_field("used_memory")?);
        let required_bytes = self.peak_bytes.saturating_add(self.added_bytes.min(MAX_TRANSIENT_BYTES));
        ensure!(
            required_bytes <= free_bytes,
            "it needs {} on {node}, which has {} left under 'maxmemory'",
            format_size(required_bytes),
            format_size(free_bytes)
        );
        Ok(())
    }
}
