//! The Sentinel port: its replies, the handshakes of client libraries, and its access control.

use std::collections::BTreeMap;

use rustix::process::Signal;

use super::replica_set::{ReplicaSet, to_flags_by_port, to_texts};
use crate::support::assertions::assert_contains;
use crate::support::client::Client;
use crate::support::cluster::ports::allocate_port;
use crate::support::files::{create_temp_dir, create_temp_file};
use crate::support::process::{create_sepal_command, run_expecting_failure};
use crate::support::resp::encode_command;
use crate::support::server::{Server, create_server_command};
use crate::support::tls::CertificateAuthority;
use crate::support::wait::wait_until;

#[test]
#[ignore = "needs etcd"]
fn every_node_answers_as_a_sentinel() {
    let mut set = ReplicaSet::new(1, "");
    let primary = set.cluster.wait_for_primary(0, None);
    for node in 0..2 {
        assert_discovery_replies(&set, node, primary);
    }
    assert_library_handshakes(&set, primary);
    assert_subscriber_replies(&mut set.connect_to_sentinel(0));
    assert_limits(&set);
    assert_password_handling(&mut set);
    assert_tls_and_announced_port(&mut set);
}

fn assert_discovery_replies(set: &ReplicaSet, node: usize, primary: usize) {
    let mut client = set.connect_to_sentinel(node);
    wait_until("the replica to be listed as in sync", || !client.call("SENTINEL CKQUORUM shop").has_error());
    let primary_port = set.format_port(primary);
    assert_eq!(to_texts(&client.call("SENTINEL GET-MASTER-ADDR-BY-NAME shop")), ["127.0.0.1", &primary_port]);
    let record = client.call("SENTINEL MASTER shop");
    assert_eq!(client.call("SENTINEL MASTERS").to_array(), std::slice::from_ref(&record));
    let fields = ["name", "ip", "port", "flags", "num-slaves", "num-other-sentinels"];
    assert_eq!(
        fields.map(|field| record.get_field(field).to_text()),
        ["shop", "127.0.0.1", &primary_port, "master", "1", "1"]
    );
    for command in ["SENTINEL REPLICAS shop", "SENTINEL SLAVES shop"] {
        let expected = BTreeMap::from([(set.format_port(1 - primary), "slave".into())]);
        assert_eq!(to_flags_by_port(&client.call(command)), expected);
    }
    let sentinels = client.call("SENTINEL SENTINELS shop");
    let expected = BTreeMap::from([(set.sentinel_ports[1 - node].to_string(), "sentinel".into())]);
    assert_eq!(to_flags_by_port(&sentinels), expected);
    assert_eq!(
        sentinels.to_array()[0].get_field("runid"),
        set.connect_to_sentinel(1 - node).call("SENTINEL MYID")
    );

    client.assert_reply("ROLE", "*2\r\n$8\r\nsentinel\r\n*1\r\n$4\r\nshop\r\n");
    assert_eq!(client.get_info_field("redis_mode"), "sentinel");
    let expected = format!("name=shop,status=ok,address=127.0.0.1:{primary_port},slaves=1,sentinels=2");
    assert_eq!(client.get_info_field("master0"), expected);
    client.assert_reply("SENTINEL GET-MASTER-ADDR-BY-NAME other", "*-1\r\n");
    client.assert_reply("SENTINEL REPLICAS other", "-ERR No such master with that name\r\n");
    client.assert_error("SENTINEL MASTER", "wrong number of arguments");
    for command in ["SENTINEL FAILOVER shop", "BF.EXISTS a x", "CONFIG GET port", "CLIENT KILL TYPE normal"] {
        client.assert_error(command, "ERR unknown");
    }
}

