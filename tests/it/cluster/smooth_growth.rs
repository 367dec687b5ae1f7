//! A plain filter's quotient layer on a replica.

use crate::support::cluster::test_cluster::TestCluster;
use crate::support::dumps::dump_bloom_filter;
use crate::support::files::create_temp_dir;
use crate::support::items::generate_items;

#[test]
#[ignore = "needs etcd"]
fn a_replica_has_the_same_blocks_after_a_full_sync_and_further_splits() {
    let mut cluster = TestCluster::new(1, 1);
    let old_primary = cluster.wait_for_primary(0, None);
    let replica = cluster.get_replicas(0)[0];
    let mut writer = cluster.nodes[old_primary].connect();
    writer.add_items("f", &generate_items("", 0..150_000));

    // A node that returns with an empty directory needs a full sync.
    cluster.nodes[replica].kill();
    cluster.nodes[replica].dir = create_temp_dir();
    cluster.nodes[replica].start();
    writer.add_items("f", &generate_items("", 150_000..200_000));
    cluster.wait_until_in_sync();
    writer.add_items("f", &generate_items("", 200_000..250_000));
    let expected = dump_bloom_filter(&mut writer, "f");

    cluster.nodes[old_primary].kill();
    let mut client = cluster.nodes[cluster.wait_for_primary(0, Some(old_primary))].connect();
    let is_equal = dump_bloom_filter(&mut client, "f") == expected;
    assert!(is_equal, "the promoted replica's filter differs");
}
