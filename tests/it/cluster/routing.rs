//! Request routing and cluster topology, as clients and the CLI observe them.

use std::process::Command;

use redis_protocol::redis_keyslot;

use crate::support::assertions::assert_contains;
use crate::support::cli::format_url;
use crate::support::cluster::operations::forget_node;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::files::{create_temp_dir, get_test_path};
use crate::support::items::generate_items;
use crate::support::process::{RunResult, capture_output, create_sepal_command, run_command};
use crate::support::server::Server;
use crate::support::wait::wait_until;

#[test]
#[ignore = "needs etcd"]
fn requests_are_redirected_to_the_node_that_serves_their_slot() {
    let cluster = TestCluster::new(2, 1);
    let local_key = cluster.create_key(0, "f");
    let remote_key = cluster.create_key(1, "f");
    let format_moved_error = |key: &str, shard| {
        format!(
            "-MOVED {} {}\r\n",
            redis_keyslot(key.as_bytes()),
            cluster.nodes[cluster.wait_for_primary(shard, None)].get_address()
        )
    };
    let mut primary = cluster.nodes[cluster.wait_for_primary(0, None)].get_server().connect();
    primary.assert_reply(&format!("BF.ADD {local_key} a"), ":1\r\n");
    primary.assert_reply(&format!("BF.EXISTS {remote_key} a"), &format_moved_error(&remote_key, 1));
    primary.assert_error(&format!("EXISTS {local_key} {remote_key}"), "CROSSSLOT");
    primary.assert_error(&format!("EVAL return(redis.call('BF.ADD','{remote_key}','a')) 0"), "non local key");
    for command in
        ["SELECT 1".into(), format!("COPY {local_key} {local_key}2 DB 1"), format!("MOVE {local_key} 0")]
    {
        primary.assert_error(&command, "cluster mode");
    }
    primary.assert_ok("MULTI");
    for key in [&local_key, "b"] {
        primary.assert_reply(&format!("BF.ADD {key} queued"), "+QUEUED\r\n");
    }
    primary.assert_error("EXEC", "CROSSSLOT");
    primary.assert_reply(&format!("BF.EXISTS {local_key} queued"), ":0\r\n");

    let mut replica = cluster.nodes[cluster.get_replicas(0)[0]].get_server().connect();
    replica.assert_reply(&format!("BF.EXISTS {local_key} a"), &format_moved_error(&local_key, 0));
    replica.assert_ok("READONLY");
    replica.assert_reply(&format!("BF.EXISTS {local_key} a"), ":1\r\n");
    for write in
        [format!("BF.ADD {local_key} b"), format!("WATCH {local_key}"), format!("EVAL return 1 {local_key}")]
    {
        replica.assert_reply(&write, &format_moved_error(&local_key, 0));
    }
    replica.assert_error("FLUSHALL", "READONLY");
    assert!(replica.call(&format!("EVAL return(redis.call('BF.ADD','{local_key}','b')) 0")).has_error());

    assert_eq!(
        [
            primary.get_info_field("role"),
            primary.get_info_field("connected_slaves"),
            replica.get_info_field("role")
        ],
        ["master", "1", "slave"]
    );
    assert_eq!(primary.get_info_field("master_repl_offset"), replica.get_info_field("slave_repl_offset"));
    assert_eq!(
        [&mut primary, &mut replica].map(|client| client.call("ROLE").to_array()[0].to_text()),
        ["master", "slave"]
    );
    assert_contains(&primary.call("CLUSTER INFO").to_text(), "cluster_state:ok");
    assert_eq!(
        primary.call("CLUSTER SHARDS").to_array()[1].get_field("slots").to_array()[0].as_integer(),
        8192
    );
    let nodes = replica.call("CLUSTER NODES").to_text();
    let id = primary.call("CLUSTER MYID").to_text();
    assert_contains(&nodes, &format!("myself,slave {id} 0 0 1 connected\n"));
    assert_contains(&nodes, "master - 0 0 1 connected 0-8191\n");
    primary.assert_reply("CLUSTER KEYSLOT a{foo}b", ":12182\r\n");
}

