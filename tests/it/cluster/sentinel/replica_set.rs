//! A test cluster in Sentinel mode, whose nodes keep their ports across restarts.

use std::collections::BTreeMap;

use crate::support::client::Client;
use crate::support::cluster::etcd::Etcd;
use crate::support::cluster::ports::allocate_port;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::http::send_http_request;
use crate::support::process::run_expecting_code;
use crate::support::resp::Reply;
use crate::support::wait::{wait_for, wait_until};

pub const SERVICE_NAME: &str = "shop";

pub struct ReplicaSet {
    pub cluster: TestCluster,
    /// By node index, like `http_ports`.
    pub sentinel_ports: Vec<u16>,
    pub http_ports: Vec<u16>,
}

impl ReplicaSet {
    /// Starts a primary and `replica_count` replicas, each with the additional `flags`.
    pub fn new(replica_count: usize, flags: &str) -> Self {
        let cluster = TestCluster::new_uninitialized(Etcd::new(1, Vec::new()), 1);
        let mut set = Self { cluster, sentinel_ports: Vec::new(), http_ports: Vec::new() };
        for _ in 0..=replica_count {
            set.add_node(flags);
        }
        set.run_admin(&format!("init --mode sentinel --name {SERVICE_NAME} --replicas {replica_count}"), 0);
        set.wait_until_in_sync();
        set
    }

    pub fn add_node(&mut self, flags: &str) -> usize {
        let (sentinel_port, http_port) = (allocate_port(), allocate_port());
        self.sentinel_ports.push(sentinel_port);
        self.http_ports.push(http_port);
        self.cluster
            .add_node_with_flags(&format!("--sentinel-port {sentinel_port} --http-port {http_port} {flags}"))
    }

    #[track_caller]
    pub fn run_admin(&self, arguments: &str, expected_code: i32) -> String {
        run_expecting_code(&mut self.cluster.create_admin_command(arguments), expected_code)
    }

    /// Waits until `init`'s members are all in sync and hold a lease.
    pub fn wait_until_in_sync(&self) {
        wait_until("all nodes to be in sync", || {
            self.cluster
                .get_members(0)
                .iter()
                .all(|member| self.fetch_http_status(member.index, "/readyz") == 200)
        });
        wait_until("etcd to list all nodes as in sync", || {
            let record = self.cluster.read_shard_record(0);
            record["in_sync"] == record["members"]
        });
    }

    pub fn fetch_http_status(&self, node: usize, path: &str) -> u16 {
        send_http_request(self.http_ports[node], &format!("GET {path}"), "").0
    }

    pub fn connect(&self, node: usize) -> Client {
        self.cluster.nodes[node].get_server().connect()
    }

    /// Waits until `node` answers as a Sentinel.
    pub fn connect_to_sentinel(&self, node: usize) -> Client {
        wait_for("the Sentinel to accept a client", || {
            let mut client = Client::connect(self.sentinel_ports[node]);
            client.try_call("PING").filter(|reply| !reply.has_error()).map(|_| client)
        })
    }

    /// Returns the data port of `node` as a Sentinel reports it.
    pub fn format_port(&self, node: usize) -> String {
        self.cluster.nodes[node].port.to_string()
    }
}

pub fn to_texts(array: &Reply) -> Vec<String> {
    array.to_array().iter().map(Reply::to_text).collect()
}

/// Returns the flags of each instance in the reply to `SENTINEL REPLICAS` or `SENTINEL SENTINELS`, by port.
pub fn to_flags_by_port(records: &Reply) -> BTreeMap<String, String> {
    let to_entry = |record: &Reply| (record.get_field("port").to_text(), record.get_field("flags").to_text());
    records.to_array().iter().map(to_entry).collect()
}
