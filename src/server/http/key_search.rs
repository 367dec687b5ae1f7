//! The status page's search for filters by key.
//!
//! A search reveals only what `SCAN` and `BF.STATS` give the same user. Keys that the user may not access are skipped
//! before they are compared with the query, so that they affect neither the result nor the time that it takes to match.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use memchr::memmem::Finder;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::filter_stats::{FilterStats, ListedFilter, MAX_LISTED_FILTERS};
use super::key_label::parse_label;
use super::throttled_scan::ThrottledScan;
use crate::auth::can_access_key;
use crate::config::User;
use crate::glob::Pattern;
use crate::keyspace::{Transaction, TransactionBuffers};
use crate::record::{DATABASE_COUNT, KeyRef};
use crate::state::ServerState;

pub(super) const MAX_QUERY_BYTES: usize = 1024;
/// The time limit of the scan for partial matches, including the wait for another search.
const SCAN_TIMEOUT: Duration = Duration::from_secs(2);
/// Replaces [`SCAN_TIMEOUT`] if a key equals the query, since that filter is probably the expected result.
const SCAN_TIMEOUT_AFTER_EXACT_MATCH: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
#[error("the search text is longer than {MAX_QUERY_BYTES} bytes")]
pub(super) struct QueryTooLong;

/// The text of a search, in which a key's bytes are escaped as in its label.
pub(super) struct SearchQuery(String);

impl SearchQuery {
    /// Reads the parameter `q` of a URL's query string. Returns `None` if it is missing or empty.
    pub fn parse(query_string: &str) -> Result<Option<Self>, QueryTooLong> {
        let mut parameters = url::form_urlencoded::parse(query_string.as_bytes());
        match parameters.find(|(name, text)| name == "q" && !text.is_empty()) {
            Some((_, text)) if text.len() > MAX_QUERY_BYTES => Err(QueryTooLong),
            parameter => Ok(parameter.map(|(_, text)| Self(text.into_owned()))),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum SearchEnd {
    Complete,
    TooManyMatches,
    TimedOut,
    TimedOutAfterExactMatch,
}

pub(super) struct SearchResult {
    pub query: String,
    /// The filters whose key equals the query, and then the others in the order of their keys.
    pub filters: Vec<ListedFilter>,
    pub end: SearchEnd,
}

/// Lets one search scan the keyspace at a time.
pub(super) struct KeySearcher(Arc<Semaphore>);

impl KeySearcher {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(1)))
    }

    /// Finds the filters whose key contains `query`, or matches it as a glob pattern.
    pub async fn find_filters(
        &self,
        server: &Arc<ServerState>,
        user: &Arc<User>,
        SearchQuery(query): SearchQuery,
    ) -> anyhow::Result<SearchResult> {
        let (server, user) = (Arc::clone(server), Arc::clone(user));
        let search = Search { server, user, text: parse_label(&query), filters: Vec::new() };
        let mut search = spawn_blocking(|| search.find_exact_matches()).await?;
        let (time_limit, timeout_end) = if search.filters.is_empty() {
            (SCAN_TIMEOUT, SearchEnd::TimedOut)
        } else {
            (SCAN_TIMEOUT_AFTER_EXACT_MATCH, SearchEnd::TimedOutAfterExactMatch)
        };
        let deadline = Instant::now() + time_limit;
        let Ok(permit) = timeout(time_limit, Arc::clone(&self.0).acquire_owned()).await else {
            return Ok(SearchResult { query, filters: search.filters, end: timeout_end });
        };
        spawn_blocking(move || {
            let _permit = permit?;
            let exact_count = search.filters.len();
            let end = search.find_partial_matches(deadline)?.unwrap_or(timeout_end);
            search.filters[exact_count..].sort_by(|a, b| (&a.key, a.db).cmp(&(&b.key, b.db)));
            Ok(SearchResult { query, filters: search.filters, end })
        })
        .await?
    }
}

struct Search {
    server: Arc<ServerState>,
    user: Arc<User>,
    text: Vec<u8>,
    filters: Vec<ListedFilter>,
}

impl Search {
    fn find_exact_matches(mut self) -> Self {
        self.server.keyspace.flush_all_lookup_counts();
        if can_access_key(&self.user, &self.text) {
            let mut buffers = TransactionBuffers::default();
            let mut transaction = Transaction::new(&self.server.keyspace, &mut buffers);
            let keys = (0..DATABASE_COUNT).map(|db| KeyRef { db, bytes: &self.text });
            self.filters = keys.filter_map(|key| read_filter(&mut transaction, key)).collect();
        }
        self
    }

    /// Matching long keys is slow, so each step copies its keys and matches them with no lock held. Returns
    /// `None` if `deadline` passes first.
    fn find_partial_matches(&mut self, deadline: Instant) -> anyhow::Result<Option<SearchEnd>> {
        let (substring, pattern) = (Finder::new(&self.text), Pattern::new(&self.text)?);
        // A substring search rejects most keys far faster than the pattern does.
        let literal = Finder::new(find_required_literal(&self.text));
        let is_match = |key: &[u8]| {
            literal.find(key).is_some() && (substring.find(key).is_some() || pattern.matches(key))
        };
        let mut buffers = TransactionBuffers::default();
        let mut transaction = Transaction::new(&self.server.keyspace, &mut buffers);
        let mut key_bytes = Vec::new();
        let mut key_ranges: Vec<(u8, Range<usize>)> = Vec::new();
        let mut scan = ThrottledScan::new();
        while !scan.is_finished() {
            if Instant::now() >= deadline || self.server.is_shutting_down() {
                return Ok(None);
            }
            key_bytes.clear();
            scan.visit_next_entries(&mut transaction, |db, entry| {
                key_ranges.push((db, key_bytes.len()..key_bytes.len() + entry.key().len()));
                key_bytes.extend_from_slice(entry.key());
            });
            for key in key_ranges.drain(..).map(|(db, range)| KeyRef { db, bytes: &key_bytes[range] }) {
                if can_access_key(&self.user, key.bytes)
                    && is_match(key.bytes)
                    && !self.filters.iter().any(|listed| listed.has_key(key))
                    && let Some(filter) = read_filter(&mut transaction, key)
                {
                    if self.filters.len() == MAX_LISTED_FILTERS {
                        return Ok(Some(SearchEnd::TooManyMatches));
                    }
                    self.filters.push(filter);
                }
            }
        }
        Ok(Some(SearchEnd::Complete))
    }
}

/// Returns bytes that every match of `pattern` contains: its longest literal before any class or escape.
fn find_required_literal(pattern: &[u8]) -> &[u8] {
    let prefix = pattern.split(|byte| matches!(byte, b'[' | b'\\')).next().unwrap_or_default();
    prefix.split(|byte| matches!(byte, b'*' | b'?')).max_by_key(|literal| literal.len()).unwrap_or_default()
}

fn read_filter(transaction: &mut Transaction, key: KeyRef) -> Option<ListedFilter> {
    let memory = &transaction.keyspace().memory;
    let stats = transaction.read_visible_entry(key, |entry| FilterStats::from_entry(entry, memory))??;
    Some(ListedFilter { db: key.db, key: key.bytes.into(), stats })
}
