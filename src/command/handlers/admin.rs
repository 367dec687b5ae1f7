//! Commands that manage the server: snapshots and shutdown.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::command::arguments::matches_keyword;
use crate::command::client_state::CloseMode;
use crate::command::context::Context;
use crate::command::deferred::Suspension;
use crate::command::error::{AdminError, CommandError, CommandResult};
use crate::resp::Args;

/// The RedisBloom version whose replies Sepal follows, in the integer format of module versions.
pub(super) const BLOOM_MODULE_VERSION: u32 = 80_800;

pub fn handle_module_list(cx: &mut Context, _: Args) -> CommandResult {
    cx.replies.write_array_header(1);
    cx.replies.write_map_header(4);
    cx.replies.write_map_key("name").write_bulk("bf");
    cx.replies.write_map_key("ver").write_integer(BLOOM_MODULE_VERSION);
    cx.replies.write_map_key("path").write_bulk("");
    cx.replies.write_map_key("args").write_array_header(0);
    Ok(())
}

pub fn handle_time(cx: &mut Context, _: Args) -> CommandResult {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    cx.replies.write_array_header(2);
    cx.replies.write_bulk(now.as_secs().to_string());
    cx.replies.write_bulk(now.subsec_micros().to_string());
    Ok(())
}

/// Blocks only this client. The connection writes the reply when the snapshot has finished.
pub fn handle_save(cx: &mut Context, _: Args) -> CommandResult {
    let snapshot = cx.require_storage()?.snapshots.request_snapshot();
    cx.pending_reply = Some(Box::new(Suspension::Snapshot(snapshot)));
    Ok(())
}

pub fn handle_bgsave(cx: &mut Context, args: Args) -> CommandResult {
    if args.len() > 2 || args.iter_from(1).any(|arg| !matches_keyword(arg, "SCHEDULE")) {
        return Err(CommandError::Syntax.into());
    }
    let snapshots = &cx.require_storage()?.snapshots;
    let is_running = snapshots.status().is_running;
    if is_running && args.len() == 1 {
        return Err(AdminError::SnapshotInProgress.into());
    }
    drop(snapshots.request_snapshot());
    cx.replies.write_status(if is_running {
        "Background saving scheduled"
    } else {
        "Background saving started"
    });
    Ok(())
}

pub fn handle_lastsave(cx: &mut Context, _: Args) -> CommandResult {
    cx.replies.write_integer(cx.require_storage()?.snapshots.status().saved_at_ms / 1000);
    Ok(())
}

/// As in Redis, success has no reply: the connection closes. `NOW` skips a primary's handover.
pub fn handle_shutdown(cx: &mut Context, args: Args) -> CommandResult {
    let mut save = None;
    for arg in args.iter_from(1) {
        if (matches_keyword(arg, "SAVE") || matches_keyword(arg, "NOSAVE")) && save.is_none() {
            save = Some(matches_keyword(arg, "SAVE"));
        } else if !matches_keyword(arg, "NOW") && !matches_keyword(arg, "FORCE") {
            return Err(CommandError::Syntax.into());
        }
    }
    if args.iter_from(1).any(|arg| matches_keyword(arg, "NOW")) {
        cx.server.request_shutdown(save);
    } else {
        cx.server.request_planned_shutdown(save);
    }
    cx.client.close_mode = Some(CloseMode::Graceful);
    Ok(())
}
