//! The information about a connection that other connections can read, as `CLIENT LIST` shows it.

use std::future::poll_fn;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::clock::read_coarse_time;
use crate::cluster::SentinelEvent;
use crate::config::{DEFAULT_USER, User};
use crate::resp::Protocol;

/// A text attribute that a client sets on its own connection.
#[derive(Clone, Copy)]
pub(crate) enum ClientLabel {
    Name,
    Library,
    LibraryVersion,
}

pub(crate) struct ClientInfo {
    pub id: u64,
    pub address: String,
    pub local_address: String,
    /// Set if the connection is to the Sentinel port.
    pub sentinel_event_sender: OnceLock<mpsc::Sender<Arc<SentinelEvent>>>,
    connected_at: Duration,
    state: Mutex<MutableState>,
    is_close_requested: AtomicBool,
    connection_waker: Waker,
}

/// What a connection records about itself after each batch of requests.
#[derive(Clone, Copy, Default)]
pub(crate) struct ClientActivity {
    /// `None` before the first command, and after an unknown one.
    pub last_command: Option<&'static str>,
    pub db: u8,
    pub protocol: Protocol,
    pub is_monitor: bool,
}

#[derive(Default)]
struct MutableState {
    user: Option<Arc<User>>,
    name: String,
    library: String,
    library_version: String,
    /// `leased` or `unleased` if the connection feeds a mirror.
    mirror_mode: Option<&'static str>,
    last_active_at: Option<Duration>,
    activity: ClientActivity,
}

impl ClientInfo {
    pub fn new(id: u64, address: String, local_address: String, connection_waker: Waker) -> Self {
        Self {
            id,
            address,
            local_address,
            sentinel_event_sender: OnceLock::new(),
            connected_at: read_coarse_time(),
            state: Mutex::default(),
            is_close_requested: AtomicBool::new(false),
            connection_waker,
        }
    }

    /// Makes an idle connection look for new settings, and for the lines of `MONITOR`.
    pub(super) fn wake_connection(&self) {
        self.connection_waker.wake_by_ref();
    }

    /// Completes when the connection should send its last replies and close. Only the connection's own task may wait,
    /// because no other is woken. That makes each poll a single load.
    pub fn wait_for_close_request(&self) -> impl Future<Output = ()> {
        poll_fn(|_| if self.is_close_requested.load(Acquire) { Poll::Ready(()) } else { Poll::Pending })
    }

    pub fn is_sentinel_client(&self) -> bool {
        self.sentinel_event_sender.get().is_some()
    }

    pub fn request_close(&self) {
        self.is_close_requested.store(true, Release);
        self.wake_connection();
    }

    pub fn record_activity(&self, now: Duration, activity: ClientActivity) {
        let mut state = self.state.lock();
        state.last_active_at = Some(now);
        state.activity = activity;
    }

    pub fn set_last_active_time(&self, now: Duration) {
        self.state.lock().last_active_at = Some(now);
    }

    pub fn set_mirror_mode(&self, mode: &'static str) {
        self.state.lock().mirror_mode = Some(mode);
    }

    pub fn set_user(&self, user: Option<Arc<User>>) {
        self.state.lock().user = user;
    }

    pub fn user_name(&self) -> String {
        self.state.lock().user.as_ref().map_or(DEFAULT_USER, |user| &user.name).into()
    }

    pub fn name(&self) -> String {
        self.state.lock().name.clone()
    }

    /// `value` must contain no whitespace, so that [`format_list_line`](Self::format_list_line) needs no escaping.
    pub fn set_label(&self, label: ClientLabel, value: String) {
        let mut state = self.state.lock();
        match label {
            ClientLabel::Name => state.name = value,
            ClientLabel::Library => state.library = value,
            ClientLabel::LibraryVersion => state.library_version = value,
        }
    }

    /// Formats the connection's line of `CLIENT LIST`.
    pub fn format_list_line(&self) -> String {
        let user = self.user_name();
        let MutableState { name, library, library_version, mirror_mode, last_active_at, activity, .. } =
            &*self.state.lock();
        let ClientActivity { last_command, db, protocol, is_monitor } = activity;
        let flags = if *is_monitor { 'O' } else { 'N' };
        let command = last_command.unwrap_or("NULL");
        let mirror_field = mirror_mode.map_or_default(|mode| format!(" mirror={mode}"));
        format!(
            "id={} addr={} laddr={} name={name} age={} idle={} flags={flags} db={db} sub=0 psub=0 cmd={command} \
             user={user} resp={} lib-name={library} lib-ver={library_version}{mirror_field}\n",
            self.id,
            self.address,
            self.local_address,
            read_coarse_time().saturating_sub(self.connected_at).as_secs(),
            read_coarse_time().saturating_sub(last_active_at.unwrap_or(self.connected_at)).as_secs(),
            *protocol as u8,
        )
    }
}
