//! Helpers for a cluster whose slots move, so that a key's shard must be looked up.

use redis_protocol::redis_keyslot;
use serde_json::Value;

use super::network::{ANY_NODE, Breakpoint, Direction, Link};
use super::test_cluster::TestCluster;
use crate::support::client::Client;
use crate::support::process::{Process, run_expecting_code};
use crate::support::resp::{Reply, encode_command};
use crate::support::wait::wait_until;

/// The steps of a move, in order. Each names the message that a breakpoint holds back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MoveStep {
    /// The source's request to the target.
    Begin,
    /// The first piece of the image.
    Copy,
    /// The last changes, while the writers are paused.
    Pause,
    /// The source's release of the slots, on its way to the source's replicas.
    Release,
    /// The new slot map, on its way to etcd.
    Publish,
    /// The new slot map, on its way from the source to the target.
    Takeover,
    /// The deletion of a stale key that starts with [`SPREAD_KEY_PREFIX`], on its way to the source's replicas.
    Cleanup,
}

pub const SPREAD_KEY_PREFIX: &str = "spread-";

/// Returns keys of equal length, in slots all over the range.
pub fn generate_spread_keys(key_count: usize) -> Vec<String> {
    (0..key_count).map(|number| format!("{SPREAD_KEY_PREFIX}{number:04}")).collect()
}

/// Returns the shard of each slot according to the cluster config.
pub fn list_slot_owners(config: &Value) -> Vec<usize> {
    let expand_range = |range: &Value| {
        let [first, last, shard] =
            ["first", "last", "shard"].map(|name| range[name].as_u64().unwrap() as usize);
        (first..=last).map(move |_| shard)
    };
    config["slots"].as_array().unwrap().iter().flat_map(expand_range).collect()
}

impl TestCluster {
    /// Returns the shards that have slots, in ascending order.
    pub fn list_shards(&self) -> Vec<usize> {
        let mut shards = list_slot_owners(&self.read_record("cluster"));
        shards.sort_unstable();
        shards.dedup();
        shards
    }

    pub fn find_key_shard(&self, key: &str) -> usize {
        list_slot_owners(&self.read_record("cluster"))[usize::from(redis_keyslot(key.as_bytes()))]
    }

    /// Waits until the node `spare` is registered and accepts links.
    pub fn wait_for_spare(&self, spare: usize) {
        let address = self.nodes[spare].get_address();
        wait_until("the spare to register", || {
            let output = self.run_admin("status").output;
            output.contains(&address) && !output.contains("Cannot ask")
        });
    }

    /// Runs `add-shard` or `remove-shard N`, which must succeed, and returns its output.
    #[track_caller]
    pub fn reshard(&self, arguments: &str) -> String {
        run_expecting_code(&mut self.create_admin_command(arguments), 0)
    }

    /// Holds back `step` of a move. From [`MoveStep::Release`] on, it must be a move from `source_shard`, whose slot
    /// map must have changed before.
    pub fn set_move_breakpoint(&self, step: MoveStep, source_shard: usize) -> Breakpoint {
        let source_port = self.nodes[self.wait_for_primary(source_shard, None)].port;
        // The binary patterns are the beginnings of two change records, as docs/storage-format.md specifies them.
        let release_record = [&[20, 1][..], &(source_shard as u16).to_le_bytes(), &[1]].concat();
        let key_length = generate_spread_keys(1)[0].len() as u32;
        let deletion_record = [&[8, 0][..], &key_length.to_le_bytes(), SPREAD_KEY_PREFIX.as_bytes()].concat();
        let (port, link, direction, pattern) = match step {
            MoveStep::Begin => (ANY_NODE, Link::OtherNodes, Direction::Request, &b"BeginImport"[..]),
            MoveStep::Copy => (ANY_NODE, Link::OtherNodes, Direction::Request, &b"ImportImage"[..]),
            MoveStep::Pause => (ANY_NODE, Link::OtherNodes, Direction::Request, &b"PrepareSwitch"[..]),
            MoveStep::Release => (source_port, Link::OtherNodes, Direction::Response, &release_record[..]),
            MoveStep::Publish => (source_port, Link::Etcd, Direction::Request, &b"slots_version"[..]),
            MoveStep::Takeover => (ANY_NODE, Link::OtherNodes, Direction::Request, &b"FinishImport"[..]),
            MoveStep::Cleanup => (source_port, Link::OtherNodes, Direction::Response, &deletion_record[..]),
        };
        self.network.set_breakpoint(port, link, direction, &String::from_utf8_lossy(pattern))
    }

