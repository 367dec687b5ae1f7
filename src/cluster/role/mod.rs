//! The state of a node as a primary or as a replica, for one epoch. These types perform no I/O.

mod primary;
mod replica;
mod replica_set;

pub(super) use primary::Primary;
pub(super) use replica::Replica;
pub(super) use replica_set::{LinkId, ReplicaSet, ReplicaState, StaleLinkError};
