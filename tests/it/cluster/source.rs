//! A source in a cluster, which the primary of its key follows.

use crate::support::cluster::etcd::Etcd;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::files::create_temp_file;
use crate::support::postgres::Postgres;
use crate::support::sources::{
    MISSING_ID, USERS_SCHEMA, format_users_source, guard_item, wait_for_answer, wait_for_state,
};

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn the_primary_follows_the_table_across_a_handover_and_a_failover() {
    let postgres = Postgres::start(USERS_SCHEMA);
    let mut session = postgres.connect();
    let settings = create_temp_file(format_users_source(&postgres));
    let mut cluster = TestCluster::new_uninitialized(Etcd::new(1, Vec::new()), 1);
    for _ in 0..2 {
        cluster.add_node_with_flags(&format!("--config {}", settings.path().display()));
    }
    assert_eq!(cluster.run_admin("init --shards 1 --replicas 1").code, Some(0));
    let mut verify_roles = |cluster: &TestCluster, new_id: &str| {
        session.execute(&format!("INSERT INTO users VALUES ({new_id})"));
        cluster.wait_until_in_sync();
        let primary = cluster.wait_for_primary(0, None);
        wait_for_answer(&mut cluster.nodes[primary].connect(), "users", new_id, 1);
        wait_for_answer(&mut cluster.nodes[primary].connect(), "users", MISSING_ID, 0);
        let mut replica = cluster.nodes[1 - primary].connect();
        assert_ne!(guard_item(&mut replica, "users", new_id), 0);
        wait_for_state(&mut replica, "users", "standby");
        assert_eq!(guard_item(&mut replica, "users", MISSING_ID), -1);
        session.wait_for_output("SELECT count(*) FROM pg_replication_slots", "1");
        primary
    };
    verify_roles(&cluster, "101");

    assert_eq!(cluster.run_admin("failover").code, Some(0));
    let old_primary = verify_roles(&cluster, "102");

    cluster.nodes[old_primary].kill();
    cluster.wait_for_primary(0, Some(old_primary));
    cluster.nodes[old_primary].start();
    verify_roles(&cluster, "103");
}
