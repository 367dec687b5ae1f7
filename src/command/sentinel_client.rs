//! The state of a connection to the Sentinel port: its channels, and the events that await delivery.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{self, Poll};

use tokio::sync::mpsc;

use crate::cluster::SentinelEvent;
use crate::config::{DEFAULT_USER, Role, User};
use crate::glob::Pattern;
use crate::resp::ReplyBuffer;
use crate::state::ClientInfo;

/// A connection whose unread replies exceed this is closed. Its client need not have authenticated.
pub(super) const MAX_SENTINEL_REPLY_BYTES: usize = 1 << 20;
/// A connection whose event loop falls this far behind is closed, and its client asks for the primary again.
const MAX_QUEUED_EVENTS: usize = 256;

pub(super) struct SentinelClient {
    pub channels: BTreeSet<Vec<u8>>,
    pub patterns: BTreeSet<Vec<u8>>,
    event_receiver: mpsc::Receiver<Arc<SentinelEvent>>,
}

impl SentinelClient {
    /// Makes `client_info` a recipient of Sentinel events.
    pub fn new(client_info: &ClientInfo) -> Self {
        let (event_sender, event_receiver) = mpsc::channel(MAX_QUEUED_EVENTS);
        client_info.sentinel_event_sender.get_or_init(|| event_sender);
        Self { channels: BTreeSet::new(), patterns: BTreeSet::new(), event_receiver }
    }

    pub fn subscription_count(&self) -> usize {
        self.channels.len() + self.patterns.len()
    }

    /// Writes the messages for the queued events, and wakes the task when another event arrives.
    #[cold]
    pub fn write_messages(
        &mut self,
        cx: &mut task::Context,
        client_info: &ClientInfo,
        replies: &mut ReplyBuffer,
    ) {
        while let Poll::Ready(Some(event)) = self.event_receiver.poll_recv(cx) {
            if replies.unsent().len() > MAX_SENTINEL_REPLY_BYTES {
                return client_info.request_close();
            }
            let channel = event.channel.as_bytes();
            let mut write_message = |prefix: &[&[u8]]| {
                replies.write_push_header(prefix.len() + 2);
                for field in prefix.iter().chain([&channel, &event.message.as_bytes()]) {
                    replies.write_bulk(field);
                }
            };
            if self.channels.contains(channel) {
                write_message(&[b"message"]);
            }
            for pattern in &self.patterns {
                if Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(channel)) {
                    write_message(&[b"pmessage", pattern]);
                }
            }
        }
    }
}

/// Returns the user of a client that `sentinel-auth no` admits without a password.
pub(super) fn create_anonymous_sentinel_user() -> Arc<User> {
    Arc::new(User {
        name: DEFAULT_USER.into(),
        passwords: Vec::new(),
        role: Role::Read,
        key_patterns: Some(Vec::new()),
    })
}