/// Sends the requests of each library in one write, and compares the start of each reply.
fn assert_library_handshakes(set: &ReplicaSet, primary: usize) {
    let address = format!("*2\r\n$9\r\n127.0.0.1\r\n$5\r\n{}\r\n", set.format_port(primary));
    let hello = "%6\r\n$6\r\nserver\r\n$5\r\nredis\r\n$7\r\nversion\r\n";
    let jedis = [
        ("CLIENT SETINFO LIB-NAME jedis", "+OK"),
        ("CLIENT SETINFO LIB-VER 7.0.0", "+OK"),
        ("SENTINEL get-master-addr-by-name shop", &address),
        ("SUBSCRIBE +switch-master", "*3\r\n$9\r\nsubscribe\r\n$14\r\n+switch-master\r\n:1\r\n"),
    ];
    let lettuce = [
        ("HELLO 3 SETNAME application", hello),
        ("CLIENT SETINFO lib-name Lettuce", "+OK"),
        ("SENTINEL get-master-addr-by-name shop", &address),
        ("SENTINEL MASTER shop", "%10\r\n$4\r\nname\r\n$4\r\nshop\r\n"),
        ("SENTINEL REPLICAS shop", "*1\r\n%9\r\n"),
        ("PSUBSCRIBE *", ">3\r\n$10\r\npsubscribe\r\n$1\r\n*\r\n:1\r\n"),
    ];
    let go_redis = [
        ("hello 3", hello),
        ("client maint_notifications on", "-ERR unknown subcommand"),
        ("client setinfo LIB-NAME go-redis(,go1.25)", "+OK"),
        ("sentinel get-master-addr-by-name shop", &address),
        ("sentinel sentinels shop", "*1\r\n%5\r\n"),
        ("sentinel replicas shop", "*1\r\n%9\r\n"),
        (
            "subscribe +switch-master +slave-reconf-done",
            ">3\r\n$9\r\nsubscribe\r\n$14\r\n+switch-master\r\n:1\r\n",
        ),
        ("ping", ">3\r\n$9\r\nsubscribe\r\n$18\r\n+slave-reconf-done\r\n:2\r\n"),
    ];
    for steps in [&jedis[..], &lettuce, &go_redis] {
        let mut client = Client::connect_expecting_resp3(set.sentinel_ports[0]);
        client.send(&steps.iter().flat_map(|(command, _)| encode_command(command)).collect::<Vec<_>>());
        for (command, expected_prefix) in steps {
            let reply = client.receive_raw();
            assert!(reply.starts_with(expected_prefix), "{command}: {reply}");
        }
        if steps == go_redis {
            // `subscribe` had two replies, so the reply to `ping` remains.
            assert_eq!(client.receive_raw(), "+PONG\r\n");
        }
    }
}

/// The expected replies are those of Redis Sentinel 8.8.
fn assert_subscriber_replies(client: &mut Client) {
    client.assert_reply("UNSUBSCRIBE", "*3\r\n$11\r\nunsubscribe\r\n$-1\r\n:0\r\n");
    client.assert_reply("SUBSCRIBE a", "*3\r\n$9\r\nsubscribe\r\n$1\r\na\r\n:1\r\n");
    client.assert_reply("PSUBSCRIBE a*", "*3\r\n$10\r\npsubscribe\r\n$2\r\na*\r\n:2\r\n");
    client.assert_reply("PING", "*2\r\n$4\r\npong\r\n$0\r\n\r\n");
    client.assert_error("ROLE", "ERR Can't execute 'role'");
    client.assert_reply("UNSUBSCRIBE", "*3\r\n$11\r\nunsubscribe\r\n$1\r\na\r\n:1\r\n");
    client.assert_reply("PUNSUBSCRIBE a*", "*3\r\n$12\r\npunsubscribe\r\n$2\r\na*\r\n:0\r\n");
    client.assert_reply("PING", "+PONG\r\n");
}

fn assert_limits(set: &ReplicaSet) {
    let mut client = set.connect_to_sentinel(0);
    let channels: Vec<_> = (0..=64).map(|index| index.to_string()).collect();
    client.assert_error(&format!("SUBSCRIBE {}", channels.join(" ")), "at most 64");
    client.assert_error(&format!("PSUBSCRIBE {}", "*".repeat(65)), "longer than 64 bytes");
    client.assert_reply("PING", "+PONG\r\n");
    client.assert_error(&format!("PING {}", "x".repeat(20_000)), "Protocol error");
    client.assert_closed();

    let mut data_client = set.connect(0);
    data_client.assert_ok("CONFIG SET maxclients 1");
    assert_contains(&Client::connect(set.sentinel_ports[0]).receive().to_error(), "max number of clients");
    data_client.assert_ok("CONFIG SET maxclients 100");
}

