//! `INFO`: the server's state, under Redis's names wherever Redis has one.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;

use super::admin::BLOOM_MODULE_VERSION;
use super::role::{VisibleRole, get_visible_role};
use crate::command::arguments::matches_keyword;
use crate::command::context::Context;
use crate::command::error::CommandResult;
use crate::config::Address;
use crate::process::{read_cpu_time, read_resident_bytes};
use crate::resp::{Args, REDIS_VERSION};
use crate::state::CommandTotals;

type SectionWriter = fn(&mut Context, &mut SectionText);

const SECTIONS: [(&str, SectionWriter); 13] = [
    ("Server", write_server_section),
    ("Clients", write_clients_section),
    ("Memory", write_memory_section),
    ("Persistence", write_persistence_section),
    ("Stats", write_stats_section),
    ("Replication", write_replication_section),
    ("Mirrors", write_mirrors_section),
    ("CPU", write_cpu_section),
    ("Modules", write_modules_section),
    ("Commandstats", write_commands_section),
    ("Errorstats", write_errors_section),
    ("Cluster", write_cluster_section),
    ("Keyspace", write_keyspace_section),
];

pub struct SectionText(String);

impl SectionText {
    pub fn write_field(&mut self, field: impl Display, value: impl Display) {
        let _ = write!(self.0, "{field}:{value}\r\n");
    }
}

pub fn handle_info(cx: &mut Context, args: Args) -> CommandResult {
    write_info(cx, args, &SECTIONS)
}

/// Replies with those of `all_sections` that `args` requests.
pub fn write_info(cx: &mut Context, args: Args, all_sections: &[(&str, SectionWriter)]) -> CommandResult {
    let is_requested = |name| args.iter_from(1).any(|arg| matches_keyword(arg, name));
    let includes_all = is_requested("all") || is_requested("everything");
    let includes_default = args.len() == 1 || is_requested("default");
    let is_included =
        |name| includes_all || is_requested(name) || (includes_default && name != "Commandstats");
    // The errors of earlier requests in the same pipeline have not been counted yet. A script has its own buffer.
    if !cx.is_in_script {
        cx.server.record_error_replies(cx.replies);
    }
    let mut sections = Vec::new();
    for &(name, write_section) in all_sections.iter().filter(|&&(name, _)| is_included(name)) {
        let mut text = SectionText(format!("# {name}\r\n"));
        write_section(cx, &mut text);
        sections.push(text.0);
    }
    cx.replies.write_verbatim(&sections.join("\r\n"));
    Ok(())
}

pub fn write_server_section(cx: &mut Context, text: &mut SectionText) {
    text.write_field("redis_version", REDIS_VERSION);
    text.write_field("sepal_version", env!("CARGO_PKG_VERSION"));
    text.write_field("redis_mode", cx.server_mode());
    text.write_field("os", format_args!("{} {}", std::env::consts::OS, std::env::consts::ARCH));
    text.write_field("arch_bits", usize::BITS);
    text.write_field("process_id", std::process::id());
    let config = cx.server.config.read();
    let sentinel_port = config.sentinel.port.number().filter(|_| cx.client.sentinel.is_some());
    text.write_field(
        "tcp_port",
        sentinel_port.or(config.port.number()).or(config.tls_port.number()).unwrap_or(0),
    );
    let has_reload_failed = cx.server.has_last_reload_failed.load(Relaxed);
    text.write_field("last_reload_status", if has_reload_failed { "err" } else { "ok" });
    text.write_field("threads", cx.server.stats.len());
    let uptime = cx.server.started_at.elapsed().as_secs();
    text.write_field("uptime_in_seconds", uptime);
    text.write_field("uptime_in_days", uptime / (24 * 60 * 60));
}

pub fn write_clients_section(cx: &mut Context, text: &mut SectionText) {
    text.write_field("connected_clients", cx.server.sum_counter(|stats| &stats.open_connections));
    text.write_field("maxclients", cx.server.max_clients());
    text.write_field("blocked_clients", 0);
    text.write_field("tracking_clients", cx.server.keyspace.tracking.tracker_count());
}

fn write_memory_section(cx: &mut Context, text: &mut SectionText) {
    let memory = &cx.server.keyspace.memory;
    text.write_field("used_memory", memory.used_bytes());
    text.write_field(
        "used_memory_human",
        format_args!("{:.2}M", memory.used_bytes() as f64 / f64::from(1 << 20)),
    );
    text.write_field("used_memory_dataset", memory.used_bytes().saturating_sub(memory.buffer_bytes()));
    text.write_field("mem_clients_normal", memory.buffer_bytes());
    text.write_field("used_memory_rss", read_resident_bytes());
    text.write_field("maxmemory", memory.limit_bytes());
    text.write_field("maxmemory_policy", "noeviction");
}

