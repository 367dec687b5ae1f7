//! Nodes that join, leave, and rejoin with missing data.

use std::fs;

use rustix::process::Signal;

use crate::support::assertions::assert_contains;
use crate::support::client::Client;
use crate::support::cluster::etcd::Etcd;
use crate::support::cluster::node::Node;
use crate::support::cluster::operations::{create_sealed_filter, forget_node};
use crate::support::cluster::ports::allocate_port;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::data_directory::{find_last_file, flip_middle_bit, run_verify};
use crate::support::dumps::dump_bloom_filter;
use crate::support::files::create_temp_dir;
use crate::support::http::{assert_alert_metrics_present, fetch_metrics};
use crate::support::items::generate_items;
use crate::support::process::{RunResult, create_sepal_command, run_command, run_expecting_failure};
use crate::support::server::{Server, create_server_command};
use crate::support::tls::CertificateAuthority;
use crate::support::wait::wait_until;

#[test]
#[ignore = "needs etcd"]
fn a_replica_resumes_after_a_short_outage_and_a_spare_replaces_a_dead_replica() {
    let mut cluster = TestCluster::new(1, 1);
    let primary = cluster.wait_for_primary(0, None);
    let replica = cluster.get_replicas(0)[0];
    let spare = cluster.add_node();
    let mut client = cluster.nodes[primary].connect();
    let kinds = ["", "CLASSIC", "COUNTING", "DELETABLE", "WINDOW 100000"];
    let keys = generate_items("{k}", 0..kinds.len());
    for (key, kind) in keys.iter().zip(kinds) {
        client.assert_ok(&format!("BF.RESERVE {key} 0.01 1000000 {kind}"));
        client.add_items(key, &generate_items("early-", 0..1000));
    }
    let assert_replicated = |client: &mut Client, node: &Node| {
        assert!(
            keys.iter()
                .all(|key| dump_bloom_filter(&mut node.connect(), key) == dump_bloom_filter(client, key))
        );
        assert_eq!(node.connect().call("CF.DEBUG {k}cuckoo"), client.call("CF.DEBUG {k}cuckoo"));
    };
    assert_contains(
        &cluster.run_admin(&format!("forget {}", cluster.nodes[replica].get_address())).output,
        "is running",
    );

    cluster.nodes[replica].kill();
    for key in &keys {
        client.add_items(key, &generate_items("late-", 0..1000));
    }
    for command in [
        "BF.MDEL {k}2 early-1",
        "BF.UNIONSTORE {k}0 {k}0 {k}0",
        "CF.INSERT {k}cuckoo ITEMS a a a b",
        "CF.DEL {k}cuckoo b",
    ] {
        assert!(!client.call(command).has_error(), "{command}");
    }
    cluster.nodes[replica].start();
    cluster.wait_until_in_sync();
    assert!(!cluster.nodes[replica].get_server().read_log().contains("full sync"));
    assert_replicated(&mut client, &cluster.nodes[replica]);

    cluster.nodes[replica].kill();
    assert_contains(&cluster.run_admin("status").output, "spare");
    assert_eq!(forget_node(&cluster, replica, "").code, Some(0));
    // The spare's full sync runs concurrently with writes.
    let mut added_count = 0;
    while cluster.nodes[spare].connect().call("EXISTS {k}0").has_error() {
        for key in &keys {
            client.add_items(key, &generate_items("amid-", added_count..added_count + 20));
        }
        added_count += 20;
        assert!(added_count < 500_000, "the spare did not join");
    }
    cluster.wait_until_in_sync();
    assert_replicated(&mut client, &cluster.nodes[spare]);
    let metrics = fetch_metrics(cluster.nodes[primary].get_server());
    assert_alert_metrics_present(&metrics, true);
    for line in [
        "sepal_cluster_copies 2",
        "sepal_cluster_node{role=\"primary\",shard=\"0\"} 1",
        "sepal_cluster_lag_bytes{replica=",
    ] {
        assert_contains(&metrics, line);
    }

    // The data that the spare persisted during its full sync is complete too.
    cluster.nodes[spare].kill();
    cluster.nodes[spare].start();
    cluster.wait_until_in_sync();
    assert!(!cluster.nodes[spare].get_server().read_log().contains("full sync"));
    assert_replicated(&mut client, &cluster.nodes[spare]);
}

