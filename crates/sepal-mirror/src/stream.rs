//! Receives the stream of one connection: applies its messages, acknowledges them and renews the lease.
//! `docs/mirror-protocol.md` has the rules.

use std::time::Duration;

use sepal_filter::internal::{FeedMessage, MirrorRequest};
use sepal_net::Endpoint;

use crate::clock::{ServerClock, Time};
use crate::connection::Connection;
use crate::error::Error;
use crate::filter_copy::{FilterCopy, StreamPosition};
use crate::handshake::Failure;
use crate::progress::{SharedProgress, State};

/// The share of a lease that the mirror uses, which allows for clocks with different rates.
const USABLE_LEASE_PERCENT: u64 = 95;
const RENEWALS_PER_LEASE: u32 = 3;
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_millis(1);
/// Well below the server's idle timeout.
const MAX_RENEWAL_INTERVAL: Duration = Duration::from_secs(10);
/// The timeout of `poll` excludes suspend, so the thread reads the clock at least this often.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// A full sync omits cells that are zero, so it can have long pauses.
const MIN_SYNC_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
enum Renewal {
    /// No `Synced` has arrived since the connection was opened, or since the latest `Reset`.
    NotSynced,
    Scheduled(Time),
    /// The request with the latest token was sent no earlier than this.
    Outstanding(Time),
}

pub(crate) struct StreamReceiver<'a, 'r> {
    copy: &'a mut FilterCopy<'r>,
    shared_progress: &'a SharedProgress,
    endpoint: &'a Endpoint,
    max_staleness: Option<Duration>,
    renewal: Renewal,
    latest_token: u64,
    /// Whether a `Reset` has arrived on this connection, so that the next `Synced` does not resume.
    has_reset: bool,
    has_synced: bool,
    unacknowledged_sequence: Option<u64>,
    /// Encoded requests that have not been sent.
    output: Vec<u8>,
    reported_progress: Option<(State, u64)>,
}

impl<'a, 'r> StreamReceiver<'a, 'r> {
    pub fn new(
        copy: &'a mut FilterCopy<'r>,
        shared_progress: &'a SharedProgress,
        endpoint: &'a Endpoint,
        max_staleness: Option<Duration>,
    ) -> Self {
        Self {
            copy,
            shared_progress,
            endpoint,
            max_staleness,
            renewal: Renewal::NotSynced,
            latest_token: 0,
            has_reset: false,
            has_synced: false,
            unacknowledged_sequence: None,
            output: Vec::new(),
            reported_progress: None,
        }
    }

    /// Whether the copy has been complete on this connection.
    pub fn has_synced(&self) -> bool {
        self.has_synced
    }

    /// Returns why the stream has ended.
    pub fn run(&mut self, mut connection: Connection) -> Failure {
        if self.max_staleness.is_none() {
            // The old connection's lease does not cover this stream, which may come from another server.
            self.copy.clear_confirmation();
        }
        let Err(failure) = self.receive_messages(&mut connection);
        // The lease outlives a broken connection, because the server waits for it to expire.
        if !matches!(failure.error, Error::Connection { .. }) {
            self.output.clear();
            self.release_lease();
            if connection.send(&self.output).is_ok() {
                connection.close_gracefully();
            }
        }
        failure
    }

    fn receive_messages(&mut self, connection: &mut Connection) -> Result<!, Failure> {
        loop {
            while let Some((message, byte_count)) =
                FeedMessage::decode(connection.input()).map_err(Error::from_filter_error)?
            {
                let is_reset = message == FeedMessage::Reset;
                self.handle_message(&message)?;
                connection.consume(byte_count);
                if is_reset {
                    // Writers must not wait while the old copy is freed.
                    let result = self.send_requests(connection);
                    self.copy.discard();
                    result?;
                }
            }
            self.queue_due_requests();
            self.send_requests(connection)?;
            self.report_progress();
            self.copy.free_unused_views();
            match self.renewal {
                Renewal::NotSynced => connection.receive(self.endpoint.timeout.max(MIN_SYNC_TIMEOUT))?,
                Renewal::Outstanding(_) => connection.receive(self.endpoint.timeout)?,
                Renewal::Scheduled(time) => {
                    _ = connection.receive_within(time.compute_remaining().min(MAX_WAIT))?;
                }
            }
        }
    }

