//! The leases, the committed offset and the in-sync set of a primary with one replica.

use super::*;

fn to_time(millis: u64) -> Duration {
    Duration::from_millis(10_000 + millis)
}

fn create_record(revision: i64, in_sync: &[&str]) -> ShardRecord {
    let to_addresses =
        |hosts: &[&str]| hosts.iter().map(|host| format!("{host}:1").parse().unwrap()).collect();
    ShardRecord {
        members: to_addresses(&["primary", "replica"]),
        in_sync: to_addresses(in_sync),
        revision,
        ..ShardRecord::default()
    }
}

fn create_replica_set(in_sync: &[&str]) -> ReplicaSet {
    ReplicaSet::new("primary:1".parse().unwrap(), &create_record(1, in_sync), to_time(0))
}

/// The only replica has acknowledged a heartbeat and offset 50, and the stream ends at offset 60.
fn create_connected_set(in_sync: &[&str]) -> (ReplicaSet, LinkId) {
    let mut replica_set = create_replica_set(in_sync);
    let link_id = replica_set.register_link(&"replica:1".parse().unwrap()).unwrap();
    let replica = replica_set.find_replica(link_id).unwrap();
    replica.start_stream(Some(7), 50, 50);
    let ack = Ack {
        sent_at: Duration::from_secs(1),
        last_heartbeat_sent_at: to_time(0),
        offset: 50,
        ..Ack::default()
    };
    if replica.record_ack(ack, 60, to_time(1)) {
        replica.set_catch_up_offset(60);
    }
    (replica_set, link_id)
}

#[test]
fn a_new_primary_has_no_lease_until_its_replicas_acknowledge_a_heartbeat() {
    let replica_set = create_replica_set(&["primary", "replica"]);
    assert_eq!(replica_set.get_lease_expiry(), Duration::ZERO);
    assert_eq!(replica_set.get_committed_offset(to_time(0)), 0);
    assert_eq!(create_connected_set(&["primary", "replica"]).0.get_lease_expiry(), to_time(1900));
}

#[test]
fn an_unresponsive_replica_blocks_commits_until_it_is_removed_and_its_read_lease_has_expired() {
    let (mut replica_set, link_id) = create_connected_set(&["primary", "replica"]);
    let expected_lease = ReadLease { start: Duration::from_secs(1), duration: Duration::from_millis(1800) };
    assert_eq!(replica_set.grant_read_lease(link_id, to_time(100)), Ok(expected_lease));
    assert_eq!(replica_set.propose_in_sync_set(to_time(999)), None);
    assert_eq!(replica_set.propose_in_sync_set(to_time(1000)), Some(create_record(1, &["primary"])));
    assert_eq!(replica_set.get_lease_expiry(), to_time(1900));
    assert_eq!(replica_set.get_committed_offset(to_time(5000)), 50);

    replica_set.apply_record(&create_record(2, &["primary"]), to_time(1010));
    assert_eq!(replica_set.get_lease_expiry(), Duration::MAX);
    assert_eq!(replica_set.get_committed_offset(to_time(1899)), 50);
    assert_eq!(replica_set.get_committed_offset(to_time(1900)), u64::MAX);
}

#[test]
fn a_replica_counts_as_in_sync_from_its_proposal_until_a_later_record_excludes_it() {
    let (mut replica_set, link_id) = create_connected_set(&["primary"]);
    assert_eq!(replica_set.get_committed_offset(to_time(1)), 50);
    assert_eq!(replica_set.propose_in_sync_set(to_time(1)), None);
    let ack = Ack { sent_at: to_time(2), last_heartbeat_sent_at: to_time(0), offset: 60, ..Ack::default() };
    replica_set.find_replica(link_id).unwrap().record_ack(ack, 70, to_time(2));
    assert_eq!(replica_set.propose_in_sync_set(to_time(2)), Some(create_record(1, &["primary", "replica"])));
    assert_eq!(replica_set.grant_read_lease(link_id, to_time(3)).unwrap().duration, Duration::ZERO);

    assert!(!replica_set.find_replica(link_id).unwrap().stop_stream(to_time(4)));
    assert!(!replica_set.has_replica_ready_for_full_sync(to_time(4)));
    assert_eq!(replica_set.propose_in_sync_set(to_time(4)), Some(create_record(1, &["primary"])));
    assert_eq!(replica_set.get_lease_expiry(), to_time(1900));

    replica_set.apply_record(&create_record(2, &["primary"]), to_time(5));
    assert!(replica_set.has_replica_ready_for_full_sync(to_time(5)));
    assert_eq!(replica_set.propose_in_sync_set(to_time(5)), None);
    assert_eq!(replica_set.get_committed_offset(to_time(5)), u64::MAX);
}

#[test]
fn a_leaving_replica_blocks_commits_only_until_the_record_excludes_it() {
    let (mut replica_set, link_id) = create_connected_set(&["primary", "replica"]);
    replica_set.grant_read_lease(link_id, to_time(100)).unwrap();
    let ack = Ack { last_heartbeat_sent_at: to_time(100), offset: 55, is_leaving: true, ..Ack::default() };
    replica_set.find_replica(link_id).unwrap().record_ack(ack, 60, to_time(101));
    assert_eq!(replica_set.grant_read_lease(link_id, to_time(102)).unwrap().duration, Duration::ZERO);
    assert_eq!(replica_set.propose_in_sync_set(to_time(102)), Some(create_record(1, &["primary"])));
    assert_eq!(replica_set.get_committed_offset(to_time(102)), 55);

    replica_set.apply_record(&create_record(2, &["primary"]), to_time(103));
    assert!(!replica_set.find_replica(link_id).unwrap().record_ack(ack, 60, to_time(103)));
    assert!(replica_set.find_replica(link_id).unwrap().has_left(to_time(103)));
    assert_eq!(replica_set.get_committed_offset(to_time(103)), u64::MAX);
}

#[test]
fn an_inherited_read_lease_blocks_commits_even_if_its_holder_is_not_a_member() {
    for holder in ["replica:1", "forgotten:1"] {
        let mut replica_set = create_replica_set(&["primary"]);
        replica_set.inherit_read_leases(&[holder.parse().unwrap()], to_time(0));
        replica_set.check_timeouts(to_time(1999));
        assert_eq!(replica_set.get_committed_offset(to_time(1999)), 0);
        assert_eq!(replica_set.get_committed_offset(to_time(2000)), u64::MAX);
    }
}

#[test]
fn only_the_process_that_receives_the_stream_can_be_the_successor() {
    let create_nodes = |instance_id| {
        let address: Address = "replica:1".parse().unwrap();
        BTreeMap::from([(
            address.clone(),
            NodeRecord { address, cluster_port: 0, cluster_tls: false, instance_id },
        )])
    };
    let (replica_set, _) = create_connected_set(&["primary", "replica"]);
    assert!(replica_set.choose_successor(&create_nodes(7)).is_some());
    assert_eq!(replica_set.choose_successor(&create_nodes(8)), None);
    assert_eq!(create_connected_set(&["primary"]).0.choose_successor(&create_nodes(7)), None);
}
