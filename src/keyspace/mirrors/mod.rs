//! What a server keeps for its mirrors. `docs/mirror-protocol.md` has the protocol, and explains why it is safe.
//!
//! Each mirrored key has one [`Feed`](feed::Feed), however many mirrors it has. The feed is registered in the key's
//! stripe, so a write finds it with the hash and the lock that it already has, and other keys never reach it.
//!
//! Lock order: a stripe, then the registry, then a feed or the journal.

pub(super) mod feed;
pub(super) mod feed_table;
pub(super) mod history;
mod lease;
pub(super) mod publisher;
pub(super) mod registry;
pub(super) mod wait;
