//! The output of `sepal cluster add-shard` and `remove-shard`, and of an unfinished one in the status.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::cli::output::print_message;
use crate::cli::quantity::format_size;
use crate::cluster::{ClusterAdmin, ClusterStatus, ReshardProgress, ReshardRequest};
use crate::record::{ShardChange, SlotMove};

pub(super) async fn change_shards(
    admin: &mut ClusterAdmin,
    request: ReshardRequest,
) -> anyhow::Result<ClusterStatus> {
    let style = ProgressStyle::with_template("Moving slots {wide_bar} {bytes}/{total_bytes} {elapsed}")?;
    let progress_bar = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
    let show_progress = |progress| match progress {
        ReshardProgress::Bytes { moved, total } => {
            progress_bar.set_length(total);
            progress_bar.set_position(moved);
        }
        ReshardProgress::Message(message) => progress_bar.suspend(|| print_message(message)),
    };
    let (shard, status) = admin.change_shards(request, show_progress).await?;
    progress_bar.finish_and_clear();
    match request {
        ReshardRequest::AddShard => print_message(format_args!("Shard {shard} is serving its slots.")),
        ReshardRequest::RemoveShard(_) => {
            print_message(format_args!("Shard {shard} is removed, and its nodes are spares."));
        }
    }
    Ok(status)
}

/// Returns a message for a running move, and one for an unfinished command.
pub(super) fn describe_resharding(status: &ClusterStatus) -> Vec<String> {
    let move_message = status.view.get_slot_move().map(|SlotMove { source, target, slots, .. }| {
        let copied_bytes = status.get_primary_report(*source).map_or(0, |report| report.slots.copied_bytes);
        format!(
            "Moving {} slots from shard {source} to shard {target}; {} copied so far.",
            slots.len(),
            format_size(copied_bytes)
        )
    });
    let change = status.view.config.as_ref().and_then(|config| config.slot_map.shard_change);
    let change_message = change.map(|change| {
        let reverse_change = match change {
            ShardChange::Add(shard) => ShardChange::Remove(shard),
            ShardChange::Remove(shard) => ShardChange::Add(shard),
        };
        format!(
            "`sepal cluster {change}` has not finished. If it is no longer running, run it again, or undo it with \
             `sepal cluster {reverse_change}`."
        )
    });
    move_message.into_iter().chain(change_message).collect()
}
