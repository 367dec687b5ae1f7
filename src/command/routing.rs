//! Checks, in a cluster, that this node may serve a request.

use redis_protocol::redis_keyslot;

use super::context::Context;
use super::error::{CommandError, CommandResult, ConnectionError, EvalError};
use super::spec::{CommandFlags, CommandSpec, KeySpec};
use crate::cluster::{RoleGuard, RoutingError, record_loop_progress};
use crate::resp::Args;

#[inline]
pub(super) fn check_request_route(cx: &Context, command: &CommandSpec, args: Args) -> CommandResult {
    let Some(role) = cx.role else { return Ok(()) };
    if !cx.is_in_script {
        record_loop_progress();
    }
    let uses_keyspace = || command.keys != KeySpec::None && !command.has_flag(CommandFlags::LOADING);
    // A client can have selected its database before the cluster changed its mode.
    if cx.client.db != 0 && !role.allows_other_databases() && uses_keyspace() {
        return Err(ConnectionError::SelectInCluster.into());
    }
    if role.is_sentinel_mode {
        return check_sentinel_route(cx, role, uses_keyspace(), command.is_write());
    }
    if command.keys == KeySpec::Any && !command.flags.intersects(CommandFlags::LOADING | CommandFlags::WRITE)
    {
        return Ok(role.check_can_list_keys()?);
    }
    // `WATCH` deletes a key that has expired, and the script of an `EVAL` may run any command.
    let may_write = command.flags.intersects(CommandFlags::WRITE | CommandFlags::UNQUEUED)
        || command.is_read_write_script();
    match check_key_route(cx, command.declared_keys(args), may_write, command.is_write()) {
        Err(_) if cx.is_in_script => Err(EvalError::NonLocalKey.into()),
        result => result,
    }
}

/// Checks that all `keys` hash to one slot that this node serves. A replica serves them only if `may_write`
/// is false. A request without keys requires a primary only if `is_write` is true.
pub(super) fn check_key_route<'k>(
    cx: &Context,
    keys: impl Iterator<Item = &'k [u8]>,
    may_write: bool,
    is_write: bool,
) -> CommandResult {
    let Some(role) = cx.role else { return Ok(()) };
    if role.is_sentinel_mode {
        // Each request of a `MULTI` block is also checked when it runs.
        return check_sentinel_route(cx, role, false, is_write);
    }
    let mut slots = keys.map(redis_keyslot);
    let result = match slots.next() {
        Some(slot) if slots.all(|other_slot| other_slot == slot) => {
            role.check_route(slot, cx.client.allows_replica_reads && !may_write)
        }
        Some(_) => return Err(CommandError::CrossSlot.into()),
        None if is_write => role.check_can_write(),
        None => Ok(()),
    };
    Ok(result?)
}

/// Checks that this node may serve a request in Sentinel mode, where a read needs only a lease.
#[inline]
fn check_sentinel_route(
    cx: &Context,
    role: &RoleGuard,
    uses_keyspace: bool,
    is_write: bool,
) -> CommandResult {
    let result = match (is_write, uses_keyspace) {
        (true, _) => role.check_can_write(),
        (false, true) => role.check_lease(),
        (false, false) => Ok(()),
    };
    // Most clients look for another node only when they reconnect, and this one may never get a lease again.
    if matches!(result, Err(RoutingError::MasterDown(_))) {
        cx.client.info.request_close();
    }
    Ok(result?)
}
