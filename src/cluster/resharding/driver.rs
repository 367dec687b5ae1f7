//! The loop of the `resharding` thread. It does one thing at a time, and only this thread changes a primary's slot
//! ownership, so no step has to allow for another.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::runtime;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::error::MoveError;
use super::export::export_slots;
use super::import::serve_import;
use super::session::PrimarySession;
use super::step::{Step, choose_step};
use crate::cluster::context::{ImportRequest, NodeContext};
use crate::cluster::metadata::MetadataStore;
use crate::keyspace::DeletionCursor;
use crate::record::{SlotMove, SlotOwnership};

/// A new view wakes the loop at once. This interval covers a new lease, and the retry after an error.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub(in crate::cluster) struct Driver {
    context: Arc<NodeContext>,
    /// Separate from the controller's, so that a move never delays a failover.
    store: MetadataStore,
    import_receiver: mpsc::Receiver<ImportRequest>,
}

impl Driver {
    pub fn new(
        context: Arc<NodeContext>,
        store: MetadataStore,
        import_receiver: mpsc::Receiver<ImportRequest>,
    ) -> Self {
        Self { context, store, import_receiver }
    }

    /// The thread stops when the returned sender is dropped.
    pub fn spawn_thread(mut self) -> io::Result<(oneshot::Sender<()>, JoinHandle<()>)> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop_sender, stop_receiver) = oneshot::channel();
        let thread = thread::Builder::new().name("resharding".into()).spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    _ = self.run() => {}
                    _ = stop_receiver => {}
                }
            });
        })?;
        Ok((stop_sender, thread))
    }

    async fn run(&mut self) -> ! {
        let mut last_error = None;
        loop {
            let result = self.run_steps().await;
            let error = result.err().filter(|error| !matches!(error, MoveError::NotServing));
            let error = error.map(|error| error.to_string());
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tracing::warn!("cannot bring the slot map up to date: {error}");
            }
            last_error = error;
            tokio::select! {
                Some(request) = self.import_receiver.recv() => serve_import(&self.context, request).await,
                () = self.context.view_changed.notified() => {}
                () = sleep(RETRY_INTERVAL) => {}
            }
        }
    }

    /// Returns when nothing is left to do, or the next step needs a newer view.
    async fn run_steps(&mut self) -> Result<(), MoveError> {
        let Self { context, store, .. } = self;
        loop {
            let session = PrimarySession::open(context)?;
            let view = context.cluster.get_view();
            let Some(config) = &view.config else { return Ok(()) };
            let ownership = session.keyspace.slots.get_ownership();
            match choose_step(ownership.as_deref(), &config.slot_map, config.slot_move.as_ref()) {
                None => {
                    store.close_connection();
                    return Ok(());
                }
                Some(Step::AdoptMap) => session.adopt_map(config.slot_map.clone())?,
                Some(Step::PublishMap(map)) => {
                    let Some(view) = session.read_current_view(store).await? else { return Ok(()) };
                    return session.publish_map(map, store, &view).await.map(drop);
                }
                Some(Step::DeleteStaleKeys) => delete_stale_keys(&session).await?,
                Some(Step::Export(slot_move)) => export_slots(&session, store, config, slot_move).await?,
                Some(Step::RestoreMove(slot_move)) => {
                    return restore_move(&session, store, slot_move).await;
                }
            }
        }
    }
}

async fn restore_move(
    session: &PrimarySession<'_>,
    store: &mut MetadataStore,
    slot_move: &SlotMove,
) -> Result<(), MoveError> {
    if let Some(view) = session.read_current_view(store).await?
        && let Some(config) = &view.config
        && config.slot_move.is_none()
        && config.slot_map.allows_move(slot_move)
    {
        store.update_config(&config.with_slot_move(slot_move.clone()), &view).await?;
    }
    Ok(())
}

async fn delete_stale_keys(session: &PrimarySession<'_>) -> Result<(), MoveError> {
    let keyspace = session.keyspace;
    session.refresh_key_counts();
    session.wait_for_outdated_commands().await;
    let mut committed_position = keyspace.journal.end_position();
    let mut next_cursor = Some(DeletionCursor::default());
    while let Some(cursor) = next_cursor {
        next_cursor = session.write_keyspace(|| keyspace.delete_hidden_keys(cursor))?;
        session.commit_if_due(&mut committed_position).await?;
    }
    let ownership = keyspace.slots.get_ownership().ok_or(MoveError::NotServing)?;
    session.set_ownership(SlotOwnership { has_stale_keys: false, ..(*ownership).clone() })
}
