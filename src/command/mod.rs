//! Runs requests: looks up each command, checks its preconditions and calls its handler.
//!
//! A request passes through these files in order:
//!
//! 1. `session` runs the requests that a connection has received.
//! 2. `dispatch` resolves a request in the `registry`, checks its `preconditions` and calls its handler.
//! 3. A function in `handlers` reads or changes the keyspace through its `context`, and writes the reply.
//! 4. `session` commits the changes to the journal, and `pending_writes` holds the reply until the log has them.
//!
//! `table` defines every command. Handlers are synchronous and never use a socket. A handler that cannot finish
//! immediately returns `Attempt::Deferred` before it writes a reply, and the connection runs the request again when
//! the prerequisite is satisfied.

mod access_refresh;
mod arguments;
mod buffer_reservation;
mod client_state;
mod client_tracking;
mod context;
mod deferred;
mod definition;
mod dispatch;
mod error;
mod group;
mod handlers;
mod hints;
mod key_prefetch;
mod mirror_access;
mod mirror_session;
mod monitor_feed;
mod multi_queue;
mod pending_writes;
mod preconditions;
mod registry;
mod replica_group;
mod replica_wait;
mod routing;
mod script_runner;
mod sentinel;
mod sentinel_client;
mod session;
mod slot_switch;
mod source_keys;
mod source_lookups;
mod spec;
mod table;

pub(crate) use buffer_reservation::SMALL_BUFFER_BYTES;
pub(crate) use client_state::{CloseMode, EvictionReason};
pub(crate) use deferred::Suspension;
pub(crate) use error::MirrorError;
pub(crate) use mirror_session::MirrorSession;
pub(crate) use session::Session;
pub(crate) use table::list_command_names;
