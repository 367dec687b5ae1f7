//! `sepal migrate --follow`: attaches to each primary of a Redis as a replica, and keeps a target up to date.
//!
//! Each source node has two threads. The [`link`] thread receives the snapshot and then the stream, and writes both
//! to temporary files. The other thread runs the [`node`]: it loads the [`snapshot`], and then the [`follower`] parses
//! each command into an [`event`], which the [`translator`] turns into writes for the [`writer`].
//!
//! The target takes writes from its own clients throughout, so nothing here overwrites or deletes one of its keys
//! unless the source has done the same to its own.

mod check;
mod creation;
mod cuckoo_guard;
mod error;
mod event;
mod expiry;
mod filter_writes;
mod follower;
mod key;
mod link;
mod node;
mod number;
mod pipeline;
mod progress;
mod replication;
mod snapshot;
mod source_client;
mod spool;
mod status;
mod stream;
mod target_client;
mod tracked_keys;
mod translator;
mod write;
mod writer;

use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;

use self::error::FollowError;
pub(super) use self::node::FollowOptions;
use self::node::{NodeSummary, NodeTask};
use self::progress::ProgressDisplay;
use self::status::NodeStatus;
use super::client::{Client, ServerInfo, Shard, ShardMap};
use super::output::print_message;

const DISPLAY_INTERVAL: Duration = Duration::from_millis(50);

/// Follows `source` until a signal arrives or one node's follower fails.
pub(super) fn follow_source(mut source: Client, options: &FollowOptions) -> anyhow::Result<ExitCode> {
    let shards = fetch_shards(&mut source)?;
    let statuses: Vec<_> = shards.iter().map(|shard| NodeStatus::new(shard.primary.clone())).collect();
    let load_lock = Mutex::new(());
    let results: Vec<_> = thread::scope(|scope| {
        let mut threads = Vec::new();
        for (status, shard) in statuses.iter().zip(&shards) {
            let task = NodeTask { options, status, all_statuses: &statuses, shard, load_lock: &load_lock };
            threads.push(scope.spawn(move || task.run().inspect_err(|_| stop_all(task.all_statuses))));
        }
        let mut display = ProgressDisplay::new();
        while !threads.iter().all(thread::ScopedJoinHandle::is_finished) {
            display.update(&statuses);
            thread::sleep(DISPLAY_INTERVAL);
        }
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    let mut summaries = Vec::new();
    for (result, status) in results.into_iter().zip(&statuses) {
        match result {
            Ok(summary) => summaries.push(summary),
            Err(FollowError::Cancelled) => {}
            Err(error) => {
                return Err(error).context(format!("stopped following {}", status.endpoint.lock().address));
            }
        }
    }
    ensure!(summaries.len() == statuses.len(), FollowError::Cancelled);
    Ok(print_summary(&summaries))
}

/// A source that is not a cluster is one shard.
fn fetch_shards(source: &mut Client) -> anyhow::Result<Vec<Shard>> {
    let server_info = ServerInfo::fetch(source, "default").context("the source")?;
    ensure!(
        !server_info.is_sepal(),
        "--follow needs Redis as its source; without that flag, migrate copies a Sepal's filters while they are written"
    );
    if server_info.is_cluster_node() {
        return Ok(ShardMap::fetch(source).context("the source")?.shards);
    }
    let primary = source.endpoint().clone();
    Ok(vec![Shard { replicas: server_info.list_replicas(&primary), primary }])
}

fn stop_all(statuses: &[NodeStatus]) {
    for status in statuses {
        status.is_stopped.store(true, Relaxed);
    }
}

fn print_summary(summaries: &[NodeSummary]) -> ExitCode {
    let sum = |get_count: fn(&NodeSummary) -> u64| summaries.iter().map(get_count).sum::<u64>();
    let failed_count = sum(|summary| summary.check.failed_filters);
    print_message(format_args!(
        "Filters checked: {}. With another item count on the target: {}. Missing or incomplete: {failed_count}.",
        sum(|summary| summary.check.checked_filters),
        sum(|summary| summary.check.filters_with_other_count),
    ));
    if summaries.iter().any(|summary| summary.is_still_written) {
        print_message("The source is still being written, and its later writes will not reach the target.");
        return ExitCode::FAILURE;
    }
    match summaries.iter().filter_map(|summary| summary.last_write_time).max() {
        Some(time) => print_message(format_args!(
            "The source is no longer being written. Its last write was {} s ago.",
            time.elapsed().as_secs()
        )),
        None => print_message("The source has not been written since its snapshot."),
    }
    if failed_count == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
