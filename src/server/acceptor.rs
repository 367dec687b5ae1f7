//! Accepts connections, and passes each to a worker, the HTTP server or the cluster, or rejects it with a reason.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use super::admission::{RejectionReason, check_admission};
use super::closing::close_gracefully;
use super::http::{HttpServer, MAX_HTTP_CONNECTIONS};
use super::listener::{AcceptedConnection, ListenerKind, Listeners};
use super::worker_pool::WorkerPool;
use crate::net::AcceptedSocket;
use crate::state::ServerState;

/// Accepting fails when file descriptors run out, and an immediate retry would fail too.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// The number of rejected connections that are kept open at a time, so that they can read the reason.
const MAX_PENDING_REJECTIONS: usize = 32;
const REJECTION_TIMEOUT: Duration = Duration::from_secs(2);
/// File descriptors that are reserved for the listeners, the log and snapshots.
const SERVER_FILE_COUNT: usize = 32;
const FILES_PER_THREAD: usize = 4;

/// Returns the number of clients that fit under the limit on open files, after reserving descriptors so that
/// storage can always open a file.
pub(super) fn compute_max_clients_for_file_limit(thread_count: usize) -> u64 {
    let file_limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let reserved_file_count =
        SERVER_FILE_COUNT + FILES_PER_THREAD * thread_count + MAX_PENDING_REJECTIONS + MAX_HTTP_CONNECTIONS;
    file_limit.saturating_sub(reserved_file_count as u64).max(file_limit / 4)
}

/// Accepts connections until the future is dropped. Connections from other nodes go to `node_socket_sender`.
pub(super) async fn accept_connections(
    mut listeners: Listeners,
    server: &Arc<ServerState>,
    workers: &WorkerPool,
    node_socket_sender: Option<mpsc::Sender<AcceptedSocket>>,
) {
    let http = Arc::new(HttpServer::new(Arc::clone(server)));
    let rejection_permits = Arc::new(Semaphore::new(MAX_PENDING_REJECTIONS));
    let mut is_failing = false;
    for client_id in 1..=u64::MAX {
        let result = listeners.accept().await;
        let was_failing = std::mem::replace(&mut is_failing, result.is_err());
        match result {
            Ok(accepted @ AcceptedConnection { kind: ListenerKind::Http, .. }) => {
                http.spawn_connection(accepted);
            }
            // If the channel is full the socket is dropped, and the other node reconnects.
            Ok(AcceptedConnection { kind: ListenerKind::Node, socket, .. }) => {
                if let Some(sender) = &node_socket_sender {
                    let _ = sender.try_send(socket);
                }
            }
            Ok(accepted) => match check_admission(server, &accepted) {
                Ok(()) => workers.spawn_connection(accepted, client_id),
                Err(reason) => {
                    server.stats[0].rejected_connections.fetch_add(1, Relaxed);
                    reject_connection(accepted.socket, reason, &rejection_permits);
                }
            },
            Err(error) => {
                if !was_failing {
                    tracing::warn!(
                        "cannot accept connections, retrying every {ACCEPT_RETRY_DELAY:?}: {error}"
                    );
                }
                sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

fn reject_connection(socket: AcceptedSocket, reason: RejectionReason, rejection_permits: &Arc<Semaphore>) {
    let reply = format!("-{reason}\r\n");
    let Ok(permit) = Arc::clone(rejection_permits).try_acquire_owned() else {
        // Under a connection flood the reply gets a single write, and a TCP reset may discard it.
        let _ = match socket {
            AcceptedSocket::Tcp(mut socket) => socket.write(reply.as_bytes()),
            AcceptedSocket::Unix(mut socket) => socket.write(reply.as_bytes()),
            AcceptedSocket::Tls(..) | AcceptedSocket::InProcess(_) => return,
        };
        return;
    };
    tokio::spawn(timeout(REJECTION_TIMEOUT, async move {
        let _permit = permit;
        close_gracefully(socket.into_stream().await?, reply.as_bytes()).await
    }));
}
