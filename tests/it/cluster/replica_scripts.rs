//! Scripts on a replica see consistent data and do not block replication.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use crate::support::assertions::assert_contains;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::scripts::{eval_script, run_transaction};

#[test]
#[ignore = "needs etcd"]
fn scripts_on_a_replica_are_consistent_and_do_not_block_replication() {
    let cluster = TestCluster::new(1, 1);
    let primary = &cluster.nodes[cluster.wait_for_primary(0, None)];
    let replica = &cluster.nodes[cluster.get_replicas(0)[0]];
    let mut writer = primary.connect();
    let mut reader = replica.connect();
    for key in ["{t}a", "{t}b", "{t}idle"] {
        writer.assert_ok(&format!("BF.RESERVE {key} 1e-15 1000"));
    }
    let count_membership_changes = || primary.get_server().read_log().matches("in sync now").count();
    let initial_change_count = count_membership_changes();
    let is_stopped = AtomicBool::new(false);
    let (differences, errors) = thread::scope(|scope| {
        scope.spawn(|| {
            for item in (0..).take_while(|_| !is_stopped.load(Relaxed)) {
                run_transaction(
                    &mut writer,
                    &[&format!("BF.ADD {{t}}a {item}"), &format!("BF.ADD {{t}}b {item}")],
                );
            }
        });
        let reads = thread::scope(|scope| {
            let reads = scope.spawn(|| {
                let difference = "local a = redis.call('BF.CARD', '{t}a') for _ = 1, 5000 do end
                                  return redis.call('BF.CARD', '{t}b') - a";
                let differences: Vec<_> =
                    (0..500).map(|_| eval_script(&mut reader, difference).as_integer()).collect();
                let endless_read = "while(true)do(redis.call)('BF.CARD','{t}idle')end";
                let errors = [
                    eval_script(&mut reader, "redis.call('BF.CARD', '{t}a') while true do end").to_error(),
                    run_transaction(&mut reader, &["BF.CARD {t}idle", &format!("EVAL {endless_read} 0")])[1]
                        .to_error(),
                    eval_script(&mut reader, "while true do redis.pcall('BF.CARD', '{t}a') end").to_error(),
                ];
                (differences, errors)
            });
            reads.join()
        });
        is_stopped.store(true, Relaxed);
        reads.unwrap()
    });
    assert_eq!(differences, [0; 500]);
    assert_contains(&errors[0], "ran for more than 5s");
    assert_contains(&errors[1], "ran for more than 5s");
    assert!(errors[2].contains("TRYAGAIN") || errors[2].contains("ran for more than 5s"), "{}", errors[2]);
    assert_eq!(count_membership_changes(), initial_change_count, "the replica left the in-sync set");
}

#[test]
#[ignore = "needs etcd"]
fn a_replica_runs_a_read_only_script_with_keys_after_readonly() {
    let cluster = TestCluster::new(1, 1);
    let mut writer = cluster.nodes[cluster.wait_for_primary(0, None)].connect();
    let mut reader = cluster.nodes[cluster.get_replicas(0)[0]].connect();
    writer.assert_reply("BF.ADD k a", ":1\r\n");
    let arguments = "return(redis.call('BF.EXISTS',KEYS[1],'a')) 1 k";
    reader.assert_ok("READONLY");
    reader.assert_reply(&format!("EVAL_RO {arguments}"), ":1\r\n");
    reader.assert_error(&format!("EVAL {arguments}"), "MOVED");
    reader.assert_error("EVAL_RO return(redis.call('DEL',KEYS[1])) 1 k", "read-only scripts");
    reader.assert_ok("READWRITE");
    reader.assert_error(&format!("EVAL_RO {arguments}"), "MOVED");
}
