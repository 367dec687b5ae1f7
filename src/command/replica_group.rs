//! Runs scripts on a replica without blocking replication.
//!
//! On a replica a group only reads, so it needs no locks between its commands. Each command excludes replication while
//! it runs, and first checks that nothing which the group has read has changed. All reads therefore match the
//! keyspace at the time of the last one. After a conflict, the group starts again.

use std::thread;

use super::client_state::ReadSet;
use super::context::Context;
use super::error::{CommandResult, EvalError};
use super::spec::{CommandSpec, KeySpec};
use crate::clock::{COARSE_RESOLUTION, read_coarse_time};
use crate::resp::Args;
use crate::script::MAX_SCRIPT_TIME;

/// Past either limit, a group counts as having read every key.
const MAX_TRACKED_KEYS: usize = 10_000;
const MAX_TRACKED_KEY_BYTES: usize = 1 << 20;

impl ReadSet {
    /// Adds the keys of a command that is about to run, unless earlier reads are stale.
    fn validate_and_track(&mut self, cx: &mut Context, command: &CommandSpec, args: Args) {
        let journal_end = cx.server.keyspace.journal.end_position();
        self.has_conflict |=
            self.watch.has_changed() || self.journal_position.is_some_and(|position| position != journal_end);
        let mut is_tracked = command.keys != KeySpec::Any;
        for key in command.declared_keys(args) {
            is_tracked &=
                self.watch.len() < MAX_TRACKED_KEYS && self.key_bytes + key.len() <= MAX_TRACKED_KEY_BYTES;
            if is_tracked && cx.transaction.register_watch(&mut self.watch, cx.key_ref(key)) {
                self.key_bytes += key.len();
            }
        }
        if !is_tracked {
            self.journal_position.get_or_insert(journal_end);
        }
    }
}

/// Runs `body` until an attempt has no conflict, or the time limit has passed.
pub(super) fn run_optimistically(
    cx: &mut Context,
    mut body: impl FnMut(&mut Context) -> CommandResult,
) -> CommandResult {
    // A full sync can begin only between requests, so a replica that may need one starts no scripts.
    if let Some(role) = cx.role.filter(|role| role.is_replica()) {
        role.check_can_list_keys()?;
    }
    let deadline = read_coarse_time() + MAX_SCRIPT_TIME;
    let reply_start = cx.replies.position();
    loop {
        cx.transaction.begin_unlocked_group();
        cx.client.group.read_set = Some(Box::default());
        let result = body(cx);
        let mut read_set = cx.client.group.read_set.take().unwrap_or_default();
        cx.transaction.commit_to_journal();
        cx.transaction.unwatch_all(&mut read_set.watch);
        if !read_set.has_conflict {
            return result;
        }
        cx.replies.truncate(reply_start);
        if read_coarse_time() >= deadline {
            return Err(EvalError::ReplicationConflict.into());
        }
    }
}

/// Runs one request of an attempt through `dispatch`, and returns the number of requests that it answered.
pub(super) fn run_validated_request(
    cx: &mut Context,
    args: Args,
    dispatch: impl FnOnce(&mut Context) -> usize,
) -> usize {
    let command = cx.commands.registry.resolve(args).ok();
    let Some(command) =
        command.filter(|command| command.keys != KeySpec::None && !command.uses_script_engine())
    else {
        return dispatch(cx);
    };
    cx.transaction.begin_group_with_undeclared_keys();
    let start_time = read_coarse_time();
    let mut read_set = cx.client.group.read_set.take().unwrap_or_default();
    read_set.validate_and_track(cx, command, args);
    let request_count = if read_set.has_conflict {
        cx.get_script_worker().status.cancel();
        cx.replies.write_error(&EvalError::ReplicationConflict.to_string());
        1
    } else {
        dispatch(cx)
    };
    cx.client.group.read_set = Some(read_set);
    cx.transaction.release_locks();
    // After a slow command, sleeping for `lock_time` lets replication catch up.
    let lock_time = read_coarse_time().saturating_sub(start_time);
    if lock_time > COARSE_RESOLUTION {
        thread::sleep(lock_time);
    }
    request_count
}
