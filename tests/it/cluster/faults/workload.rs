//! Continuous, verified traffic.
//!
//! Writers count the acknowledged items. Each node has a dedicated reader that looks up the most recently acknowledged
//! ones, which detects a stale reply from a former primary or a lagging replica.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use redis::{Cmd, Connection, RedisResult};

use crate::support::cluster::slots::RoutedClient;
use crate::support::cluster::test_cluster::TestCluster;
use crate::support::items::generate_items;
use crate::support::threads::StopOnDrop;
use crate::support::wait::wait_until;

const BATCH_SIZE: usize = 10;
const REQUEST_INTERVAL: Duration = Duration::from_millis(5);
/// After this time a writer tries the next node.
const WRITE_TIMEOUT: Duration = Duration::from_millis(250);
/// Longer than any pause, so that a reader receives the reply of a node that was paused.
const READ_TIMEOUT: Duration = Duration::from_secs(20);
/// Pairs of a reserve command and an add command. The error rate is so low that a false positive cannot mask
/// a lost item.
const FILTER_COMMANDS: [(&str, &str); 2] =
    [("BF.RESERVE _ 1e-9 1000", "BF.INSERT"), ("CF.RESERVE _ 1000 ERROR 1e-9", "CF.INSERT")];

/// A filter with a single writer, which retries each batch until it is acknowledged.
pub struct WriteStream {
    pub key: String,
    add_command: &'static str,
    acknowledged_count: AtomicUsize,
}

/// What the writers have observed since the last [`Workload::take_write_stats`].
#[derive(Default)]
pub struct WriteStats {
    /// The longest time from the first attempt of a batch to its acknowledgement.
    pub longest_stall: Duration,
    pub cluster_down_count: usize,
}

pub struct Workload {
    pub streams: Vec<WriteStream>,
    /// The client port of every node.
    ports: Vec<u16>,
    write_stats: Mutex<WriteStats>,
    lookup_count: AtomicUsize,
    should_stop: AtomicBool,
}

/// A client with at most one connection to each node.
struct ConnectionPool {
    connections: BTreeMap<u16, Connection>,
    timeout: Duration,
}

impl ConnectionPool {
    fn new(timeout: Duration) -> Self {
        Self { connections: BTreeMap::new(), timeout }
    }

    /// Runs `command` on the node at `port`. Any failure other than an error reply closes the connection.
    fn run_query(&mut self, port: u16, command: &Cmd) -> RedisResult<Vec<i64>> {
        let mut connection = self.connections.remove(&port).map_or_else(|| self.open_connection(port), Ok)?;
        let reply = command.query(&mut connection);
        if !reply.as_ref().is_err_and(|error| error.code().is_none()) {
            self.connections.insert(port, connection);
        }
        reply
    }

    fn open_connection(&self, port: u16) -> RedisResult<Connection> {
        let mut connection =
            redis::Client::open(("127.0.0.1", port))?.get_connection_with_timeout(self.timeout)?;
        connection.set_read_timeout(Some(self.timeout))?;
        redis::cmd("READONLY").exec(&mut connection)?;
        Ok(connection)
    }
}

impl Workload {
    /// Creates a sealed Bloom filter and a sealed cuckoo filter in each shard.
    pub fn new(cluster: &TestCluster) -> Self {
        Self::with_key_prefixes(cluster, (0..cluster.shard_count).map(|shard| cluster.create_key(shard, "")))
    }

    /// Creates both filters for each of `key_prefixes`, which must contain a hash tag.
    pub fn with_key_prefixes(cluster: &TestCluster, key_prefixes: impl IntoIterator<Item = String>) -> Self {
        let mut routed_client = RoutedClient::connect(cluster);
        let streams = key_prefixes.into_iter().flat_map(|key_prefix| {
            let client = routed_client.route_to_key(&key_prefix);
            FILTER_COMMANDS.map(|(reserve_command, add_command)| {
                let key = format!("{key_prefix}{add_command}");
                client.assert_ok(&reserve_command.replace('_', &key));
                client.assert_ok(&format!("BF.SEAL {key}"));
                WriteStream { key, add_command, acknowledged_count: AtomicUsize::new(0) }
            })
        });
        Self {
            streams: streams.collect(),
            ports: cluster.nodes.iter().map(|node| node.port).collect(),
            write_stats: Mutex::default(),
            lookup_count: AtomicUsize::new(0),
            should_stop: AtomicBool::new(false),
        }
    }

    /// Runs the writers and the readers while `scenario` runs. Afterwards it panics if one of them has.
    pub fn run_during(&self, mut rng: Rng, scenario: impl FnOnce()) {
        thread::scope(|scope| {
            let _stop_guard = StopOnDrop(&self.should_stop);
            for stream in &self.streams {
                scope.spawn(move || self.run_writer(stream));
            }
            for &port in &self.ports {
                let rng = rng.fork();
                scope.spawn(move || self.run_reader(port, rng));
            }
            scenario();
        });
    }

    /// Waits until every writer has `batch_count` more acknowledged batches.
    pub fn wait_for_writes(&self, batch_count: usize) {
        self.wait_for_streams(batch_count, self.streams.len());
    }

