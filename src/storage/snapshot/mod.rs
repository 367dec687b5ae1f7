//! Takes snapshots while clients continue to write.
//!
//! A snapshot contains the keyspace as of the position at which the snapshot *ends*, and needs no other file. The log
//! starts a new segment at that position, so all older segments are obsolete once the snapshot is durable.

pub(super) mod tracker;
pub(super) mod writer;
