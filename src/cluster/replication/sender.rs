//! The primary's end of the link to one replica: a full sync if necessary, then the replication stream. Heartbeats are
//! sent throughout.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};

use super::error::ReplicationError;
use crate::cluster::link::{
    Heartbeat, Link, LinkReader, LinkWriter, Message, RejectionReason, ReplicationRequest,
};
use crate::cluster::role::{LinkId, Primary, ReplicaState};
use crate::cluster::state::Cluster;
use crate::cluster::timing::{HANDOVER_POLL_INTERVAL, HEARTBEAT_INTERVAL};
use crate::keyspace::{KeySelector, Keyspace, OverflowPolicy, Subscription};
use crate::record::StreamPart;

/// How many frames of a full sync may wait for the link.
const MAX_QUEUED_FRAMES: usize = 4;
/// For this long after a link has opened, heartbeats are frequent until one of them grants a read lease.
const FAST_HEARTBEAT_PERIOD: Duration = Duration::from_millis(500);

/// Runs until the link fails, the epoch ends or the replica has left.
pub(super) async fn serve_replica(
    cluster: &Cluster,
    primary: &Primary,
    link: Link,
    request: &ReplicationRequest,
) -> Result<(), ReplicationError> {
    let Link { mut reader, mut writer } = link;
    let address = &request.address;
    let Some(link_id) = primary.update_replica_set(|replica_set, _| replica_set.register_link(address))
    else {
        let reason = RejectionReason::NotMember { address: address.clone(), shard: primary.shard_id.shard };
        return Ok(writer.send_message(&reason.into()).await?);
    };
    let mut sender = StreamSender {
        cluster,
        primary,
        writer,
        link_id,
        next_heartbeat_at: Instant::now(),
        opened_at: Instant::now(),
    };
    let result = tokio::select! {
        biased;
        () = primary.wait_for_epoch_end() => Ok(()),
        result = receive_acks(primary, &mut reader, link_id) => {
            result.inspect(|()| tracing::info!("replica {address} has left the in-sync set"))
        }
        Err(error) = sender.send_stream(request) => Err(error),
    };
    // If the link is stale, the replica's state belongs to a newer link.
    let _ = primary.update_replica(link_id, ReplicaState::stop_stream);
    result
}

/// Returns once a leaving replica may disconnect.
///
/// No read timeout: `ReplicaSet` detects missed heartbeats, and replicas send no `Ack` during a full sync.
async fn receive_acks(
    primary: &Primary,
    reader: &mut LinkReader,
    link_id: LinkId,
) -> Result<(), ReplicationError> {
    loop {
        match reader.receive_frame_without_timeout().await?.message {
            Message::Ack(ack) => {
                primary.record_ack(link_id, ack)?;
                if ack.is_leaving && primary.update_replica(link_id, |replica, now| replica.has_left(now))? {
                    return Ok(());
                }
            }
            message => return Err(reader.create_unexpected_message_error(message).into()),
        }
    }
}

struct StreamSender<'a> {
    cluster: &'a Cluster,
    primary: &'a Primary,
    writer: LinkWriter,
    link_id: LinkId,
    next_heartbeat_at: Instant,
    opened_at: Instant,
}