#[test]
#[ignore = "needs etcd"]
fn the_last_in_sync_node_restarting_empty_does_not_overwrite_a_stale_replica() {
    let mut cluster = TestCluster::new(1, 1);
    let primary = cluster.wait_for_primary(0, None);
    let replica = cluster.get_replicas(0)[0];
    let members = create_sealed_filter(&mut cluster.nodes[primary].connect(), "f");
    cluster.nodes[replica].kill();
    cluster.nodes[primary].connect().assert_reply("BF.ADD f later", ":1\r\n");
    cluster.nodes[primary].kill();
    cluster.nodes[primary].dir = create_temp_dir();
    cluster.nodes[primary].start();
    cluster.nodes[primary].get_server().wait_for_log("in sync now: []");
    cluster.nodes[primary].connect().assert_error("BF.EXISTS f a", "CLUSTERDOWN");
    assert_eq!(cluster.run_admin("status").code, Some(1));

    cluster.nodes[replica].start();
    assert_eq!(cluster.wait_for_primary(0, None), replica);
    cluster.wait_until_in_sync();
    for node in &cluster.nodes {
        node.connect().assert_contains_all("f", &members);
        node.connect().assert_reply("BF.GUARD f later", "*1\r\n:-1\r\n");
        assert_eq!(node.connect().get_info_field("possible_loss_cause"), "lost-replicas");
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_repaired_node_ranks_by_its_offset_before_the_corruption() {
    for is_intact_stale in [false, true] {
        let mut cluster = TestCluster::new(1, 1);
        let corrupted = cluster.wait_for_primary(0, None);
        let intact = cluster.get_replicas(0)[0];
        let mut client = cluster.nodes[corrupted].connect();
        let members = generate_items("member-", 0..2000);
        client.add_items("f", &members[..100]);
        if is_intact_stale {
            cluster.nodes[intact].kill();
        }
        for batch in members[100..].chunks(100) {
            client.add_items("f", batch);
        }
        // An epoch that begins after the corrupted position must not raise the node's rank either.
        cluster.nodes[intact].server = None;
        client.assert_reply("BF.ADD h a", ":1\r\n");
        cluster.nodes[corrupted].kill();
        cluster.nodes[corrupted].start();
        cluster.nodes[corrupted].get_server().wait_for_log("now the primary");
        wait_until("a write in the new epoch", || {
            !cluster.nodes[corrupted].connect().call("BF.ADD h b").has_error()
        });
        cluster.nodes[corrupted].kill();
        flip_middle_bit(&find_last_file(cluster.nodes[corrupted].dir.path(), "log-"));
        assert_contains(&run_verify(cluster.nodes[corrupted].dir.path(), &["--repair"], 0), ".damaged-");
        cluster.start_all_nodes();
        cluster.wait_until_in_sync();
        let primary = cluster.wait_for_primary(0, None);
        assert_eq!(primary, if is_intact_stale { corrupted } else { intact });
        cluster.nodes[primary].connect().assert_reply("BF.ADD g later", ":1\r\n");
        cluster.wait_until_in_sync();
        for node in &cluster.nodes {
            node.connect().assert_contains_all("f", if is_intact_stale { &members[..500] } else { &members });
            node.connect().assert_reply("BF.EXISTS g later", ":1\r\n");
        }
    }
}

fn swap_directories(cluster: &mut TestCluster) {
    let [first, second] = &mut cluster.nodes[..] else { panic!("expected exactly two nodes") };
    std::mem::swap(&mut first.dir, &mut second.dir);
}

#[test]
#[ignore = "needs etcd"]
fn a_stale_directory_does_not_become_primary_at_the_in_sync_nodes_address() {
    let mut cluster = TestCluster::new(1, 1);
    let primary = cluster.wait_for_primary(0, None);
    let replica = cluster.get_replicas(0)[0];
    let mut client = cluster.nodes[primary].connect();
    create_sealed_filter(&mut client, "f");
    cluster.nodes[replica].kill();
    client.assert_reply("BF.ADD f later", ":1\r\n");
    cluster.nodes[primary].kill();
    swap_directories(&mut cluster);
    cluster.start_all_nodes();
    cluster.wait_until_in_sync();
    for node in &cluster.nodes {
        node.connect().assert_reply("BF.EXISTS f later", ":1\r\n");
    }
}

#[test]
#[ignore = "needs etcd"]
fn another_shards_filters_are_never_erased() {
    let mut cluster = TestCluster::new(2, 0);
    let owners = [0, 1].map(|shard| (cluster.wait_for_primary(shard, None), cluster.create_key(shard, "f")));
    for (node, key) in &owners {
        create_sealed_filter(&mut cluster.nodes[*node].connect(), key);
    }
    cluster.kill_all_nodes();
    swap_directories(&mut cluster);
    for node in &cluster.nodes {
        assert_contains(
            &run_expecting_failure(&mut node.create_command(node.dir.path())),
            "holds filters of shard",
        );
    }
    swap_directories(&mut cluster);

    // Both shards lack a node, and the node that restarts first belongs to the second shard.
    for (node, _) in &owners {
        assert_eq!(forget_node(&cluster, *node, " --force").code, Some(0));
    }
    for (shard, (node, key)) in owners.iter().enumerate().rev() {
        cluster.nodes[*node].start();
        assert_eq!(cluster.wait_for_primary(shard, None), *node);
        cluster.nodes[*node].connect().assert_reply(&format!("BF.EXISTS {key} member-1"), ":1\r\n");
    }
}

#[test]
#[ignore = "needs etcd"]
fn an_out_of_sync_replica_is_promoted_only_by_force_and_a_full_restart_keeps_the_seal() {
    let mut cluster = TestCluster::new(1, 1);
    create_sealed_filter(&mut cluster.nodes[cluster.wait_for_primary(0, None)].connect(), "f");
    cluster.kill_all_nodes();
    cluster.start_all_nodes();
    cluster.wait_until_in_sync();
    let primary = cluster.wait_for_primary(0, None);
    let replica = cluster.get_replicas(0)[0];
    cluster.nodes[primary].connect().assert_reply("BF.GUARD f member-1", "*1\r\n:1\r\n");

    cluster.nodes[replica].kill();
    cluster.nodes[primary].connect().assert_reply("BF.ADD f later", ":1\r\n");
    cluster.nodes[primary].kill();
    cluster.nodes[replica].start();
    let RunResult { code, output } = forget_node(&cluster, primary, "");
    assert!(code == Some(1) && output.contains("--force"), "{output}");
    assert!(cluster.nodes[replica].connect().call("BF.EXISTS f later").has_error());
    assert_eq!(forget_node(&cluster, primary, " --force").code, Some(0));
    assert_eq!(cluster.wait_for_primary(0, None), replica);
    cluster.nodes[replica].connect().assert_reply("BF.GUARD f later", "*1\r\n:-1\r\n");
}

#[test]
#[ignore = "needs etcd"]
fn a_primary_without_etcd_and_its_replica_rejects_requests() {
    let mut cluster = TestCluster::new(1, 1);
    let primary = cluster.wait_for_primary(0, None);
    let replica = cluster.get_replicas(0)[0];
    let mut client = cluster.nodes[primary].connect();
    cluster.etcd.kill();
    client.assert_reply("BF.ADD f a", ":1\r\n");
    cluster.nodes[replica].get_server().pause();
    for command in ["BF.ADD f b", "BF.EXISTS f c"] {
        client.assert_error(command, "CLUSTERDOWN");
    }
    cluster.nodes[replica].get_server().send_signal(Signal::CONT);
    wait_until("the shard to serve again", || !client.call("BF.ADD f c").has_error());
}

#[test]
#[ignore = "needs etcd"]
fn a_data_directory_from_another_deployment_is_rejected() {
    let mut cluster = TestCluster::new(1, 0);
    let members = create_sealed_filter(&mut cluster.nodes[0].connect(), "f");
    assert_contains(&cluster.run_admin("init --shards 1 --replicas 0").output, "set up already");
    cluster.nodes[0].connect().assert_ok("SAVE");
    cluster.nodes[0].server.take().unwrap().stop();
    let node = &cluster.nodes[0];
    assert_contains(
        &run_expecting_failure(&mut create_server_command(node.dir.path(), &[])),
        "belongs to a cluster",
    );
    let backup = create_temp_dir();
    let standalone_dir = create_temp_dir();
    fs::copy(node.dir.path().join("snapshot"), backup.path().join("snapshot")).unwrap();
    Server::start(backup.path(), &[]).connect().assert_contains_all("f", &members);

    create_sealed_filter(&mut Server::start(standalone_dir.path(), &[]).connect(), "mine");
    create_sealed_filter(&mut Server::start(backup.path(), &[]).connect(), "mine");
    for dir in [&standalone_dir, &backup] {
        assert_contains(
            &run_expecting_failure(&mut node.create_command(dir.path())),
            "a single server's filters",
        );
    }
    let other = TestCluster::new(1, 0);
    let foreign_node = Node::with_etcd_url(&other.etcd.get_url());
    assert_contains(
        &run_expecting_failure(&mut foreign_node.create_command(node.dir.path())),
        "another cluster's filters",
    );
    assert_contains(
        &run_expecting_failure(&mut create_server_command(
            standalone_dir.path(),
            &["--etcd", &other.etcd.get_url()],
        )),
        "'advertise'",
    );
}

#[test]
#[ignore = "needs etcd and etcdctl"]
fn replication_and_etcd_connections_support_tls_and_authentication() {
    let tls_dir = create_temp_dir();
    CertificateAuthority::new("trusted").write_pem_files(tls_dir.path());
    let expand_paths = |flags: &str| {
        flags
            .replace('%', &format!("{}/", tls_dir.path().display()))
            .split(' ')
            .map(String::from)
            .collect::<Vec<_>>()
    };
    let etcd = Etcd::new(
        1,
        expand_paths("--cert-file %cert --key-file %key --trusted-ca-file %ca --client-cert-auth"),
    );
    let tls_flags = expand_paths("--cacert %ca --cert %cert --key %key");
    for arguments in ["user add root:sesame", "auth enable"] {
        let mut etcdctl = std::process::Command::new("etcdctl");
        assert_eq!(
            run_command(
                etcdctl.args(["--endpoints", &etcd.get_url()]).args(&tls_flags).args(arguments.split(' '))
            )
            .code,
            Some(0)
        );
    }
    // The first member does not exist.
    let url = format!("https://root:sesame@127.0.0.1:{}/shop,{}", allocate_port(), etcd.get_url());
    let flags = format!(
        "--etcd {url} --etcd-ca-cert-file %ca --etcd-cert-file %cert --etcd-key-file %key --cluster-port auto \
         --tls-cluster yes --tls-ca-cert-file %ca --tls-cert-file %cert --tls-key-file %key"
    );
    let mut nodes = [(); 2].map(|()| Node::new(allocate_port(), expand_paths(&flags)));
    for node in &mut nodes {
        node.start();
    }
    let run_admin = |arguments: &str, url: &str| {
        run_command(
            create_sepal_command()
                .arg("cluster")
                .args(arguments.split(' '))
                .args(["--etcd", url])
                .args(&tls_flags),
        )
    };
    let RunResult { code, output } = run_admin("init --shards 1 --replicas 1", &url);
    assert!(code == Some(0) && output.contains("in-sync"), "{output}");
    let RunResult { code, output } = run_admin("status", &url.replace("sesame", "guess"));
    assert!(code == Some(1) && !output.contains("guess"), "{output}");

    assert!(nodes.iter().any(|node| !node.connect().call("BF.ADD f a").has_error()));
    for node in &nodes {
        wait_until("the add to be readable", || !node.connect().call("BF.EXISTS f a").has_error());
        node.connect().assert_reply("BF.EXISTS f a", ":1\r\n");
        assert_eq!(node.connect().call("CONFIG GET etcd").get_field("etcd").to_text(), "(redacted)");
        assert!(!node.get_server().read_log().contains("sesame"));
    }
}
