//! Makes requests wait while their slot changes its owner, so that they get a result or `MOVED` instead of an error.

use redis_protocol::redis_keyslot;

use super::context::Context;
use super::spec::{CommandFlags, CommandSpec};
use crate::cluster::RoleGuard;
use crate::keyspace::Attempt;
use crate::resp::Args;

#[inline]
pub(super) fn defer_during_switch(cx: &Context, command: &CommandSpec, args: Args) -> Attempt {
    match cx.role {
        // The request that began a group was checked for the whole group.
        Some(role) if role.is_switching_slots && !cx.transaction.is_in_group() && !cx.is_in_script => {
            if must_wait(cx, role, command, args) {
                role.create_switch_prerequisite().into()
            } else {
                Attempt::Done(())
            }
        }
        _ => Attempt::Done(()),
    }
}

#[cold]
fn must_wait(cx: &Context, role: &RoleGuard, command: &CommandSpec, args: Args) -> bool {
    let must_request_wait = |command: &CommandSpec, args: Args| {
        // `WATCH` deletes a key that has expired.
        let may_write = command.flags.intersects(CommandFlags::WRITE | CommandFlags::UNQUEUED)
            || command.is_read_write_script();
        // All keys of a request have one slot, or else it fails.
        let slot = command.declared_keys(args).next().map(redis_keyslot);
        (may_write && command.may_access_undeclared_keys() && role.has_paused_slots())
            || slot.is_some_and(|slot| role.must_wait_for_switch(slot, may_write))
    };
    match &cx.client.multi_queue {
        Some(queue) if command.name == "exec" => queue
            .commands
            .iter()
            .zip(queue.requests.iter())
            .any(|(command, args)| must_request_wait(command, args)),
        _ => must_request_wait(command, args),
    }
}
