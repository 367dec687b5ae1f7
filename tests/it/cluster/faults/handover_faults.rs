//! Planned handovers, and a node or the tool that is killed, paused or partitioned at one of their steps.
//!
//! A relay holds back the message that marks the step until the failure has started.

use rustix::process::Signal;

use self::Target::{OtherReplica, Primary, Successor};
use super::fault::NodeFailure::{Kill, Pause};
use super::fault::{Fault, FaultContext, NodeFailure};
use crate::support::assertions::assert_contains;
use crate::support::cluster::network::{Breakpoint, Direction, Link};
use crate::support::process::Process;
use crate::support::wait::wait_until;

const NODE_FAILURES: [NodeFailure; 3] = [Kill, Pause, NodeFailure::ISOLATE];

#[derive(Clone, Copy)]
enum Step {
    /// The tool's request has not reached the primary.
    Request,
    /// The primary's clients are paused, and its new record has not reached etcd.
    RecordWrite,
    /// etcd has the new record, and the primary has not read it.
    RecordRead,
    /// The primary has ended its epoch, and its lease has not reached the successor.
    LeaseReturn,
    /// The successor is the primary, and has no lease yet.
    FirstHeartbeat,
}

impl Step {
    /// `==` cannot be used in a constant.
    const fn is_equal_to(self, other: Option<Self>) -> bool {
        matches!(other, Some(other) if other as u8 == self as u8)
    }
}

const STEPS: [Step; 5] =
    [Step::Request, Step::RecordWrite, Step::RecordRead, Step::LeaseReturn, Step::FirstHeartbeat];

#[derive(Clone, Copy)]
enum Target {
    Primary,
    Successor,
    OtherReplica,
}

/// Defines one fault for each step, in which `$target` has `$failure`. `None` selects a failure at random.
macro_rules! define_for_each_step {
    ($name:literal, $target:expr, $failure:expr, short_run: $short_run_step:expr) => {
        define_for_each_step!(
            $name, $target, $failure, $short_run_step,
            "request": Request, "record write": RecordWrite, "record read": RecordRead,
            "lease return": LeaseReturn, "first heartbeat": FirstHeartbeat
        )
    };
    ($name:literal, $target:expr, $failure:expr, $short_run_step:expr, $($step_name:literal: $step:ident),*) => {
        &[$(Fault {
            name: concat!("handover: ", $name, " at ", $step_name),
            is_in_short_run: Step::$step.is_equal_to($short_run_step),
            inject: |cx| fail_node_during_handover(cx, $target, Step::$step, $failure),
        }),*]
    };
}

pub const HANDOVER_FAULTS: &[&[Fault]] = &[
    &[
        Fault::new("planned: failover command", run_failover_command).include_in_short_run(),
        Fault::new("planned: SIGTERM to primary", |cx| restart_gracefully(cx, cx.primary))
            .include_in_short_run(),
        Fault::new("planned: SIGTERM to replica", |cx| restart_gracefully(cx, cx.replica))
            .include_in_short_run(),
        Fault::new("handover: SIGTERM to primary while a replica fails", stop_primary_beside_failed_replica),
        Fault::new("handover: etcd stopped", stop_etcd_during_handover),
        Fault::new("handover: tool killed", |cx| signal_tool(cx, Signal::KILL)).include_in_short_run(),
        Fault::new("handover: tool paused", |cx| signal_tool(cx, Signal::STOP)),
        Fault::new("handover: tool partitioned", partition_tool),
    ],
    define_for_each_step!("primary killed", Primary, Some(Kill), short_run: Some(Step::RecordWrite)),
    define_for_each_step!("primary paused", Primary, Some(Pause), short_run: Some(Step::RecordRead)),
    define_for_each_step!("primary isolated", Primary, Some(NodeFailure::ISOLATE), short_run: None),
    define_for_each_step!("successor killed", Successor, Some(Kill), short_run: Some(Step::LeaseReturn)),
    define_for_each_step!("successor paused", Successor, Some(Pause), short_run: None),
    define_for_each_step!("successor isolated", Successor, Some(NodeFailure::ISOLATE), short_run: None),
    define_for_each_step!("other replica fails", OtherReplica, None, short_run: Some(Step::FirstHeartbeat)),
];

/// A run of `sepal cluster failover` that has stopped at a step. Dropping `breakpoint` lets it continue.
struct SuspendedHandover {
    tool: Process,
    breakpoint: Breakpoint,
    successor: usize,
    other_replica: usize,
}

