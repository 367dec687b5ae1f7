//! Client-side caching and `WAIT` on a primary and its replica.

use crate::support::cluster::network::Link;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::resp::encode_command;
use crate::support::tracking::{INVALIDATE_ALL, enable_tracking, format_invalidation};
use crate::support::wait::wait_until;

#[test]
#[ignore = "needs etcd"]
fn replicated_changes_and_a_lost_lease_invalidate_caches() {
    let cluster = TestCluster::new(1, 1);
    let primary = &cluster.nodes[cluster.wait_for_primary(0, None)];
    let replica = &cluster.nodes[cluster.get_replicas(0)[0]];
    let mut readers = [primary, replica].map(|node| enable_tracking(node.connect(), ""));
    for reader in &mut readers {
        reader.assert_reply("BF.EXISTS k a", "#f\r\n");
    }
    primary.connect().assert_reply("BF.ADD k a", ":1\r\n");
    for reader in &mut readers {
        assert_eq!(reader.receive_raw(), format_invalidation("k"));
        reader.assert_reply("BF.EXISTS k b", "#f\r\n");
    }

    // The replica loses its read lease, and the isolated primary cannot know of the writes to its successor.
    cluster.network.partition(primary.port, Link::Etcd);
    cluster.network.partition(primary.port, Link::OtherNodes);
    cluster.network.partition(replica.port, Link::OtherNodes);
    for reader in &mut readers {
        assert_eq!(reader.receive_raw(), INVALIDATE_ALL);
    }
}

#[test]
#[ignore = "needs etcd"]
fn wait_counts_the_replicas_that_are_in_sync() {
    let mut cluster = TestCluster::new(1, 1);
    let mut client = cluster.nodes[cluster.wait_for_primary(0, None)].connect();
    let replica_index = cluster.get_replicas(0)[0];
    cluster.nodes[replica_index].connect().assert_error("WAIT 0 0", "replica instances");
    client.assert_reply("BF.ADD k a", ":1\r\n");
    client.assert_reply("WAIT 1 0", ":1\r\n");
    client.assert_reply("WAIT 2 50", ":1\r\n");

    cluster.nodes[replica_index].kill();
    wait_until("a write without the replica", || !client.call("BF.ADD k b").has_error());
    client.assert_reply("WAIT 1 50", ":0\r\n");
    client.send(&encode_command("WAIT 1 0"));
    cluster.nodes[replica_index].start();
    assert_eq!(client.receive_raw(), ":1\r\n");
}
