//! Authenticates the connections on the cluster port, and dispatches the one request that each of them carries.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::error::ReplicationError;
use super::sender::serve_replica;
use crate::cluster::context::{ImportRequest, NodeContext};
use crate::cluster::link::{
    CHANGE_FORMAT, Frame, Link, Message, RejectionReason, ReplicationRequest, accept_link,
};
use crate::cluster::state::Role;
use crate::cluster::timing::{HANDOVER_POLL_INTERVAL, LINK_TIMEOUT};
use crate::net::AcceptedSocket;

/// At this limit the oldest unauthenticated connection is closed, so that idle connections cannot lock nodes out.
pub(crate) const MAX_UNAUTHENTICATED_LINKS: usize = 32;
/// How long a replica's request waits for this node to enter the epoch that the request names.
const EPOCH_ENTRY_TIMEOUT: Duration = Duration::from_millis(500);

pub(in crate::cluster) async fn accept_links(
    context: &Arc<NodeContext>,
    mut socket_receiver: mpsc::Receiver<AcceptedSocket>,
) -> ! {
    let mut handshake_tasks = VecDeque::<JoinHandle<()>>::new();
    while let Some(socket) = socket_receiver.recv().await {
        handshake_tasks.retain(|task| !task.is_finished());
        if handshake_tasks.len() == MAX_UNAUTHENTICATED_LINKS
            && let Some(oldest_task) = handshake_tasks.pop_front()
        {
            oldest_task.abort();
        }
        handshake_tasks.push_back(tokio::spawn(authenticate_connection(Arc::clone(context), socket)));
    }
    // The server is stopping, but its clients' last writes still need the existing links.
    std::future::pending().await
}

/// Hands an authenticated link to a new task, which does not count against [`MAX_UNAUTHENTICATED_LINKS`].
async fn authenticate_connection(context: Arc<NodeContext>, socket: AcceptedSocket) {
    match timeout(LINK_TIMEOUT, receive_request(&context, socket)).await {
        Ok(Ok((link, request))) => drop(tokio::spawn(handle_request(context, link, request))),
        Ok(Err(error)) => tracing::debug!("rejected a connection on the cluster port: {error}"),
        Err(_) => tracing::debug!("a handshake on the cluster port timed out after {LINK_TIMEOUT:?}"),
    }
}

async fn receive_request(
    context: &NodeContext,
    socket: AcceptedSocket,
) -> Result<(Link, Frame), ReplicationError> {
    let view = context.cluster.get_view();
    let config = view.config.as_ref().ok_or(ReplicationError::MissingConfig)?;
    let mut link = accept_link(socket, config).await?;
    let request = link.reader.receive_frame().await?;
    Ok((link, request))
}

async fn handle_request(context: Arc<NodeContext>, mut link: Link, request: Frame) {
    let cluster = &context.cluster;
    if let Message::Replicate(request) = &request.message {
        wait_for_requested_epoch(&context, request).await;
    }
    let reply = match (request.message, cluster.get_role()) {
        (Message::Replicate(request), _) if request.change_format < CHANGE_FORMAT => {
            RejectionReason::UnsupportedChangeFormat.into()
        }
        (Message::Replicate(request), Role::Primary(primary)) if request.primary_epoch == primary.epoch => {
            if let Err(error) = serve_replica(cluster, &primary, link, &request).await {
                tracing::warn!("replication to {} stopped: {error}", request.address);
            }
            return;
        }
        (Message::Replicate(request), _) => {
            RejectionReason::NotPrimary { epoch: request.primary_epoch }.into()
        }
        (Message::GetReport, _) => {
            let mut report = cluster.lock_role().create_report();
            let is_spare = cluster.get_view().find_member_shard(&cluster.address).is_none();
            report.has_keys = (is_spare && !report.is_stalled).then(|| context.has_keys());
            Message::Report(report)
        }
        (Message::ChangeRole(change), _) => match cluster.request_role_change(change).await {
            Ok(()) => Message::RoleChanged,
            Err(error) => Message::Rejection(error.to_string()),
        },
        (Message::MeasureSlots, _) => {
            let keyspace = Arc::clone(&cluster.keyspace);
            let Ok(slot_bytes) = spawn_blocking(move || keyspace.measure_slots()).await else { return };
            let body: Vec<_> = slot_bytes.into_iter().flat_map(u64::to_le_bytes).collect();
            let _ = link.writer.send_frame(&Message::SlotSizes, &body).await;
            return;
        }
        (Message::BeginImport { source }, _) => match context.import_sender.try_reserve() {
            Ok(permit) => return permit.send(ImportRequest { link, source, move_json: request.body }),
            Err(_) => RejectionReason::ImportQueueFull.into(),
        },
        _ => RejectionReason::NotARequest.into(),
    };
    // A peer that has disconnected needs no reply.
    let _ = link.writer.send_message(&reply).await;
}

/// A replica can read a new record before the primary that it names. A rejection would delay that primary's lease until
/// the replica reconnects.
async fn wait_for_requested_epoch(context: &NodeContext, request: &ReplicationRequest) {
    if let Some(lease) = &request.returned_lease {
        *context.returned_lease.lock() = Some(lease.clone());
        context.cluster.inbox.wake_controller();
    }
    let _ = timeout(EPOCH_ENTRY_TIMEOUT, async {
        while context.cluster.get_role().get_epoch() < Some(request.primary_epoch) {
            sleep(HANDOVER_POLL_INTERVAL).await;
        }
    })
    .await;
}
