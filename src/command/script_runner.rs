//! Runs a script as a group, and dispatches the commands that it calls. The log records the script's effects.
//!
//! A script that provably accesses only its declared keys locks their stripes before it starts, like a `MULTI` block.
//! Any other script takes the multi-key lock, and locks stripes as it reaches them.

use std::mem;

use super::arguments::parse_integer_arg;
use super::context::Context;
use super::deferred::DeferrableResult;
use super::error::{CommandResult, EvalError};
use super::group::{run_group, run_group_request};
use super::monitor_feed::publish_requests;
use super::preconditions::defer_write_if_blocked;
use super::registry::CommandRegistry;
use super::spec::KeySpec;
use crate::clock::read_coarse_time;
use crate::keyspace::{Attempt, LockMode, finish_or_defer};
use crate::resp::{Args, RequestBatch};
use crate::script::{
    CallArguments, CommandCall, CommandRunner, KeyUsage, MAX_SCRIPT_TIME, ScriptEngine, ScriptId, ScriptName,
};

/// The index of the first key in `EVAL script numkeys key... arg...`.
const FIRST_KEY_INDEX: usize = 3;
/// Clients often pass items as a script's keys. Locking hundreds of those would block most of the keyspace, so a script
/// with more keys than this takes the multi-key lock instead.
const MAX_LOCKED_KEY_COUNT: usize = 32;

/// Returns the locks that a `redis.call` in a script's source needs.
pub(super) fn classify_call(registry: &CommandRegistry, call: &CommandCall) -> KeyUsage {
    // An unknown command fails before it accesses a key.
    let Some(command) = registry.find_command(call.command_name) else { return KeyUsage::ReadsDeclared };
    let key_arguments = match command.keys {
        KeySpec::None if command.subcommand_count == 0 => Some(&[][..]),
        KeySpec::Range(first, last) => call.is_declared_key.get(first..=last),
        KeySpec::All => call.is_declared_key.get(1..),
        KeySpec::None | KeySpec::Any | KeySpec::Script => None,
    };
    match key_arguments {
        Some(is_declared_key) if !is_declared_key.contains(&false) => {
            if command.is_write() {
                KeyUsage::WritesDeclared
            } else {
                KeyUsage::ReadsDeclared
            }
        }
        _ => KeyUsage::Any,
    }
}

/// Runs an `EVAL` or `EVALSHA` request.
pub(super) fn run_eval_request(cx: &mut Context, args: Args, script_name: ScriptName) -> DeferrableResult {
    let key_count =
        usize::try_from(parse_integer_arg(args.at(2))?).map_err(|_| EvalError::NegativeKeyCount)?;
    if key_count > args.len() - FIRST_KEY_INDEX {
        return Err(EvalError::KeyCountExceedsArgs.into());
    }
    let get_keys = || args.iter_from(FIRST_KEY_INDEX).take(key_count);
    let is_in_group = cx.transaction.is_in_group();
    if !is_in_group {
        finish_or_defer!(defer_write_if_blocked(cx, get_keys));
    }
    let registry = &cx.commands.registry;
    if cx.is_monitored {
        publish_requests(cx, registry.resolve(args)?, args, 1);
    }
    let worker = cx.get_script_worker();
    let serve_request = |engine: &mut ScriptEngine| {
        let id = engine
            .resolve_script(script_name, &cx.server.scripts.cache, &|call| classify_call(registry, &call))?;
        if !is_in_group {
            begin_script_group(cx, engine.get_key_usage(id), get_keys());
        }
        let mut run_script = |cx: &mut Context| {
            run_within_time_limit(cx, |cx| execute_script(cx, engine, id, key_count, args))
        };
        if is_in_group { run_script(cx) } else { run_group(cx, true, run_script) }
    };
    worker.with_engine(serve_request).map(Attempt::Done)
}

