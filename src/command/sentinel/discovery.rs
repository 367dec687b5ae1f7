//! `SENTINEL`, `ROLE` and `INFO`, in the formats of Redis Sentinel.

use crate::cluster::{RoleGuard, SentinelTopology, SentinelUnavailable};
use crate::command::context::Context;
use crate::command::error::{CommandResult, SentinelError};
use crate::command::handlers::info::{SectionText, write_clients_section, write_info, write_server_section};
use crate::command::handlers::topology::compute_node_id;
use crate::config::Address;
use crate::resp::{Args, ReplyBuffer};

/// One instance as a Sentinel describes it. Every value is a string, also in RESP3.
struct InstanceRecord<'a> {
    name: String,
    address: &'a Address,
    /// The node that runs the instance, which determines its id.
    node: &'a Address,
    flags: &'static str,
    extra_fields: Vec<(&'static str, String)>,
}

impl InstanceRecord<'_> {
    fn write_to(self, replies: &mut ReplyBuffer) {
        let common_fields = [
            ("name", self.name),
            ("ip", self.address.host.clone()),
            ("port", self.address.port.to_string()),
            ("runid", compute_node_id(self.node)),
            ("flags", self.flags.into()),
        ];
        replies.write_map_header(common_fields.len() + self.extra_fields.len());
        for (field, value) in common_fields.into_iter().chain(self.extra_fields) {
            replies.write_map_key(field).write_bulk(value);
        }
    }
}

fn require_role<'a>(cx: &Context<'a>) -> CommandResult<&'a RoleGuard<'a>> {
    Ok(cx.role.ok_or(SentinelUnavailable::NotInitialized)?)
}

fn get_topology(cx: &Context) -> CommandResult<SentinelTopology> {
    Ok(require_role(cx)?.describe_sentinel_topology()?)
}

/// Fails unless the argument after the subcommand is the service name.
fn get_named_topology(cx: &Context, args: Args) -> CommandResult<SentinelTopology> {
    let topology = get_topology(cx)?;
    if has_name(&topology, args) { Ok(topology) } else { Err(SentinelError::UnknownService.into()) }
}

fn has_name(topology: &SentinelTopology, args: Args) -> bool {
    args.at(2) == topology.name.as_str().as_bytes()
}

fn require_primary(topology: &SentinelTopology) -> CommandResult<&Address> {
    Ok(topology.primary.as_ref().ok_or(SentinelError::NoPrimary)?)
}

fn describe_primary(topology: &SentinelTopology) -> CommandResult<InstanceRecord<'_>> {
    let address = require_primary(topology)?;
    let extra_fields = vec![
        ("role-reported", "master".into()),
        ("config-epoch", topology.epoch.to_string()),
        ("num-slaves", topology.replicas.len().to_string()),
        ("num-other-sentinels", topology.other_sentinels.len().to_string()),
        // One in-sync replica can start a failover, because etcd arbitrates.
        ("quorum", "1".into()),
    ];
    Ok(InstanceRecord {
        name: topology.name.to_string(),
        address,
        node: address,
        flags: "master",
        extra_fields,
    })
}

pub(super) fn handle_sentinel_masters(cx: &mut Context, _: Args) -> CommandResult {
    let topology = get_topology(cx)?;
    let record = describe_primary(&topology)?;
    cx.replies.write_array_header(1);
    record.write_to(cx.replies);
    Ok(())
}

pub(super) fn handle_sentinel_master(cx: &mut Context, args: Args) -> CommandResult {
    describe_primary(&get_named_topology(cx, args)?)?.write_to(cx.replies);
    Ok(())
}

pub(super) fn handle_sentinel_get_master_addr(cx: &mut Context, args: Args) -> CommandResult {
    let topology = get_topology(cx)?;
    if !has_name(&topology, args) {
        cx.replies.write_null_array();
        return Ok(());
    }
    let Address { host, port } = require_primary(&topology)?;
    cx.replies.write_array_header(2);
    cx.replies.write_bulk(host);
    cx.replies.write_bulk(port.to_string());
    Ok(())
}

