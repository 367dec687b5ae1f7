//! Authenticated connections between nodes, and the messages that they carry.

mod codec;
mod connection;
mod error;
mod handshake;
mod message;
mod report;

pub(super) use codec::Frame;
pub(super) use connection::{Link, LinkReader, LinkWriter};
pub(super) use error::LinkError;
pub(super) use handshake::{accept_link, connect_to_node};
pub(super) use message::{
    Ack, CHANGE_FORMAT, Heartbeat, Message, RejectionReason, ReplicationRequest, ReturnedLease, RoleChange,
};
pub(super) use report::{NodeReport, SlotReport};
pub(crate) use report::{ReplicaReport, ReportedRole};
