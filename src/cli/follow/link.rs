//! Keeps a replication connection to one source node open, and moves its bytes to disk as they arrive.
//!
//! The link takes at most one snapshot. After that it can only resume the stream, because the target may have writes
//! of its own, which a second snapshot would overwrite.

use std::fs::File;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{iter, thread};

use super::error::FollowError;
use super::replication::{ReplicationConnection, ReplicationPosition, SyncReply};
use super::spool::Spool;
use super::status::NodeStatus;
use crate::cli::client::{Client, Endpoint, ServerInfo, Shard};
use crate::cli::interrupt::check_interrupt;
use crate::cli::output::print_message;

const RECONNECT_INTERVAL: Duration = Duration::from_millis(100);
/// Redis disconnects a replica that sends no acknowledgement for its `repl-timeout`.
const MAX_ACKNOWLEDGEMENT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Link<'a> {
    status: &'a NodeStatus,
    /// Any node of the shard may become its primary.
    shard: &'a Shard,
    /// When the connection was lost. `None` while it works.
    failure_time: Option<Instant>,
}

impl<'a> Link<'a> {
    pub fn new(status: &'a NodeStatus, shard: &'a Shard) -> Self {
        Self { status, shard, failure_time: None }
    }

    /// Passes the snapshot and its offset to `accept_snapshot`, and then appends the stream to `spool` until an error
    /// that reconnecting cannot fix.
    pub fn run(mut self, spool: &Spool, accept_snapshot: impl FnOnce(File, u64)) -> Result<!, FollowError> {
        let status = self.status;
        let check_stop = || {
            // Once the snapshot is loaded, a signal starts the final check, which needs the stream.
            if status.get_applied_offset().is_none() {
                check_interrupt()?;
            }
            status.check_stop()
        };
        let (mut connection, mut position, snapshot) = self.connect_with_retries(|endpoint| {
            let mut connection = ReplicationConnection::open(endpoint, &check_stop)?;
            let SyncReply::FullSync(position) = connection.request_sync(None)? else {
                return Err(FollowError::UnexpectedLine(b"+CONTINUE".into()));
            };
            let snapshot = connection.receive_snapshot(|size| status.snapshot_bytes.store(size, Relaxed))?;
            Ok((connection, position, snapshot))
        })?;
        accept_snapshot(snapshot, position.offset);
        loop {
            let Err(error) = self.receive_stream(&mut connection, &mut position, spool);
            self.handle_failure(error)?;
            connection = self.connect_with_retries(|endpoint| {
                let mut connection = ReplicationConnection::open(endpoint, &check_stop)?;
                match connection.request_sync(Some(&position))? {
                    SyncReply::FullSync(_) => {
                        return Err(FollowError::BacklogLost { offset: position.offset });
                    }
                    SyncReply::Continue { replication_id: Some(id) } => position.replication_id = id,
                    SyncReply::Continue { replication_id: None } => {}
                }
                Ok(connection)
            })?;
        }
    }

    /// Acknowledges what the target has applied, so that `WAIT` on the source covers the target.
    fn receive_stream(
        &self,
        connection: &mut ReplicationConnection,
        position: &mut ReplicationPosition,
        spool: &Spool,
    ) -> Result<!, FollowError> {
        loop {
            let acknowledged_offset = self.status.get_applied_offset();
            connection.send_acknowledgement(acknowledged_offset.unwrap_or(0))?;
            let deadline = Instant::now() + MAX_ACKNOWLEDGEMENT_INTERVAL;
            while self.status.get_applied_offset() == acknowledged_offset && Instant::now() < deadline {
                connection.read_available(u64::MAX, |bytes| {
                    position.offset += bytes.len() as u64;
                    self.status.record_source_offset(position.offset);
                    spool.append(bytes)
                })?;
            }
        }
    }

    /// Repeats `connect` until it succeeds, or until the source has been unreachable for the endpoint's timeout.
    fn connect_with_retries<T>(
        &mut self,
        mut connect: impl FnMut(&Endpoint) -> Result<T, FollowError>,
    ) -> Result<T, FollowError> {
        loop {
            if self.failure_time.is_some()
                && let Some(primary) =
                    iter::once(&self.shard.primary).chain(&self.shard.replicas).find(|node| is_primary(node))
            {
                *self.status.endpoint.lock() = primary.clone();
            }
            let endpoint = self.status.endpoint.lock().clone();
            match connect(&endpoint) {
                Ok(value) => {
                    if self.failure_time.take().is_some() {
                        print_message(format_args!("Reconnected to {}.", endpoint.address));
                    }
                    self.status.is_connected.store(true, Relaxed);
                    return Ok(value);
                }
                Err(error) => self.handle_failure(error)?,
            }
            thread::sleep(RECONNECT_INTERVAL);
        }
    }

    /// Returns `error` unless another connection should be tried.
    fn handle_failure(&mut self, error: FollowError) -> Result<(), FollowError> {
        let FollowError::Source(cause) = &error else { return Err(error) };
        self.status.check_stop()?;
        self.status.is_connected.store(false, Relaxed);
        let endpoint = self.status.endpoint.lock();
        let failure_time = self.failure_time.get_or_insert_with(|| {
            print_message(format_args!("Lost the link to {}: {cause}. Reconnecting.", endpoint.address));
            Instant::now()
        });
        if failure_time.elapsed() > endpoint.timeout { Err(error) } else { Ok(()) }
    }
}

fn is_primary(node: &Endpoint) -> bool {
    let info =
        Client::connect(node.clone()).and_then(|mut client| ServerInfo::fetch(&mut client, "replication"));
    info.is_ok_and(|info| info.get_field("role") == Some("master"))
}