/// A replica that is not in sync answers no lookups, so it has the flag that makes clients avoid it.
pub(super) fn handle_sentinel_replicas(cx: &mut Context, args: Args) -> CommandResult {
    let topology = get_named_topology(cx, args)?;
    let (primary_host, primary_port) =
        topology.primary.as_ref().map_or(("?", 0), |primary| (&primary.host, primary.port));
    cx.replies.write_array_header(topology.replicas.len());
    for (address, &is_in_sync) in &topology.replicas {
        let (flags, link_status) = if is_in_sync { ("slave", "ok") } else { ("s_down,slave", "err") };
        let extra_fields = vec![
            ("role-reported", "slave".into()),
            ("master-link-status", link_status.into()),
            ("master-host", primary_host.into()),
            ("master-port", primary_port.to_string()),
        ];
        InstanceRecord { name: address.to_string(), address, node: address, flags, extra_fields }
            .write_to(cx.replies);
    }
    Ok(())
}

pub(super) fn handle_sentinel_sentinels(cx: &mut Context, args: Args) -> CommandResult {
    let topology = get_named_topology(cx, args)?;
    cx.replies.write_array_header(topology.other_sentinels.len());
    for (node, address) in &topology.other_sentinels {
        let name = compute_node_id(node);
        InstanceRecord { name, address, node, flags: "sentinel", extra_fields: Vec::new() }
            .write_to(cx.replies);
    }
    Ok(())
}

pub(super) fn handle_sentinel_myid(cx: &mut Context, _: Args) -> CommandResult {
    let id = compute_node_id(&require_role(cx)?.cluster.address);
    cx.replies.write_bulk(id);
    Ok(())
}

/// Succeeds if a failover is possible, which requires etcd and an in-sync replica rather than a quorum of Sentinels.
pub(super) fn handle_sentinel_ckquorum(cx: &mut Context, args: Args) -> CommandResult {
    let topology = get_named_topology(cx, args)?;
    if !topology.is_etcd_usable {
        return Err(SentinelError::EtcdUnavailable.into());
    }
    if !topology.replicas.values().any(|&is_in_sync| is_in_sync) {
        return Err(SentinelError::NoInSyncReplica.into());
    }
    let sentinel_count = topology.other_sentinels.len() + 1;
    cx.replies.write_status(&format!("OK {sentinel_count} usable Sentinels. A failover is possible"));
    Ok(())
}

pub(super) fn handle_role(cx: &mut Context, _: Args) -> CommandResult {
    let topology = get_topology(cx)?;
    cx.replies.write_array_header(2);
    cx.replies.write_bulk("sentinel");
    cx.replies.write_array_header(1);
    cx.replies.write_bulk(topology.name.as_str());
    Ok(())
}

pub(super) fn handle_info(cx: &mut Context, args: Args) -> CommandResult {
    write_info(
        cx,
        args,
        &[
            ("Server", write_server_section),
            ("Clients", write_clients_section),
            ("Sentinel", write_sentinel_section),
        ],
    )
}

fn write_sentinel_section(cx: &mut Context, text: &mut SectionText) {
    let topology = get_topology(cx).ok();
    text.write_field("sentinel_masters", u8::from(topology.is_some()));
    text.write_field("sentinel_tilt", 0);
    let Some(SentinelTopology { name, primary, replicas, other_sentinels, .. }) = topology else { return };
    let (status, address) = primary.map_or(("odown", "?:0".into()), |primary| ("ok", primary.to_string()));
    text.write_field(
        "master0",
        format_args!(
            "name={name},status={status},address={address},slaves={},sentinels={}",
            replicas.len(),
            other_sentinels.len() + 1
        ),
    );
}