fn write_persistence_section(cx: &mut Context, text: &mut SectionText) {
    let server = cx.server;
    text.write_field("loading", u8::from(server.storage.get().is_none()));
    let Some(storage) = server.storage.get() else {
        text.write_field("loading_total_bytes", server.recovery_progress.total_bytes.load(Relaxed));
        text.write_field("loading_loaded_bytes", server.recovery_progress.processed_bytes.load(Relaxed));
        return;
    };
    let format_status = |has_failed: bool| if has_failed { "err" } else { "ok" };
    let snapshot = storage.snapshots.status();
    text.write_field("rdb_bgsave_in_progress", u8::from(snapshot.is_running));
    text.write_field("rdb_last_save_time", snapshot.saved_at_ms / 1000);
    text.write_field("rdb_last_bgsave_status", format_status(snapshot.error.is_some()));
    text.write_field(
        "rdb_last_bgsave_time_sec",
        snapshot.duration.map_or(-1, |duration| duration.as_secs() as i64),
    );
    text.write_field("rdb_saves", snapshot.success_count);
    text.write_field("aof_enabled", u8::from(server.config.read().appendonly));
    text.write_field("aof_last_write_status", format_status(storage.log.fault().is_some()));
    text.write_field(
        "bytes_changed_since_last_save",
        server.keyspace.journal.end_position() - snapshot.position,
    );
    let loss = server.keyspace.possible_loss.active_event();
    text.write_field("possible_loss", u8::from(loss.is_some()));
    text.write_field("possible_loss_filters", server.keyspace.possible_loss.marked_filter_count());
    if let Some(loss) = loss {
        text.write_field("possible_loss_cause", loss.cause);
        text.write_field("possible_loss_time", loss.detected_at / 1000);
    }
}

fn write_stats_section(cx: &mut Context, text: &mut SectionText) {
    for (name, value) in cx.server.collect_info_counters() {
        text.write_field(name, value);
    }
    text.write_field("total_error_replies", cx.server.info_stats.lock().errors.total_count);
    text.write_field("tracking_total_keys", cx.server.keyspace.tracking.key_count());
    text.write_field("evicted_keys", 0);
}

fn write_replication_section(cx: &mut Context, text: &mut SectionText) {
    let (role, offset) = get_visible_role(cx);
    let mut in_sync_replicas = Vec::new();
    match role {
        VisibleRole::Replica { primary, is_streaming } => {
            text.write_field("role", "slave");
            text.write_field("master_host", primary.host);
            text.write_field("master_port", primary.port);
            text.write_field("master_link_status", if is_streaming { "up" } else { "down" });
            text.write_field("slave_repl_offset", offset);
            text.write_field("slave_read_only", 1);
        }
        VisibleRole::Primary { replicas } => {
            text.write_field("role", "master");
            in_sync_replicas.extend(replicas.into_iter().filter(|replica| replica.is_in_sync));
        }
    }
    text.write_field("connected_slaves", in_sync_replicas.len());
    for (index, replica) in in_sync_replicas.iter().enumerate() {
        let Address { host, port } = &replica.address;
        let offset = offset.saturating_sub(replica.lag_bytes);
        text.write_field(
            format_args!("slave{index}"),
            format_args!("ip={host},port={port},state=online,offset={offset},lag=0"),
        );
    }
    text.write_field("master_repl_offset", offset);
}

fn write_mirrors_section(cx: &mut Context, text: &mut SectionText) {
    let mirrors = &cx.server.keyspace.mirrors;
    let (counts, counters) = (mirrors.get_counts(), &mirrors.counters);
    text.write_field("connected_mirrors", counts.connections);
    text.write_field("mirror_leases", counts.leases);
    text.write_field("mirrored_keys", counts.keys);
    text.write_field("mirror_history_bytes", counters.history_bytes.load(Relaxed));
    text.write_field("mirror_full_syncs", counters.full_sync_count.load(Relaxed));
    text.write_field("mirror_resumes", counters.resume_count.load(Relaxed));
    text.write_field("mirror_missed_leases", counters.missed_lease_count.load(Relaxed));
    text.write_field("mirror_writer_waits", counters.writer_wait_count.load(Relaxed));
    text.write_field("mirror_writer_wait_usec", counters.writer_wait_micros.load(Relaxed));
}

fn write_cpu_section(_: &mut Context, text: &mut SectionText) {
    let (user, system) = read_cpu_time();
    text.write_field("used_cpu_sys", format_args!("{:.6}", system.as_secs_f64()));
    text.write_field("used_cpu_user", format_args!("{:.6}", user.as_secs_f64()));
}

fn write_modules_section(_: &mut Context, text: &mut SectionText) {
    text.write_field(
        "module",
        format_args!("name=bf,ver={BLOOM_MODULE_VERSION},api=1,filters=0,usedby=[],using=[],options=[]"),
    );
}

fn write_commands_section(cx: &mut Context, text: &mut SectionText) {
    for CommandTotals { name, call_count, duration, rejected_count, failed_count } in
        cx.server.collect_info_command_totals()
    {
        let micros = duration.as_micros();
        let micros_per_call = duration.as_secs_f64() * 1e6 / call_count.max(1) as f64;
        text.write_field(
            format_args!("cmdstat_{name}"),
            format_args!(
                "calls={call_count},usec={micros},usec_per_call={micros_per_call:.2},\
                 rejected_calls={rejected_count},failed_calls={failed_count}"
            ),
        );
    }
}

fn write_errors_section(cx: &mut Context, text: &mut SectionText) {
    for (code, count) in &cx.server.info_stats.lock().errors.counts_by_code {
        text.write_field(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}

fn write_cluster_section(cx: &mut Context, text: &mut SectionText) {
    text.write_field("cluster_enabled", u8::from(cx.is_cluster_mode()));
}

fn write_keyspace_section(cx: &mut Context, text: &mut SectionText) {
    for (db, counts) in cx.transaction.count_keys().iter().enumerate().filter(|(_, counts)| counts.total > 0)
    {
        text.write_field(
            format_args!("db{db}"),
            format_args!("keys={},expires={},avg_ttl=0", counts.total, counts.expiring),
        );
    }
}
