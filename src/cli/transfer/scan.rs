//! Visits every key of a server, or of every primary of a cluster.

use std::thread;
use std::time::Duration;

use ahash::AHashSet;
use anyhow::{Context, bail};
use indicatif::ProgressBar;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::source::SourceInfo;
use crate::cli::client::{
    Client, ClientError, KEYS_PER_SCAN, Reply, Request, ScanCursor, ScanPage, ServerInfo, Shard, ShardMap,
};
use crate::cli::interrupt::check_interrupt;
use crate::glob::Pattern;

const MAX_CLUSTER_PASSES: usize = 100;
const PASS_DELAY: Duration = Duration::from_millis(200);

/// An error of `SCAN` itself, after which every key that counts as visited has been visited.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct ScanError(ClientError);

/// A client that is connected to one node of the source and has selected the database `db`.
pub(super) struct SourceDatabase<'a> {
    pub client: &'a mut Client,
    pub server_info: SourceInfo,
    pub db: u32,
}

/// Passes to `visit`, in groups of at most [`KEYS_PER_SCAN`], each key that matches `pattern` and exists throughout
/// the scan.
pub(super) fn scan_keys(
    client: &mut Client,
    pattern: &Pattern,
    progress: &ProgressBar,
    mut visit: impl FnMut(&mut SourceDatabase, &[&[u8]]) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut visit_matches = |database: &mut SourceDatabase, keys: &[Vec<u8>]| {
        let matching_keys: Vec<_> =
            keys.iter().map(Vec::as_slice).filter(|key| pattern.matches(key)).collect();
        visit(database, &matching_keys)?;
        progress.inc(keys.len() as u64);
        Ok(())
    };
    let info = fetch_info(client)?;
    let mut scan = KeyScan { progress, visit: &mut visit_matches, visited_key_hashes: AHashSet::new() };
    if !info.is_cluster_node() {
        return scan.scan_node(client, &info);
    }
    // A key that moves to a shard that has been scanned is found only by a further pass.
    for _ in 0..MAX_CLUSTER_PASSES {
        if scan.scan_cluster(client)? {
            return Ok(());
        }
        thread::sleep(PASS_DELAY);
        progress.set_length(progress.position());
    }
    bail!(
        "slots moved on the source during each of {MAX_CLUSTER_PASSES} scans; run it again when that has ended"
    )
}

type Visitor<'a> = dyn FnMut(&mut SourceDatabase, &[Vec<u8>]) -> anyhow::Result<()> + 'a;

struct KeyScan<'a> {
    progress: &'a ProgressBar,
    visit: &'a mut Visitor<'a>,
    /// `SCAN` may return a key twice, and a second visit would report the key as existing on the target.
    visited_key_hashes: AHashSet<u128>,
}

impl KeyScan<'_> {
    /// Returns whether every primary had the same slot map throughout its scan.
    fn scan_cluster(&mut self, client: &mut Client) -> anyhow::Result<bool> {
        let version = fetch_map_version(client)?;
        for Shard { primary, .. } in ShardMap::fetch(client).context("the source")?.shards {
            client.switch_endpoint(primary).context("a primary of the source")?;
            let info = fetch_info(client)?;
            if fetch_map_version(client)? != version {
                return Ok(false);
            }
            let result = self.scan_node(client, &info);
            // The former primary of a removed shard rejects `SCAN`.
            if result.as_ref().err().is_none_or(anyhow::Error::is::<ScanError>)
                && fetch_map_version(client)? != version
            {
                return Ok(false);
            }
            result?;
        }
        Ok(true)
    }

    fn scan_node(&mut self, client: &mut Client, info: &ServerInfo) -> anyhow::Result<()> {
        let server_info = SourceInfo::from_info(info);
        let mut key_counts = info.parse_key_counts();
        // Database 0 is always scanned: a cluster node that has lost its filters lists no database in `INFO`, and
        // reports the loss only in reply to `SCAN`.
        key_counts.entry(0).or_default();
        self.progress.inc_length(key_counts.values().sum());
        for db in key_counts.into_keys() {
            self.scan_database(&mut SourceDatabase { client, server_info, db })
                .with_context(|| format!("cannot copy database {db}"))?;
        }
        Ok(())
    }

    fn scan_database(&mut self, database: &mut SourceDatabase) -> anyhow::Result<()> {
        let db = database.db;
        let node = database.client.endpoint().clone();
        database.client.select_database(db)?;
        let mut next_cursor = Some(ScanCursor::start());
        while let Some(cursor) = next_cursor {
            let mut keys;
            ScanPage { keys, next_cursor } =
                database.client.fetch_scan_page(&cursor, None).map_err(ScanError)?;
            keys.retain(|key| self.visited_key_hashes.insert(xxh3_128_with_seed(key, db.into())));
            for key_group in keys.chunks(KEYS_PER_SCAN) {
                check_interrupt()?;
                (self.visit)(database, key_group)?;
                // The visitor may have followed a redirect.
                database.client.switch_endpoint(node.clone())?;
            }
        }
        Ok(())
    }
}

/// Returns `None` for a Redis Cluster, whose slot map has no version.
fn fetch_map_version(client: &mut Client) -> anyhow::Result<Option<String>> {
    let text =
        client.call(&Request::new("CLUSTER").arg("INFO")).and_then(Reply::into_text).context("the source")?;
    Ok(ServerInfo { text }.get_field("cluster_slots_version").map(String::from))
}

fn fetch_info(client: &mut Client) -> anyhow::Result<ServerInfo> {
    let text = client.call(&Request::new("INFO")).and_then(Reply::into_text).context("the source")?;
    Ok(ServerInfo { text })
}