    /// Starts `sepal cluster ARGUMENTS`, and waits until a move has reached `step`.
    pub fn suspend_move(
        &self,
        arguments: &str,
        step: MoveStep,
        source_shard: usize,
    ) -> (Process, Breakpoint) {
        let breakpoint = self.set_move_breakpoint(step, source_shard);
        let tool = Process::spawn(&mut self.create_admin_command(arguments));
        wait_until("the move to reach its step", || breakpoint.is_reached());
        (tool, breakpoint)
    }

    /// Waits until etcd lists no running move.
    pub fn wait_for_move_end(&self) {
        wait_until("the move to end", || self.read_record("cluster").get("slot_move").is_none());
    }

    /// Waits until every member of every shard that has slots is in sync.
    pub fn wait_until_members_in_sync(&self) {
        for shard in self.list_shards() {
            wait_until("all members to be in sync", || {
                let members = self.get_members(shard);
                !members.is_empty()
                    && members.iter().all(|member| ["serving", "in-sync"].contains(&&*member.state))
            });
        }
    }
}

/// A client that sends each command to the primary that serves its key.
pub struct RoutedClient {
    /// The port and the connection of each node. The first is in use.
    clients: Vec<(u16, Client)>,
}

impl RoutedClient {
    /// Uses the nodes that are running, which must keep running.
    pub fn connect(cluster: &TestCluster) -> Self {
        let running_nodes = cluster.nodes.iter().filter(|node| node.server.is_some());
        Self { clients: running_nodes.map(|node| (node.port, Client::connect(node.port))).collect() }
    }

    /// Returns a connection to the primary that serves `key`, once there is one.
    pub fn route_to_key(&mut self, key: &str) -> &mut Client {
        wait_until("a node that serves the key", || {
            let reply = self.clients[0].1.call(&format!("EXISTS {key}"));
            if reply.has_error() {
                let error = reply.to_error();
                let redirect_index =
                    self.clients.iter().position(|(port, _)| error.ends_with(&format!(":{port}")));
                self.clients.rotate_left(redirect_index.unwrap_or(1));
            }
            !reply.has_error()
        });
        &mut self.clients[0].1
    }

    /// The key must be the second word of `command`.
    #[track_caller]
    pub fn call(&mut self, command: &str) -> Reply {
        let reply = self.route_to_key(command.split(' ').nth(1).unwrap()).call(command);
        assert!(!reply.has_error(), "{command}: {reply:?}");
        reply
    }

    /// Creates a sealed filter under each key, with the key as its only item.
    pub fn create_sealed_filters(&mut self, keys: &[String]) {
        for key in keys {
            let client = self.route_to_key(key);
            client.send(
                &[format!("BF.ADD {key} {key}"), format!("BF.SEAL {key}")]
                    .map(|command| encode_command(&command))
                    .concat(),
            );
            assert_eq!([client.receive_raw(), client.receive_raw()], [":1\r\n", "+OK\r\n"]);
        }
    }

    /// Asserts that the filters of [`create_sealed_filters`](Self::create_sealed_filters) have their item and seal.
    #[track_caller]
    pub fn assert_sealed_filters(&mut self, keys: &[String]) {
        for key in keys {
            let results = self.call(&format!("BF.GUARD {key} {key}")).to_array();
            assert_eq!(results[0].as_signed_integer(), 1, "{key}");
            assert_eq!(self.call(&format!("BF.STATS {key}")).get_field("sealed").as_integer(), 1, "{key}");
        }
    }
}
