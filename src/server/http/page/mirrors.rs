//! The status page's section on mirrors.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use indicatif::{HumanBytes, HumanCount};

use super::widgets::{MAX_TABLE_ROWS, Meter, format_milliseconds};
use crate::auth::can_access_key;
use crate::config::User;
use crate::server::http::key_label::format_label;
use crate::state::ServerState;

pub(super) struct MirrorSection {
    pub connections: Meter,
    pub history_size: HumanBytes,
    pub full_sync_count: HumanCount,
    pub missed_lease_count: HumanCount,
    pub writer_wait: String,
    /// The keys with the most mirrors first.
    pub keys: Vec<MirroredKeyRow>,
    pub omitted_count: usize,
}

pub(super) struct MirroredKeyRow {
    pub db: u8,
    pub key: String,
    pub connection_count: usize,
    pub lease_count: usize,
}

impl MirrorSection {
    /// Returns `None` unless a key that `user` may access has a mirror, or keeps its history for one.
    pub fn new(server: &ServerState, user: &User) -> Option<Self> {
        let mirrors = &server.keyspace.mirrors;
        let mut keys = Vec::new();
        mirrors.visit_feeds(|key, connection_count, lease_count| {
            if can_access_key(user, key.bytes) {
                keys.push(MirroredKeyRow {
                    db: key.db,
                    key: format_label(key.bytes),
                    connection_count,
                    lease_count,
                });
            }
        });
        if keys.is_empty() {
            return None;
        }
        keys.sort_by(|a, b| {
            (Reverse(a.connection_count), &a.key, a.db).cmp(&(Reverse(b.connection_count), &b.key, b.db))
        });
        let omitted_count = keys.len().saturating_sub(MAX_TABLE_ROWS);
        keys.truncate(MAX_TABLE_ROWS);
        let counters = &mirrors.counters;
        let max_mirrors = server.config.read().max_mirrors as u64;
        let wait_count = counters.writer_wait_count.load(Relaxed);
        let mean_wait_micros = counters.writer_wait_micros.load(Relaxed).checked_div(wait_count);
        Some(Self {
            connections: Meter::from_usage(mirrors.get_counts().connections as u64, max_mirrors, HumanCount),
            history_size: HumanBytes(counters.history_bytes.load(Relaxed) as u64),
            full_sync_count: HumanCount(counters.full_sync_count.load(Relaxed)),
            missed_lease_count: HumanCount(counters.missed_lease_count.load(Relaxed)),
            writer_wait: mean_wait_micros
                .map_or("none".into(), |micros| format_milliseconds(Duration::from_micros(micros))),
            keys,
            omitted_count,
        })
    }
}
