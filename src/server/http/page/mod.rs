//! The status page. Its templates escape every value, and it loads no other resource.

mod charts;
mod cluster;
mod filters;
mod mirrors;
mod sources;
mod widgets;

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use askama::Template;
use base64::prelude::{BASE64_STANDARD, Engine};
use indicatif::{HumanBytes, HumanCount, HumanDuration};
use ring::digest::{SHA256, digest};
use sepal_filter::internal::now_ms;

use super::filter_stats_scan::FilterStatsScan;
use super::key_search::{MAX_QUERY_BYTES, SearchEnd, SearchResult};
use super::rate_history::{HISTORY_DURATION, RateHistory};
use crate::config::User;
use crate::state::ServerState;
use charts::{Chart, create_charts};
use cluster::ClusterSection;
use filters::FilterRow;
use mirrors::MirrorSection;
use sources::{SourceRow, list_sources};
use widgets::Meter;

const STYLE_SHEET: &str = include_str!("../../../../templates/status/style.css");
const REFRESH_SCRIPT: &str = include_str!("../../../../templates/status/refresh.js");

/// Lets the page run only its own script and request only its own origin, whatever bytes a key contains.
pub(super) static CONTENT_SECURITY_POLICY: LazyLock<String> = LazyLock::new(|| {
    let script_hash = BASE64_STANDARD.encode(digest(&SHA256, REFRESH_SCRIPT.as_bytes()));
    format!(
        "default-src 'none'; script-src 'sha256-{script_hash}'; style-src 'unsafe-inline'; img-src data:; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )
});

#[derive(Template)]
#[template(path = "status/page.html")]
struct StatusPage<'a> {
    uptime: HumanDuration,
    problems: Vec<String>,
    memory: Meter,
    clients: Meter,
    snapshot: String,
    charts: [Chart; 6],
    cluster: Option<ClusterSection>,
    mirrors: Option<MirrorSection>,
    sources: Vec<SourceRow>,
    scan: Option<&'a FilterStatsScan>,
    search: Option<&'a SearchResult>,
    filters: Vec<FilterRow>,
}

/// The table of filters shows the result of `search` if there is one, and otherwise the most urgent filters of `scan`.
pub(super) fn render_status_page(
    server: &ServerState,
    user: &User,
    history: &RateHistory,
    scan: Option<&FilterStatsScan>,
    search: Option<&SearchResult>,
) -> anyhow::Result<String> {
    let memory = &server.keyspace.memory;
    let client_count = server.sum_counter(|stats| &stats.open_connections);
    let cluster = server.cluster.as_deref().map(|cluster| ClusterSection::new(&cluster.lock_role()));
    let mut problems = collect_storage_problems(server);
    problems.extend(cluster.iter().flat_map(|cluster| cluster.problems.clone()));
    let page = StatusPage {
        uptime: HumanDuration(server.started_at.elapsed()),
        problems,
        memory: Meter::from_usage(memory.used_bytes(), memory.limit_bytes(), HumanBytes),
        clients: Meter::from_usage(client_count, server.max_clients(), HumanCount),
        snapshot: describe_latest_snapshot(server),
        charts: create_charts(history),
        cluster,
        mirrors: MirrorSection::new(server, user),
        sources: list_sources(server, user),
        scan,
        search,
        filters: match search {
            Some(search) => search.filters.iter().map(FilterRow::from).collect(),
            None => {
                scan.iter().flat_map(|scan| scan.iter_visible_filters(user)).map(FilterRow::from).collect()
            }
        },
    };
    Ok(page.render()?)
}

fn describe_latest_snapshot(server: &ServerState) -> String {
    match server.storage.get().map(|storage| storage.snapshots.status()) {
        Some(status) if status.is_running => "running".into(),
        Some(status) if status.success_count > 0 => {
            let age = Duration::from_millis(now_ms().saturating_sub(status.saved_at_ms));
            format!("{} ago", HumanDuration(age))
        }
        _ => "none since the start".into(),
    }
}

fn collect_storage_problems(server: &ServerState) -> Vec<String> {
    let Some(storage) = server.storage.get() else {
        let [loaded_bytes, total_bytes] =
            [&server.recovery_progress.processed_bytes, &server.recovery_progress.total_bytes]
                .map(|bytes| HumanBytes(bytes.load(Relaxed)));
        return vec![format!("Loading the data: {loaded_bytes} of {total_bytes}.")];
    };
    let problems = [
        storage.log.fault().map(|fault| format!("Writes are rejected: {fault}")),
        storage.snapshots.status().error.map(|error| format!("The latest snapshot failed: {error}")),
        server
            .keyspace
            .possible_loss
            .active_event()
            .map(|loss| format!("Filters may lack acknowledged adds ({}).", loss.cause)),
    ];
    problems.into_iter().flatten().collect()
}
