//! What clients observe when the primary of a cluster in Sentinel mode is cut off and replaced.

use super::replica_set::{ReplicaSet, to_flags_by_port, to_texts};
use crate::support::assertions::assert_contains;
use crate::support::client::Client;
use crate::support::cluster::network::Link;
use crate::support::resp::encode_command;
use crate::support::wait::{wait_for, wait_until};

/// Returns the message of the next event on `channel`, for a client that has subscribed to a pattern.
fn wait_for_event(subscriber: &mut Client, channel: &str) -> String {
    wait_for(channel, || {
        let fields = to_texts(&subscriber.receive());
        (fields[2] == channel).then(|| fields[3].clone())
    })
}

#[test]
#[ignore = "needs etcd"]
fn a_partitioned_primary_stops_answering_and_its_successor_is_announced() {
    let set = ReplicaSet::new(1, "");
    let old_primary = set.cluster.wait_for_primary(0, None);
    let new_primary = 1 - old_primary;
    let (old_port, new_port) = (set.format_port(old_primary), set.format_port(new_primary));
    let [mut old_subscriber, mut new_subscriber] = [old_primary, new_primary].map(|node| {
        let mut subscriber = set.connect_to_sentinel(node);
        subscriber.call("PSUBSCRIBE [-+]*");
        subscriber
    });
    let mut resp3_subscriber = set.connect_to_sentinel(new_primary);
    resp3_subscriber.switch_to_resp3();
    resp3_subscriber
        .assert_reply("SUBSCRIBE +switch-master", ">3\r\n$9\r\nsubscribe\r\n$14\r\n+switch-master\r\n:1\r\n");
    let mut idle_client = set.connect(old_primary);
    let mut writer = set.connect(old_primary);
    writer.assert_reply("BF.ADD filter before", ":1\r\n");

    for link in [Link::Etcd, Link::OtherNodes] {
        set.cluster.network.partition(set.cluster.nodes[old_primary].port, link);
    }
    writer.send(&encode_command("BF.ADD filter unacknowledged"));
    let expected_switch = format!("shop 127.0.0.1 {old_port} 127.0.0.1 {new_port}");
    assert_eq!(wait_for_event(&mut new_subscriber, "+switch-master"), expected_switch);
    let expected_push = format!(
        ">3\r\n$7\r\nmessage\r\n$14\r\n+switch-master\r\n${}\r\n{expected_switch}\r\n",
        expected_switch.len()
    );
    assert_eq!(resp3_subscriber.receive_raw(), expected_push);
    wait_until("the new primary to serve", || set.fetch_http_status(new_primary, "/primary") == 200);
    set.connect(new_primary).assert_reply("BF.ADD filter after", ":1\r\n");

    // The old primary cannot learn that it was deposed, and lacks the last add.
    assert_eq!(set.fetch_http_status(old_primary, "/primary"), 503);
    for command in ["BF.EXISTS filter after", "BF.ADD filter other", "EVAL return(1) 0"] {
        assert_contains(&call_until_answered(&set, old_primary, command), "MASTERDOWN");
    }
    assert_contains(&writer.receive().to_error(), "MASTERDOWN The write may not have reached the replicas");
    writer.assert_closed();
    idle_client.assert_closed();
    assert_eq!(set.connect(old_primary).get_info_field("role"), "slave");
    wait_until("the Sentinel to close its subscriber", || old_subscriber.try_receive().is_none());
    assert_contains(
        &Client::connect(set.sentinel_ports[old_primary]).receive().to_error(),
        "ask another Sentinel",
    );

    let mut sentinel = set.connect_to_sentinel(new_primary);
    assert_eq!(to_flags_by_port(&sentinel.call("SENTINEL REPLICAS shop"))[&old_port], "s_down,slave");
    sentinel.assert_error("SENTINEL CKQUORUM shop", "NOQUORUM");

    set.cluster.network.heal();
    assert_contains(&wait_for_event(&mut new_subscriber, "-sdown"), &format!("slave 127.0.0.1:{old_port} "));
    set.wait_until_in_sync();
    let address = set.connect_to_sentinel(old_primary).call("SENTINEL GET-MASTER-ADDR-BY-NAME shop");
    assert_eq!(to_texts(&address), ["127.0.0.1", &new_port]);
    set.connect(old_primary).assert_reply("BF.MEXISTS filter before after", "*2\r\n:1\r\n:1\r\n");
}

/// Returns the error reply to `command`. The node may close a connection before it has read the command.
fn call_until_answered(set: &ReplicaSet, node: usize, command: &str) -> String {
    wait_for("a reply", || set.connect(node).try_call(command)).to_error()
}

#[test]
#[ignore = "needs etcd"]
fn without_etcd_only_nodes_with_a_lease_answer() {
    let mut set = ReplicaSet::new(1, "");
    let primary = set.cluster.wait_for_primary(0, None);
    let replica = 1 - primary;
    set.cluster.etcd.kill();
    for node in [primary, replica] {
        let mut sentinel = set.connect_to_sentinel(node);
        wait_until("the outage to be noticed", || sentinel.call("SENTINEL CKQUORUM shop").has_error());
        let address = sentinel.call("SENTINEL GET-MASTER-ADDR-BY-NAME shop");
        assert_eq!(to_texts(&address), ["127.0.0.1", &set.format_port(primary)]);
    }

    // A node that restarts now knows its mode, but not its role.
    set.cluster.nodes[replica].kill();
    set.cluster.nodes[replica].start();
    let mut client = set.connect(replica);
    client.assert_ok("SELECT 3");
    assert_eq!([client.get_info_field("cluster_enabled"), client.get_info_field("role")], ["0", "slave"]);
    client.assert_error("BF.EXISTS filter item", "MASTERDOWN");
    assert_contains(
        &Client::connect(set.sentinel_ports[replica]).receive().to_error(),
        "ask another Sentinel",
    );
}
