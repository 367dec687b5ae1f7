//! A real etcd and real nodes. Every link between them passes through a relay that can be partitioned.

use std::process::Command;

use redis_protocol::redis_keyslot;
use serde_json::Value;

use super::etcd::Etcd;
use super::network::{Link, Network};
use super::node::Node;
use super::ports::allocate_port;
use crate::support::assertions::assert_contains;
use crate::support::process::{RunResult, create_sepal_command, run_command, run_expecting_failure};
use crate::support::wait::{wait_for, wait_until};

/// A row of `sepal cluster status`.
pub struct ShardMember {
    /// An index into [`TestCluster::nodes`].
    pub index: usize,
    role: String,
    pub state: String,
}

/// `nodes` is declared first, so that the nodes are killed before etcd.
pub struct TestCluster {
    pub nodes: Vec<Node>,
    pub etcd: Etcd,
    pub network: Network,
    pub shard_count: usize,
}

impl TestCluster {
    pub fn new(shard_count: usize, replica_count: usize) -> Self {
        Self::with_etcd(Etcd::new(1, Vec::new()), shard_count, replica_count)
    }

    /// Creates a cluster with no nodes and no records in etcd.
    pub fn new_uninitialized(etcd: Etcd, shard_count: usize) -> Self {
        Self { nodes: Vec::new(), etcd, network: Network::default(), shard_count }
    }

    pub fn with_etcd(etcd: Etcd, shard_count: usize, replica_count: usize) -> Self {
        let mut cluster = Self::new_uninitialized(etcd, shard_count);
        for _ in 0..shard_count * (replica_count + 1) {
            cluster.add_node();
        }
        let RunResult { code, output } =
            cluster.run_admin(&format!("init --shards {shard_count} --replicas {replica_count}"));
        assert_eq!(code, Some(0), "{output}");
        cluster.wait_until_in_sync();
        cluster
    }

    pub fn add_node(&mut self) -> usize {
        self.add_node_with_flags("--http-port auto")
    }

    pub fn add_node_with_flags(&mut self, extra_flags: &str) -> usize {
        let port = allocate_port();
        let bus_port = allocate_port();
        let bus_relay_port = self.network.start_relay(port, Link::OtherNodes, bus_port);
        let etcd_relay_ports = self
            .etcd
            .get_ports()
            .into_iter()
            .map(|member| self.network.start_relay(port, Link::Etcd, member));
        let etcd_urls =
            etcd_relay_ports.map(|relay| format!("http://127.0.0.1:{relay}")).collect::<Vec<_>>().join(",");
        let flags = format!(
            "--etcd {etcd_urls} --cluster-port {bus_port} --cluster-announce-bus-port {bus_relay_port} \
             {extra_flags}"
        );
        let mut node = Node::new(port, flags.split_whitespace().map(String::from).collect());
        node.start();
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub fn start_all_nodes(&mut self) {
        for node in &mut self.nodes {
            node.start();
        }
    }

    pub fn kill_all_nodes(&mut self) {
        for node in &mut self.nodes {
            node.kill();
        }
    }

    #[track_caller]
    pub fn assert_admin_command_fails(&self, arguments: &str, expected_output: &str) {
        assert_contains(&run_expecting_failure(&mut self.create_admin_command(arguments)), expected_output);
    }

    pub fn create_admin_command(&self, arguments: &str) -> Command {
        let mut command = create_sepal_command();
        command.arg("cluster").args(arguments.split(' ')).args(["--etcd", &self.etcd.get_url()]);
        command
    }

    pub fn run_admin(&self, arguments: &str) -> RunResult {
        run_command(&mut self.create_admin_command(arguments))
    }

    /// Runs `sepal cluster recover`, which must succeed.
    #[track_caller]
    pub fn recover(&self, flags: &str) {
        let RunResult { code, output } = self.run_admin(&format!("recover{flags}"));
        assert_eq!(code, Some(0), "{output}");
    }

    /// Waits until `sepal cluster status` reports that a shard's recovery is blocked on `node`.
    pub fn wait_until_blocked_on(&self, node: usize) {
        let expected = format!("is waiting for {}", self.nodes[node].get_address());
        wait_until(&expected, || self.run_admin("status").output.contains(&expected));
    }

    /// Reads the etcd record at `key`, which is relative to the cluster's prefix.
    pub fn read_record(&self, key: &str) -> Value {
        serde_json::from_str(&self.etcd.run_etcdctl(&["get", "--print-value-only", &format!("/sepal/{key}")]))
            .unwrap()
    }

    pub fn read_shard_record(&self, shard: usize) -> Value {
        self.read_record(&format!("shards/{shard:05}"))
    }

    pub fn get_members(&self, shard: usize) -> Vec<ShardMember> {
        let table = wait_for("the cluster status", || {
            Some(self.run_admin("status").output).filter(|text| text.contains("Epoch"))
        });
        let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let rows = rows.filter(|row| row.get(1) == Some(&&*shard.to_string()) && row[0].contains(':'));
        let find_index = |address| self.nodes.iter().position(|node| node.get_address() == address).unwrap();
        rows.map(|row| ShardMember {
            index: find_index(row[0]),
            role: row[4].into(),
            state: row[row.len() - 1].into(),
        })
        .collect()
    }

    /// Waits until a node other than `excluded` serves `shard`, and returns its index.
    pub fn wait_for_primary(&self, shard: usize, excluded: Option<usize>) -> usize {
        wait_for("a primary", || {
            let mut members = self.get_members(shard).into_iter();
            members
                .find(|member| member.state == "serving" && Some(member.index) != excluded)
                .map(|member| member.index)
        })
    }

    pub fn get_replicas(&self, shard: usize) -> Vec<usize> {
        self.get_members(shard)
            .into_iter()
            .filter(|member| member.role == "replica")
            .map(|member| member.index)
            .collect()
    }

    /// Waits until every member is in sync and serves lookups.
    pub fn wait_until_in_sync(&self) {
        for shard in 0..self.shard_count {
            let lookup = format!("EXISTS {}", self.create_key(shard, "any"));
            wait_until("all nodes to be in sync", || {
                let members = self.get_members(shard);
                !members.is_empty()
                    && members.iter().all(|ShardMember { index, state, .. }| {
                        ["serving", "in-sync"].contains(&&**state)
                            && !self.nodes[*index].connect().call(&lookup).has_error()
                    })
            });
        }
    }

    /// Returns a key that belongs to `shard`. All keys for one shard have the same hash slot.
    pub fn create_key(&self, shard: usize, name: &str) -> String {
        let is_in_shard =
            |tag: &String| usize::from(redis_keyslot(tag.as_bytes())) * self.shard_count / 16_384 == shard;
        format!("{{{}}}{name}", (0..1000).map(|number| number.to_string()).find(is_in_shard).unwrap())
    }
}
