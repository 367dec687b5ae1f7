//! `BACKUP`: streams all keys of a primary to `sepal backup` while they are being written.
//!
//! The stream describes one shard with one set of slots. It fails if the node loses the primary role or if the shard's
//! slot map changes, since keys would then be deleted or be written elsewhere.

use std::sync::Arc;
use std::time::Duration;

use super::sync::write_stream_reply;
use crate::command::arguments::matches_keyword;
use crate::command::client_state::BackupStream;
use crate::command::context::Context;
use crate::command::error::{CommandError, CommandResult, TransferError};
use crate::keyspace::{KeySelector, OverflowPolicy, Subscription};
use crate::record::{SLOT_COUNT, SlotSet};
use crate::resp::Args;
use crate::state::MAX_BACKUPS;

/// One reply takes pieces for this long. With a single piece per round trip, a client that keeps renaming a key could
/// keep the image from ever being complete.
const MAX_REPLY_TIME: Duration = Duration::from_millis(1);

pub fn handle_backup(cx: &mut Context, args: Args) -> CommandResult {
    if matches_keyword(args.at(1), "BEGIN") {
        begin_backup(cx)
    } else if matches_keyword(args.at(1), "NEXT") {
        write_next_pieces(cx)
    } else {
        Err(CommandError::Syntax.into())
    }
}

/// Replies with the memory of the keys and with the ranges of the slots that the stream covers.
fn begin_backup(cx: &mut Context) -> CommandResult {
    cx.client.backup = None;
    let epoch = get_primary_epoch(cx)?;
    let Ok(permit) = Arc::clone(&cx.server.backup_permits).try_acquire_owned() else {
        return Err(TransferError::TooManyBackups { max_count: MAX_BACKUPS }.into());
    };
    let keyspace = &cx.server.keyspace;
    let slot_state = keyspace.slots.load_state();
    let slots = slot_state.owned_slots.clone().or_else(|| get_configured_slots(cx));
    let ranges = slots.as_ref().map_or_else(|| vec![(0, SLOT_COUNT - 1)], |slots| slots.to_ranges());
    let subscription = Subscription::open(keyspace, KeySelector::Backup(slots), OverflowPolicy::Cancel);
    let map_version = slot_state.get_map_version();
    cx.client.backup = Some(Box::new(BackupStream { subscription, epoch, map_version, _permit: permit }));

    cx.replies.write_array_header(2);
    cx.replies.write_integer(keyspace.memory.used_bytes().saturating_sub(keyspace.memory.buffer_bytes()));
    cx.replies.write_array_header(ranges.len());
    for (first_slot, last_slot) in ranges {
        cx.replies.write_array_header(2);
        cx.replies.write_integer(first_slot);
        cx.replies.write_integer(last_slot);
    }
    Ok(())
}

fn write_next_pieces(cx: &mut Context) -> CommandResult {
    let mut backup = cx.client.backup.take().ok_or(TransferError::BackupNotStarted)?;
    let epoch = get_primary_epoch(cx)?;
    let reply_start = cx.replies.position();
    let is_complete = write_stream_reply(&mut backup.subscription, cx.replies, MAX_REPLY_TIME)
        .map_err(TransferError::BackupOverflow)?;
    // The role cannot change during a command, but the slot map can, so it is compared after the read.
    if epoch != backup.epoch || cx.server.keyspace.slots.load_state().get_map_version() != backup.map_version
    {
        cx.replies.truncate(reply_start);
        return Err(TransferError::BackupOutdated.into());
    }
    if !is_complete {
        cx.client.backup = Some(backup);
    }
    Ok(())
}

/// Fails unless the node is a primary with a lease. A standalone server has no epoch.
fn get_primary_epoch(cx: &Context) -> CommandResult<Option<u64>> {
    let Some(role) = cx.role else { return Ok(None) };
    role.check_can_write()?;
    Ok(role.get_primary_epoch())
}

/// The slots of a shard that has never taken part in a move. Returns `None` for a server that has no slots.
fn get_configured_slots(cx: &Context) -> Option<Arc<SlotSet>> {
    let role = cx.role.filter(|role| !role.is_sentinel_mode)?;
    let ranges = role.view.iter_slot_ranges(role.primary()?.shard_id.shard);
    Some(Arc::new(ranges.flat_map(|range| range.first..=range.last).collect()))
}
