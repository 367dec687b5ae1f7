//! A mirror finds the primary in Sentinel mode, where nodes send no redirects.

use super::replica_set::ReplicaSet;
use crate::support::mirrors::client::{assert_follows_add, create_guard_filter, start_mirror};
use crate::support::wait::wait_until;

#[test]
#[ignore = "needs etcd"]
fn mirrors_find_the_primary_from_either_node_and_follow_a_failover() {
    let mut set = ReplicaSet::new(1, "");
    let old_primary = set.cluster.wait_for_primary(0, None);
    let mut client = set.connect(old_primary);
    create_guard_filter(&mut client, "users");
    let mirrors = [0, 1].map(|node| start_mirror(set.cluster.nodes[node].port, "users"));
    for (index, mirror) in mirrors.iter().enumerate() {
        assert_follows_add(mirror, &mut client, "users", &format!("before-{index}"));
    }

    set.cluster.nodes[old_primary].kill();
    let new_primary = set.cluster.wait_for_primary(0, Some(old_primary));
    wait_until("the new primary to serve", || set.fetch_http_status(new_primary, "/primary") == 200);
    let mut client = set.connect(new_primary);
    for (index, mirror) in mirrors.iter().enumerate() {
        assert_follows_add(mirror, &mut client, "users", &format!("after-{index}"));
    }
}
