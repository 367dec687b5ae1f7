//! Runs a connection's requests, records which replies must wait for a commit, and accounts for its buffers.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::access_refresh::{find_anonymous_user, refresh_access};
use super::client_state::{ClientState, CloseMode, GroupState};
use super::context::Context;
use super::deferred::Suspension;
use super::dispatch::dispatch_request;
use super::key_prefetch::prefetch_keys;
use super::monitor_feed::write_monitor_lines;
use super::pending_writes::PendingWrites;
use super::sentinel::execute_sentinel_requests;
use super::sentinel_client::SentinelClient;
use super::spec::KeySpec;
use super::table::COMMAND_TABLE;
use crate::cluster::Cluster;
use crate::keyspace::{Attempt, ItemBatch, MemoryBudget, PreparedWork, Transaction, TransactionBuffers};
use crate::record::truncate_for_display;
use crate::resp::{Args, ReplyBuffer, RequestBatch};
use crate::source::BarrierTicket;
use crate::state::{ClientInfo, ServerState, WorkerStats};

/// A pipeline of slow requests delays its event loop, a role change or a shutdown by at most this, plus one request.
const TIME_SLICE: Duration = Duration::from_millis(100);

/// The command layer's side of one connection.
pub(crate) struct Session {
    client: ClientState,
    transaction_buffers: TransactionBuffers,
    pub pending_writes: PendingWrites,
}

impl Session {
    /// Registers the client. The caller must end the session with [`close`](Self::close).
    pub fn open(server: &ServerState, client_info: Arc<ClientInfo>, is_sentinel_port: bool) -> Self {
        let sentinel = is_sentinel_port.then(|| Box::new(SentinelClient::new(&client_info)));
        server.clients.lock().insert(client_info.id, Arc::clone(&client_info));
        if server.is_shutting_down() {
            client_info.request_close();
        }
        let settings_generation = server.get_settings_generation();
        let user = find_anonymous_user(server, is_sentinel_port);
        Self {
            client: ClientState { sentinel, ..ClientState::new(client_info, user, settings_generation) },
            transaction_buffers: TransactionBuffers::default(),
            pending_writes: PendingWrites::default(),
        }
    }

    /// Runs `requests` from `*next_index` on, and advances `*next_index` past those that were answered. Returns `Some`
    /// if the connection must wait before it calls this again for the remaining requests.
    pub fn execute_requests(
        &mut self,
        server: &ServerState,
        stats: &WorkerStats,
        requests: &RequestBatch,
        next_index: &mut usize,
        replies: &mut ReplyBuffer,
    ) -> Option<Suspension> {
        self.refresh_access(server);
        let role = server.cluster.as_deref().map(Cluster::lock_role);
        if role.as_ref().is_some_and(|role| role.cluster.pause.is_active()) {
            return Some(Suspension::Handover);
        }
        let mut cx = Context {
            commands: &COMMAND_TABLE,
            server,
            role: role.as_ref(),
            stats,
            client: &mut self.client,
            transaction: Transaction::new(&server.keyspace, &mut self.transaction_buffers),
            replies,
            request_count: 1,
            rejected_request_count: 0,
            has_written: false,
            is_in_script: false,
            is_monitored: server.monitors.has_monitors(),
            pending_reply: None,
        };
        if cx.client.sentinel.is_some() {
            execute_sentinel_requests(&mut cx, requests, next_index);
            return None;
        }
        let mut timer = server.slowlog.start_timer();
        let time_slice_end_nanos = timer.start_nanos + TIME_SLICE.as_nanos() as u64;
        let mut prefetch_end_index = 0;
        let suspension = loop {
            if *next_index >= requests.len() || cx.client.close_mode.is_some() {
                break None;
            }
            if timer.start_nanos >= time_slice_end_nanos {
                break Some(Suspension::Yield);
            }
            if *next_index >= prefetch_end_index {
                prefetch_end_index = prefetch_keys(&cx, requests, *next_index);
            }

            let reply_start = cx.replies.position();
            let attempt = dispatch_request(&mut cx, requests, *next_index);
            // Appends the request's changes to the journal, and releases its locks.
            cx.transaction.commit_to_journal();
            let mut reply_range = reply_start..cx.replies.position();
            if let Some(tracking) = &mut cx.client.tracking {
                tracking.end_exemption();
                if let Attempt::Done(_) = attempt {
                    let is_in_multi = cx.client.multi_queue.is_some();
                    reply_range = tracking.finish_request(
                        requests.get(*next_index),
                        is_in_multi,
                        cx.replies,
                        reply_range,
                    );
                }
            }
            let request_count = match attempt {
                Attempt::Done(request_count) => request_count,
                Attempt::Deferred(prerequisite) => break Some(Suspension::Deferred(*prerequisite)),
            };
            if let Some(suspension) = cx.pending_reply.take() {
                *next_index += request_count;
                break Some(*suspension);
            }

            if let Some(duration) = timer.finish_command() {
                record_slow_request(&cx, requests.get(*next_index), duration);
            }
            *next_index += request_count;
            if std::mem::take(&mut cx.has_written) {
                self.pending_writes.push(
                    reply_range,
                    request_count,
                    cx.transaction.required_commit_position(),
                    role.as_ref(),
                );
                if cx.transaction.has_mirror_waits() {
                    self.pending_writes.add_mirror_waits(&mut cx.transaction);
                }
            }
        };
        let started_count = *next_index + usize::from(matches!(suspension, Some(Suspension::Deferred(_))));
        let now = Duration::from_nanos(timer.start_nanos);
        cx.record_batch_activity(now, started_count.checked_sub(1).map(|index| requests.get(index)));
        suspension
    }

