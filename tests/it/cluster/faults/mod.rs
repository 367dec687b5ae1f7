//! Injects one fault after another into a cluster under verified traffic, and prints the write stalls of each kind.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `CLUSTER_FAULTS` | The number of faults, which cycle through all kinds. Without it, the short run's faults run once |
//! | `CLUSTER_FAULT_FILTER` | Selects the kinds whose name contains this text, and runs each once by default |
//! | `TEST_SEED` | Determines the order of the faults, their targets and their timing |
//!
//! To add a kind of fault, list it in its family's file. A new family also needs an entry in [`FAULT_FAMILIES`].

mod etcd_faults;
mod fault;
mod handover_faults;
mod node_faults;
mod slot_move_faults;
pub mod workload;

use std::collections::BTreeMap;
use std::time::Instant;

use fastrand::Rng;

use crate::support::cluster::etcd::Etcd;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::environment::{create_seeded_rng, read_env_number};
use fault::{Fault, FaultContext};
use workload::{Workload, WriteStats};

const SHARD_COUNT: usize = 2;
const REPLICA_COUNT: usize = 2;
const FAULT_FAMILIES: &[&[Fault]] = &[node_faults::NODE_FAULTS, etcd_faults::ETCD_FAULTS];

fn is_short_run() -> bool {
    ["CLUSTER_FAULT_FILTER", "CLUSTER_FAULTS"].iter().all(|name| std::env::var_os(name).is_none())
}

fn select_faults(rng: &mut Rng) -> Vec<&'static Fault> {
    let kinds = FAULT_FAMILIES.iter().chain(handover_faults::HANDOVER_FAULTS).copied().flatten().collect();
    select_from(kinds, |fault| fault.name, |fault| fault.is_in_short_run, rng)
}

/// Returns those of `kinds` that the environment selects, in a random order.
fn select_from<F: Clone>(
    mut kinds: Vec<F>,
    get_name: fn(&F) -> &str,
    is_in_short_run: fn(&F) -> bool,
    rng: &mut Rng,
) -> Vec<F> {
    let name_filter = std::env::var("CLUSTER_FAULT_FILTER").unwrap_or_default();
    kinds.retain(|fault| {
        (is_in_short_run(fault) || !is_short_run()) && get_name(fault).contains(&name_filter)
    });
    assert!(!kinds.is_empty(), "no fault matches {name_filter:?}");
    let fault_count = read_env_number("CLUSTER_FAULTS", kinds.len() as u64) as usize;
    let rounds = std::iter::repeat_with(|| {
        rng.shuffle(&mut kinds);
        kinds.clone()
    });
    rounds.flatten().take(fault_count).collect()
}

/// Returns once the cluster is in sync again.
fn inject_fault(fault: &Fault, cluster: &mut TestCluster, workload: &Workload, rng: &mut Rng) -> WriteStats {
    let shard = rng.usize(..SHARD_COUNT);
    let primary = cluster.wait_for_primary(shard, None);
    let replica = rng.choice(cluster.get_replicas(shard)).unwrap();
    workload.wait_for_writes(rng.usize(1..30));
    for node in [primary, replica] {
        if rng.u8(..4) == 0 {
            cluster.nodes[node].connect().call("BGSAVE");
        }
    }
    let [primary_port, replica_port] = [primary, replica].map(|node| cluster.nodes[node].port);
    println!("{} (shard {shard}, primary {primary_port}, replica {replica_port})", fault.name);
    workload.take_write_stats();
    (fault.inject)(&mut FaultContext { cluster, workload, rng, shard, primary, replica });
    // One batch may already have been in flight.
    workload.wait_for_writes(2);
    cluster.wait_until_in_sync();
    workload.wait_for_writes(2);
    workload.take_write_stats()
}

fn print_summary(stats_by_fault: BTreeMap<&str, Vec<WriteStats>>) {
    println!("| Fault | Count | Median write stall | Longest write stall | CLUSTERDOWN replies |");
    println!("|---|--:|--:|--:|--:|");
    for (name, mut stats) in stats_by_fault {
        stats.sort_by_key(|stats| stats.longest_stall);
        let [median_ms, longest_ms] =
            [stats.len() / 2, stats.len() - 1].map(|index| stats[index].longest_stall.as_millis());
        let error_count: usize = stats.iter().map(|stats| stats.cluster_down_count).sum();
        println!("| {name} | {} | {median_ms} ms | {longest_ms} ms | {error_count} |", stats.len());
    }
}

#[test]
#[ignore = "needs etcd"]
fn an_acknowledged_add_is_never_reported_absent() {
    let mut rng = create_seeded_rng();
    let faults = select_faults(&mut rng);
    let mut cluster = TestCluster::with_etcd(Etcd::new(3, Vec::new()), SHARD_COUNT, REPLICA_COUNT);
    let workload = Workload::new(&cluster);
    let mut stats_by_fault = BTreeMap::<_, Vec<_>>::new();
    let started_at = Instant::now();
    workload.run_during(rng.fork(), || {
        for fault in &faults {
            let stats = inject_fault(fault, &mut cluster, &workload, &mut rng);
            stats_by_fault.entry(fault.name).or_default().push(stats);
        }
    });
    println!("{} faults in {:.0?}", faults.len(), started_at.elapsed());
    workload.assert_all_items_present();
    print_summary(stats_by_fault);
}
