//! Serves one client: reads requests, runs them, and sends each reply once the writes before it are committed.
//!
//! Reading continues while replies are unsent, because many clients send an entire pipeline before they read. It also
//! continues while replies wait for a commit, so that one sync covers many requests of the same connection.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BufMut;
use sepal_filter::internal::prefetch_value;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::close_reason::{CloseReason, FatalError};
use super::closing::close_gracefully;
use super::listener::{AcceptedConnection, ListenerKind};
use super::worker::Worker;
use crate::command::{CloseMode, EvictionReason, SMALL_BUFFER_BYTES, Session, Suspension};
use crate::commit::{CommitError, WakerRegistration};
use crate::net::{AcceptedSocket, Stream};
use crate::resp::{ReplyBuffer, RequestLimits, Scanner};
use crate::state::{ClientInfo, ServerState, WorkerStats};

const MIN_READ_BYTES: usize = 2 << 10;
/// Bounds the work between two yields to the event loop, and keeps the input in the CPU cache.
pub(super) const MAX_READ_BYTES: usize = 128 << 10;
/// Buffers beyond [`SMALL_BUFFER_BYTES`] are freed after this long without a request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// Bounds the memory that a client can make the server allocate before it has authenticated.
const UNAUTHENTICATED_LIMITS: RequestLimits = RequestLimits { max_bytes: 16 << 10, max_arguments: 1024 };

pub(super) struct Connection<'a> {
    pub worker: &'a Worker,
    pub stream: Stream,
    pub session: Session,
    pub scanner: Scanner,
    pub replies: ReplyBuffer,
    /// The capacity reserved for each read. It doubles whenever a read fills it.
    read_size_bytes: usize,
    /// Whether input has arrived during a blocking command, after the latest scan.
    pub has_unscanned_input: bool,
    /// `Some` until the client has authenticated.
    login_deadline: Option<Pin<Box<Sleep>>>,
    /// The generation of the settings from which the scanner has its limits.
    settings_generation: u64,
}

pub(super) async fn serve_connection(
    worker: &Worker,
    accepted: AcceptedConnection,
    client_id: u64,
) -> io::Result<()> {
    tracing::debug!(id = client_id, client = accepted.address, "accepted a connection");
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let client_info = Arc::new(ClientInfo::new(client_id, accepted.address, accepted.local_address, waker));
    let mut connection = pin!(run_connection(worker, accepted.socket, accepted.kind, &client_info));
    poll_fn(|cx| {
        // With many connections, the state has left the CPU cache since the last request. This overlaps the misses.
        prefetch_value(&*client_info);
        prefetch_value(&*connection);
        connection.as_mut().poll(cx)
    })
    .await
}

async fn run_connection(
    worker: &Worker,
    socket: AcceptedSocket,
    kind: ListenerKind,
    client_info: &Arc<ClientInfo>,
) -> io::Result<()> {
    let server = &worker.server;
    let mut connection = Connection {
        worker,
        // The futures that open and close the connection are boxed, so that they do not enlarge the state of an idle
        // connection.
        stream: Box::pin(open_stream(server, socket)).await?,
        session: Session::open(server, Arc::clone(client_info), kind == ListenerKind::Sentinel),
        scanner: Scanner::default(),
        replies: ReplyBuffer::default(),
        read_size_bytes: MIN_READ_BYTES,
        has_unscanned_input: false,
        login_deadline: None,
        settings_generation: server.get_settings_generation(),
    };
    connection.apply_authentication_limits();
    let Err(close_reason) = connection.serve_requests(client_info).await;
    Box::pin(connection.close(close_reason, client_info)).await
}

