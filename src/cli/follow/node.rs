//! The phases of one source node's follower: the snapshot, the stream, and the check after a signal.

use std::fs::File;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::check::{CheckSummary, check_filters};
use super::creation::CreationOptions;
use super::error::FollowError;
use super::expiry::build_final_expiry;
use super::filter_writes::build_initial_writes;
use super::follower::Follower;
use super::link::Link;
use super::snapshot::{Snapshot, check_keys_absent};
use super::source_client::SourceClient;
use super::spool::Spool;
use super::status::NodeStatus;
use super::stream::CommandStream;
use super::target_client::TargetClient;
use super::translator::Translator;
use super::writer::Writer;
use crate::cli::client::{Endpoint, Shard};
use crate::cli::interrupt::check_interrupt;
use crate::cli::output::print_message;
use crate::cli::quantity::format_size;
use crate::cli::transfer::KeySelection;

/// After a signal, the source counts as still being written if it makes a write within this time.
const OBSERVATION_TIME: Duration = Duration::from_secs(2);
/// With a smaller backlog, a short break in the link is likely to end the run.
const RECOMMENDED_BACKLOG_BYTES: u64 = 64 << 20;

pub struct FollowOptions<'a> {
    pub target: Endpoint,
    pub pattern: Option<&'a [u8]>,
    /// Whether the snapshot overwrites keys that exist on the target.
    pub replace: bool,
}

pub(super) struct NodeSummary {
    pub check: CheckSummary,
    pub is_still_written: bool,
    pub last_write_time: Option<Instant>,
}

pub(super) struct NodeTask<'a> {
    pub options: &'a FollowOptions<'a>,
    pub status: &'a NodeStatus,
    /// The statuses of all source nodes, including this one.
    pub all_statuses: &'a [NodeStatus],
    pub shard: &'a Shard,
    /// Is held during the load of a snapshot, so that a cluster needs no more memory than one node.
    pub load_lock: &'a Mutex<()>,
}

impl NodeTask<'_> {
    pub fn run(&self) -> Result<NodeSummary, FollowError> {
        let mut source = SourceClient::connect(self.status)?;
        let defaults = self.fetch_defaults(&mut source)?;
        self.check_backlog_size(&mut source)?;
        let target = TargetClient::connect(&self.options.target)?;
        let spool = Spool::default();
        let (snapshot_sender, snapshot_receiver) = mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut has_snapshot = false;
                let snapshot_sender = snapshot_sender;
                let Err(error) = Link::new(self.status, self.shard).run(&spool, |file, offset| {
                    has_snapshot = snapshot_sender.send(Ok((file, offset))).is_ok();
                });
                if has_snapshot {
                    spool.close(error);
                } else {
                    // The receiver outlives this thread.
                    let _ = snapshot_sender.send(Err(error));
                }
            });
            let result =
                snapshot_receiver.recv().unwrap_or(Err(FollowError::Cancelled)).and_then(|(file, offset)| {
                    self.follow(file, source, defaults, CommandStream::new(&spool, offset), target)
                });
            self.status.is_stopped.store(true, Relaxed);
            result
        })
    }

    fn follow(
        &self,
        snapshot_file: File,
        source: SourceClient,
        defaults: CreationOptions,
        stream: CommandStream,
        mut target: TargetClient,
    ) -> Result<NodeSummary, FollowError> {
        let selection = KeySelection::new(self.options.pattern)?;
        let mut translator = Translator::new(&selection, target.get_database_count());
        let load_guard = self.load_lock.lock();
        self.status.check_stop()?;
        let snapshot = Snapshot::verify(snapshot_file, &selection, &mut translator)?;
        if !self.options.replace {
            check_keys_absent(&translator, &mut target)?;
        }
        let load_result = snapshot.load(&self.options.target, &selection, self.options.replace);
        drop(load_guard);
        let writer = Writer::new(target);
        let mut follower = Follower::new(self.status, source, stream, translator, writer, defaults);
        let result =
            follower.write_each_key(build_initial_writes).and(load_result).and_then(|filter_count| {
                print_message(format_args!(
                    "Loaded {filter_count} filters from {}.",
                    self.status.endpoint.lock().address
                ));
                follower.follow_until(|| check_interrupt().is_err())?;
                self.finish(&mut follower, &selection)
            });
        // The keys also need their expiry times after a failure, unless the failure is the target's.
        if !matches!(result, Err(FollowError::Target(_))) {
            follower
                .write_each_key(|key, tracked| Some(build_final_expiry(key.clone(), tracked.expiry_ms?)))?;
        }
        result
    }

    fn finish(&self, follower: &mut Follower, selection: &KeySelection) -> Result<NodeSummary, FollowError> {
        follower.catch_up()?;
        let start_time = Instant::now();
        let check = check_filters(follower, selection)?;
        self.status.is_checked.store(true, Relaxed);
        // All nodes stop together, so that none misses a write while another is still being checked.
        follower.follow_until(|| self.all_statuses.iter().all(|status| status.is_checked.load(Relaxed)))?;
        let end_time = Instant::now() + OBSERVATION_TIME;
        follower.follow_until(|| Instant::now() >= end_time)?;
        follower.catch_up()?;
        let last_write_time = follower.translator.last_write_time;
        Ok(NodeSummary { check, is_still_written: last_write_time > Some(start_time), last_write_time })
    }

    fn fetch_defaults(&self, source: &mut SourceClient) -> Result<CreationOptions, FollowError> {
        let defaults = source.fetch_defaults()?;
        if defaults.is_none() {
            let address = &self.status.endpoint.lock().address;
            print_message(format_args!(
                "Warning: {address} does not report its bf-* and cf-* settings, so new filters get RedisBloom's defaults."
            ));
        }
        Ok(defaults.unwrap_or_default())
    }

    fn check_backlog_size(&self, source: &mut SourceClient) -> Result<(), FollowError> {
        let address = self.status.endpoint.lock().address.clone();
        if let Some(backlog_bytes @ ..RECOMMENDED_BACKLOG_BYTES) = source.fetch_backlog_bytes()? {
            print_message(format_args!(
                "Warning: a broken link can resume only while {address} has written less than its repl-backlog-size of \
                 {}. You can raise that setting now.",
                format_size(backlog_bytes)
            ));
        }
        Ok(())
    }
}