fn assert_password_handling(set: &mut ReplicaSet) {
    let protected_node = set.add_node("--requirepass secret");
    wait_until("the Sentinel to ask for a password", || {
        let reply = Client::connect(set.sentinel_ports[protected_node]).try_call("PING");
        reply.is_some_and(|reply| reply.to_error().starts_with("NOAUTH"))
    });
    let mut client = Client::connect(set.sentinel_ports[protected_node]);
    for command in ["HELLO 3", "SENTINEL MASTERS", "SUBSCRIBE +switch-master", "INFO"] {
        client.assert_error(command, "NOAUTH Authentication required. Set the client's Sentinel password");
    }
    client.assert_error("AUTH wrong", "WRONGPASS");
    client.assert_ok("AUTH secret");
    assert_eq!(client.call("SENTINEL MASTERS").to_array().len(), 1);

    let settings_file = create_temp_file("sentinel-auth = false");
    let open_node =
        set.add_node(&format!("--requirepass secret --config {}", settings_file.path().display()));
    let mut client = set.connect_to_sentinel(open_node);
    assert_eq!(client.call("SENTINEL MASTERS").to_array().len(), 1);
    client.assert_error("AUTH wrong", "WRONGPASS");
    client.assert_ok("AUTH secret");
    set.connect(open_node).assert_error("BF.EXISTS a x", "NOAUTH");

    let mut subscriber = set.connect_to_sentinel(open_node);
    assert!(!subscriber.call("SUBSCRIBE +switch-master").has_error());
    std::fs::write(&settings_file, "sentinel-auth = true").unwrap();
    set.cluster.nodes[open_node].get_server().send_signal(Signal::HUP);
    while subscriber.try_receive().is_some() {}
    client.assert_reply("PING", "+PONG\r\n");
    Client::connect(set.sentinel_ports[open_node]).assert_error("PING", "NOAUTH");
}

fn assert_tls_and_announced_port(set: &mut ReplicaSet) {
    let authority = CertificateAuthority::new("authority");
    let directory = create_temp_dir();
    authority.write_pem_files(directory.path());
    let (tls_port, sentinel_port) = (allocate_port(), allocate_port());
    let flags = format!(
        "--etcd {} --advertise 127.0.0.1:{tls_port} --cluster-port {} --tls-port {tls_port} --tls-cert-file cert \
         --tls-key-file key --sentinel-port {sentinel_port} --sentinel-announce-port 26000",
        set.cluster.etcd.get_url(),
        allocate_port()
    );
    let _server = Server::start_empty_with(|data_directory| {
        let mut command = create_server_command(data_directory, &flags.split(' ').collect::<Vec<_>>());
        command.current_dir(directory.path());
        command
    });
    wait_until("the Sentinel to answer through TLS", || {
        authority
            .connect_to_port(sentinel_port, None)
            .try_call("ROLE")
            .is_some_and(|reply| !reply.has_error())
    });
    let mut client = set.connect_to_sentinel(0);
    wait_until("the announced port to be listed", || {
        to_flags_by_port(&client.call("SENTINEL SENTINELS shop")).contains_key("26000")
    });
}

#[test]
fn inconsistent_sentinel_arguments_are_rejected() {
    let directory = create_temp_dir();
    let output =
        run_expecting_failure(&mut create_server_command(directory.path(), &["--sentinel-port", "auto"]));
    assert_contains(&output, "'sentinel-port' requires a cluster node");

    let etcd_url = format!("http://127.0.0.1:{}", allocate_port());
    for (arguments, expected_error) in [
        ("init --replicas 1", "either --shards N or --mode sentinel"),
        ("init --replicas 1 --mode sentinel --shards 2", "exactly one shard"),
        ("init --replicas 1 --shards 1 --name shop", "--name applies only"),
        ("set-mode cluster --name shop", "--name applies only"),
        ("init --replicas 1 --mode sentinel --name a,b", "a service name must have"),
    ] {
        let mut command = create_sepal_command();
        command.arg("cluster").args(arguments.split(' ')).args(["--etcd", &etcd_url]);
        assert_contains(&run_expecting_failure(&mut command), expected_error);
    }
}