async fn open_stream(server: &ServerState, socket: AcceptedSocket) -> io::Result<Stream> {
    tokio::select! {
        biased;
        stream = timeout(server.limits.load().login_timeout, socket.into_stream()) => stream?,
        () = server.wait_for_shutdown() => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}

/// Moves the task to the end of the run queue. Unlike [`tokio::task::yield_now`], this does not poll the sockets.
fn yield_to_ready_tasks() -> impl Future<Output = ()> {
    let mut has_yielded = false;
    poll_fn(move |cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

impl Connection<'_> {
    async fn serve_requests(&mut self, client_info: &ClientInfo) -> Result<!, CloseReason> {
        let mut close_requested = pin!(client_info.wait_for_close_request());
        let mut waker_registration = WakerRegistration::default();
        let mut idle_timer = pin!(sleep(IDLE_TIMEOUT));
        let mut is_idle_timer_armed = false;
        let mut has_recent_request = false;
        let mut bytes_since_yield = 0;
        loop {
            let worker = self.worker;
            let commit_position = self.session.pending_writes.first_position();
            let replication = self.session.pending_writes.replication().cloned();
            let mirror_wait = self.session.pending_writes.next_mirror_wait().cloned();
            let read_bytes = tokio::select! {
                biased;
                () = &mut close_requested => return Err(CloseReason::Graceful),
                () = worker.wait_for_mirrors(mirror_wait.as_ref()), if mirror_wait.is_some() => {
                    self.session.pending_writes.remove_mirror_wait();
                    continue;
                }
                result = worker.wait_for_commit(
                    commit_position.unwrap_or(0),
                    replication.as_deref(),
                    &mut waker_registration,
                ), if commit_position.is_some() && mirror_wait.is_none() => {
                    self.apply_commit_result(result);
                    continue;
                }
                result = poll_fn(|cx| self.poll_send_and_read(cx)) => result?,
                () = &mut idle_timer, if is_idle_timer_armed => {
                    if std::mem::take(&mut has_recent_request) || !self.replies.unsent().is_empty() {
                        idle_timer.as_mut().reset(Instant::now() + IDLE_TIMEOUT);
                    } else {
                        is_idle_timer_armed = false;
                        self.shrink_buffers();
                    }
                    continue;
                }
            };
            self.process_input().await?;

            let buffer_bytes = self.buffer_bytes();
            if !self.session.reserve_buffer_memory(&self.worker.server.keyspace.memory, buffer_bytes) {
                Box::pin(self.wait_for_all_commits()).await;
                poll_fn(|cx| Poll::Ready(self.enforce_memory_limit(cx))).await?;
            }
            has_recent_request = true;
            // An armed timer makes each wait of the event loop more expensive, so small buffers get none.
            is_idle_timer_armed |= buffer_bytes > SMALL_BUFFER_BYTES;
            bytes_since_yield += read_bytes;
            if bytes_since_yield >= MAX_READ_BYTES {
                bytes_since_yield = 0;
                tokio::task::yield_now().await;
            } else if self.session.pending_writes.first_position().is_none()
                && !self.replies.unsent().is_empty()
            {
                // Sending the replies of all ready connections together wakes a client's thread once for all of them.
                yield_to_ready_tasks().await;
            }
        }
    }

    /// Sends the replies that are ready, and completes with the number of bytes read when input arrives.
    pub fn poll_send_and_read(&mut self, cx: &mut Context) -> Poll<Result<usize, CloseReason>> {
        if self.settings_generation != self.worker.server.get_settings_generation() {
            self.apply_new_settings()?;
        }
        self.session.write_sentinel_messages(cx, &mut self.replies);
        self.send_replies(cx)?;
        if self.session.pending_writes.is_full(&self.replies) {
            return Poll::Pending;
        }
        if self.session.lacks_buffer_allowance()
            && self.replies.unsent().is_empty()
            && self.scanner.buffer_mut().is_empty()
        {
            self.shrink_buffers();
        }
        let mut max_read_bytes = MAX_READ_BYTES;
        if let Some(deadline) = &mut self.login_deadline {
            if deadline.as_mut().poll(cx).is_ready() {
                return Poll::Ready(Err(CloseReason::Error(FatalError::LoginTimeout)));
            }
            // An unauthenticated client cannot accumulate replies.
            if !self.replies.unsent().is_empty() {
                return Poll::Pending;
            }
            max_read_bytes = MIN_READ_BYTES;
        }
        let buffer = self.scanner.buffer_mut();
        buffer.reserve(self.read_size_bytes);
        let read_bytes = match ready!(pin!(self.stream.read_buf(&mut buffer.limit(max_read_bytes))).poll(cx))
        {
            // Many TLS clients close without sending `close_notify`.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
            result => result?,
        };
        if read_bytes >= self.read_size_bytes {
            self.read_size_bytes = max_read_bytes.min(self.read_size_bytes * 2);
        }
        WorkerStats::add_unshared(&self.worker.stats.bytes_in, read_bytes as u64);
        Poll::Ready(if read_bytes > 0 { Ok(read_bytes) } else { Err(CloseReason::Graceful) })
    }

    /// Writes the replies that wait for no commit and any push messages, until the socket would block. The task is
    /// woken when the socket is writable again, and by the next message.
    pub fn send_replies(&mut self, cx: &mut Context) -> io::Result<()> {
        self.worker.server.record_error_replies(&mut self.replies);
        loop {
            self.write_sendable_bytes(cx)?;
            if !self.session.poll_push_messages(cx.waker(), &mut self.replies) {
                return Ok(());
            }
        }
    }

    #[inline]
    fn write_sendable_bytes(&mut self, cx: &mut Context) -> io::Result<()> {
        while let sendable @ [_, ..] = self.session.pending_writes.get_sendable_bytes(&self.replies)
            && let Poll::Ready(sent_bytes) = Pin::new(&mut self.stream).poll_write(cx, sendable)?
        {
            self.replies.advance(sent_bytes);
            WorkerStats::add_unshared(&self.worker.stats.bytes_out, sent_bytes as u64);
        }
        let _ = Pin::new(&mut self.stream).poll_flush(cx)?;
        Ok(())
    }

    /// Parses the new input, and runs the complete requests in it.
    async fn process_input(&mut self) -> Result<(), CloseReason> {
        loop {
            let scan_result = self.scanner.scan();
            self.run_all_requests().await?;
            match self.session.close_mode() {
                None => {}
                Some(CloseMode::Graceful) => return Err(CloseReason::Graceful),
                Some(CloseMode::Immediate(reason)) => return Err(CloseReason::Evicted(reason)),
            }
            self.scanner.consume();
            let was_unauthenticated = self.login_deadline.is_some();
            // `AUTH`, `HELLO` or `RESET` may have changed the authentication state.
            if was_unauthenticated == self.session.is_authenticated() {
                self.apply_authentication_limits();
            }
            match scan_result {
                Ok(()) if std::mem::take(&mut self.has_unscanned_input) => {}
                Ok(()) => return Ok(()),
                // A large request may follow `AUTH` in the same read, so the input is scanned again.
                Err(error)
                    if was_unauthenticated
                        && error.is_limit_exceeded()
                        && self.session.is_authenticated() => {}
                Err(error) if was_unauthenticated && error.is_limit_exceeded() => {
                    return Err(CloseReason::Error(FatalError::UnauthenticatedLimit(error)));
                }
                Err(error) => return Err(CloseReason::Error(FatalError::Protocol(error))),
            }
        }
    }

    /// Applies a change of the settings or the users. Fails if the connection must close.
    #[cold]
    fn apply_new_settings(&mut self) -> Result<(), CloseReason> {
        self.settings_generation = self.worker.server.get_settings_generation();
        self.session.refresh_access(&self.worker.server);
        if self.session.is_authenticated() {
            self.apply_authentication_limits();
        }
        self.session.close_mode().map_or(Ok(()), |_| Err(CloseReason::Graceful))
    }

    /// Sets the request limits and the login deadline according to whether the client has authenticated.
    fn apply_authentication_limits(&mut self) {
        let limits = self.worker.server.limits.load();
        (self.scanner.limits, self.login_deadline) = if self.session.is_authenticated() {
            (if self.session.is_sentinel_client() { UNAUTHENTICATED_LIMITS } else { limits.request }, None)
        } else {
            (UNAUTHENTICATED_LIMITS, Some(Box::pin(sleep(limits.login_timeout))))
        };
    }

    /// Runs all parsed requests, waiting whenever the session is suspended.
    async fn run_all_requests(&mut self) -> Result<(), CloseReason> {
        let mut next_index = 0;
        if let Some(suspension) = self.run_until_suspended(&mut next_index) {
            Box::pin(self.wait_and_resume(suspension, &mut next_index)).await?;
        }
        WorkerStats::add_unshared(&self.worker.stats.processed_commands, next_index as u64);
        Ok(())
    }

    /// Runs requests from `*next_index` on, until none is left or the session is suspended, and starts the commit
    /// of their writes.
    #[inline]
    pub fn run_until_suspended(&mut self, next_index: &mut usize) -> Option<Suspension> {
        let Worker { server, stats, .. } = self.worker;
        let suspension = self.session.execute_requests(
            server,
            stats,
            self.scanner.requests(),
            next_index,
            &mut self.replies,
        );
        if self.session.pending_writes.close_reply_batch() {
            let pending_writes = &self.session.pending_writes;
            self.worker
                .start_commit(pending_writes.last_position(), pending_writes.replication().map(Arc::as_ref));
        }
        suspension
    }

    /// Waits until no reply is held back for a commit.
    pub async fn wait_for_all_commits(&mut self) {
        while let Some(position) = self.session.pending_writes.first_position() {
            while let mirror_wait @ Some(_) = self.session.pending_writes.next_mirror_wait() {
                self.worker.wait_for_mirrors(mirror_wait).await;
                self.session.pending_writes.remove_mirror_wait();
            }
            let replication = self.session.pending_writes.replication().map(Arc::as_ref);
            let result =
                self.worker.wait_for_commit(position, replication, &mut WakerRegistration::default()).await;
            self.apply_commit_result(result);
        }
    }

    fn apply_commit_result(&mut self, result: Result<u64, CommitError>) {
        match result {
            Ok(position) => self.session.pending_writes.release_replies(position),
            Err(error) => {
                let message = self.worker.server.describe_commit_error(&error);
                self.session.pending_writes.fail_replies(&message, &mut self.replies);
            }
        }
    }

    /// The total size of the connection's buffers.
    #[inline]
    fn buffer_bytes(&self) -> usize {
        self.scanner.requests().capacity() + self.replies.capacity() + self.session.buffer_capacity_bytes()
    }

    /// Frees unused buffer capacity. Returns whether the remaining buffers fit in the memory budget.
    fn shrink_buffers(&mut self) -> bool {
        self.scanner.shrink();
        self.replies.shrink();
        self.session.shrink_buffers();
        self.read_size_bytes = MIN_READ_BYTES;
        self.session.reserve_buffer_memory(&self.worker.server.keyspace.memory, self.buffer_bytes())
    }

    /// Handles buffers that exceed the memory budget: shrinks them, and closes the connection if they still do
    /// not fit.
    #[cold]
    fn enforce_memory_limit(&mut self, cx: &mut Context) -> Result<(), CloseReason> {
        self.send_replies(cx)?;
        // A partial request would regrow its buffer at the next read, and be copied over and over.
        let regrowth_bytes = if self.scanner.buffer_mut().len() > MAX_READ_BYTES {
            self.scanner.buffer_mut().len()
        } else {
            0
        };
        let memory = &self.worker.server.keyspace.memory;
        if self.shrink_buffers()
            && self.session.reserve_buffer_memory(memory, self.buffer_bytes() + regrowth_bytes)
        {
            return Ok(());
        }
        if self.replies.unsent().len() > self.buffer_bytes() / 2 {
            return Err(CloseReason::Evicted(EvictionReason::MemoryLimit));
        }
        WorkerStats::add_unshared(&self.worker.stats.evicted_clients, 1);
        Err(CloseReason::Error(FatalError::OutOfMemory))
    }

    async fn close(mut self, close_reason: CloseReason, client_info: &ClientInfo) -> io::Result<()> {
        if matches!(close_reason, CloseReason::Graceful | CloseReason::Error(_)) {
            self.wait_for_all_commits().await;
        }
        let Self { worker: Worker { server, stats, .. }, stream, mut session, scanner, mut replies, .. } =
            self;
        session.close(server);
        drop(scanner);
        if let CloseReason::Error(error) = &close_reason {
            replies.write_error(&error.to_string());
        }
        server.record_error_replies(&mut replies);
        let result = match close_reason {
            CloseReason::Graceful | CloseReason::Error(_) => {
                session.reserve_buffer_memory(&server.keyspace.memory, replies.capacity());
                WorkerStats::add_unshared(&stats.bytes_out, replies.unsent().len() as u64);
                close_gracefully(stream, replies.unsent()).await
            }
            CloseReason::Evicted(reason) => {
                WorkerStats::add_unshared(&stats.evicted_clients, 1);
                tracing::warn!(client = client_info.address, "closing a client because {reason}");
                Ok(())
            }
            CloseReason::Io(error) => Err(error),
        };
        session.reserve_buffer_memory(&server.keyspace.memory, 0);
        result
    }
}