fn begin_script_group<'k>(
    cx: &mut Context,
    key_usage: KeyUsage,
    keys: impl ExactSizeIterator<Item = &'k [u8]>,
) {
    if key_usage == KeyUsage::Any || keys.len() > MAX_LOCKED_KEY_COUNT {
        cx.transaction.begin_group_with_undeclared_keys();
    } else {
        let may_write = key_usage == KeyUsage::WritesDeclared && !cx.client.group.is_script_read_only;
        cx.transaction.begin_group(keys, if may_write { LockMode::Write } else { LockMode::Read });
    }
}

/// Runs `script` with the part of [`MAX_SCRIPT_TIME`] that the group's earlier scripts have not used, or until
/// it is killed. Waiting for keys does not count, or other slow scripts could end this one between two writes.
fn run_within_time_limit(
    cx: &mut Context,
    script: impl FnOnce(&mut Context) -> CommandResult,
) -> CommandResult {
    let remaining_time = MAX_SCRIPT_TIME.saturating_sub(cx.client.group.script_time);
    if remaining_time.is_zero() {
        return Err(EvalError::EarlierScriptsTimeout(MAX_SCRIPT_TIME).into());
    }
    let start_time = read_coarse_time();
    let earlier_wait_time = cx.transaction.lock_wait_time();
    let reply_start = cx.replies.position();
    let result = cx.get_script_worker().status.run_until(start_time + remaining_time, || script(cx));
    let wait_time = cx.transaction.lock_wait_time().saturating_sub(earlier_wait_time);
    let run_time = read_coarse_time().saturating_sub(start_time + wait_time);
    cx.client.group.script_time += run_time;
    // A script can catch the error of a kill and still return a result.
    let result = result.inspect_err(|_| {
        cx.replies.truncate(reply_start);
        // A replica would otherwise run the script again.
        if let Some(read_set) = &mut cx.client.group.read_set {
            read_set.has_conflict = false;
        }
    })?;
    result.map_err(|error| {
        if run_time >= remaining_time { EvalError::Timeout(MAX_SCRIPT_TIME).into() } else { error }
    })
}

fn execute_script(
    cx: &mut Context,
    engine: &mut ScriptEngine,
    id: ScriptId,
    key_count: usize,
    args: Args,
) -> CommandResult {
    // The script's commands reply in RESP2 into a separate buffer, and a `SELECT` lasts only until the script ends.
    let mut client_replies = mem::replace(cx.replies, mem::take(&mut cx.client.group.script_replies));
    let client_db = cx.client.db;
    cx.is_in_script = true;
    let mut runner = ScriptCommandRunner {
        request: mem::take(&mut cx.client.group.script_request),
        max_request_bytes: cx.server.limits.load().request.max_bytes,
        cx,
    };
    let result =
        engine.run_script(id, key_count, args.slice_from(FIRST_KEY_INDEX), &mut runner, &mut client_replies);
    cx.client.group.script_request = runner.request;
    cx.is_in_script = false;
    cx.client.db = client_db;
    cx.client.group.script_replies = mem::replace(cx.replies, client_replies);
    Ok(result?)
}

struct ScriptCommandRunner<'c, 'a> {
    cx: &'c mut Context<'a>,
    request: RequestBatch,
    max_request_bytes: usize,
}

impl CommandRunner for ScriptCommandRunner<'_, '_> {
    fn run_command(&mut self, arguments: CallArguments) -> &[u8] {
        self.cx.replies.truncate(0);
        let earlier_wait_time = self.cx.transaction.lock_wait_time();
        match arguments.write_request(&mut self.request, self.max_request_bytes) {
            Ok(()) => _ = run_group_request(self.cx, &self.request, 0),
            Err(error) => self.cx.replies.write_error(&error.to_string()),
        }
        let wait_time = self.cx.transaction.lock_wait_time().saturating_sub(earlier_wait_time);
        if !wait_time.is_zero() {
            self.cx.get_script_worker().status.postpone_deadline(wait_time);
        }
        self.cx.replies.unsent()
    }
}
