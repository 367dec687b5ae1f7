//! Writes the marker keys of a backup to the target, in batches.

use anyhow::ensure;

use super::keys::{BackupKey, KeyVisitor, VerifiedBackup};
use super::pipeline::NodePipeline;
use super::topology::Topology;
use crate::cli::client::Request;

/// With values of the maximum size, a batch has 2 MiB.
const MAX_BATCH_MARKERS: usize = 512;

/// A marker key and its value.
type Marker = (BackupKey, Vec<u8>);

pub(super) fn restore_markers(
    backup: &VerifiedBackup,
    topology: &Topology,
    pipelines: Vec<NodePipeline>,
    replace: bool,
) -> anyhow::Result<()> {
    let nodes = pipelines.into_iter().map(|pipeline| (pipeline, Vec::new())).collect();
    let mut loader = MarkerLoader { topology, nodes, replace, pending_count: 0 };
    backup.visit_keys("Restoring marker keys", &mut loader)?;
    loader.send_batch()
}

struct MarkerLoader<'a> {
    topology: &'a Topology,
    /// Each node with the keys and values that it has yet to receive.
    nodes: Vec<(NodePipeline, Vec<Marker>)>,
    replace: bool,
    pending_count: usize,
}

impl KeyVisitor for MarkerLoader<'_> {
    type OpenFilter = ();

    fn begin_filter(&mut self, _: BackupKey) -> anyhow::Result<()> {
        Ok(())
    }

    fn receive_marker(&mut self, key: BackupKey, value: &[u8]) -> anyhow::Result<()> {
        self.nodes[self.topology.find_owner(&key.name)].1.push((key, value.to_vec()));
        self.pending_count += 1;
        if self.pending_count == MAX_BATCH_MARKERS { self.send_batch() } else { Ok(()) }
    }
}

impl MarkerLoader<'_> {
    fn send_batch(&mut self) -> anyhow::Result<()> {
        self.pending_count = 0;
        for (pipeline, markers) in &mut self.nodes {
            let requests = markers.iter().map(|(key, value)| {
                let request =
                    Request::new("SET").arg(&key.name).arg(value).args((!self.replace).then_some("NX"));
                match key.expires_at {
                    Some(expires_at) => (key.db, request.arg("PXAT").integer_arg(expires_at)),
                    None => (key.db, request),
                }
            });
            let replies = pipeline.execute_all(requests)?;
            for ((key, _), reply) in markers.drain(..).zip(replies) {
                ensure!(reply.into_bytes()? == b"OK", key.describe_conflict());
            }
        }
        Ok(())
    }
}
