//! The commands of the Sentinel port, which tell clients where the primary is. None of them uses the keyspace.
//!
//! They have their own table, because some clients take any server that knows `SENTINEL` for a Sentinel.

mod discovery;
mod dispatch;
mod pubsub;
mod table;

pub(super) use dispatch::execute_sentinel_requests;