    /// Applies any reload of the users, which may set the [close mode](Self::close_mode).
    #[inline]
    pub fn refresh_access(&mut self, server: &ServerState) {
        refresh_access(&mut self.client, server);
    }

    /// Writes the client's pending invalidation messages and `MONITOR` lines, and returns whether there were any. The
    /// next one wakes the connection's task, whose waker is `waker`.
    #[inline]
    pub fn poll_push_messages(&self, waker: &Waker, replies: &mut ReplyBuffer) -> bool {
        let ClientState { tracking, monitor, .. } = &self.client;
        tracking.as_ref().is_some_and(|tracking| tracking.poll_invalidations(waker, replies))
            || monitor.as_ref().is_some_and(|monitor| write_monitor_lines(monitor, replies))
    }

    pub fn client_info(&self) -> &Arc<ClientInfo> {
        &self.client.info
    }

    /// Stores the result of a prerequisite for the deferred request, which runs next.
    pub fn set_prepared_work(&mut self, prepared_work: PreparedWork) {
        self.transaction_buffers.prepared_work = Some(prepared_work);
    }

    /// The ticket that the deferred request has taken.
    pub fn get_barrier_ticket(&self) -> Option<BarrierTicket> {
        self.client.source_lookups.as_ref()?.tickets.last().map(|(_, ticket)| ticket.clone())
    }

    /// Must follow each batch of requests that was suspended, because its tickets do not cover later requests.
    pub fn drop_barrier_tickets(&mut self) {
        if let Some(lookups) = &mut self.client.source_lookups {
            lookups.tickets.clear();
        }
    }

    pub fn is_sentinel_client(&self) -> bool {
        self.client.sentinel.is_some()
    }

    /// On the Sentinel port, writes the messages for the events so far, and wakes the task at the next event.
    #[inline]
    pub fn write_sentinel_messages(&mut self, cx: &mut std::task::Context, replies: &mut ReplyBuffer) {
        if let Some(sentinel) = &mut self.client.sentinel {
            sentinel.write_messages(cx, &self.client.info, replies);
        }
    }

    pub fn is_authenticated(&self) -> bool {
        self.client.user.is_some()
    }

    /// Prevents further requests from running. The replies so far are still sent.
    pub fn close_gracefully(&mut self) {
        self.client.close_mode.get_or_insert(CloseMode::Graceful);
    }

    pub fn close_mode(&self) -> Option<CloseMode> {
        self.client.close_mode
    }

    /// The approximate size of the session's buffers.
    #[inline]
    pub fn buffer_capacity_bytes(&self) -> usize {
        self.client.buffer_capacity_bytes() + self.pending_writes.capacity()
    }

    /// Charges the connection's buffers of `total_bytes` to `maxmemory`. Returns `false`, and leaves the charge
    /// unchanged, if they do not fit.
    #[inline]
    pub fn reserve_buffer_memory(&mut self, memory: &MemoryBudget, total_bytes: usize) -> bool {
        self.client.buffer_reservation.update(memory, total_bytes)
    }

    /// Whether the connection got no buffer allowance, and so should free its buffers early.
    #[inline]
    pub fn lacks_buffer_allowance(&self) -> bool {
        self.client.buffer_reservation.lacks_allowance()
    }

    pub fn shrink_buffers(&mut self) {
        self.client.batch = ItemBatch::default();
        self.client.group = GroupState::default();
        self.client.source_lookups = None;
        self.transaction_buffers = TransactionBuffers::default();
        self.pending_writes.shrink();
    }

    /// Releases everything except the buffer reservation, which must last until the final replies have been sent.
    pub fn close(&mut self, server: &ServerState) {
        self.shrink_buffers();
        self.client.multi_queue = None;
        self.client.key_sync = None;
        self.client.backup = None;
        self.client.tracking = None;
        self.client.monitor = None;
        Transaction::new(&server.keyspace, &mut self.transaction_buffers).unwatch_all(&mut self.client.watch);
        server.clients.lock().remove(&self.client.info.id);
    }
}

/// Adds the command's name and first key to the slow log. Other arguments may be items or passwords.
#[cold]
fn record_slow_request(cx: &Context, args: Args, duration: Duration) {
    let Ok(command) = cx.commands.registry.resolve(args) else { return };
    let mut redacted_args: Vec<_> = command.name.split('|').map(str::to_uppercase).collect();
    // Clients often pass items as a script's keys.
    if command.keys != KeySpec::Script
        && let Some(key) = command.declared_keys(args).next()
    {
        redacted_args.push(truncate_for_display(key).into());
    }
    if args.len() > redacted_args.len() {
        redacted_args.push(format!("... ({} more arguments)", args.len() - redacted_args.len()));
    }
    cx.server.slowlog.add_entry(&cx.client.info, redacted_args, duration);
}
