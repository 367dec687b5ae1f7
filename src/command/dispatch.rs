//! Dispatches one request: resolves its command, checks the preconditions, and calls the handler.

use super::arguments::matches_keyword;
use super::client_state::{CloseMode, EvictionReason};
use super::context::{Context, Handler};
use super::deferred::{DONE, DeferrableResult};
use super::error::{CommandError, CommandResult};
use super::monitor_feed::publish_requests;
use super::preconditions::check_preconditions;
use super::spec::{CommandFlags, CommandSpec, KeySpec};
use crate::keyspace::{Attempt, BUFFER_ALLOWANCE_BYTES, finish_or_defer};
use crate::resp::{Args, ReplyBuffer, RequestBatch};

/// Replies to the request at `index`, and to the following requests that are coalesced with it. Returns the number
/// of requests that were answered.
#[inline]
pub(super) fn dispatch_request(cx: &mut Context, requests: &RequestBatch, index: usize) -> Attempt<usize> {
    let args = requests.get(index);
    let reply_start = cx.replies.position();
    let mut request_count = 1;
    let result = match resolve_and_check(cx, args) {
        Ok(Attempt::Deferred(prerequisite)) => return Attempt::Deferred(prerequisite),
        Ok(Attempt::Done(command)) => {
            let mut args = args;
            if command.has_flag(CommandFlags::COALESCIBLE) {
                request_count = requests.count_coalescible(index);
                args = requests.get_concatenated(index..index + request_count);
            }
            match &mut cx.client.multi_queue {
                Some(multi_queue) if !command.has_flag(CommandFlags::UNQUEUED) => {
                    let max_bytes = cx.server.limits.load().max_transaction_bytes;
                    multi_queue.push_requests(command, args, request_count, max_bytes, cx.replies);
                    DONE
                }
                _ => call_handler(cx, command, args, request_count),
            }
        }
        Err(error) => reject_request(cx, args, error),
    };
    match result {
        Ok(Attempt::Done(())) => {}
        Ok(Attempt::Deferred(prerequisite)) => return Attempt::Deferred(prerequisite),
        Err(error) => write_error_replies(cx.replies, &error, request_count),
    }
    if cx.replies.unsent().len() > BUFFER_ALLOWANCE_BYTES
        && !cx.is_in_script
        && let Err(reason) = reserve_reply_memory(cx)
    {
        // The remaining requests of a `MULTI` block must still run, so each of their replies is dropped here too.
        cx.replies.truncate(reply_start);
        cx.client.close_mode = Some(CloseMode::Immediate(reason));
    }
    Attempt::Done(request_count)
}

/// Returns the command of `args` if the request may run now.
#[inline]
fn resolve_and_check(cx: &Context, args: Args) -> CommandResult<Attempt<&'static CommandSpec>> {
    let command = cx.commands.registry.resolve(args)?;
    finish_or_defer!(
        check_preconditions(cx, command, args).inspect_err(|_| cx.stats.record_rejection(command.id))?
    );
    Ok(Attempt::Done(command))
}

/// `args` is the concatenation of `request_count` coalesced requests.
#[expect(clippy::inline_always, reason = "it has one caller, and is part of every request")]
#[inline(always)]
fn call_handler(
    cx: &mut Context,
    command: &CommandSpec,
    args: Args,
    request_count: usize,
) -> DeferrableResult {
    cx.request_count = request_count;
    cx.has_written |= command.is_write();
    if let Some(tracking) = &mut cx.client.tracking {
        tracking.start_command(cx.server, &mut cx.transaction, cx.client.db, command, args, request_count);
    }
    let stats = cx.stats;
    let result =
        stats.measure_handler(command.id, request_count, || match cx.commands.handlers[command.id] {
            Handler::Immediate(handler) => handler(cx, args).map(Attempt::Done),
            Handler::Deferrable(handler) => handler(cx, args),
        });
    // A deferred request runs again. A script is published before the commands that it calls.
    if cx.is_monitored && command.keys != KeySpec::Script && !matches!(result, Ok(Attempt::Deferred(_))) {
        publish_requests(cx, command, args, request_count);
    }
    if cx.rejected_request_count > 0 {
        stats.record_failures(command.id, std::mem::take(&mut cx.rejected_request_count));
    }
    result
}

/// Handles a request that is invalid or has failed a precondition.
#[cold]
pub(super) fn reject_request(cx: &mut Context, args: Args, error: Box<CommandError>) -> DeferrableResult {
    // A web page can make a browser send a POST request to this port, and the body would run as commands.
    if !cx.is_in_script && (matches_keyword(args.at(0), "POST") || matches_keyword(args.at(0), "Host:")) {
        cx.client.close_mode = Some(CloseMode::Immediate(EvictionReason::HttpRequest));
        return DONE;
    }
    if let Some(multi_queue) = &mut cx.client.multi_queue {
        multi_queue.mark_aborted();
    }
    Err(error)
}

/// Replies to each of `request_count` requests with `error`.
#[cold]
pub(super) fn write_error_replies(replies: &mut ReplyBuffer, error: &CommandError, request_count: usize) {
    let message = error.to_string();
    for _ in 0..request_count {
        replies.write_error(&message);
    }
}

/// Charges the unsent replies to `maxmemory`, unless they exceed a limit.
fn reserve_reply_memory(cx: &mut Context) -> Result<(), EvictionReason> {
    let unsent_bytes = cx.replies.unsent().len();
    if unsent_bytes > cx.server.limits.load().max_reply_backlog_bytes {
        return Err(EvictionReason::ReplyBacklogLimit);
    }
    if !cx.client.buffer_reservation.grow_for_replies(&cx.server.keyspace.memory, unsent_bytes) {
        return Err(EvictionReason::MemoryLimit);
    }
    Ok(())
}
