//! A connection's side of client-side caching: decides which reads are tracked, and writes the invalidation messages.
//!
//! A message never precedes a reply that it invalidates. Only the connection writes to its own output, and it writes
//! messages only between top-level requests, so they also never land inside the reply of a transaction.

use std::ops::Range;
use std::task::Waker;

use super::arguments::matches_keyword;
use super::spec::{CommandFlags, CommandSpec, KeySpec};
use crate::keyspace::{Invalidations, Tracker, Transaction};
use crate::record::KeyRef;
use crate::resp::{Args, ReplyBuffer};
use crate::state::ServerState;

/// While a client has this many unread bytes, further messages stay in its inbox, whose size is bounded.
const MAX_UNSENT_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TrackingMode {
    AllReads,
    /// Only reads that follow `CLIENT CACHING YES`.
    OptIn,
    /// All reads except those that follow `CLIENT CACHING NO`.
    OptOut,
}

pub(super) struct ClientTracking {
    pub mode: TrackingMode,
    /// `NOLOOP`: the client gets no messages about its own writes.
    pub skips_own_writes: bool,
    /// Whether `CLIENT CACHING` applies to the next request or `MULTI` block.
    pub has_caching_override: bool,
    /// Whether the current top-level request has registered a key.
    has_registered_key: bool,
    tracker: Tracker,
}

impl ClientTracking {
    pub fn new(tracker: Tracker) -> Self {
        Self {
            mode: TrackingMode::AllReads,
            skips_own_writes: false,
            has_caching_override: false,
            has_registered_key: false,
            tracker,
        }
    }

    /// Precedes each handler call, including those of transactions and scripts. `args` holds `request_count` coalesced
    /// requests in the database `db`.
    #[cold]
    pub fn start_command(
        &mut self,
        server: &ServerState,
        transaction: &mut Transaction,
        db: u8,
        command: &CommandSpec,
        args: Args,
        request_count: usize,
    ) {
        self.tracker.set_exempt(self.skips_own_writes && command.is_write());
        let is_selected = match self.mode {
            TrackingMode::AllReads => true,
            TrackingMode::OptIn => self.has_caching_override,
            // The override covers only the first of the coalesced requests.
            TrackingMode::OptOut => !self.has_caching_override || request_count > 1,
        };
        // A script's reply depends on the keys that its commands read, and not on those that it declares.
        let is_read = !command.flags.intersects(CommandFlags::WRITE | CommandFlags::UNQUEUED)
            && command.keys != KeySpec::Script;
        if is_selected && is_read {
            for key in command.declared_keys(args) {
                transaction.track_key(&self.tracker, KeyRef { db, bytes: key });
                server.tracking_monitor.track_slot_of(key);
                self.has_registered_key = true;
            }
        }
    }

    /// Follows each top-level request that was answered, and writes the pending messages. Returns the range that the
    /// reply, which was at `reply_range`, has afterwards.
    #[cold]
    pub fn finish_request(
        &mut self,
        args: Args,
        is_in_multi: bool,
        replies: &mut ReplyBuffer,
        reply_range: Range<usize>,
    ) -> Range<usize> {
        self.has_caching_override &=
            is_in_multi || matches_keyword(args.at(0), "CLIENT") || matches_keyword(args.at(0), "ASKING");
        let invalidations = self.tracker.take_invalidations(None);
        if std::mem::take(&mut self.has_registered_key) {
            write_invalidations(&invalidations, replies);
            return reply_range;
        }
        // Nothing in this reply is cached, so the messages go first. A client that has the reply to its own write
        // then no longer has the replies that the write made stale.
        replies.insert_at(reply_range.start, |replies| write_invalidations(&invalidations, replies));
        replies.position() - reply_range.len()..replies.position()
    }

    /// Whether the client may cache the reply to the current request.
    pub fn is_reply_cacheable(&self) -> bool {
        self.has_registered_key
    }

    /// Follows each attempt of a top-level request, before the thread can run another client's request.
    pub fn end_exemption(&self) {
        self.tracker.set_exempt(false);
    }

    /// Writes the pending messages between requests, and returns whether there were any. The next one wakes `waker`.
    #[cold]
    pub fn poll_invalidations(&self, waker: &Waker, replies: &mut ReplyBuffer) -> bool {
        let start_position = replies.position();
        // The connection calls this again when it has sent more. A deferred read may reply from data that it read
        // before a pending invalidation, so messages wait for its reply.
        if !self.has_registered_key && replies.unsent().len() < MAX_UNSENT_BYTES {
            write_invalidations(&self.tracker.take_invalidations(Some(waker)), replies);
        }
        replies.position() > start_position
    }
}

impl Drop for ClientTracking {
    fn drop(&mut self) {
        self.end_exemption();
    }
}

fn write_invalidations(invalidations: &Invalidations, replies: &mut ReplyBuffer) {
    let start_message = |replies: &mut ReplyBuffer| {
        replies.write_push_header(2);
        replies.write_bulk("invalidate");
    };
    match invalidations {
        Invalidations::All => {
            start_message(replies);
            replies.write_null();
        }
        Invalidations::Keys(keys) => {
            for key in keys {
                start_message(replies);
                replies.write_array_header(1);
                replies.write_bulk(key);
            }
        }
    }
}
