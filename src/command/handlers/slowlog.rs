//! `SLOWLOG`.

use crate::command::arguments::parse_integer_arg;
use crate::command::context::Context;
use crate::command::error::{AdminError, CommandError, CommandResult};
use crate::resp::{Args, ReplyBuffer};
use crate::state::SlowlogEntry;

const DEFAULT_ENTRY_COUNT: i64 = 10;

pub fn handle_slowlog_get(cx: &mut Context, args: Args) -> CommandResult {
    if args.len() > 3 {
        return Err(CommandError::WrongArity("slowlog|get").into());
    }
    let requested_count = args.get(2).map_or(Ok(DEFAULT_ENTRY_COUNT), parse_integer_arg)?;
    if requested_count < -1 {
        return Err(AdminError::InvalidSlowlogCount.into());
    }
    let entries = cx.server.slowlog.entries.lock();
    let entry_count = entries.len().min(requested_count.try_into().unwrap_or(usize::MAX));
    cx.replies.write_array_header(entry_count);
    for entry in entries.iter().take(entry_count) {
        write_entry(entry, cx.replies);
    }
    Ok(())
}

fn write_entry(entry: &SlowlogEntry, replies: &mut ReplyBuffer) {
    replies.write_array_header(6);
    replies.write_integer(entry.id);
    replies.write_integer(entry.unix_seconds);
    replies.write_integer(entry.duration.as_micros());
    replies.write_array_header(entry.redacted_args.len());
    for arg in &entry.redacted_args {
        replies.write_bulk(arg);
    }
    replies.write_bulk(&entry.client_address);
    replies.write_bulk(&entry.client_name);
}

pub fn handle_slowlog_len(cx: &mut Context, _: Args) -> CommandResult {
    cx.replies.write_integer(cx.server.slowlog.entries.lock().len());
    Ok(())
}

pub fn handle_slowlog_reset(cx: &mut Context, _: Args) -> CommandResult {
    cx.server.slowlog.entries.lock().clear();
    cx.replies.write_ok();
    Ok(())
}
