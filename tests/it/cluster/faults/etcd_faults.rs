//! etcd is stopped, unreachable, restored or wiped.

use super::fault::{Fault, FaultContext, NodeFailure};
use crate::support::cluster::etcd::Etcd;
use crate::support::cluster::network::Link;
use crate::support::process::Process;

/// This many batches take longer than any lease lasts.
const BATCHES_PER_LEASE: usize = 450;

pub const ETCD_FAULTS: &[Fault] = &[
    Fault::new("etcd stopped", |cx| stop_etcd(cx, Etcd::kill, BATCHES_PER_LEASE)).include_in_short_run(),
    Fault::new("etcd leader killed", |cx| stop_etcd(cx, Etcd::kill_leader, 30)).include_in_short_run(),
    Fault::new("etcd unreachable from primary", partition_primary_from_etcd),
    Fault::new("etcd restored", |cx| lose_etcd_records(cx, Etcd::restore_snapshot)).include_in_short_run(),
    Fault::new("etcd wiped", |cx| lose_etcd_records(cx, Etcd::wipe)).include_in_short_run(),
];

fn stop_etcd(cx: &mut FaultContext, kill_members: fn(&mut Etcd), batch_count: usize) {
    kill_members(&mut cx.cluster.etcd);
    cx.workload.wait_for_writes(batch_count);
    cx.cluster.etcd.start();
}

fn partition_primary_from_etcd(cx: &mut FaultContext) {
    let failure = NodeFailure::Partition(&[Link::Etcd]);
    cx.start_failure(cx.primary, failure);
    cx.workload.wait_for_writes(BATCHES_PER_LEASE);
    cx.repair_failure(cx.primary, failure);
}

/// Lets the primary acknowledge adds without replicas, kills it, and calls `replace_records`, which may restore a
/// backup in which the replicas were still in sync. The stale replicas restart before the primary.
fn lose_etcd_records(cx: &mut FaultContext, replace_records: fn(&mut Etcd)) {
    let cluster = &mut *cx.cluster;
    let replicas = cluster.get_replicas(cx.shard);
    cluster.etcd.save_snapshot();
    for &replica in &replicas {
        cluster.nodes[replica].kill();
    }
    cx.workload.wait_for_writes(30);
    cluster.nodes[cx.primary].kill();
    replace_records(&mut cluster.etcd);
    for replica in replicas {
        cluster.nodes[replica].start();
    }
    let has_records = !cluster.etcd.run_etcdctl(&["get", "/sepal/cluster"]).trim().is_empty();
    let _recover_process =
        (!has_records).then(|| Process::spawn(&mut cluster.create_admin_command("recover")));
    cluster.wait_until_blocked_on(cx.primary);
    // The other shard stays available. Meanwhile the leases expire, so the stale replicas could attempt a failover.
    cx.workload.wait_for_any_writes(BATCHES_PER_LEASE);
    cluster.nodes[cx.primary].start();
}