    fn handle_message(&mut self, message: &FeedMessage) -> Result<(), Failure> {
        let result = match *message {
            FeedMessage::Reset => {
                self.release_lease();
                (self.renewal, self.has_reset, self.unacknowledged_sequence) =
                    (Renewal::NotSynced, true, None);
                Ok(())
            }
            FeedMessage::Filter { expires_at, is_sealed, ref header } => {
                self.copy.allocate_filter(header, is_sealed, expires_at)
            }
            FeedMessage::Cells { layer_index, offset, bytes } => {
                self.copy.write_image_piece(layer_index, offset, bytes)
            }
            FeedMessage::Changes { sequence, changes } => self.handle_changes(sequence, changes),
            FeedMessage::Synced { stream_id, sequence } => {
                self.handle_synced(StreamPosition { stream_id, sequence })
            }
            FeedMessage::Grant { token, lease_us, server_time_ms } => {
                self.handle_grant(token, lease_us, server_time_ms);
                Ok(())
            }
            FeedMessage::Deny { token, retry_after_ms, reason } => {
                if self.find_request_time(token).is_some() {
                    self.schedule_renewal(Time::now(), Duration::from_millis(retry_after_ms));
                    self.shared_progress.update(|progress| progress.denial_reason = Some(reason.into()));
                }
                Ok(())
            }
            FeedMessage::Revoke => {
                self.release_lease();
                if !matches!(self.renewal, Renewal::NotSynced) {
                    self.renewal = Renewal::Scheduled(Time::now());
                }
                Ok(())
            }
            FeedMessage::Close { error } => return Err(Failure::from_reply(error, self.endpoint)),
        };
        // A message may have been partly applied.
        Ok(result.inspect_err(|_| self.copy.discard())?)
    }

    fn handle_changes(&mut self, sequence: u64, changes: &[u8]) -> Result<(), Error> {
        let was_sealed = self.copy.is_sealed();
        self.copy.apply_transaction(sequence, changes)?;
        self.unacknowledged_sequence = Some(sequence);
        if !was_sealed && self.copy.is_sealed() && matches!(self.renewal, Renewal::Scheduled(_)) {
            self.renewal = Renewal::Scheduled(Time::now());
        }
        Ok(())
    }

    fn handle_synced(&mut self, position: StreamPosition) -> Result<(), Error> {
        if !self.has_reset && self.copy.position() != Some(position) {
            return Err(Error::Protocol(
                "the stream resumed at another position than the requested one".into(),
            ));
        }
        self.copy.complete_sync(position);
        self.shared_progress.update(|progress| {
            let status = &mut progress.status;
            *if self.has_reset { &mut status.sync_count } else { &mut status.resume_count } += 1;
        });
        self.unacknowledged_sequence = Some(position.sequence);
        self.renewal = Renewal::Scheduled(Time::now());
        self.has_synced = true;
        Ok(())
    }

    fn handle_grant(&mut self, token: u64, lease_us: u64, server_time_ms: u64) {
        let Some(request_time) = self.find_request_time(token) else { return };
        let usable_lease = Duration::from_micros(lease_us.saturating_mul(USABLE_LEASE_PERCENT) / 100);
        let validity = self.max_staleness.unwrap_or(usable_lease);
        self.schedule_renewal(request_time, validity / RENEWALS_PER_LEASE);
        // A caller that sees lookups answer must also see the size of the copy.
        self.report_progress();
        self.copy.confirm(
            request_time.saturating_add(validity),
            ServerClock::estimate(server_time_ms, Time::now()),
        );
        self.shared_progress.update(|progress| progress.denial_reason = None);
    }

    /// Returns `None` unless `token` is that of the outstanding renewal.
    fn find_request_time(&self, token: u64) -> Option<Time> {
        match self.renewal {
            Renewal::Outstanding(time) if token == self.latest_token => Some(time),
            _ => None,
        }
    }

    fn schedule_renewal(&mut self, start: Time, interval: Duration) {
        let interval = interval.clamp(MIN_RENEWAL_INTERVAL, MAX_RENEWAL_INTERVAL);
        self.renewal = Renewal::Scheduled(start.saturating_add(interval));
    }

    /// The caller must also cancel the outstanding renewal, or end the stream.
    fn release_lease(&mut self) {
        if self.max_staleness.is_none() {
            self.copy.clear_confirmation();
            MirrorRequest::Release.encode(&mut self.output);
        }
    }

    fn queue_due_requests(&mut self) {
        if let Some(sequence) = self.unacknowledged_sequence.take()
            && self.max_staleness.is_none()
            && !matches!(self.renewal, Renewal::NotSynced)
        {
            MirrorRequest::Ack { sequence }.encode(&mut self.output);
        }
        let now = Time::now();
        if matches!(self.renewal, Renewal::Scheduled(time) if time <= now) {
            self.latest_token += 1;
            self.renewal = Renewal::Outstanding(now);
            MirrorRequest::Renew { token: self.latest_token }.encode(&mut self.output);
        }
    }

    fn send_requests(&mut self, connection: &mut Connection) -> Result<(), Error> {
        if !self.output.is_empty() {
            connection.send(&self.output)?;
            self.output.clear();
        }
        Ok(())
    }

    fn report_progress(&mut self) {
        let current = (self.copy.get_state(), self.copy.byte_count());
        if self.reported_progress.replace(current) != Some(current) {
            self.shared_progress
                .update(|progress| (progress.status.state, progress.status.byte_count) = current);
        }
    }
}
