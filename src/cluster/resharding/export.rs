//! The source's side of a move: it streams the slots to the target, pauses their writers, and releases the slots.
//!
//! The source releases the slots only while their writers are paused, and only after the target has committed every
//! change to them that the source has made. By then no mirror of their keys holds a lease, so the target waits for none.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::error::MoveError;
use super::session::PrimarySession;
use crate::cluster::link::{Link, Message, connect_to_node};
use crate::cluster::metadata::{ClusterConfig, ClusterView, MetadataStore};
use crate::keyspace::{KeySelector, LeaseRecall, OverflowPolicy, SlotPause, Subscription};
use crate::record::{SlotMap, SlotMove, StreamPart};

/// The source waits for the target's commit after each batch of about this size, or after this much scanning.
const BATCH_BYTES: usize = 1 << 20;
const MAX_BATCH_DURATION: Duration = Duration::from_millis(20);
/// The target has caught up once a batch is smaller than this, or after this many batches that follow the image.
const CAUGHT_UP_BYTES: usize = 128 << 10;
const MAX_CATCH_UP_BATCHES: u32 = 50;
/// If the target has not committed everything after this long, the writers resume and the source tries again. The
/// timeout doubles after every few attempts, so that slots also move between nodes whose commits take longer.
const INITIAL_PAUSE_TIMEOUT: Duration = Duration::from_millis(40);
const ATTEMPTS_PER_PAUSE_TIMEOUT: u32 = 4;
const MAX_PAUSE_ATTEMPTS: u32 = 24;
/// After the release, commands wait this long for the target to take over, and then get `CLUSTERDOWN` or `MOVED`.
const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(1);

/// While it waits for the leases of mirrors, the source sends a batch this often, which keeps the link open.
const RECALL_BATCH_INTERVAL: Duration = Duration::from_millis(100);

/// The slots are paused, and the target has committed all their changes.
struct PreparedSwitch<'a> {
    link: Link,
    pause: SlotPause<'a>,
    paused_at: Instant,
    lease_recall: LeaseRecall<'a>,
    /// Read shortly before the pause, which saves the writers a round trip to etcd.
    view: ClusterView,
}

/// Ends `slot_move` by logging the next version of the map, unless the node loses its lease first.
pub(super) async fn export_slots(
    session: &PrimarySession<'_>,
    store: &mut MetadataStore,
    config: &ClusterConfig,
    slot_move: &SlotMove,
) -> Result<(), MoveError> {
    let SlotMove { target, ref slots, .. } = *slot_move;
    let move_report = &session.context.cluster.move_report;
    tracing::info!("moving {} slots to shard {target}", slots.len());
    move_report.lock().copied_bytes = 0;
    let PreparedSwitch { link, pause, paused_at, lease_recall, view } =
        match copy_and_pause(session, store, config, slot_move).await {
            Ok(prepared_switch) => prepared_switch,
            Err(error) => {
                tracing::warn!("cancelling the move to shard {target}: {error}");
                move_report.lock().last_error = Some(error.to_string());
                return session.adopt_map(config.slot_map.to_next_version());
            }
        };
    let next_map = config.slot_map.apply_move(slot_move);
    session.adopt_map(next_map.clone())?;
    let result = timeout(TAKEOVER_TIMEOUT, hand_over_slots(session, store, link, &next_map, view)).await;
    drop((pause, lease_recall));
    let pause_duration = paused_at.elapsed();
    move_report.lock().last_error = None;
    move_report.lock().last_pause = pause_duration;
    match result {
        Ok(Ok(())) => {
            tracing::info!("moved the slots to shard {target}; their writers waited {pause_duration:.1?}");
        }
        Ok(Err(error)) => {
            tracing::warn!("released the slots, but shard {target} has not taken over yet: {error}");
        }
        Err(_) => tracing::warn!(
            "released the slots, but shard {target} has not taken over after {TAKEOVER_TIMEOUT:?}"
        ),
    }
    Ok(())
}

async fn copy_and_pause<'a>(
    session: &PrimarySession<'a>,
    store: &mut MetadataStore,
    config: &ClusterConfig,
    slot_move: &SlotMove,
) -> Result<PreparedSwitch<'a>, MoveError> {
    let link =
        begin_import(session, &read_view_with_move(session, store, slot_move).await?, config, slot_move)
            .await?;
    let selector = KeySelector::Slots(Arc::new(slot_move.slots.clone()));
    let subscription = Subscription::open(session.keyspace, selector, OverflowPolicy::Cancel);
    let mut sender = SlotSender { session, slot_move, link, subscription };
    sender.send_image().await?;
    let lease_recall = session.keyspace.mirrors.recall_leases(Some(slot_move.slots.clone()));
    while timeout(RECALL_BATCH_INTERVAL, lease_recall.wait_until_ended()).await.is_err() {
        sender.catch_up().await?;
    }
    for attempt in 0..MAX_PAUSE_ATTEMPTS {
        // After the release the slots are unavailable until etcd has the new map, so etcd must be answering now.
        let view = read_view_with_move(session, store, slot_move).await?;
        sender.catch_up().await?;
        let paused_at = Instant::now();
        let pause = session.keyspace.slots.pause_slots(slot_move.slots.clone());
        let pause_timeout = INITIAL_PAUSE_TIMEOUT * (1 << (attempt / ATTEMPTS_PER_PAUSE_TIMEOUT));
        if let Some(pause) = sender.drain_changes(pause, pause_timeout).await? {
            return Ok(PreparedSwitch { link: sender.link, pause, paused_at, lease_recall, view });
        }
    }
    Err(MoveError::SwitchTimeout { attempt_count: MAX_PAUSE_ATTEMPTS })
}

