//! Compatibility with the etcd records, data directories and replicas of Sepal 0.1.0.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use ring::hmac;
use serde_json::{Value, json};

use crate::support::assertions::assert_contains;
use crate::support::cluster::etcd::Etcd;
use crate::support::cluster::node::Node;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::files::{get_test_path, list_files};
use crate::support::wait::TIMEOUT;

/// The address of the node in `format-2-cluster/cluster.json`.
const FIXTURE_ADDRESS: &str = "127.0.0.1:7002";

/// Starts a node on the directory that 0.1.0 wrote, with the files of `other_fixtures` added.
fn start_on_format_1_directory(other_fixtures: &[&str]) -> TestCluster {
    let mut cluster = TestCluster::new_uninitialized(Etcd::new(1, Vec::new()), 1);
    let mut node = Node::with_etcd_url(&cluster.etcd.get_url());
    node.advertised_address = Some(FIXTURE_ADDRESS.into());
    for path in ["data/format-1-cluster"]
        .iter()
        .chain(other_fixtures)
        .flat_map(|name| list_files(&get_test_path(name)))
    {
        fs::write(node.dir.path().join(path.file_name().unwrap()), fs::read(&path).unwrap()).unwrap();
    }
    node.start();
    cluster.nodes.push(node);
    cluster
}

#[test]
#[ignore = "needs etcd"]
fn recover_serves_the_directories_of_both_formats() {
    let format_1 = start_on_format_1_directory(&[]);
    assert_contains(&format_1.run_admin("recover").output, "pass --shards and --replicas");
    format_1.recover(" --shards 1 --replicas 0");
    let format_2 = start_on_format_1_directory(&["data/format-2-cluster"]);
    format_2.recover("");
    for cluster in [format_1, format_2] {
        cluster.nodes[0].connect().assert_reply("BF.MEXISTS before a b c", "*3\r\n:1\r\n:1\r\n:0\r\n");
        cluster.nodes[0].connect().assert_reply("BF.EXISTS after c", ":1\r\n");
    }
}

#[test]
#[ignore = "needs etcd"]
fn the_filters_of_a_format_1_directory_move_to_another_shard() {
    let mut cluster = start_on_format_1_directory(&[]);
    cluster.recover(" --shards 1 --replicas 0");
    let spare = cluster.add_node();
    cluster.wait_for_spare(spare);
    cluster.reshard("add-shard");
    cluster.reshard("remove-shard 0");
    cluster.nodes[spare].connect().assert_reply("BF.MEXISTS before a b c", "*3\r\n:1\r\n:1\r\n:0\r\n");
    cluster.nodes[spare].connect().assert_reply("BF.EXISTS after c", ":1\r\n");
}

/// Returns the field names of `value` and of its nested `primary` object.
fn list_fields(value: &Value) -> Vec<String> {
    let nested = value.get("primary").map_or_default(list_fields);
    value.as_object().unwrap().keys().cloned().chain(nested).collect()
}

#[test]
#[ignore = "needs etcd"]
fn the_etcd_records_of_0_1_0_are_read_and_keep_their_schema() {
    let mut cluster = TestCluster::new_uninitialized(Etcd::new(1, Vec::new()), 1);
    let mut text = fs::read_to_string(get_test_path("data/etcd-0.1.0.json")).unwrap();
    for recorded_address in ["127.0.0.1:7001", "127.0.0.1:7002"] {
        let node = Node::with_etcd_url(&cluster.etcd.get_url());
        text = text.replace(recorded_address, &node.get_address());
        cluster.nodes.push(node);
    }
    let records: serde_json::Map<String, Value> = serde_json::from_str(&text).unwrap();
    for (key, value) in &records {
        cluster.etcd.run_etcdctl(&["put", key, &value.to_string()]);
    }
    cluster.start_all_nodes();
    for node in &cluster.nodes {
        node.get_server().wait_for_log("the primary");
    }
    cluster.wait_until_in_sync();
    for (key, recorded) in &records {
        let mut fields = list_fields(&cluster.read_record(&key["/sepal/".len()..]));
        // Sepal 0.1.0 ignores the version in a node's registration, and never rewrites another node's.
        fields.retain(|field| !(key.contains("/nodes/") && field == "version"));
        assert_eq!(fields, list_fields(recorded), "{key}");
    }
    assert_eq!(cluster.read_record("cluster"), records["/sepal/cluster"]);
    assert_eq!(cluster.read_shard_record(0)["epoch"], 2);
    assert!(cluster.nodes.iter().all(|node| !node.get_server().read_log().contains("rolled back")));
}

fn send_frame(stream: &mut TcpStream, message: &Value, body: &[u8]) {
    let header = message.to_string();
    let payload = [header.as_bytes(), body].concat();
    let header_size = (header.len() as u32).to_le_bytes();
    let body_size = (body.len() as u64).to_le_bytes();
    let checksum = crc32fast::hash(&payload).to_le_bytes();
    stream.write_all(&[&header_size[..], &body_size, &checksum, &payload].concat()).unwrap();
}

fn receive_frame(stream: &mut TcpStream) -> (Value, Vec<u8>) {
    let mut prefix = [0; 16];
    stream.read_exact(&mut prefix).unwrap();
    let header_size = u32::from_le_bytes(prefix[..4].try_into().unwrap()) as usize;
    let mut payload = vec![0; header_size + u64::from_le_bytes(prefix[4..12].try_into().unwrap()) as usize];
    stream.read_exact(&mut payload).unwrap();
    let body = payload.split_off(header_size);
    (serde_json::from_slice(&payload).unwrap(), body)
}

#[test]
#[ignore = "needs etcd"]
fn a_replica_that_runs_0_1_0_is_rejected_and_receives_no_changes() {
    let cluster = TestCluster::new(1, 1);
    let primary = &cluster.nodes[cluster.wait_for_primary(0, None)];
    let replica = &cluster.nodes[cluster.get_replicas(0)[0]];
    let cluster_config = cluster.read_record("cluster");
    let mut stream =
        TcpStream::connect((Ipv4Addr::LOCALHOST, primary.get_server().get_port("other nodes"))).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    let own_challenge = [7; 32];
    send_frame(&mut stream, &json!({"Greeting": {"cluster": cluster_config["id"]}}), &own_challenge);
    let (_, challenge) = receive_frame(&mut stream);
    let secret: Vec<u8> = serde_json::from_value(cluster_config["secret"].clone()).unwrap();
    let key = hmac::Key::new(hmac::HMAC_SHA256, &secret);
    send_frame(
        &mut stream,
        &json!("Proof"),
        hmac::sign(&key, &[&[1], &own_challenge[..], &challenge].concat()).as_ref(),
    );
    assert_eq!(receive_frame(&mut stream).0, "Proof");

    send_frame(
        &mut stream,
        &json!({"Follow": {"address": replica.get_address(), "epoch": 1, "term": 0, "offset": 0}}),
        &[],
    );
    assert_contains(receive_frame(&mut stream).0["Refusal"].as_str().unwrap(), "upgrade this node");
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
}
