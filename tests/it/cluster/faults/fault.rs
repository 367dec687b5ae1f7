//! The definition of a fault, and the operations that several faults share.

use fastrand::Rng;
use rustix::process::Signal;

use super::workload::Workload;
use crate::support::cluster::network::Link;
use crate::support::cluster::node::Node;
use crate::support::cluster::test_cluster::TestCluster;

pub struct Fault {
    /// The row of the summary.
    pub name: &'static str,
    /// Whether a run without `CLUSTER_FAULTS` injects this fault.
    pub is_in_short_run: bool,
    /// Injects the fault, and then repairs it: on return all nodes and etcd are running, and no link is partitioned.
    pub inject: fn(&mut FaultContext),
}

impl Fault {
    pub const fn new(name: &'static str, inject: fn(&mut FaultContext)) -> Self {
        Self { name, is_in_short_run: false, inject }
    }

    pub const fn include_in_short_run(self) -> Self {
        Self { is_in_short_run: true, ..self }
    }
}

/// A cluster under traffic in which all members are in sync. Nodes are indexes into [`TestCluster::nodes`].
pub struct FaultContext<'a> {
    pub cluster: &'a mut TestCluster,
    pub workload: &'a Workload,
    pub rng: &'a mut Rng,
    /// Chosen at random for each fault.
    pub shard: usize,
    /// The primary of `shard`.
    pub primary: usize,
    /// A random replica of `shard`.
    pub replica: usize,
}

/// A failure of one node that lasts until it is repaired.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeFailure {
    Kill,
    Pause,
    Partition(&'static [Link]),
}

impl NodeFailure {
    pub const ISOLATE: Self = Self::Partition(&[Link::Etcd, Link::OtherNodes]);
}

impl FaultContext<'_> {
    pub fn get_node(&mut self, node: usize) -> &mut Node {
        &mut self.cluster.nodes[node]
    }

    pub fn start_failure(&mut self, node: usize, failure: NodeFailure) {
        match failure {
            NodeFailure::Kill => self.get_node(node).kill(),
            NodeFailure::Pause => self.get_node(node).get_server().pause(),
            NodeFailure::Partition(links) => {
                for &link in links {
                    self.cluster.network.partition(self.cluster.nodes[node].port, link);
                }
            }
        }
    }

    pub fn repair_failure(&mut self, node: usize, failure: NodeFailure) {
        match failure {
            NodeFailure::Kill => self.get_node(node).start(),
            NodeFailure::Pause => self.get_node(node).get_server().send_signal(Signal::CONT),
            NodeFailure::Partition(_) => self.cluster.network.heal(),
        }
    }

    /// Makes `node` fail until the cluster has accepted writes without it.
    pub fn fail_until_writes_resume(&mut self, node: usize, failure: NodeFailure) {
        self.start_failure(node, failure);
        self.workload.wait_for_writes(30);
        self.repair_failure(node, failure);
    }
}