async fn begin_import(
    session: &PrimarySession<'_>,
    view: &ClusterView,
    config: &ClusterConfig,
    slot_move: &SlotMove,
) -> Result<Link, MoveError> {
    let shard = slot_move.target;
    let record = view.get_record(config.get_shard_id(shard));
    let target = record.and_then(|record| record.primary.as_ref()).ok_or(MoveError::NoPrimary { shard })?;
    let mut link = connect_to_node(target, config, &session.context.cluster.tls_files.load_full()).await?;
    let request = Message::BeginImport { source: session.context.cluster.address.clone() };
    send_request(&mut link, &request, &serde_json::to_vec(slot_move)?).await?;
    Ok(link)
}

/// Publishes the release, and waits until both the target and this node's redirects have the new `map`.
async fn hand_over_slots(
    session: &PrimarySession<'_>,
    store: &mut MetadataStore,
    mut link: Link,
    map: &SlotMap,
    mut view: ClusterView,
) -> Result<(), MoveError> {
    let context = session.context;
    while !session.publish_map(map, store, &view).await? {
        session.check_serving()?;
        view = session.read_current_view(store).await?.ok_or(MoveError::NotListed)?;
    }
    let result = send_request(&mut link, &Message::FinishImport, &serde_json::to_vec(map)?).await;
    while context.cluster.get_view().get_map_version() < map.version {
        context.view_changed.notified().await;
    }
    result
}

async fn read_view_with_move(
    session: &PrimarySession<'_>,
    store: &mut MetadataStore,
    slot_move: &SlotMove,
) -> Result<ClusterView, MoveError> {
    let view = session.read_current_view(store).await?.ok_or(MoveError::NotListed)?;
    check_move_listed(&view, slot_move).map(|()| view)
}

fn check_move_listed(view: &ClusterView, slot_move: &SlotMove) -> Result<(), MoveError> {
    if view.get_slot_move() == Some(slot_move) { Ok(()) } else { Err(MoveError::NotListed) }
}

/// Sends `request` after any buffered frames, and waits for the target's acknowledgement.
async fn send_request(link: &mut Link, request: &Message, body: &[u8]) -> Result<(), MoveError> {
    link.writer.send_frame(request, body).await?;
    match link.reader.receive_frame().await?.message {
        Message::ImportAck => Ok(()),
        message => Err(link.reader.create_unexpected_message_error(message).into()),
    }
}

struct SlotSender<'s, 'a> {
    session: &'s PrimarySession<'a>,
    slot_move: &'s SlotMove,
    link: Link,
    subscription: Subscription,
}

struct SentBatch {
    byte_count: usize,
    /// Whether the target now has every change that preceded the batch.
    is_image_complete: bool,
}

impl<'a> SlotSender<'_, 'a> {
    async fn send_image(&mut self) -> Result<(), MoveError> {
        while !self.send_batch(&Message::CommitImport).await?.is_image_complete {}
        Ok(())
    }

    async fn catch_up(&mut self) -> Result<(), MoveError> {
        for _ in 0..MAX_CATCH_UP_BATCHES {
            let batch = self.send_batch(&Message::CommitImport).await?;
            if !batch.is_image_complete {
                // The commit of a rebuild has replaced a filter.
                self.send_image().await?;
            } else if batch.byte_count < CAUGHT_UP_BYTES {
                break;
            }
        }
        Ok(())
    }

    /// Sends the last changes. Returns `pause` if the target has committed them within `pause_timeout`.
    async fn drain_changes(
        &mut self,
        pause: SlotPause<'a>,
        pause_timeout: Duration,
    ) -> Result<Option<SlotPause<'a>>, MoveError> {
        let deadline = Instant::now() + pause_timeout;
        if timeout(pause_timeout, self.session.wait_for_outdated_commands()).await.is_err() {
            return Ok(None);
        }
        let mut last_batch = pin!(self.send_batch(&Message::PrepareSwitch));
        if let Ok(batch) = tokio::time::timeout_at(deadline, &mut last_batch).await {
            return Ok(batch?.is_image_complete.then_some(pause));
        }
        drop(pause);
        // The link stays usable only if the batch completes.
        last_batch.await.map(|_| None)
    }

    /// Sends the next part of the stream followed by `barrier`, and waits until the target has committed it.
    async fn send_batch(&mut self, barrier: &Message) -> Result<SentBatch, MoveError> {
        let cluster = &self.session.context.cluster;
        self.session.check_serving()?;
        check_move_listed(&cluster.get_view(), self.slot_move)?;
        let deadline = Instant::now() + MAX_BATCH_DURATION;
        let mut batch = SentBatch { byte_count: 0, is_image_complete: false };
        while !batch.is_image_complete && batch.byte_count < BATCH_BYTES && Instant::now() < deadline {
            batch.is_image_complete = self.subscription.read_next(|part, changes| {
                batch.byte_count += changes.len();
                let message = if part == StreamPart::Image {
                    cluster.move_report.lock().copied_bytes += changes.len() as u64;
                    Message::ImportImage
                } else {
                    Message::ImportLive
                };
                Ok::<_, MoveError>(
                    self.link.writer.buffer_frame(&message, |body| body.extend_from_slice(changes))?,
                )
            })?;
        }
        send_request(&mut self.link, barrier, &[]).await?;
        Ok(batch)
    }
}
