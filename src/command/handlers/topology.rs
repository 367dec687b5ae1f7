//! The commands that describe a cluster to clients, in the formats of Redis Cluster.

use std::fmt::Write;

use redis_protocol::redis_keyslot;

use crate::cluster::{RoleGuard, SLOT_COUNT, ShardRecord};
use crate::command::arguments::matches_keyword;
use crate::command::context::Context;
use crate::command::error::{AdminError, CommandResult};
use crate::config::Address;
use crate::record::truncate_for_display;
use crate::resp::{Args, ReplyBuffer};

/// The error message must match Redis: some clients treat any other reply as a sign of a cluster.
fn require_cluster<'a>(cx: &Context<'a>) -> CommandResult<&'a RoleGuard<'a>> {
    Ok(cx.role.filter(|role| !role.is_sentinel_mode).ok_or(AdminError::ClusterDisabled)?)
}

pub fn handle_cluster(cx: &mut Context, args: Args) -> CommandResult {
    let role = require_cluster(cx)?;
    cx.require_storage()?;
    match (args.at(1), args.len()) {
        (arg, 2) if matches_keyword(arg, "SLOTS") => write_slots(role, cx.replies),
        (arg, 2) if matches_keyword(arg, "SHARDS") => write_shards(role, cx.replies),
        (arg, 2) if matches_keyword(arg, "NODES") => cx.replies.write_verbatim(&format_nodes(role)),
        (arg, 2) if matches_keyword(arg, "INFO") => cx.replies.write_verbatim(&format_cluster_info(role)),
        (arg, 2) if matches_keyword(arg, "MYID") => {
            cx.replies.write_bulk(compute_node_id(&role.cluster.address));
        }
        (arg, 3) if matches_keyword(arg, "KEYSLOT") => cx.replies.write_integer(redis_keyslot(args.at(2))),
        (arg, _) => {
            return Err(AdminError::InvalidClusterSubcommand(truncate_for_display(arg).into()).into());
        }
    }
    Ok(())
}

/// `READONLY`, or `READWRITE` if `allows_replica_reads` is false.
pub fn handle_readonly(cx: &mut Context, allows_replica_reads: bool) -> CommandResult {
    require_cluster(cx)?;
    cx.client.allows_replica_reads = allows_replica_reads;
    cx.replies.write_ok();
    Ok(())
}

/// `ASKING` has no effect, because a move switches its slots in one step and never answers `ASK`.
pub fn handle_asking(cx: &mut Context, _: Args) -> CommandResult {
    require_cluster(cx)?;
    cx.replies.write_ok();
    Ok(())
}

/// 40 hexadecimal digits, as clients expect.
pub fn compute_node_id(address: &Address) -> String {
    sha1_smol::Sha1::from(address.to_string()).digest().to_string()
}

/// The node under which clients see a shard's slots. Clients reject a slot map with a gap, so a shard without a
/// primary is listed under a member, preferably a running one, or else under this node. It answers `CLUSTERDOWN`.
fn get_slot_owner<'a>(role: &'a RoleGuard, shard: &'a ShardRecord) -> &'a Address {
    let find_running_member = || shard.members.iter().find(|&member| role.view.nodes.contains_key(member));
    let primary = shard.primary.as_ref().map(|primary| &primary.address);
    primary.or_else(find_running_member).or_else(|| shard.members.first()).unwrap_or(&role.cluster.address)
}

fn write_slots(role: &RoleGuard, replies: &mut ReplyBuffer) {
    let ranges = role.view.config.as_ref().map_or(&[][..], |cluster_config| &cluster_config.slot_map.ranges);
    replies.write_array_header(ranges.len());
    for range in ranges {
        let shard = &role.view.shards[usize::from(range.shard)];
        let owner = get_slot_owner(role, shard);
        let replicas = shard.in_sync.iter().filter(|&address| address != owner);
        let servers: Vec<_> = std::iter::once(owner).chain(replicas).collect();
        replies.write_array_header(2 + servers.len());
        replies.write_integer(range.first);
        replies.write_integer(range.last);
        for address in servers {
            replies.write_array_header(4);
            replies.write_bulk(&address.host);
            replies.write_integer(address.port);
            replies.write_bulk(compute_node_id(address));
            replies.write_map_header(0);
        }
    }
}