impl StreamSender<'_> {
    async fn send_stream(&mut self, request: &ReplicationRequest) -> Result<!, ReplicationError> {
        let primary = self.primary;
        let address = &request.address;
        let mut offset = request.offset;
        let can_resume = primary.with_backlog(|backlog| backlog.can_resume(request.data_epoch, offset));
        let start_message = if can_resume == Some(true) {
            tracing::info!("replica {address} resumes {} bytes behind", primary.get_end_offset() - offset);
            Message::Resume
        } else {
            tracing::info!("replica {address} needs a full sync");
            offset = self.send_full_sync().await?;
            Message::EndFullSync { offset }
        };
        primary.update_replica(self.link_id, |replica, _| {
            replica.start_stream(request.instance_id, offset, primary.get_end_offset());
        })?;
        self.writer.send_message(&start_message).await?;
        self.next_heartbeat_at = Instant::now();
        loop {
            // Created before the end offset is read, so that no notification is missed.
            let changes_appended = primary.progress.changes_appended.notified();
            self.send_heartbeat_if_due().await?;
            if offset == primary.get_end_offset() {
                tokio::select! {
                    () = changes_appended => {}
                    () = sleep_until(self.next_heartbeat_at) => {}
                }
            } else {
                offset += self.send_changes(offset).await?;
            }
        }
    }

    /// Sends one frame of changes from the backlog, starting at `offset`. Returns their size in bytes.
    async fn send_changes(&mut self, offset: u64) -> Result<u64, ReplicationError> {
        let mut byte_count = None;
        self.writer.buffer_frame(&Message::Changes, |buffer| {
            self.primary.with_backlog(|backlog| {
                if let Some(changes) = backlog.read_from(offset) {
                    buffer.extend_from_slice(changes);
                    byte_count = Some(changes.len() as u64);
                }
            });
        })?;
        let byte_count = byte_count.ok_or(ReplicationError::BacklogOverrun { offset })?;
        self.writer.flush().await?;
        Ok(byte_count)
    }

    /// Returns the replication offset at which the full sync ends.
    async fn send_full_sync(&mut self) -> Result<u64, ReplicationError> {
        self.wait_until_replica_is_out_of_sync().await?;
        self.writer.send_message(&Message::BeginFullSync).await?;
        let (frame_sender, mut frame_receiver) = mpsc::channel(MAX_QUEUED_FRAMES);
        let keyspace = Arc::clone(&self.primary.keyspace);
        let scan_task = tokio::task::spawn_blocking(move || scan_keyspace(&keyspace, &frame_sender));
        loop {
            // A long range of zero cells, or a stripe that a script has locked, can delay the next frame.
            self.send_heartbeat_if_due().await?;
            match timeout(HEARTBEAT_INTERVAL, frame_receiver.recv()).await {
                Ok(Some((message, body))) => self.writer.send_frame(&message, &body).await?,
                Ok(None) => return Ok(self.primary.progress.to_offset(scan_task.await??)),
                Err(_) => {}
            }
        }
    }

    /// A replica deletes its data at the start of a full sync. By then it must have left the in-sync set, and its read
    /// lease must have expired.
    async fn wait_until_replica_is_out_of_sync(&mut self) -> Result<(), ReplicationError> {
        let primary = self.primary;
        loop {
            // Created before the check, so that no notification is missed.
            let unblocked = primary.full_sync_unblocked.notified();
            if primary.update_replica(self.link_id, ReplicaState::stop_stream)? {
                return Ok(());
            }
            self.send_heartbeat_if_due().await?;
            tokio::select! {
                () = unblocked => {}
                () = sleep_until(self.next_heartbeat_at) => {}
            }
        }
    }

    async fn send_heartbeat_if_due(&mut self) -> Result<(), ReplicationError> {
        if Instant::now() < self.next_heartbeat_at {
            return Ok(());
        }
        let can_serve = self.primary.has_lease() && !self.cluster.is_stalled();
        let requests_failover = !can_serve && !self.cluster.is_etcd_usable();
        let heartbeat = self.primary.update_replica_set(|replica_set, now| {
            replica_set.grant_read_lease(self.link_id, now).map(|read_lease| Heartbeat {
                sent_at: now,
                last_ack_sent_at: read_lease.start,
                read_lease_duration: read_lease.duration,
                requests_failover,
            })
        })?;
        // After a handover, the replica's clients wait for its first read lease, which needs an `Ack` from every replica.
        let grants_read_lease =
            !heartbeat.last_ack_sent_at.is_zero() && !heartbeat.read_lease_duration.is_zero();
        let is_urgent = !grants_read_lease && self.opened_at.elapsed() < FAST_HEARTBEAT_PERIOD;
        self.next_heartbeat_at =
            Instant::now() + if is_urgent { HANDOVER_POLL_INTERVAL } else { HEARTBEAT_INTERVAL };
        Ok(self.writer.send_message(&Message::Heartbeat(heartbeat)).await?)
    }
}

/// Streams all keys into `frame_sender`, and returns the journal position at which the stream ends.
fn scan_keyspace(
    keyspace: &Arc<Keyspace>,
    frame_sender: &mpsc::Sender<(Message, Vec<u8>)>,
) -> Result<u64, ReplicationError> {
    let queue_frame = |part, body: &[u8]| {
        let message = if part == StreamPart::Image { Message::FullSyncImage } else { Message::FullSyncLive };
        frame_sender.blocking_send((message, body.to_vec())).map_err(|_| ReplicationError::FullSyncCancelled)
    };
    let mut subscription = Subscription::open(keyspace, KeySelector::All, OverflowPolicy::ThrottleWriters);
    while !subscription.read_next(queue_frame)? {}
    let stream_end = subscription.finish(None);
    queue_frame(StreamPart::Live, &stream_end.live_changes)?;
    Ok(stream_end.position)
}
