//! Marker keys in a cluster.

use crate::support::cluster::test_cluster::TestCluster;
use crate::support::files::create_temp_dir;

#[test]
#[ignore = "needs etcd"]
fn markers_reach_a_replica_by_full_sync_and_by_stream_and_survive_a_failover() {
    let mut cluster = TestCluster::new(1, 1);
    let old_primary = cluster.wait_for_primary(0, None);
    let replica = cluster.get_replicas(0)[0];
    let mut writer = cluster.nodes[old_primary].connect();
    writer.assert_error("SWAPDB 0 0", "ERR SWAPDB is not allowed in cluster mode");
    writer.assert_error("MGET a b", "CROSSSLOT");
    writer.assert_ok("SET {t}ready 1 PXAT 4102444800000");
    let mut reader = cluster.nodes[replica].connect();
    reader.assert_ok("READONLY");
    reader.assert_reply("GET {t}ready", "$1\r\n1\r\n");
    reader.assert_error("SET {t}ready 0", "MOVED");

    // A node that returns with an empty directory needs a full sync.
    cluster.nodes[replica].kill();
    cluster.nodes[replica].dir = create_temp_dir();
    writer.assert_reply("INCR {t}version", ":1\r\n");
    cluster.nodes[replica].start();
    cluster.wait_until_in_sync();
    writer.assert_reply("INCR {t}version", ":2\r\n");

    cluster.nodes[old_primary].kill();
    let mut client = cluster.nodes[cluster.wait_for_primary(0, Some(old_primary))].connect();
    client.assert_reply("MGET {t}ready {t}version", "*2\r\n$1\r\n1\r\n$1\r\n2\r\n");
    client.assert_reply("PEXPIRETIME {t}ready", ":4102444800000\r\n");
}