fn write_shards(role: &RoleGuard, replies: &mut ReplyBuffer) {
    let view = &role.view;
    replies.write_array_header(view.iter_shards().count());
    for (shard_id, shard) in view.iter_shards() {
        replies.write_map_header(2);
        replies.write_map_key("slots").write_array_header(2 * view.iter_slot_ranges(shard_id).count());
        for range in view.iter_slot_ranges(shard_id) {
            replies.write_integer(range.first);
            replies.write_integer(range.last);
        }
        replies.write_map_key("nodes").write_array_header(shard.members.len());
        for address in &shard.members {
            replies.write_map_header(7);
            replies.write_map_key("id").write_bulk(compute_node_id(address));
            replies.write_map_key("port").write_integer(address.port);
            replies.write_map_key("ip").write_bulk(&address.host);
            replies.write_map_key("endpoint").write_bulk(&address.host);
            replies.write_map_key("role").write_bulk(if address == get_slot_owner(role, shard) {
                "master"
            } else {
                "replica"
            });
            replies.write_map_key("replication-offset").write_integer(0);
            replies.write_map_key("health").write_bulk(
                match (shard.in_sync.contains(address), view.nodes.contains_key(address)) {
                    (true, _) => "online",
                    (false, true) => "loading",
                    (false, false) => "fail",
                },
            );
        }
    }
}

/// Lists the shard members and this node. Other spares are omitted, because clients would treat them as
/// primaries and send them `FLUSHALL`.
fn format_nodes(role @ RoleGuard { view, cluster, .. }: &RoleGuard) -> String {
    let mut text = String::new();
    let members = view.shards.iter().flat_map(|shard| &shard.members);
    for address in
        members.chain(view.find_member_shard(&cluster.address).is_none().then_some(&cluster.address))
    {
        let membership = view.find_member_shard(address);
        let primary = membership.map(|(_, shard)| get_slot_owner(role, shard));
        let followed_primary = primary.filter(|&primary| primary != address);
        let is_healthy = membership.is_none_or(|(_, shard)| shard.in_sync.contains(address));
        let _ = write!(
            text,
            "{} {address}@{} {}{}{} {} 0 0 {} {}",
            compute_node_id(address),
            view.nodes.get(address).map_or(0, |server| server.cluster_port),
            if *address == cluster.address { "myself," } else { "" },
            if followed_primary.is_some() { "slave" } else { "master" },
            if is_healthy { "" } else { ",fail" },
            followed_primary.map_or("-".into(), compute_node_id),
            membership.map_or(0, |(_, shard)| shard.epoch),
            if is_healthy { "connected" } else { "disconnected" },
        );
        let owned_shards = view.iter_shards().filter(|(_, shard)| get_slot_owner(role, shard) == address);
        for range in owned_shards.flat_map(|(shard_id, _)| view.iter_slot_ranges(shard_id)) {
            let _ = write!(text, " {}-{}", range.first, range.last);
        }
        text.push('\n');
    }
    text
}

fn format_cluster_info(role @ RoleGuard { view, cluster, .. }: &RoleGuard) -> String {
    let ranges = view.config.iter().flat_map(|cluster_config| &cluster_config.slot_map.ranges);
    let served_ranges = ranges.filter(|range| view.shards[usize::from(range.shard)].primary.is_some());
    let served_slot_count: u16 = served_ranges.map(|range| range.last - range.first + 1).sum();
    let assigned_slot_count = if view.config.is_some() { SLOT_COUNT } else { 0 };
    let fields = [
        ("slots_assigned", u64::from(assigned_slot_count)),
        ("slots_ok", served_slot_count.into()),
        ("slots_pfail", 0),
        ("slots_fail", (assigned_slot_count - served_slot_count).into()),
        ("known_nodes", view.iter_addresses().count() as u64),
        ("size", view.iter_shards().count() as u64),
        ("current_epoch", view.shards.iter().map(|shard| shard.epoch).max().unwrap_or(0)),
        ("my_epoch", view.find_member_shard(&cluster.address).map_or(0, |(_, shard)| shard.epoch)),
        ("slots_version", role.get_latest_map_version()),
        ("slots_moving", view.get_slot_move().map_or(0, |slot_move| slot_move.slots.len() as u64)),
    ];
    // One shard without a primary does not stop the others, so only a cluster that serves nothing has failed.
    let mut text = format!("cluster_state:{}\r\n", if served_slot_count > 0 { "ok" } else { "fail" });
    for (name, value) in fields {
        let _ = write!(text, "cluster_{name}:{value}\r\n");
    }
    text
}