#[test]
#[ignore = "needs etcd and redis-py"]
fn a_shard_without_a_primary_leaves_no_gap_in_the_slot_map() {
    let mut cluster = TestCluster::new(2, 1);
    let healthy = cluster.wait_for_primary(0, None);
    let primary = cluster.wait_for_primary(1, None);
    let replica = cluster.get_replicas(1)[0];
    let served_key = cluster.create_key(0, "f");
    let unserved_key = cluster.create_key(1, "f");
    let check_slot_owner = |cluster: &TestCluster, owner: usize| {
        let mut client = cluster.nodes[healthy].connect();
        wait_until("the range to be listed", || {
            client.call("CLUSTER SLOTS").to_array()[1].to_array()[2].to_array()[1].as_integer()
                == usize::from(cluster.nodes[owner].port)
        });
        let nodes = client.call("CLUSTER NODES").to_text();
        assert!(
            nodes
                .lines()
                .any(|line| line.contains(&cluster.nodes[owner].get_address())
                    && line.ends_with(" 8192-16383"))
        );
        cluster.nodes[owner].wait_for_error(&format!("BF.EXISTS {unserved_key} a"), "CLUSTERDOWN");
        let mut python = Command::new("python3");
        python.arg(get_test_path("clients/cluster_outage.py")).arg(cluster.nodes[healthy].port.to_string());
        capture_output(python.args([&served_key, &unserved_key]));
        // A migration must fail, because it would omit the unavailable shard's filters.
        let target = Server::start_empty(&[]);
        let RunResult { code, output } = run_command(
            create_sepal_command()
                .args(["migrate", &format!("redis://{}", cluster.nodes[healthy].get_address())])
                .args(["--url", &format!("redis://127.0.0.1:{}", target.port)]),
        );
        assert_eq!(code, Some(1), "{output}");
    };

    // The last in-sync node restarts empty, and must wait for the other member.
    cluster.nodes[replica].kill();
    cluster.nodes[primary].connect().assert_reply(&format!("BF.ADD {unserved_key} a"), ":1\r\n");
    cluster.nodes[primary].kill();
    cluster.nodes[primary].dir = create_temp_dir();
    cluster.nodes[primary].start();
    cluster.nodes[primary].get_server().wait_for_log("in sync now: []");
    wait_until("the dead node to be shown as failed", || {
        let shards = cluster.nodes[healthy].connect().call("CLUSTER SHARDS");
        shards.to_array()[1]
            .get_field("nodes")
            .to_array()
            .iter()
            .any(|node| node.get_field("health").to_text() == "fail")
    });
    check_slot_owner(&cluster, primary);

    cluster.nodes[primary].kill();
    for node in [primary, replica] {
        assert_eq!(forget_node(&cluster, node, " --force").code, Some(0));
    }
    check_slot_owner(&cluster, healthy);
}

#[test]
#[ignore = "needs etcd, redis-py, redis-cli, Node.js and `npm install` in tests/clients"]
fn cluster_clients_work_unchanged() {
    let cluster = TestCluster::new(3, 1);
    let port = cluster.nodes[0].port.to_string();
    for (interpreter, script) in [("python3", "cluster.py"), ("node", "cluster.js")] {
        capture_output(Command::new(interpreter).arg(get_test_path("clients").join(script)).arg(&port));
    }
    for shard in 0..3 {
        let add_arguments =
            ["-c", "-h", "127.0.0.1", "-p", &port, "BF.ADD", &cluster.create_key(shard, "cli"), "a"];
        assert_eq!(capture_output(Command::new("redis-cli").args(add_arguments)).trim(), "1");
    }
}

#[test]
#[ignore = "needs etcd"]
fn the_cli_migrates_to_a_cluster_from_a_server_and_from_a_smaller_cluster() {
    let standalone = Server::start_empty(&[]);
    let small_cluster = TestCluster::new(2, 0);
    let large_cluster = TestCluster::new(3, 1);
    let keys = generate_items("key-", 0..30);
    let members = generate_items("member-", 0..300);
    for key in &keys {
        standalone.connect().add_items(key, &members);
    }
    let run_tool = |arguments: &[&str], port| {
        let RunResult { code, output } =
            run_command(create_sepal_command().args(arguments).args(["--url", &format_url(port)]));
        assert_eq!(code, Some(0), "{output}");
        output
    };
    for (from, to) in [
        (standalone.port, small_cluster.nodes[0].port),
        (small_cluster.nodes[1].port, large_cluster.nodes[0].port),
    ] {
        assert_contains(
            &run_tool(&["migrate", &format_url(from)], to),
            "Filters copied: 30. Filters left: 0.",
        );
    }
    let dir = create_temp_dir();
    let list_path = dir.path().join("list").display().to_string();
    let export_path = dir.path().join("export").display().to_string();
    std::fs::write(&list_path, members.join("\n")).unwrap();
    let port = large_cluster.nodes[5].port;
    run_tool(&["load", "loaded", &list_path], port);
    run_tool(&["rebuild", "rebuilt", &list_path], port);
    run_tool(&["dedupe", "deduped", &list_path], port);
    run_tool(&["export", "loaded", &export_path], port);
    run_tool(&["import", "imported", &export_path], port);
    for key in keys.iter().map(String::as_str).chain(["loaded", "rebuilt", "deduped", "imported"]) {
        assert!(!run_tool(&["check", key, &list_path, "--absent"], port).contains("member-"), "{key}");
    }
}
