//! `WAIT`: reports how many replicas have the connection's writes.

use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::RoleGuard;
use crate::command::arguments::parse_integer_arg;
use crate::command::context::Context;
use crate::command::deferred::Suspension;
use crate::command::error::{CommandResult, ConnectionError};
use crate::command::replica_wait::{ReplicaWait, count_in_sync_replicas};
use crate::resp::{Args, parse_integer};

/// Blocks only this client, whose connection writes the reply. In a transaction or a script it replies immediately.
pub fn handle_wait(cx: &mut Context, args: Args) -> CommandResult {
    if cx.role.is_some_and(RoleGuard::is_replica) {
        return Err(ConnectionError::WaitOnReplica.into());
    }
    let required_count = usize::try_from(parse_integer_arg(args.at(1))?).unwrap_or(0);
    let timeout_ms = parse_integer(args.at(2)).ok_or(ConnectionError::TimeoutNotAnInteger)?;
    let timeout_ms = u64::try_from(timeout_ms).map_err(|_| ConnectionError::NegativeTimeout)?;
    if cx.transaction.is_in_group() {
        cx.replies.write_integer(cx.role.and_then(count_in_sync_replicas).unwrap_or(0));
    } else {
        let deadline =
            Instant::now().checked_add(Duration::from_millis(timeout_ms)).filter(|_| timeout_ms > 0);
        cx.pending_reply = Some(Box::new(Suspension::Replicas(ReplicaWait { required_count, deadline })));
    }
    Ok(())
}
