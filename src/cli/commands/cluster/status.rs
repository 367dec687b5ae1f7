//! Formats a cluster's status as a table with one row per node.

use std::io::{self, Write};

use super::reshard::describe_resharding;
use crate::cli::output::{format_table, print_message};
use crate::cli::quantity::format_size;
use crate::cluster::{ClusterMode, ClusterStatus, ReportedRole};
use crate::config::Address;

const HEADERS: [&str; 9] = ["Node", "Shard", "Slots", "Epoch", "Role", "Lag", "Memory", "Limit", "State"];

/// Prints the table to standard output, and unreachable nodes, other versions and blocked recoveries to standard error.
pub(super) fn print_status(status: &ClusterStatus) -> io::Result<()> {
    let rows = status.view.iter_addresses().map(|address| format_node_row(status, address)).collect();
    io::stdout().write_all(format_table(&HEADERS, rows).as_bytes())?;
    if let Some(ClusterMode::Sentinel { name }) = status.view.config.as_ref().map(|config| &config.mode) {
        print_message(format_args!("The cluster is in Sentinel mode, under the name {name}."));
    }
    for (address, report) in &status.reports {
        if let Err(error) = report {
            print_message(format_args!("Cannot ask {address}: {error}"));
        }
    }
    for address in status.view.nodes.keys() {
        if let Some(version) = status.view.get_node_version(address)
            && version != env!("CARGO_PKG_VERSION")
        {
            print_message(format_args!("{address} runs Sepal {version}."));
        }
    }
    for message in describe_blocked_recoveries(status).into_iter().chain(describe_resharding(status)) {
        print_message(message);
    }
    Ok(())
}

/// Returns a message for each shard whose recovery waits for nodes that are down.
pub(super) fn describe_blocked_recoveries(status: &ClusterStatus) -> Vec<String> {
    let is_down =
        |member: &Address| !status.view.nodes.contains_key(member) && status.get_report(member).is_none();
    let mut messages = Vec::new();
    for (index, shard) in status.view.shards.iter().enumerate() {
        let (members, unknown_count) = shard.get_missing_copies();
        let mut missing_nodes: Vec<_> =
            members.into_iter().filter(|&member| is_down(member)).map(ToString::to_string).collect();
        if unknown_count > 0 {
            missing_nodes.push(format!("{unknown_count} more of its nodes"));
        }
        if !missing_nodes.is_empty() {
            messages.push(format!(
                "Shard {index} is waiting for {}, which may have adds that the others lack. Start the nodes that \
                 are down, or recover without them with `sepal cluster recover --force`.",
                missing_nodes.join(" and ")
            ));
        }
    }
    messages
}

fn format_node_row(status: &ClusterStatus, address: &Address) -> Vec<String> {
    let membership = status.view.find_member_shard(address);
    let report = status.get_report(address);
    let (role, state) = get_role_and_state(status, address);
    let slot_ranges = membership.and_then(|(index, _)| format_slots(status, index));
    let cells = [
        Some(address.to_string()),
        membership.map(|(index, _)| index.to_string()),
        slot_ranges,
        membership.map(|(_, shard)| shard.epoch.to_string()),
        Some(role.into()),
        get_replication_lag(status, address).map(format_size),
        report.map(|report| format_size(report.used_memory_bytes)),
        report.map(|report| format_size(report.max_memory_bytes)),
        Some(state.into()),
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "-".into())).into()
}

/// Lists a few ranges, or else counts the slots and their ranges. The text has no spaces, like the other cells.
fn format_slots(status: &ClusterStatus, shard: u16) -> Option<String> {
    const MAX_LISTED_RANGES: usize = 3;
    let ranges = status.view.iter_slot_ranges(shard);
    let slot_count: u16 = ranges.clone().map(|range| range.last - range.first + 1).sum();
    match ranges.clone().count() {
        0 => None,
        1..=MAX_LISTED_RANGES => {
            Some(ranges.map(|range| format!("{}-{}", range.first, range.last)).collect::<Vec<_>>().join(","))
        }
        range_count => Some(format!("{slot_count}/{range_count}-ranges")),
    }
}

fn get_role_and_state(status: &ClusterStatus, address: &Address) -> (&'static str, &'static str) {
    let Some((_, shard)) = status.view.find_member_shard(address) else { return ("spare", "waiting") };
    let is_primary = shard.is_primary_address(address);
    let role = if is_primary { "primary" } else { "replica" };
    match status.get_report(address) {
        None => (role, "down"),
        Some(report) if report.is_stalled => (role, "stalled"),
        Some(_) if shard.is_in_recovery() => ("replica", "recovering"),
        Some(report) if is_primary => (role, if report.has_lease { "serving" } else { "no-lease" }),
        Some(_) if shard.in_sync.contains(address) => (role, "in-sync"),
        Some(_) if shard.primary.is_some() => (role, "catching-up"),
        Some(_) => (role, "waiting"),
    }
}

/// Returns the lag in bytes that the primary reports for the replica at `address`.
fn get_replication_lag(status: &ClusterStatus, address: &Address) -> Option<u64> {
    // A new primary has no offset for a replica that is down, and reports the shard's entire history as its lag.
    status.get_report(address)?;
    let (_, shard) = status.view.find_member_shard(address)?;
    let primary_report = status.get_report(&shard.primary.as_ref()?.address)?;
    let ReportedRole::Primary { replicas } = &primary_report.role else { return None };
    replicas.iter().find(|replica| replica.address == *address).map(|replica| replica.lag_bytes)
}