fn start_handover(cx: &mut FaultContext, step: Step) -> SuspendedHandover {
    let nodes = &cx.cluster.nodes;
    let primary_port = nodes[cx.primary].port;
    // The successor is the member with the next address.
    let mut replicas = cx.cluster.get_replicas(cx.shard);
    replicas.sort_by_key(|&replica| (nodes[replica].port < primary_port, nodes[replica].port));
    let successor_port = nodes[replicas[0]].port;
    let next_primary = format!(r#""primary":{{"address":"127.0.0.1:{successor_port}""#);
    let (port, link, direction, pattern) = match step {
        Step::Request => (primary_port, Link::OtherNodes, Direction::Request, "ChangeRole"),
        Step::RecordWrite => (primary_port, Link::Etcd, Direction::Request, &*next_primary),
        Step::RecordRead => (primary_port, Link::Etcd, Direction::Response, &*next_primary),
        Step::LeaseReturn => (successor_port, Link::OtherNodes, Direction::Request, "returned_lease"),
        Step::FirstHeartbeat => (successor_port, Link::OtherNodes, Direction::Response, r#""Resume""#),
    };
    let breakpoint = cx.cluster.network.set_breakpoint(port, link, direction, pattern);
    let create_command = || cx.cluster.create_admin_command(&format!("failover {}", cx.shard));
    let mut tool = Process::spawn(&mut create_command());
    wait_until("the handover to reach its step", || {
        // A node that has just reconnected to etcd declines a handover.
        if tool.has_exited() && !breakpoint.is_reached() {
            println!("repeating the handover: {}", tool.read_output());
            tool = Process::spawn(&mut create_command());
        }
        breakpoint.is_reached()
    });
    SuspendedHandover { tool, breakpoint, successor: replicas[0], other_replica: replicas[1] }
}

fn fail_node_during_handover(
    cx: &mut FaultContext,
    target: Target,
    step: Step,
    failure: Option<NodeFailure>,
) {
    let failure = failure.or_else(|| cx.rng.choice(NODE_FAILURES)).unwrap();
    let SuspendedHandover { mut tool, breakpoint, successor, other_replica } = start_handover(cx, step);
    let node = match target {
        Primary => cx.primary,
        Successor => successor,
        OtherReplica => other_replica,
    };
    cx.start_failure(node, failure);
    drop(breakpoint);
    cx.workload.wait_for_writes(30);
    cx.repair_failure(node, failure);
    tool.wait_for_exit();
}

fn run_failover_command(cx: &mut FaultContext) {
    let arguments = format!("failover {}", cx.shard);
    wait_until("a handover to succeed", || cx.cluster.run_admin(&arguments).code == Some(0));
    assert_ne!(cx.cluster.wait_for_primary(cx.shard, None), cx.primary);
}

fn restart_gracefully(cx: &mut FaultContext, node: usize) {
    cx.get_node(node).stop();
    cx.workload.wait_for_writes(10);
    cx.get_node(node).start();
}

fn stop_primary_beside_failed_replica(cx: &mut FaultContext) {
    let failure = cx.rng.choice(NODE_FAILURES).unwrap();
    cx.start_failure(cx.replica, failure);
    restart_gracefully(cx, cx.primary);
    cx.repair_failure(cx.replica, failure);
}

/// The shard must resume without etcd, although the primary cannot know whether its record was written.
fn stop_etcd_during_handover(cx: &mut FaultContext) {
    let SuspendedHandover { mut tool, breakpoint, .. } = start_handover(cx, Step::RecordWrite);
    cx.cluster.etcd.kill();
    drop(breakpoint);
    cx.workload.wait_for_writes(30);
    tool.wait_for_exit();
    cx.cluster.etcd.start();
}

/// The handover must finish without the tool.
fn signal_tool(cx: &mut FaultContext, signal: Signal) {
    let step = cx.rng.choice(STEPS).unwrap();
    let SuspendedHandover { mut tool, breakpoint, .. } = start_handover(cx, step);
    assert!(!tool.has_exited(), "{}", tool.read_output());
    tool.send_signal(signal);
    drop(breakpoint);
    cx.cluster.wait_for_primary(cx.shard, Some(cx.primary));
}

/// The request arrives after the primary has closed the link.
fn partition_tool(cx: &mut FaultContext) {
    let SuspendedHandover { mut tool, breakpoint, .. } = start_handover(cx, Step::Request);
    assert_contains(&tool.wait_for_exit().output, &format!("the handover of shard {} failed", cx.shard));
    drop(breakpoint);
}
