//! Runs a group: a `MULTI` block or a script, whose requests are isolated from other clients and committed together.

use std::time::Duration;

use super::context::Context;
use super::dispatch::dispatch_request;
use super::error::CommandResult;
use super::replica_group::{run_optimistically, run_validated_request};
use crate::keyspace::Attempt;
use crate::resp::RequestBatch;

/// Runs the `body` of a group that has begun. If `uses_script_engine` is true, a replica may run it more than once.
pub(super) fn run_group(
    cx: &mut Context,
    uses_script_engine: bool,
    mut body: impl FnMut(&mut Context) -> CommandResult,
) -> CommandResult {
    cx.client.group.script_time = Duration::ZERO;
    let is_read_only = cx.role.is_some_and(|role| role.primary().is_none());
    if uses_script_engine && is_read_only { run_optimistically(cx, body) } else { body(cx) }
}

/// Runs a group's request at `index`, and the requests that are coalesced with it. Returns their number.
#[inline]
pub(super) fn run_group_request(cx: &mut Context, requests: &RequestBatch, index: usize) -> usize {
    let dispatch = |cx: &mut Context| match dispatch_request(cx, requests, index) {
        Attempt::Done(request_count) => request_count,
        Attempt::Deferred(_) => unreachable!("a command inside a group is never deferred"),
    };
    if cx.client.group.read_set.is_some() {
        run_validated_request(cx, requests.get(index), dispatch)
    } else {
        dispatch(cx)
    }
}