    /// Waits until one of the writers has `batch_count` more acknowledged batches.
    pub fn wait_for_any_writes(&self, batch_count: usize) {
        self.wait_for_streams(batch_count, 1);
    }

    pub fn take_write_stats(&self) -> WriteStats {
        std::mem::take(&mut self.write_stats.lock().unwrap())
    }

    /// Asserts that every node that serves a filter has all its acknowledged items, and prints the totals.
    pub fn assert_all_items_present(&self) {
        let mut pool = ConnectionPool::new(READ_TIMEOUT);
        let mut total_count = 0;
        for stream in &self.streams {
            let items = generate_items("", 0..stream.acknowledged_count.load(SeqCst));
            total_count += items.len();
            for batch in items.chunks(1000) {
                let command = redis::cmd("BF.GUARD").arg(&stream.key).arg(batch).clone();
                let replies: Vec<_> =
                    self.ports.iter().filter_map(|&port| pool.run_query(port, &command).ok()).collect();
                assert!(!replies.is_empty(), "no node serves {}", stream.key);
                assert!(
                    replies.iter().all(|reply| *reply == vec![1; batch.len()]),
                    "{} lost items",
                    stream.key
                );
            }
        }
        println!("{total_count} adds acknowledged, {} looked up meanwhile", self.lookup_count.load(SeqCst));
    }

    fn wait_for_streams(&self, batch_count: usize, min_stream_count: usize) {
        let read_counts = || self.streams.iter().map(|stream| stream.acknowledged_count.load(SeqCst));
        let target_counts: Vec<_> = read_counts().map(|count| count + batch_count * BATCH_SIZE).collect();
        wait_until("writes", || {
            assert!(!self.should_stop.load(SeqCst), "a reader has failed");
            read_counts().zip(&target_counts).filter(|&(count, &target)| count >= target).count()
                >= min_stream_count
        });
    }

    fn run_writer(&self, stream: &WriteStream) {
        let mut pool = ConnectionPool::new(WRITE_TIMEOUT);
        let mut node_index = 0;
        let mut first_attempt_at = None;
        while !self.should_stop.load(SeqCst) {
            let is_first_attempt = first_attempt_at.is_none();
            let started_at = *first_attempt_at.get_or_insert_with(Instant::now);
            let first_number = stream.acknowledged_count.load(SeqCst);
            let items = generate_items("", first_number..first_number + BATCH_SIZE);
            let command = redis::cmd(stream.add_command)
                .arg(&stream.key)
                .arg(&["NOCREATE", "ITEMS"])
                .arg(items)
                .clone();
            match pool.run_query(self.ports[node_index], &command) {
                Ok(results) if results.len() == BATCH_SIZE && !results.contains(&-1) => {
                    let mut stats = self.write_stats.lock().unwrap();
                    stats.longest_stall = stats.longest_stall.max(started_at.elapsed());
                    stream.acknowledged_count.store(first_number + BATCH_SIZE, SeqCst);
                    first_attempt_at = None;
                }
                result => {
                    let error = result.err();
                    if error.as_ref().is_some_and(|error| error.code() == Some("CLUSTERDOWN")) {
                        self.write_stats.lock().unwrap().cluster_down_count += 1;
                    }
                    let redirect_index = error.as_ref().and_then(|error| {
                        let port: u16 = error.redirect_node()?.0.rsplit(':').next()?.parse().ok()?;
                        self.ports.iter().position(|&other| other == port)
                    });
                    node_index = redirect_index.unwrap_or((node_index + 1) % self.ports.len());
                    // As in a cluster client, the first redirect is followed at once.
                    if is_first_attempt && redirect_index.is_some() {
                        continue;
                    }
                }
            }
            thread::sleep(REQUEST_INTERVAL);
        }
    }

    fn run_reader(&self, port: u16, mut rng: Rng) {
        let _stop_guard = StopOnDrop(&self.should_stop);
        let mut pool = ConnectionPool::new(READ_TIMEOUT);
        let mut stream_index = 0;
        while !self.should_stop.load(SeqCst) {
            let stream = &self.streams[stream_index];
            let end = stream.acknowledged_count.load(SeqCst);
            let get_batch_range = |end: usize| -> Range<usize> { end.saturating_sub(BATCH_SIZE)..end };
            let command = redis::cmd("BF.GUARD")
                .arg(&stream.key)
                .arg(generate_items("", get_batch_range(end)))
                .arg(generate_items("", get_batch_range(rng.usize(..=end))))
                .clone();
            let result = pool.run_query(port, &command);
            if let Ok(results) = &result {
                assert!(
                    results.iter().all(|&result| result == 1),
                    "port {port} returned {results:?} for {} up to {end}",
                    stream.key
                );
                self.lookup_count.fetch_add(results.len(), SeqCst);
            }
            // Most requests are for a filter that the node has just served.
            if result.is_err() || rng.u8(..8) == 0 {
                stream_index = rng.usize(..self.streams.len());
            }
            thread::sleep(REQUEST_INTERVAL);
        }
    }
}
