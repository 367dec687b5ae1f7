//! Pins the JSON of every link message, etcd record and `cluster.json`, which Sepal 0.1.0 nodes also read and write.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::link::Message;
use super::metadata::{
    ClusterConfig, Inventory, NodeRecord, Registration, SavedState, ShardRecord, Timeline,
};

const LAYOUT: &str = r#"{"seed":3,"replicas":1,"slots":[{"first":0,"last":16383,"shard":0}]}"#;
const NODE: &str = r#"{"address":"a:1","bus_port":2,"bus_tls":true,"run":3}"#;

/// Asserts that `json`, without its whitespace, is unchanged after being parsed as a `T` and serialized again.
#[track_caller]
fn assert_round_trip<T: Serialize + DeserializeOwned>(json: &str) {
    let expected: String = json.split_whitespace().collect();
    let value: T = serde_json::from_str(&expected).unwrap();
    assert_eq!(serde_json::to_string(&value).unwrap(), expected);
}

#[test]
fn link_messages_keep_their_json() {
    for json in [
        r#"{"Greeting":{"cluster":1}}"#,
        r#""Proof""#,
        r#"{"Follow":{"address":"a:1","epoch":2,"term":3,"offset":4,"change_format":5}}"#,
        r#""Describe""#,
        r#"{"Refusal":"reason"}"#,
        r#""Resume""#,
        r#""BeginCopy""#,
        r#""Image""#,
        r#""Live""#,
        r#"{"EndCopy":{"offset":1}}"#,
        r#""Feed""#,
        r#"{"Beat":{"sent_at":{"secs":1,"nanos":2},"echo":{"secs":3,"nanos":4},"grant":{"secs":5,"nanos":6},
            "stranded":true}}"#,
        r#"{"Ack":{"sent_at":{"secs":1,"nanos":2},"echo":{"secs":3,"nanos":4},"offset":5}}"#,
    ] {
        assert_round_trip::<Message>(json);
    }
}

#[test]
fn node_reports_keep_their_json() {
    for role in [
        r#""Waiting""#,
        r#"{"Primary":{"replicas":[{"address":"a:1","in_sync":true,"lag":2}]}}"#,
        r#"{"Replica":{"primary":"a:1","linked":true}}"#,
    ] {
        assert_round_trip::<Message>(&format!(
            r#"{{"Report":{{"duty":{role},"leased":true,"reaches_etcd":false,"is_stalled":true,"offset":1,
                "memory":2,"max_memory":3}}}}"#
        ));
    }
}

#[test]
fn the_cluster_and_timeline_records_keep_their_json() {
    assert_round_trip::<ClusterConfig>(&format!(
        r#"{{"format":1,"id":2,"seed":3,"secret":{:?},"replicas":1,"slots":[{{"first":0,"last":9,"shard":0}}]}}"#,
        [7; 32]
    ));
    assert_round_trip::<Timeline>(r#"{"id":1,"raft":{"cluster_id":2,"term":3,"index":4}}"#);
}

#[test]
fn shard_records_keep_their_json() {
    let recovery = r#","recovery":{
        "copies":{"a:1":{"term":1,"offset":2,"is_intact":true,"successors":["a:1"],"members":["b:1"]}},
        "min_copy_count":2,"abandoned":["c:1"],"is_forced":true}"#;
    for recovery in ["", recovery] {
        assert_round_trip::<ShardRecord>(&format!(
            r#"{{"epoch":1,"primary":{NODE},"members":["a:1","b:1"],"in_sync":["a:1"],"entered":{{"a:1":2}},
                "claims":{{"b:1":[3,4]}},"lossy_epoch":5{recovery}}}"#
        ));
    }
}

#[test]
fn node_records_keep_their_json() {
    assert_round_trip::<NodeRecord>(NODE);
    assert_round_trip::<Registration>("{}");
    assert_round_trip::<Registration>(r#"{"version":"0.2.0"}"#);
    assert_round_trip::<Inventory>(r#"{"contents":null}"#);
    assert_round_trip::<Inventory>(&format!(
        r#"{{"contents":{{"cluster":1,"shard":2,"term":3,"seed":4,"slot_bounds":[5,6],"layout":{LAYOUT}}}}}"#
    ));
}

#[test]
fn the_state_file_keeps_its_json() {
    assert_round_trip::<SavedState>(&format!(
        r#"{{"cluster":1,"layout":{LAYOUT},"shard":2,"members":["a:1"],"timeline":3,"revision":4,
            "last_primary_term":{{"term":5,"successors":["b:1"]}}}}"#
    ));
}
