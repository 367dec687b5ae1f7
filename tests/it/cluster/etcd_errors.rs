//! The errors that nodes report when etcd fails, and the load that they put on a healthy etcd.

use std::fs;

use rustix::process::Signal;

use crate::support::assertions::assert_contains;
use crate::support::cluster::etcd::Etcd;
use crate::support::cluster::node::Node;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::files::create_temp_dir;
use crate::support::wait::wait_until;

fn get_call_count(etcd: &Etcd, method: &str) -> u64 {
    etcd.read_metric(0, &format!("grpc_server_started_total{{grpc_method=\"{method}\""))
}

#[test]
#[ignore = "needs etcd"]
fn a_node_without_a_working_etcd_reports_each_cause() {
    let mut etcd = Etcd::new(1, vec!["--quota-backend-bytes".into(), "1".into()]);
    etcd.kill();
    let mut node = Node::with_etcd_url(&etcd.get_url());
    node.start();
    for command in ["BF.EXISTS f a", "SCAN 0", "FLUSHALL"] {
        node.wait_for_error(command, &format!("cannot use etcd: etcd at {}", etcd.get_url()));
    }
    etcd.start();
    node.wait_for_error("BF.EXISTS f a", "database space exceeded");
    let log = node.get_server().read_log();
    assert_contains(&log, "connect");
    assert_eq!(log.matches("database space exceeded").count(), 1, "{log}");
}

#[test]
#[ignore = "needs etcd"]
fn an_expired_auth_token_is_refreshed_without_an_outage() {
    let directory = create_temp_dir();
    let key_path = directory.path().join("key");
    fs::write(&key_path, "a signing key").unwrap();
    let token_options = format!("jwt,priv-key={},sign-method=HS256,ttl=2s", key_path.display());
    let flags = ["--auth-token", &token_options, "--bcrypt-cost", "4"];
    let etcd = Etcd::new(1, flags.map(String::from).into());
    etcd.run_etcdctl(&["user", "add", "root:sesame"]);
    etcd.run_etcdctl(&["auth", "enable"]);
    let mut node = Node::with_etcd_url(&etcd.get_url().replace("//", "//root:sesame@"));
    node.start();
    node.wait_for_error("BF.EXISTS f a", "run sepal cluster init");
    let login_count = get_call_count(&etcd, "Authenticate");
    wait_until("two tokens to expire", || get_call_count(&etcd, "Authenticate") >= login_count + 2);
    let log = node.get_server().read_log();
    assert!(!log.contains("auth token"), "{log}");
}

#[test]
#[ignore = "needs etcd"]
fn pending_changes_share_one_read() {
    const CHANGE_COUNT: u64 = 40;
    let cluster = TestCluster::new(1, 0);
    let mut record = cluster.read_shard_record(0);
    cluster.nodes[0].get_server().pause();
    for index in 0..CHANGE_COUNT {
        record["members"] = serde_json::json!([cluster.nodes[0].get_address(), format!("member-{index}:1")]);
        cluster.etcd.run_etcdctl(&["put", "/sepal/shards/00000", &record.to_string()]);
    }
    let read_count = get_call_count(&cluster.etcd, "Range");
    let renewal_count = get_call_count(&cluster.etcd, "LeaseKeepAlive");
    cluster.nodes[0].get_server().send_signal(Signal::CONT);
    wait_until("two periodic refreshes", || {
        get_call_count(&cluster.etcd, "LeaseKeepAlive") >= renewal_count + 2
    });
    assert_contains(
        &cluster.nodes[0].connect().call("CLUSTER NODES").to_text(),
        &format!("member-{}:1", CHANGE_COUNT - 1),
    );
    let added_read_count = get_call_count(&cluster.etcd, "Range") - read_count;
    assert!(added_read_count < CHANGE_COUNT / 4, "{added_read_count} reads");
}
