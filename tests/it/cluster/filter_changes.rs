//! A replica follows the changes to a filter that no add causes.

use crate::support::cluster::test_cluster::TestCluster;
use crate::support::items::generate_items;
use crate::support::wait::wait_until;

#[test]
#[ignore = "needs etcd"]
fn a_replica_follows_bf_grow_and_the_freeing_of_an_idle_window() {
    let cluster = TestCluster::new(1, 1);
    let mut primary = cluster.nodes[cluster.wait_for_primary(0, None)].connect();
    let mut replica = cluster.nodes[cluster.get_replicas(0)[0]].connect();
    let items = generate_items("", 0..1000);
    primary.assert_ok("BF.RESERVE w 1e-9 1000 WINDOW 1");
    let empty_size = primary.call("BF.INFO w SIZE");
    primary.add_items("w", &items);
    primary.assert_ok("BF.RESERVE f 1e-9 100 NONSCALING");
    primary.assert_ok("BF.GROW f 0.01 EXPANSION 3");
    primary.add_items("f", &items);

    replica.assert_ok("READONLY");
    wait_until("the replica to answer", || !replica.call("BF.EXISTS f 0").has_error());
    replica.assert_contains_all("f", &items);
    replica.assert_reply("BF.INFO f EXPANSION", "*1\r\n:3\r\n");
    wait_until("the replica to free the generation", || replica.call("BF.INFO w SIZE") == empty_size);
}
