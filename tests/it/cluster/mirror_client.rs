//! A mirror finds its key's primary from any node of a cluster.

use crate::support::cluster::test_cluster::TestCluster;
use crate::support::mirrors::client::{assert_follows_add, create_guard_filter, start_mirror};
use crate::support::wait::wait_until;

#[test]
#[ignore = "needs etcd"]
fn a_mirror_follows_a_redirect_and_outlives_the_node_in_its_url() {
    let mut cluster = TestCluster::new(2, 1);
    let key = cluster.create_key(1, "users");
    let (url_node, old_primary) = (cluster.get_replicas(0)[0], cluster.wait_for_primary(1, None));
    let mut client = cluster.nodes[old_primary].connect();
    create_guard_filter(&mut client, &key);
    let mirror = start_mirror(cluster.nodes[url_node].port, &key);
    assert_follows_add(&mirror, &mut client, &key, "before");

    cluster.nodes[url_node].kill();
    cluster.nodes[old_primary].kill();
    let mut client = cluster.nodes[cluster.wait_for_primary(1, Some(old_primary))].connect();
    wait_until("the new primary to serve", || !client.call(&format!("BF.SEAL {key}")).has_error());
    assert_follows_add(&mirror, &mut client, &key, "after");
    assert!(mirror.might_contain(b"before"));
}
