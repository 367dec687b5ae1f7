//! Adds and removes shards under verified traffic, while the source, the target, the tool or etcd fails at each step of
//! a move. It has its own cluster, because that cluster's shards keep changing, and reads the same variables.

use std::collections::BTreeMap;
use std::time::Instant;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::fault::{FaultContext, NodeFailure};
use super::workload::Workload;
use super::{is_short_run, print_summary, select_from};
use crate::support::cluster::network::Link;
use crate::support::cluster::slots::{MoveStep, RoutedClient, generate_spread_keys, list_slot_owners};
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::environment::create_seeded_rng;
use crate::support::items::generate_items;
use crate::support::process::{Process, create_sepal_command};
use crate::support::wait::{wait_for, wait_until};

const STEPS: [MoveStep; 7] = {
    use MoveStep::{Begin, Cleanup, Copy, Pause, Publish, Release, Takeover};
    [Begin, Copy, Pause, Release, Publish, Takeover, Cleanup]
};
/// Identifies the tool's relay to etcd, in place of a node's port.
const TOOL_ID: u16 = 1;
/// With these tags, two shards have three groups of filters each, and three shards have two each.
const FILTER_TAGS: [&str; 6] = ["{a}", "{b}", "{c}", "{d}", "{e}", "{f}"];

#[derive(Clone, Copy, PartialEq)]
enum Failure {
    Source(NodeFailure),
    Target(NodeFailure),
    Tool(NodeFailure),
    EtcdStopped,
    /// From a backup that predates the command.
    EtcdRestored,
    EtcdWiped,
}

#[derive(Clone)]
struct MoveFault {
    name: String,
    /// `None` measures the writers' stall at the switch.
    failure: Option<(Failure, MoveStep)>,
}

fn list_faults() -> Vec<MoveFault> {
    let mut failures = vec![
        ("etcd stopped".to_string(), Failure::EtcdStopped),
        ("etcd restored".into(), Failure::EtcdRestored),
        ("etcd wiped".into(), Failure::EtcdWiped),
    ];
    for (verb, failure) in
        [("killed", NodeFailure::Kill), ("paused", NodeFailure::Pause), ("isolated", NodeFailure::ISOLATE)]
    {
        failures.push((format!("source {verb}"), Failure::Source(failure)));
        failures.push((format!("target {verb}"), Failure::Target(failure)));
        failures.push((format!("tool {verb}"), Failure::Tool(failure)));
    }
    let faults = failures.iter().flat_map(|(name, failure)| {
        STEPS.map(|step| MoveFault {
            name: format!("slot move: {name} at {step:?}"),
            failure: Some((*failure, step)),
        })
    });
    faults.chain([MoveFault { name: "slot move: no failure".into(), failure: None }]).collect()
}

fn is_in_short_run(fault: &MoveFault) -> bool {
    const SHORT_RUN: [(Failure, MoveStep); 6] = [
        (Failure::Tool(NodeFailure::Kill), MoveStep::Copy),
        (Failure::Target(NodeFailure::Pause), MoveStep::Pause),
        (Failure::Source(NodeFailure::Kill), MoveStep::Release),
        (Failure::Source(NodeFailure::ISOLATE), MoveStep::Publish),
        (Failure::EtcdRestored, MoveStep::Publish),
        (Failure::Target(NodeFailure::Kill), MoveStep::Takeover),
    ];
    fault.failure.is_none_or(|failure| SHORT_RUN.contains(&failure))
}

/// Returns the source and the target of the move that is running, or else of the one that has changed `old_config`.
fn identify_move(old_config: &Value, config: &Value, step: MoveStep, source_shard: usize) -> (usize, usize) {
    if let Some(slot_move) =
        config.get("slot_move").filter(|_| !matches!(step, MoveStep::Takeover | MoveStep::Cleanup))
    {
        return ["source", "target"].map(|name| slot_move[name].as_u64().unwrap() as usize).into();
    }
    let owner_pairs = list_slot_owners(old_config).into_iter().zip(list_slot_owners(config));
    let mut moves = owner_pairs.filter(|(old_owner, owner)| old_owner != owner);
    moves.find(|&(old_owner, _)| step == MoveStep::Takeover || old_owner == source_shard).unwrap()
}

