//! The checks that every request passes before its handler runs.

use std::sync::atomic::Ordering::Relaxed;

use super::context::Context;
use super::deferred::{DONE, DeferrableResult};
use super::error::{AccessError, CommandError, CommandResult, EvalError, MultiError};
use super::routing::check_request_route;
use super::slot_switch::defer_during_switch;
use super::source_keys::check_source_keys;
use super::spec::{CommandFlags, CommandSpec, KeySpec};
use crate::auth::can_access_key;
use crate::cluster::RoleGuard;
use crate::commit::CommitError;
use crate::config::{Role, User};
use crate::keyspace::{Attempt, Prerequisite, finish_or_defer};
use crate::record::truncate_for_display;
use crate::resp::Args;
use crate::state::ServerState;

/// Checks authentication, permissions, the server's state and cluster routing. May defer a write.
#[inline]
pub(super) fn check_preconditions(cx: &Context, command: &CommandSpec, args: Args) -> DeferrableResult {
    if !command.has_flag(CommandFlags::NO_AUTH) {
        let user = cx.require_user()?;
        if user.role != Role::Admin {
            check_permissions(user, command, args)
                .inspect_err(|error| log_denial(cx, command.name, error))?;
        }
    }
    if cx.is_in_script {
        if !command.is_allowed_in_script() {
            return Err(EvalError::CommandNotAllowed.into());
        }
        if command.is_write() && cx.client.group.is_script_read_only {
            return Err(EvalError::WriteInReadOnlyScript.into());
        }
    }
    if !command.has_flag(CommandFlags::LOADING) {
        cx.require_storage()?;
    }
    finish_or_defer!(defer_during_switch(cx, command, args));
    check_request_route(cx, command, args)?;
    if !cx.server.sources.is_empty() {
        check_source_keys(cx, command, args)?;
    }
    let is_queuing = cx.client.multi_queue.is_some();
    if is_queuing && command.has_flag(CommandFlags::NO_MULTI) {
        return Err(MultiError::CommandNotAllowed.into());
    }
    // `EXEC` makes these checks once for all the writes of a `MULTI` block.
    if command.is_write() && !is_queuing && !cx.transaction.is_in_group() {
        check_write_durability(cx)?;
        return Ok(defer_write_if_blocked(cx, || command.declared_keys(args)));
    }
    if command.is_write() && cx.is_in_script {
        check_script_write(cx)?;
        cx.get_script_worker().status.record_write()?;
    }
    DONE
}

/// Checks the role and the key patterns of `user`.
#[inline]
pub(super) fn check_permissions(user: &User, command: &CommandSpec, args: Args) -> CommandResult {
    check_role(user, command.name, command.required_role())?;
    // Clients often pass items as a script's keys. Each command that the script calls is checked separately.
    if command.keys != KeySpec::Script
        && let Some(key) = command.declared_keys(args).find(|key| !can_access_key(user, key))
    {
        return Err(AccessError::KeyDenied {
            user_name: user.name.clone(),
            key: truncate_for_display(key).into(),
        }
        .into());
    }
    Ok(())
}

#[inline]
pub(super) fn check_role(user: &User, command: &'static str, required_role: Role) -> CommandResult {
    if user.role < required_role {
        return Err(AccessError::RoleRequired { user_name: user.name.clone(), command, required_role }.into());
    }
    Ok(())
}

/// Logs that the client may not run `command`.
#[cold]
pub(super) fn log_denial(cx: &Context, command: &str, error: &CommandError) {
    let client = &cx.client.info;
    cx.server.audit_log.log_denied_command(&client.address, &client.user_name(), command, &error.to_string());
}

/// A script's first write requires a healthy log, and each later write requires that its changes are within limits.
#[inline]
fn check_script_write(cx: &Context) -> CommandResult {
    if !cx.has_written {
        return check_write_durability(cx);
    }
    let change_bytes = cx.transaction.uncommitted_bytes();
    if change_bytes > cx.server.limits.load().max_transaction_bytes {
        return Err(EvalError::ChangesTooLarge.into());
    }
    if !cx.get_script_worker().change_share.try_reserve(change_bytes) {
        return Err(EvalError::ChangesOutOfMemory.into());
    }
    Ok(())
}

/// Fails while the log has a fault, or while fewer than `min-replicas-to-write` replicas are in sync.
#[inline]
pub(super) fn check_write_durability(cx: &Context) -> CommandResult {
    let min_replica_count = cx.server.min_replicas_to_write.load(Relaxed);
    if min_replica_count > 0 {
        let primary = cx.role.and_then(RoleGuard::primary);
        if primary.map_or(0, |primary| primary.get_in_sync_replica_count()) < min_replica_count {
            return Err(CommandError::NotEnoughReplicas.into());
        }
    }
    check_log_health(cx.server)
}

/// Fails while the log has a fault.
#[inline]
fn check_log_health(server: &ServerState) -> CommandResult {
    match server.storage.get().and_then(|storage| storage.log.fault()) {
        Some(fault) => Err(CommitError::Log(fault).into()),
        None => Ok(()),
    }
}

/// Defers a request that may write `get_keys` while the journal is congested or one of the keys is pinned. Congestion
/// that is caused by a log fault defers nothing, because the write is then rejected.
#[inline]
pub(super) fn defer_write_if_blocked<'k, K: Iterator<Item = &'k [u8]>>(
    cx: &Context,
    get_keys: impl Fn() -> K,
) -> Attempt {
    if cx.server.keyspace.journal.is_congested()
        && cx.transaction.can_defer()
        && check_log_health(cx.server).is_ok()
    {
        return Prerequisite::JournalCapacity.into();
    }
    cx.transaction.defer_if_pinned(get_keys)
}
