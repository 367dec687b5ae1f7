//! The tips and key specifications of `COMMAND INFO`, compared with a recording of Redis and its Bloom module.

use serde_json::{Value, json};

use crate::support::resp::Reply;
use crate::support::server::Server;

const RECORDING: &str = include_str!("../../data/command-hints.jsonl");

fn list_texts(reply: &Reply) -> Vec<String> {
    reply.to_array().iter().map(Reply::to_text).collect()
}

/// Returns the indexes of the keys that `key_spec` finds in a request of 6 arguments whose `numkeys` is 2.
fn find_key_indexes(key_spec: &Reply) -> Vec<usize> {
    let start_index = key_spec.get_field("begin_search").get_field("spec").get_field("index").as_integer();
    let spec = key_spec.get_field("find_keys").get_field("spec");
    assert_eq!(spec.get_field("keystep").as_integer(), 1);
    if key_spec.get_field("find_keys").get_field("type").to_text() == "keynum" {
        assert_eq!(spec.get_field("keynumidx").as_integer(), 0);
        return (start_index + spec.get_field("firstkey").as_integer()..).take(2).collect();
    }
    let last_index = match spec.get_field("lastkey").as_signed_integer() {
        -1 => 5,
        offset => start_index + usize::try_from(offset).unwrap(),
    };
    (start_index..=last_index).collect()
}

#[test]
fn tips_and_key_specifications_match_redis() {
    let server = Server::start_empty(&[]);
    let mut client = server.connect();
    let mut differences = Vec::new();
    for line in RECORDING.lines() {
        let expected: Value = serde_json::from_str(line).unwrap();
        let name = expected["name"].as_str().unwrap();
        let fields = client.call(&format!("COMMAND INFO {name}")).to_array()[0].to_array();
        let key_specs = fields[8].to_array();
        let key_indexes: Vec<_> = key_specs.iter().map(find_key_indexes).collect();
        let mut actual = json!({"name": name, "tips": list_texts(&fields[7]), "key_indexes": key_indexes});
        if expected.get("key_flags").is_some() {
            actual["key_flags"] = key_specs.iter().map(|spec| list_texts(&spec.get_field("flags"))).collect();
        }
        if actual != expected {
            differences.push(format!("{actual}, not {expected}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn a_set_operation_overwrites_its_first_key_and_reads_the_others() {
    let server = Server::start_empty(&[]);
    for (name, expected_sources) in [("bf.unionstore", vec![2, 3, 4, 5]), ("bf.diffstore", vec![2, 3])] {
        let key_specs =
            server.connect().call(&format!("COMMAND INFO {name}")).to_array()[0].to_array()[8].to_array();
        let actual: Vec<_> = key_specs
            .iter()
            .map(|spec| (list_texts(&spec.get_field("flags")).join(" "), find_key_indexes(spec)))
            .collect();
        assert_eq!(actual, [("OW update".into(), vec![1]), ("RO access".into(), expected_sources)]);
    }
}
