//! `MULTI`, `EXEC` and `WATCH`. The queued requests run under one set of locks and are committed atomically.

use std::time::Duration;

use crate::clock::read_coarse_time;
use crate::cluster::RoleGuard;
use crate::command::context::Context;
use crate::command::deferred::DeferrableResult;
use crate::command::dispatch::write_error_replies;
use crate::command::error::{CommandResult, MultiError};
use crate::command::group::{run_group, run_group_request};
use crate::command::multi_queue::MultiQueue;
use crate::command::preconditions::{check_write_durability, defer_write_if_blocked};
use crate::command::routing::check_key_route;
use crate::keyspace::{Attempt, LockMode, finish_or_defer};
use crate::resp::{Args, RequestBatch};

/// Short requests such as `KEYS` and `COPY` can each run for long, and a `MULTI` block holds its locks throughout.
const BASE_TIME_LIMIT: Duration = Duration::from_secs(10);
/// The time limit grows by one second per this many bytes of requests, which is far more than adds need.
const BYTES_PER_EXTRA_SECOND: usize = 8 << 20;
const MAX_WATCHED_KEY_COUNT: usize = 100_000;
/// The memory that the two tables use for a watched key, in addition to their copies of the key.
const WATCH_OVERHEAD_BYTES: usize = 128;

pub fn handle_multi(cx: &mut Context, _: Args) -> CommandResult {
    if cx.client.multi_queue.is_some() {
        return Err(MultiError::Nested.into());
    }
    cx.client.multi_queue = Some(MultiQueue::default());
    cx.replies.write_ok();
    Ok(())
}

pub fn handle_exec(cx: &mut Context, args: Args) -> DeferrableResult {
    // The arity is checked here, because a client treats any reply to `EXEC` as the end of the block.
    if args.len() > 1 {
        cx.client.multi_queue = None;
        cx.transaction.unwatch_all(&mut cx.client.watch);
        return Err(MultiError::ExecWrongArity.into());
    }
    let queue = cx.client.multi_queue.as_ref().ok_or(MultiError::ExecWithoutMulti)?;
    let check_result = check_exec_preconditions(cx, queue);
    // A script detects a log fault at its first write, but cannot be deferred there.
    if check_result.is_ok() && (queue.has_write || queue.has_script) {
        finish_or_defer!(defer_write_if_blocked(cx, || queue.declared_keys()));
    }
    let queue = cx.client.multi_queue.take().unwrap_or_default();
    let result = check_result.and_then(|()| execute_queue(cx, &queue));
    cx.transaction.commit_to_journal();
    cx.transaction.unwatch_all(&mut cx.client.watch);
    result.map(Attempt::Done)
}

fn check_exec_preconditions(cx: &Context, queue: &MultiQueue) -> CommandResult {
    check_key_route(cx, queue.declared_keys(), queue.has_write, queue.has_write)?;
    if queue.has_write { check_write_durability(cx) } else { Ok(()) }
}

/// Locks the keys of `queue`, and runs its requests unless a watched key has changed.
fn execute_queue(cx: &mut Context, queue: &MultiQueue) -> CommandResult {
    if queue.is_aborted {
        return Err(MultiError::Aborted.into());
    }
    if queue.commands.iter().any(|command| command.may_access_undeclared_keys()) {
        cx.transaction.begin_group_with_undeclared_keys();
    } else {
        let lock_mode = if queue.has_write { LockMode::Write } else { LockMode::Read };
        cx.transaction.begin_group(queue.declared_keys().chain(cx.client.watch.keys()), lock_mode);
    }
    if cx.client.watch.is_invalidated(&mut cx.transaction) {
        cx.replies.write_null_array();
        return Ok(());
    }
    let uses_script_engine = queue.commands.iter().any(|command| command.uses_script_engine());
    run_group(cx, uses_script_engine, |cx| {
        run_queued_requests(cx, &queue.requests);
        Ok(())
    })
}

/// Writes an array with one reply per request. Requests that would start after the time limit get an error.
fn run_queued_requests(cx: &mut Context, requests: &RequestBatch) {
    let time_limit =
        BASE_TIME_LIMIT + Duration::from_secs((requests.size_bytes() / BYTES_PER_EXTRA_SECOND) as u64);
    let deadline = read_coarse_time() + time_limit;
    cx.replies.write_array_header(requests.len());
    let mut index = 0;
    while index < requests.len() && read_coarse_time() < deadline {
        index += run_group_request(cx, requests, index);
    }
    if index < requests.len() {
        write_error_replies(cx.replies, &MultiError::Timeout(time_limit).into(), requests.len() - index);
    }
}

pub fn handle_discard(cx: &mut Context, args: Args) -> CommandResult {
    cx.client.multi_queue.take().ok_or(MultiError::DiscardWithoutMulti)?;
    handle_unwatch(cx, args)
}

pub fn handle_watch(cx: &mut Context, args: Args) -> CommandResult {
    if cx.client.multi_queue.is_some() {
        return Err(MultiError::WatchInsideMulti.into());
    }
    if cx.client.watch.len() + args.len() - 1 > MAX_WATCHED_KEY_COUNT {
        return Err(MultiError::TooManyWatchedKeys { max_count: MAX_WATCHED_KEY_COUNT }.into());
    }
    if cx.client.watch.len() == 0 {
        cx.client.watched_bytes = 0;
    }
    for key in args.iter_from(1) {
        let key = cx.key_ref(key);
        let previous_count = cx.client.watch.len();
        if cx.role.is_some_and(RoleGuard::is_replica) {
            cx.transaction.watch_key_on_replica(&mut cx.client.watch, key);
        } else {
            cx.transaction.watch_key(&mut cx.client.watch, key);
        }
        if cx.client.watch.len() > previous_count {
            cx.client.watched_bytes += 2 * key.bytes.len() + WATCH_OVERHEAD_BYTES;
        }
    }
    cx.replies.write_ok();
    Ok(())
}

pub fn handle_unwatch(cx: &mut Context, _: Args) -> CommandResult {
    // Inside a `MULTI` block, `EXEC` unwatches the keys when it ends.
    if !cx.transaction.is_in_group() {
        cx.transaction.unwatch_all(&mut cx.client.watch);
    }
    cx.replies.write_ok();
    Ok(())
}
