//! Commands that operate on keys, whatever value they hold.

use super::connection::parse_database_index;
use super::sources::check_deleted_keys;
use crate::command::arguments::matches_keyword;
use crate::command::context::Context;
use crate::command::deferred::{DONE, DeferrableResult};
use crate::command::error::{CommandError, CommandResult, KeyCommandError};
use crate::keyspace::{Entry, LockMode, finish_or_defer};
use crate::record::{Change, DatabaseSwap, KeyRef};
use crate::resp::{Args, parse_integer};

pub fn handle_del(cx: &mut Context, args: Args) -> CommandResult {
    if args.len() > 2 {
        cx.transaction.lock_keys(args.iter_from(1), LockMode::Write);
    }
    if !cx.server.sources.is_empty() {
        check_deleted_keys(cx, args)?;
    }
    let deleted_count = args.iter_from(1).filter(|key| cx.transaction.delete(cx.key_ref(key))).count();
    cx.replies.write_integer(deleted_count);
    Ok(())
}

pub fn handle_exists(cx: &mut Context, args: Args) -> CommandResult {
    if args.len() > 2 {
        cx.transaction.lock_keys(args.iter_from(1), LockMode::Read);
    }
    let existing_count = args.iter_from(1).filter(|key| cx.read_key(key, |entry, _| entry.is_some())).count();
    cx.replies.write_integer(existing_count);
    Ok(())
}

pub fn handle_type(cx: &mut Context, args: Args) -> CommandResult {
    let type_name = cx.read_key(args.at(1), |entry, _| entry.map_or("none", Entry::type_name));
    cx.replies.write_status(type_name);
    Ok(())
}

pub fn handle_object_encoding(cx: &mut Context, args: Args) -> CommandResult {
    match cx.read_key(args.at(2), |entry, _| entry.map(get_encoding_name)) {
        Some(name) => cx.replies.write_bulk(name),
        None => cx.replies.write_null(),
    }
    Ok(())
}

/// The encoding that Redis would report for the same value. It is `raw` for every module type.
fn get_encoding_name(entry: &Entry) -> &'static str {
    /// Redis embeds a string in its object if the key and the value together are no longer than this.
    const MAX_EMBEDDED_BYTES: usize = 41;
    match entry.as_marker() {
        Some(value) if parse_integer(value).is_some() => "int",
        Some(value) if entry.key().len() + value.len() <= MAX_EMBEDDED_BYTES => "embstr",
        _ => "raw",
    }
}

pub fn handle_memory_usage(cx: &mut Context, args: Args) -> CommandResult {
    match cx.transaction.read_entry(cx.key_ref(args.at(2)), |entry| entry.map(Entry::memory_bytes)) {
        Some(bytes) => cx.replies.write_integer(bytes),
        None => cx.replies.write_null(),
    }
    Ok(())
}

pub fn handle_rename(cx: &mut Context, args: Args) -> CommandResult {
    rename_key(cx, args, true)?;
    cx.replies.write_ok();
    Ok(())
}

pub fn handle_renamenx(cx: &mut Context, args: Args) -> CommandResult {
    let is_renamed = rename_key(cx, args, false)?;
    cx.replies.write_integer(u8::from(is_renamed));
    Ok(())
}

/// Returns whether the key was renamed.
fn rename_key(cx: &mut Context, args: Args, may_replace: bool) -> CommandResult<bool> {
    let source = cx.key_ref(args.at(1));
    let destination = cx.key_ref(args.at(2));
    cx.transaction.lock_keys(args.iter_from(1), LockMode::Write);
    cx.transaction.get_for_update(source).ok_or(KeyCommandError::NoSuchKey)?;
    let is_renamed =
        source != destination && (cx.transaction.get_for_update(destination).is_none() || may_replace);
    if is_renamed {
        cx.transaction.rename(source, destination)?;
    }
    Ok(is_renamed)
}

/// A key has the same stripe in every database, so one lock covers the source and the destination.
pub fn handle_move(cx: &mut Context, args: Args) -> CommandResult {
    if !cx.allows_other_databases() {
        return Err(KeyCommandError::MoveInCluster.into());
    }
    let source = cx.key_ref(args.at(1));
    let destination = KeyRef { db: parse_database_index(cx, args.at(2))?, ..source };
    if source == destination {
        return Err(KeyCommandError::SameSourceAndDestination.into());
    }
    let is_moved = cx.transaction.get_for_update(source).is_some()
        && cx.transaction.get_for_update(destination).is_none();
    if is_moved {
        cx.transaction.rename(source, destination)?;
    }
    cx.replies.write_integer(u8::from(is_moved));
    Ok(())
}

pub fn handle_copy(cx: &mut Context, args: Args) -> DeferrableResult {
    let source = cx.key_ref(args.at(1));
    let mut destination = cx.key_ref(args.at(2));
    let mut may_replace = false;
    let mut remaining_args = args.iter_from(3);
    while let Some(arg) = remaining_args.next() {
        if matches_keyword(arg, "REPLACE") {
            may_replace = true;
        } else if matches_keyword(arg, "DB")
            && let Some(db) = remaining_args.next()
        {
            destination.db = parse_database_index(cx, db)?;
        } else {
            return Err(CommandError::Syntax.into());
        }
    }
    if source == destination {
        return Err(KeyCommandError::SameSourceAndDestination.into());
    }
    cx.transaction.lock_keys([source.bytes, destination.bytes].into_iter(), LockMode::Write);
    let source_exists = cx.transaction.get_for_update(source).is_some();
    let is_copied = source_exists && (cx.transaction.get_for_update(destination).is_none() || may_replace);
    if is_copied {
        finish_or_defer!(cx.transaction.copy_key(source, destination)?);
    }
    cx.stats.record_key_reads(source_exists, 1);
    cx.replies.write_integer(u8::from(is_copied));
    DONE
}

pub fn handle_dbsize(cx: &mut Context, _: Args) -> CommandResult {
    cx.replies.write_integer(cx.transaction.count_keys()[usize::from(cx.client.db)].total);
    Ok(())
}

pub fn handle_swapdb(cx: &mut Context, args: Args) -> CommandResult {
    if !cx.allows_other_databases() {
        return Err(KeyCommandError::SwapInCluster.into());
    }
    for (arg, ordinal) in args.iter_from(1).zip(["first", "second"]) {
        if parse_integer(arg).is_none_or(|index| i32::try_from(index).is_err()) {
            return Err(KeyCommandError::InvalidSwapIndex { ordinal }.into());
        }
    }
    let swap = DatabaseSwap(parse_database_index(cx, args.at(1))?, parse_database_index(cx, args.at(2))?);
    if swap.0 != swap.1 {
        cx.transaction.apply(&Change::SwapDatabases(swap))?;
    }
    cx.replies.write_ok();
    Ok(())
}

/// `FLUSHDB`, or `FLUSHALL` if `db` is `None`.
pub fn handle_flush(cx: &mut Context, args: Args, db: Option<u8>) -> CommandResult {
    check_flush_mode(args)?;
    cx.transaction.apply(&Change::Flush { db })?;
    cx.replies.write_ok();
    Ok(())
}

/// Large amounts of memory are always freed in the background, so `SYNC` and `ASYNC` change nothing.
pub(super) fn check_flush_mode(args: Args) -> CommandResult {
    let is_valid = args.len() <= 2
        && args.iter_from(1).all(|arg| matches_keyword(arg, "SYNC") || matches_keyword(arg, "ASYNC"));
    if is_valid { Ok(()) } else { Err(CommandError::Syntax.into()) }
}
