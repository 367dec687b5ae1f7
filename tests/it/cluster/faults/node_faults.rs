//! A primary or a replica is killed, paused or partitioned, or loses data.

use super::fault::{Fault, FaultContext, NodeFailure};
use crate::support::cluster::network::Link;
use crate::support::cluster::node::Node;
use crate::support::files::create_temp_dir;

const PARTITION_FROM_NODES: NodeFailure = NodeFailure::Partition(&[Link::OtherNodes]);

pub const NODE_FAULTS: &[Fault] = &[
    Fault::new("primary killed", |cx| cx.fail_until_writes_resume(cx.primary, NodeFailure::Kill))
        .include_in_short_run(),
    Fault::new("primary paused", |cx| cx.fail_until_writes_resume(cx.primary, NodeFailure::Pause))
        .include_in_short_run(),
    Fault::new("primary isolated", |cx| cx.fail_until_writes_resume(cx.primary, NodeFailure::ISOLATE))
        .include_in_short_run(),
    Fault::new("primary partitioned from nodes", |cx| {
        cx.fail_until_writes_resume(cx.primary, PARTITION_FROM_NODES);
    })
    .include_in_short_run(),
    Fault::new("primary killed and restarted", |cx| restart_node(cx, cx.primary, |_| {})),
    Fault::new("primary wiped", |cx| restart_node(cx, cx.primary, wipe_directory)).include_in_short_run(),
    Fault::new("primary loses power", |cx| restart_node(cx, cx.primary, truncate_log)).include_in_short_run(),
    Fault::new("replica killed", |cx| cx.fail_until_writes_resume(cx.replica, NodeFailure::Kill))
        .include_in_short_run(),
    Fault::new("replica paused", |cx| cx.fail_until_writes_resume(cx.replica, NodeFailure::Pause))
        .include_in_short_run(),
    Fault::new("replica isolated", |cx| cx.fail_until_writes_resume(cx.replica, NodeFailure::ISOLATE))
        .include_in_short_run(),
    Fault::new("replica partitioned from nodes", |cx| {
        cx.fail_until_writes_resume(cx.replica, PARTITION_FROM_NODES);
    }),
    Fault::new("replica killed and restarted", |cx| restart_node(cx, cx.replica, |_| {})),
    Fault::new("replica wiped", |cx| restart_node(cx, cx.replica, wipe_directory)),
    Fault::new("replica loses power", |cx| restart_node(cx, cx.replica, truncate_log)),
];

/// Kills `node`, calls `damage_directory`, and starts the node at once.
fn restart_node(cx: &mut FaultContext, node: usize, damage_directory: fn(&mut Node)) {
    let node = cx.get_node(node);
    node.kill();
    damage_directory(node);
    node.start();
}

fn wipe_directory(node: &mut Node) {
    node.dir = create_temp_dir();
}

/// As after a real power loss, the server can detect that the page cache of its last run is gone.
fn truncate_log(node: &mut Node) {
    node.dir = node.copy_data_directory(500);
}