/// Starts the command, injects `failure` at `step`, and repairs it. Returns once the tool has exited.
fn fail_during_move(
    cx: &mut FaultContext,
    arguments: &str,
    tool_etcd_url: &str,
    failure: Failure,
    step: MoveStep,
) {
    let old_config = cx.cluster.read_record("cluster");
    if failure == Failure::EtcdRestored {
        cx.cluster.etcd.save_snapshot();
    }
    let breakpoint = cx.cluster.set_move_breakpoint(step, cx.shard);
    let mut tool = Process::spawn(
        create_sepal_command().arg("cluster").args(arguments.split(' ')).args(["--etcd", tool_etcd_url]),
    );
    wait_until("the move to reach its step", || breakpoint.is_reached());
    match failure {
        Failure::Source(node_failure) | Failure::Target(node_failure) => {
            let (source, target) =
                identify_move(&old_config, &cx.cluster.read_record("cluster"), step, cx.shard);
            let shard = if matches!(failure, Failure::Source(_)) { source } else { target };
            let address = cx.cluster.read_shard_record(shard)["primary"]["address"].clone();
            let node = cx.cluster.nodes.iter().position(|node| address == node.get_address()).unwrap();
            cx.start_failure(node, node_failure);
            drop(breakpoint);
            // A breakpoint that has lasted for a second has taken the replicas out of sync, and prevents a failover.
            let has_failed_over = wait_for("a failover", || {
                let record = cx.cluster.read_shard_record(shard);
                let has_failed_over = record["primary"]["address"] != address;
                (has_failed_over || record["in_sync"] == json!([address])).then_some(has_failed_over)
            });
            if has_failed_over {
                cx.workload.wait_for_writes(30);
            }
            cx.repair_failure(node, node_failure);
        }
        Failure::Tool(tool_failure) => {
            match tool_failure {
                NodeFailure::Kill => tool.send_signal(Signal::KILL),
                NodeFailure::Pause => tool.send_signal(Signal::STOP),
                NodeFailure::Partition(_) => cx.cluster.network.partition(TOOL_ID, Link::Etcd),
            }
            drop(breakpoint);
            // The nodes must end the move, and serve all slots, without the tool.
            cx.cluster.wait_for_move_end();
            cx.workload.wait_for_writes(30);
            cx.cluster.network.heal();
            if tool_failure == NodeFailure::Pause {
                tool.send_signal(Signal::CONT);
            }
        }
        Failure::EtcdStopped | Failure::EtcdRestored | Failure::EtcdWiped => {
            cx.cluster.etcd.kill();
            drop(breakpoint);
            // Slots that are released but not published wait for etcd.
            cx.workload.wait_for_any_writes(100);
            match failure {
                Failure::EtcdRestored => cx.cluster.etcd.restore_snapshot(),
                Failure::EtcdWiped => cx.cluster.etcd.wipe(),
                _ => cx.cluster.etcd.start(),
            }
            cx.cluster.recover("");
        }
    }
    let result = tool.wait_for_exit();
    result.output.lines().filter(|line| line.contains("because")).for_each(|line| println!("  {line}"));
    assert!(result.code == Some(0) || failure == Failure::Tool(NodeFailure::Kill), "{}", result.output);
}

/// Changes the number of shards from two to three or back, and returns once the cluster is in sync again.
fn change_shards(cx: &mut FaultContext, tool_etcd_url: &str, fault: &MoveFault) {
    let shards = cx.cluster.list_shards();
    cx.shard = *cx.rng.choice(&shards).unwrap();
    let arguments = if shards.len() == 2 { "add-shard".into() } else { format!("remove-shard {}", cx.shard) };
    println!("{} ({arguments}, shard {})", fault.name, cx.shard);
    if let Some((failure, step)) = fault.failure {
        fail_during_move(cx, &arguments, tool_etcd_url, failure, step);
    }
    if fault.failure.is_none() || cx.cluster.read_record("cluster").get("shard_change").is_some() {
        cx.cluster.reshard(&arguments);
    }
    assert_eq!(cx.cluster.list_shards().len(), 5 - shards.len());
    cx.workload.wait_for_writes(2);
    cx.cluster.wait_until_members_in_sync();
}

#[test]
#[ignore = "needs etcd"]
fn a_slot_move_never_makes_an_acknowledged_add_absent() {
    let mut rng = create_seeded_rng();
    let faults = select_from(list_faults(), |fault| &fault.name, is_in_short_run, &mut rng);
    // With two replicas, the release can reach one of them and not the other.
    let replica_count = if is_short_run() { 1 } else { 2 };
    let mut cluster = TestCluster::new(3, replica_count);
    let tool_relay_port = cluster.network.start_relay(TOOL_ID, Link::Etcd, cluster.etcd.get_ports()[0]);
    let tool_etcd_url = format!("http://127.0.0.1:{tool_relay_port}");
    let workload = Workload::with_key_prefixes(&cluster, FILTER_TAGS.map(String::from));
    let mut client = RoutedClient::connect(&cluster);
    let spread_keys = generate_spread_keys(200);
    client.create_sealed_filters(&spread_keys);
    // These take several pieces to copy, and make the planner balance the tags.
    let large_keys = FILTER_TAGS.map(|tag| format!("{tag}large"));
    let large_items = generate_items("large-", 0..500);
    for key in &large_keys {
        client.call(&format!("BF.RESERVE {key} 0.001 700000"));
        client.route_to_key(key).add_items(key, &large_items);
    }
    // The breakpoints need shards that have logged their ownership.
    cluster.reshard("remove-shard 2");

    let mut stats_by_fault = BTreeMap::<_, Vec<_>>::new();
    let started_at = Instant::now();
    workload.run_during(rng.fork(), || {
        for fault in &faults {
            workload.wait_for_writes(rng.usize(2..30));
            workload.take_write_stats();
            let mut cx = FaultContext {
                cluster: &mut cluster,
                workload: &workload,
                rng: &mut rng,
                shard: 0,
                primary: 0,
                replica: 0,
            };
            change_shards(&mut cx, &tool_etcd_url, fault);
            stats_by_fault.entry(&*fault.name).or_default().push(workload.take_write_stats());
        }
    });
    println!("{} faults in {:.0?}", faults.len(), started_at.elapsed());
    workload.assert_all_items_present();
    let mut client = RoutedClient::connect(&cluster);
    client.assert_sealed_filters(&spread_keys);
    for key in &large_keys {
        client.route_to_key(key).assert_contains_all(key, &large_items);
    }
    print_summary(stats_by_fault);
}
