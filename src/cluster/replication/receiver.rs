//! The replica's end of the link to its primary: it applies changes, acknowledges them once they are in its log, and
//! handles heartbeats.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::sleep;

use super::error::ReplicationError;
use crate::cluster::context::NodeContext;
use crate::cluster::link::{
    Ack, CHANGE_FORMAT, Heartbeat, Link, Message, ReplicationRequest, connect_to_node,
};
use crate::cluster::metadata::ClusterView;
use crate::cluster::role::Replica;
use crate::cluster::timing::{HEARTBEAT_INTERVAL, LEASE_DURATION, read_clock, subtract_clock_drift};
use crate::commit::{CommitError, WakerRegistration};
use crate::keyspace::Replayer;
use crate::record::{ReplicationState, StreamPart};

const RECONNECT_DELAY: Duration = HEARTBEAT_INTERVAL;

/// Reconnects after every error, until the task is aborted or the replica is leaving. An abort takes effect only
/// between two groups of changes.
pub(in crate::cluster) async fn replicate_from_primary(context: Arc<NodeContext>, replica: Arc<Replica>) {
    let mut last_error = String::new();
    loop {
        let Err(error) = connect_and_receive(&context, &replica).await;
        let error = error.to_string();
        let was_streaming = replica.set_streaming(false);
        if replica.is_leaving() {
            return;
        }
        if was_streaming || error != last_error {
            tracing::warn!("cannot replicate from the primary {}: {error}", replica.primary.address);
        }
        last_error = error;
        sleep(RECONNECT_DELAY).await;
    }
}

async fn connect_and_receive(context: &NodeContext, replica: &Replica) -> Result<!, ReplicationError> {
    let view = context.cluster.get_view();
    let config = view.config.as_ref().ok_or(ReplicationError::MissingConfig)?;
    // The primary treats the offset in the request as acknowledged.
    commit_journal(context).await?;
    let mut link = connect_to_node(&replica.primary, config, &context.cluster.tls_files.load_full()).await?;
    link.writer.send_message(&Message::Replicate(create_request(context, replica, &view))).await?;
    let replayer = Replayer::new(&context.cluster.keyspace);
    let mut receiver =
        StreamReceiver { context, replica, link, replayer, last_heartbeat_sent_at: Duration::ZERO };
    receiver.receive_stream().await
}

fn create_request(context: &NodeContext, replica: &Replica, view: &ClusterView) -> ReplicationRequest {
    let keyspace = &context.cluster.keyspace;
    let address = &context.cluster.address;
    // Any other data needs a full sync, before which the primary removes this node from the in-sync set.
    let can_resume = |state: &ReplicationState| {
        state.shard_id == replica.shard_id
            && view
                .find_member_shard(address)
                .is_some_and(|(_, record)| record.is_copy_intact(address, state))
    };
    ReplicationRequest {
        address: address.clone(),
        primary_epoch: replica.epoch,
        data_epoch: keyspace.replication_state().filter(can_resume).map_or(0, |state| state.epoch),
        offset: keyspace.replication_offset(),
        change_format: CHANGE_FORMAT,
        instance_id: Some(context.instance_id),
        returned_lease: replica.returned_lease.clone(),
    }
}

struct StreamReceiver<'a> {
    context: &'a NodeContext,
    replica: &'a Replica,
    link: Link,
    replayer: Replayer<'a>,
    /// Of the latest heartbeat that postponed the election deadline, on the primary's clock.
    last_heartbeat_sent_at: Duration,
}

impl StreamReceiver<'_> {
    async fn receive_stream(&mut self) -> Result<!, ReplicationError> {
        let keyspace = &self.context.cluster.keyspace;
        loop {
            // All buffered frames share one log write and one `Ack`.
            let mut next_frame = Some(self.link.reader.receive_frame().await?);
            while let Some(frame) = next_frame {
                self.handle_message(frame.message, &frame.body)?;
                next_frame = self.link.reader.take_buffered_frame()?;
            }
            commit_journal(self.context).await?;
            // Changes must not accumulate behind a slow snapshot, even if this wait removes the node from the in-sync set.
            keyspace.journal.wait_for_capacity().await;
            if self.replica.is_streaming() {
                let ack = self.create_ack();
                self.link.writer.send_message(&Message::Ack(ack)).await?;
            }
        }
    }

    fn create_ack(&self) -> Ack {
        let cluster = &self.context.cluster;
        let is_leaving = self.replica.is_leaving();
        if is_leaving {
            self.replica.revoke_read_lease();
        }
        Ack {
            sent_at: read_clock(),
            last_heartbeat_sent_at: self.last_heartbeat_sent_at,
            offset: cluster.keyspace.replication_offset(),
            is_leaving,
            declines_handover: cluster.is_stopping.load(Relaxed)
                || cluster.is_stalled()
                || !cluster.is_etcd_usable(),
        }
    }

    fn handle_message(&mut self, message: Message, body: &[u8]) -> Result<(), ReplicationError> {
        match message {
            Message::Heartbeat(heartbeat) => self.handle_heartbeat(heartbeat),
            Message::Changes => self.apply_changes(StreamPart::Log, body)?,
            Message::FullSyncImage => self.apply_changes(StreamPart::Image, body)?,
            Message::FullSyncLive => self.apply_changes(StreamPart::Live, body)?,
            Message::BeginFullSync => self.begin_full_sync(),
            Message::Resume => self.start_streaming(self.context.cluster.keyspace.replication_offset()),
            Message::EndFullSync { offset } => self.start_streaming(offset),
            _ => return Err(self.link.reader.create_unexpected_message_error(message).into()),
        }
        Ok(())
    }

    fn handle_heartbeat(&mut self, heartbeat: Heartbeat) {
        if heartbeat.requests_failover && self.context.cluster.is_etcd_usable() {
            // Ignoring the heartbeat lets the election deadline pass, so that this node can replace the primary.
            return;
        }
        self.context.election_deadline.set(read_clock() + LEASE_DURATION);
        if !self.replica.is_leaving() {
            self.replica.extend_read_lease(
                heartbeat.last_ack_sent_at + subtract_clock_drift(heartbeat.read_lease_duration),
            );
        }
        self.last_heartbeat_sent_at = heartbeat.sent_at;
    }

    fn apply_changes(&mut self, part: StreamPart, changes: &[u8]) -> Result<(), ReplicationError> {
        self.replayer.replicate(part, changes).map_err(ReplicationError::Apply)
    }

    fn begin_full_sync(&self) {
        let cluster = &self.context.cluster;
        tracing::info!("starting a full sync from the primary {}", self.replica.primary.address);
        self.replica.revoke_read_lease();
        // The write lock waits for the reads that started under the lease, which must not see the empty keyspace.
        drop(cluster.role.write());
        cluster.keyspace.reset_for_full_sync(self.replica.shard_id);
    }

    fn start_streaming(&self, offset: u64) {
        let replica = self.replica;
        self.context.enter_epoch(replica.shard_id, replica.epoch, offset);
        replica.set_streaming(true);
        tracing::info!(epoch = replica.epoch, "replicating from the primary {}", replica.primary.address);
    }
}

/// Waits until every applied change is written or synced, as this node's `Durability` requires. With `appendonly no`,
/// it returns immediately.
async fn commit_journal(context: &NodeContext) -> Result<(), CommitError> {
    let log = &context.storage.log;
    let position = context.cluster.keyspace.journal.end_position();
    if log.committed_position() < position {
        log.write_or_request_flush();
    }
    context.commit_waiter.wait_for_commit(log, None, position, &mut WakerRegistration::default()).await?;
    Ok(())
}
