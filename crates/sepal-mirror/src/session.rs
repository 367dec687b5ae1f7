//! The background thread of a mirror in one process, which finds a node that feeds the key and reconnects.

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use sepal_net::{Address, Connector, Endpoint};

use crate::connection::{CloseSignal, Connection, create_connection_error};
use crate::error::Error;
use crate::filter_copy::FilterCopy;
use crate::fork::delay_forks;
use crate::handshake::{Failure, Handshake, StreamRequest};
use crate::lookup::LookupState;
use crate::options::MirrorOptions;
use crate::progress::{SharedProgress, State};
use crate::stream::StreamReceiver;

const MIN_BACKOFF: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// The delay after the filter did not fit in memory. Each attempt makes the server begin a full sync.
const MEMORY_BACKOFF: Duration = Duration::from_secs(30);
/// How long a close waits for the thread to release the lease and free the copy.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// The number of redirects that one round over the known nodes follows.
const MAX_REDIRECTS: usize = 8;
/// Setting a size also keeps the standard library from taking the environment's lock in a forked child.
const STACK_BYTES: usize = 1 << 20;

/// What a mirror copies. It never changes, so a forked child can use it.
pub(crate) struct MirrorConfig {
    pub endpoint: Endpoint,
    pub key: Vec<u8>,
    pub options: MirrorOptions,
}

struct SharedState {
    lookups: LookupState,
    shared_progress: SharedProgress,
    close_signal: CloseSignal,
}

/// Dropping it stops the thread.
pub(crate) struct Session(Arc<SharedState>);

impl Session {
    pub fn start(config: Arc<MirrorConfig>) -> io::Result<Self> {
        let mirror_id = getrandom::u64()?;
        let close_signal = CloseSignal::new()?;
        let state = Arc::new(SharedState {
            lookups: LookupState::default(),
            shared_progress: SharedProgress::default(),
            close_signal,
        });
        let thread_state = Arc::clone(&state);
        let (started_sender, started_receiver) = mpsc::channel::<!>();
        // A thread that is starting holds a lock of the standard library, which the threads of a child also need.
        delay_forks(|| {
            thread::Builder::new().name("sepal-mirror".into()).stack_size(STACK_BYTES).spawn(move || {
                drop(started_sender);
                let copy = FilterCopy::new(&thread_state.lookups, config.options.max_bytes);
                Worker {
                    config: &config,
                    state: &thread_state,
                    copy,
                    mirror_id,
                    known_nodes: Vec::new(),
                    last_primary: None,
                }
                .run();
            })?;
            let Err(mpsc::RecvError) = started_receiver.recv();
            Ok(Self(state))
        })
    }

    #[inline]
    pub fn lookups(&self) -> &LookupState {
        &self.0.lookups
    }

    pub fn shared_progress(&self) -> &SharedProgress {
        &self.0.shared_progress
    }

    pub fn close(&self) {
        self.0.close_signal.raise();
        self.0.shared_progress.update(|progress| progress.status.state = State::Closed);
        self.0.shared_progress.wait_until_stopped(CLOSE_TIMEOUT);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close();
    }
}

/// How a round over the known nodes has ended.
enum RoundOutcome {
    /// A stream had a complete copy before it ended.
    Streamed,
    Failed,
    OutOfMemory,
}

struct Worker<'a> {
    config: &'a MirrorConfig,
    state: &'a SharedState,
    copy: FilterCopy<'a>,
    mirror_id: u64,
    /// The nodes that servers have named, latest first.
    known_nodes: Vec<Address>,
    /// The node that fed the latest stream, or to which that stream redirected.
    last_primary: Option<Address>,
}

impl<'a> Worker<'a> {
    fn run(mut self) {
        let mut backoff = MIN_BACKOFF;
        while self.state.close_signal.check().is_ok() {
            backoff = match self.try_known_nodes() {
                RoundOutcome::Streamed => MIN_BACKOFF,
                RoundOutcome::Failed => MAX_BACKOFF.min(backoff * 2),
                RoundOutcome::OutOfMemory => MEMORY_BACKOFF,
            };
            // The jitter spreads the reconnections of all mirrors after a server has restarted.
            let random_fraction = f64::from(getrandom::u32().unwrap_or(u32::MAX)) / f64::from(u32::MAX);
            self.state.close_signal.sleep(backoff.mul_f64(f64::midpoint(random_fraction, 1.0)));
        }
        self.copy.discard();
        self.state
            .shared_progress
            .update(|progress| (progress.has_stopped, progress.status.byte_count) = (true, 0));
    }

    /// Tries each node once, until one feeds a stream. Returns when that stream has ended.
    fn try_known_nodes(&mut self) -> RoundOutcome {
        // The last element is tried first.
        let mut pending: Vec<_> = self.known_nodes.iter().rev().cloned().collect();
        pending.push(self.config.endpoint.address.clone());
        pending.extend(self.last_primary.clone());
        let mut tried = Vec::new();
        let mut redirect_count = 0;
        while let Some(address) = pending.pop() {
            if tried.contains(&address) {
                continue;
            }
            tried.push(address.clone());
            let endpoint = Endpoint { address, ..self.config.endpoint.clone() };
            let (Failure { error, redirect }, has_synced) = self.stream_from_node(&endpoint);
            if self.state.close_signal.check().is_err() {
                break;
            }
            let is_out_of_memory = matches!(error, Error::TooLarge { .. } | Error::OutOfMemory(_));
            // A redirect during the handshake is routine, unless it leads back to a node that has been tried.
            if has_synced || redirect.as_ref().is_none_or(|redirect| tried.contains(redirect)) {
                self.state.shared_progress.record_error(error, self.copy.byte_count());
            }
            if is_out_of_memory {
                return RoundOutcome::OutOfMemory;
            }
            if has_synced {
                self.last_primary = redirect.or(Some(endpoint.address));
                return RoundOutcome::Streamed;
            }
            if let Some(redirect) = redirect.filter(|_| redirect_count < MAX_REDIRECTS) {
                redirect_count += 1;
                pending.push(redirect);
            }
        }
        RoundOutcome::Failed
    }

    /// Returns why the node does not feed the mirror or has stopped, and whether it had provided a complete copy.
    fn stream_from_node(&mut self, endpoint: &Endpoint) -> (Failure, bool) {
        let connection = match self.open_stream(endpoint) {
            Ok(connection) => connection,
            Err(failure) => return (failure, false),
        };
        let max_staleness = self.config.options.max_staleness;
        let mut receiver =
            StreamReceiver::new(&mut self.copy, &self.state.shared_progress, endpoint, max_staleness);
        (receiver.run(connection), receiver.has_synced())
    }

    fn open_stream(&mut self, endpoint: &Endpoint) -> Result<Connection<'a>, Failure> {
        let SharedState { shared_progress, close_signal, .. } = self.state;
        shared_progress.update(|progress| progress.is_opening_stream = true);
        let stream = delay_forks(|| Connector::prepare(endpoint)).and_then(Connector::connect);
        shared_progress.update(|progress| progress.is_opening_stream = false);
        close_signal.check()?;
        let stream = stream.map_err(|error| create_connection_error(&endpoint.address, &error))?;
        let mut connection = Connection::new(stream, endpoint.address.clone(), close_signal);
        let request = StreamRequest {
            key: &self.config.key,
            is_leased: self.config.options.max_staleness.is_none(),
            mirror_id: self.mirror_id,
            resume_position: self.copy.position(),
        };
        Handshake { connection: &mut connection, endpoint }.run(&request, &mut self.known_nodes)?;
        Ok(connection)
    }
}
