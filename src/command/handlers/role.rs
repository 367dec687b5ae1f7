//! `ROLE`, and the role that `INFO` reports.

use crate::cluster::{ReplicaReport, ReportedRole, RoleGuard};
use crate::command::context::Context;
use crate::command::error::CommandResult;
use crate::config::Address;
use crate::resp::Args;

/// The role as clients see it.
pub(super) enum VisibleRole {
    Primary { replicas: Vec<ReplicaReport> },
    Replica { primary: Address, is_streaming: bool },
}

/// Also returns the replication offset. A node without a role, or a primary that may have been replaced, is shown as a
/// disconnected replica, because clients send their requests to any node that reports `master`.
pub(super) fn get_visible_role(cx: &Context) -> (VisibleRole, u64) {
    let Some(role) = cx.role else { return (VisibleRole::Primary { replicas: Vec::new() }, 0) };
    let report = role.create_report();
    let visible_role = match report.role {
        ReportedRole::Primary { replicas } if role.get_primary_epoch().is_some() => {
            VisibleRole::Primary { replicas }
        }
        ReportedRole::Replica { primary, is_streaming } => VisibleRole::Replica { primary, is_streaming },
        ReportedRole::Primary { .. } | ReportedRole::Waiting => {
            let create_unknown_address = || Address { host: "?".into(), port: 0 };
            let primary = find_other_primary(role).cloned().unwrap_or_else(create_unknown_address);
            VisibleRole::Replica { primary, is_streaming: false }
        }
    };
    (visible_role, report.offset)
}

/// Returns the primary of this node's shard, or for a spare that of the first slot, unless it is this node.
fn find_other_primary<'a>(role: &'a RoleGuard) -> Option<&'a Address> {
    let own_shard = role.view.find_member_shard(&role.cluster.address).map(|(shard, _)| shard);
    let primary = role.find_primary_address(own_shard.or_else(|| role.view.find_slot_shard(0))?);
    primary.filter(|&primary| *primary != role.cluster.address)
}

pub fn handle_role(cx: &mut Context, _: Args) -> CommandResult {
    let (role, offset) = get_visible_role(cx);
    let replies = &mut *cx.replies;
    match role {
        VisibleRole::Replica { primary, is_streaming } => {
            replies.write_array_header(5);
            replies.write_bulk("slave");
            replies.write_bulk(primary.host);
            replies.write_integer(primary.port);
            replies.write_bulk(if is_streaming { "connected" } else { "connecting" });
            replies.write_integer(offset);
        }
        VisibleRole::Primary { replicas } => {
            replies.write_array_header(3);
            replies.write_bulk("master");
            replies.write_integer(offset);
            replies.write_array_header(replicas.len());
            for replica in replicas {
                replies.write_array_header(3);
                replies.write_bulk(replica.address.host);
                replies.write_bulk(replica.address.port.to_string());
                replies.write_bulk(offset.saturating_sub(replica.lag_bytes).to_string());
            }
        }
    }
    Ok(())
}
