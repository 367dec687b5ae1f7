//! The target's side of a move: it applies the source's stream to hidden keys, which it replicates like any others.
//!
//! An error only ends the link. The keys stay until the next version of the slot map gives them to this shard or makes
//! them stale, because only the source knows whether it has released the slots.

use std::slice;

use super::error::MoveError;
use super::session::PrimarySession;
use crate::cluster::context::{ImportRequest, NodeContext};
use crate::cluster::link::{Link, Message};
use crate::keyspace::Replayer;
use crate::record::{Change, ChangeReader, KeyRef, SlotMap, SlotMove, SlotSet, StreamPart};

pub(super) async fn serve_import(context: &NodeContext, request: ImportRequest) {
    let ImportRequest { mut link, source, move_json } = request;
    if let Err(error) = receive_slots(context, &mut link, &move_json).await {
        tracing::warn!("the import of slots from {source} stopped: {error}");
        if !matches!(error, MoveError::Link(_)) {
            // A source that has disconnected needs no reason.
            let _ = link.writer.send_message(&Message::Rejection(error.to_string())).await;
        }
    }
}

async fn receive_slots(context: &NodeContext, link: &mut Link, move_json: &[u8]) -> Result<(), MoveError> {
    let slot_move: SlotMove = serde_json::from_slice(move_json)?;
    let session = PrimarySession::open(context)?;
    let keyspace = session.keyspace;
    let ownership = keyspace.slots.get_ownership().and_then(|ownership| ownership.begin_import(&slot_move));
    session.set_ownership(ownership.ok_or(MoveError::ImportNotAllowed)?)?;
    tracing::info!("importing {} slots from shard {}", slot_move.slots.len(), slot_move.source);
    link.writer.send_message(&Message::ImportAck).await?;
    session.refresh_key_counts();

    let mut importer = Importer {
        session: &session,
        slot_move: &slot_move,
        has_ended: false,
        replayer: Replayer::new(keyspace),
        committed_position: keyspace.journal.end_position(),
    };
    loop {
        let frame = tokio::select! {
            frame = link.reader.receive_frame() => frame?,
            // If the source fails after it has published the map, the slots must not wait for the link's timeout.
            () = context.view_changed.notified() => {
                if let Some(config) = &context.cluster.get_view().config {
                    importer.adopt_map_if_final(&config.slot_map)?;
                }
                continue;
            }
        };
        match frame.message {
            Message::ImportImage | Message::ImportLive | Message::CommitImport | Message::PrepareSwitch
                if importer.has_ended =>
            {
                return Err(MoveError::NotListed);
            }
            Message::ImportImage => importer.apply_changes(StreamPart::Image, &frame.body).await?,
            Message::ImportLive => importer.apply_changes(StreamPart::Live, &frame.body).await?,
            Message::CommitImport | Message::PrepareSwitch => {
                session.commit_changes().await?;
                // The check follows the commit, which can complete because a replica has left the in-sync set.
                session.check_min_replicas()?;
                link.writer.send_message(&Message::ImportAck).await?;
            }
            Message::FinishImport => {
                importer.adopt_map_if_final(&serde_json::from_slice(&frame.body)?)?;
                return Ok(link.writer.send_message(&Message::ImportAck).await?);
            }
            message => return Err(link.reader.create_unexpected_message_error(message).into()),
        }
    }
}

struct Importer<'a> {
    session: &'a PrimarySession<'a>,
    slot_move: &'a SlotMove,
    /// Whether the shard has adopted a map that ends the move.
    has_ended: bool,
    replayer: Replayer<'a>,
    committed_position: u64,
}

impl Importer<'_> {
    /// `map` must have been published.
    fn adopt_map_if_final(&mut self, map: &SlotMap) -> Result<(), MoveError> {
        if !self.has_ended && map.version >= self.slot_move.version && map.is_valid() {
            self.session.adopt_map(map.clone())?;
            self.has_ended = true;
        }
        Ok(())
    }

    async fn apply_changes(&mut self, part: StreamPart, changes: &[u8]) -> Result<(), MoveError> {
        let keyspace = self.session.keyspace;
        for change in ChangeReader::new(changes) {
            let change = change?;
            check_keys(&change, &self.slot_move.slots)?;
            self.session.write_keyspace(|| self.replayer.import_change(part, &change))??;
            // The pages of a large layer are not resident yet, so exceeding the limit by one change is harmless.
            let limit_bytes = keyspace.memory.limit_bytes();
            if keyspace.memory.used_bytes() > limit_bytes {
                return Err(MoveError::MemoryLimit { limit_bytes });
            }
            self.session.commit_if_due(&mut self.committed_position).await?;
        }
        Ok(())
    }
}

/// Fails unless `change` concerns only keys in `slots`.
fn check_keys(change: &Change, slots: &SlotSet) -> Result<(), MoveError> {
    let other_keys = match change {
        // Few keys are left, so starting again is cheap.
        Change::Flush { .. } => return Err(MoveError::SourceFlushed),
        Change::Rename { to, .. } | Change::Copy { to, .. } => slice::from_ref(to),
        Change::Combine { sources, .. } => sources,
        _ => &[],
    };
    let is_imported = |key: &KeyRef| key.db == 0 && slots.contains_key(key.bytes);
    if change.subject_key().as_ref().is_some_and(is_imported) && other_keys.iter().all(is_imported) {
        Ok(())
    } else {
        Err(MoveError::ForeignChange)
    }
}
