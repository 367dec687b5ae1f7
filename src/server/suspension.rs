//! What a connection does while its session is suspended: it waits without holding a lock, and then resumes.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, ready};

use tokio::task::spawn_blocking;

use super::close_reason::CloseReason;
use super::connection::{Connection, MAX_READ_BYTES};
use super::mirror_link::serve_mirror;
use super::worker::Worker;
use crate::command::Suspension;
use crate::keyspace::{PreparedWork, Prerequisite};

impl Connection<'_> {
    /// Waits for `first_suspension` and each later suspension to end, until all requests have run.
    pub async fn wait_and_resume(
        &mut self,
        first_suspension: Suspension,
        next_index: &mut usize,
    ) -> Result<(), CloseReason> {
        let mut next_suspension = Some(first_suspension);
        while let Some(suspension) = next_suspension {
            self.wait_for_all_commits().await;
            next_suspension = match suspension {
                Suspension::Deferred(prerequisite) => {
                    self.satisfy_and_retry(prerequisite, next_index).await?
                }
                Suspension::Yield => {
                    poll_fn(|cx| Poll::Ready(self.send_replies(cx))).await?;
                    tokio::task::yield_now().await;
                    if self.worker.server.is_shutting_down() {
                        self.session.close_gracefully();
                    }
                    self.run_until_suspended(next_index)
                }
                Suspension::Handover => {
                    self.send_while_waiting(self.worker.wait_for_handover()).await;
                    self.run_until_suspended(next_index)
                }
                Suspension::Snapshot(result) => {
                    match self.send_while_waiting(result).await.map_err(io::Error::other)? {
                        Ok(()) => self.replies.write_ok(),
                        Err(error) => self.replies.write_error(&format!("ERR the snapshot failed: {error}")),
                    }
                    self.run_until_suspended(next_index)
                }
                Suspension::Blocking(job) => {
                    let server = Arc::clone(&self.worker.server);
                    let task = spawn_blocking(move || job(&server));
                    match self.send_while_waiting(task).await.map_err(io::Error::other)? {
                        Ok(()) => self.replies.write_ok(),
                        Err(message) => self.replies.write_error(&message),
                    }
                    self.run_until_suspended(next_index)
                }
                Suspension::Mirror(session) => {
                    let earlier_replies = self.replies.unsent().to_vec();
                    self.replies.advance(earlier_replies.len());
                    let client_info = self.session.client_info();
                    let link =
                        serve_mirror(self.worker, client_info, &mut self.stream, *session, earlier_replies);
                    Box::pin(link).await?;
                    return Err(CloseReason::Graceful);
                }
                Suspension::Replicas(replica_wait) => {
                    let cluster = self.worker.server.cluster.as_deref();
                    let replica_count = self.wait_while_open(replica_wait.wait_for_replicas(cluster)).await?;
                    self.replies.write_integer(replica_count);
                    self.run_until_suspended(next_index)
                }
            };
        }
        self.session.drop_barrier_tickets();
        Ok(())
    }

    /// Waits for `event`, and meanwhile sends earlier replies and invalidation messages. A socket error does not end
    /// the wait, because `event` may produce a memory reservation. The connection's next send reports the error.
    async fn send_while_waiting<T>(&mut self, event: impl Future<Output = T>) -> T {
        let mut event = pin!(event);
        poll_fn(|cx| {
            let _ = self.send_replies(cx);
            event.as_mut().poll(cx)
        })
        .await
    }

    /// [`send_while_waiting`](Self::send_while_waiting) for an `event` that may never happen. It fails when the
    /// connection must close, and reads until [`MAX_READ_BYTES`] are buffered, to notice that the client has gone.
    async fn wait_while_open<T>(&mut self, event: impl Future<Output = T>) -> Result<T, CloseReason> {
        let client_info = Arc::clone(self.session.client_info());
        let mut close_requested = pin!(client_info.wait_for_close_request());
        let mut event = pin!(event);
        poll_fn(|cx| {
            if let Poll::Ready(output) = event.as_mut().poll(cx) {
                return Poll::Ready(Ok(output));
            }
            if close_requested.as_mut().poll(cx).is_ready() {
                return Poll::Ready(Err(CloseReason::Graceful));
            }
            while self.scanner.buffer_mut().len() < MAX_READ_BYTES {
                ready!(self.poll_send_and_read(cx))?;
                self.has_unscanned_input = true;
            }
            self.send_replies(cx)?;
            Poll::Pending
        })
        .await
    }

    /// Satisfies the prerequisite of the request at `*next_index`, and runs the requests from there on.
    async fn satisfy_and_retry(
        &mut self,
        prerequisite: Prerequisite,
        next_index: &mut usize,
    ) -> io::Result<Option<Suspension>> {
        let Worker { server, stripe_queues, .. } = self.worker;
        let keyspace = Arc::clone(&server.keyspace);
        // Held until the request has run again, so that later requests cannot overtake it.
        let _queue_guard;
        match prerequisite {
            Prerequisite::JournalCapacity => {
                self.send_while_waiting(self.worker.wait_for_journal_capacity()).await;
            }
            Prerequisite::SlotSwitch { generation } => {
                self.send_while_waiting(keyspace.slots.wait_for_change(generation)).await;
            }
            Prerequisite::ReadBarrier => {
                if let Some(ticket) = self.session.get_barrier_ticket() {
                    self.send_while_waiting(ticket.wait_for_barrier()).await;
                }
            }
            Prerequisite::UnpinnedKeys { stripe_indexes } => {
                _queue_guard = self.send_while_waiting(stripe_queues.lock_queues(stripe_indexes)).await;
            }
            Prerequisite::CombineJob(job) => {
                let stripe_indexes = keyspace.get_stripe_indexes(job.pinned_keys());
                _queue_guard = self.send_while_waiting(stripe_queues.lock_queues(stripe_indexes)).await;
                let finished_job =
                    self.send_while_waiting(spawn_blocking(move || job.run(&keyspace))).await?;
                self.session.set_prepared_work(PreparedWork::CombineJob(finished_job));
            }
            Prerequisite::PayloadJob(job) => {
                let stripe_indexes = keyspace.get_stripe_indexes(job.pinned_keys());
                _queue_guard = self.send_while_waiting(stripe_queues.lock_queues(stripe_indexes)).await;
                let finished_job =
                    self.send_while_waiting(spawn_blocking(move || job.run(&keyspace))).await?;
                self.session.set_prepared_work(PreparedWork::PayloadJob(finished_job));
            }
            Prerequisite::LargeLayers { stripe_index: queued_index, .. } => {
                _queue_guard = self.send_while_waiting(stripe_queues.lock_queues([queued_index])).await;
                // The previous request in the queue may have added the layer, so this one first runs once more.
                let shapes = match self.run_until_suspended(next_index) {
                    Some(Suspension::Deferred(Prerequisite::LargeLayers { stripe_index, shapes }))
                        if stripe_index == queued_index =>
                    {
                        shapes
                    }
                    suspension => return Ok(suspension),
                };
                let allocation = spawn_blocking(move || keyspace.memory.prepare_layers(&shapes));
                let layers = self.send_while_waiting(allocation).await?;
                self.session.set_prepared_work(PreparedWork::Layers(layers));
            }
        }
        // Otherwise a handover would suspend the request again, and its prepared work would outlast the queue guard.
        self.send_while_waiting(self.worker.wait_for_handover()).await;
        Ok(self.run_until_suspended(next_index))
    }
}
