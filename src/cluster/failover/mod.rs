//! Decides which node is a shard's primary, and makes this node assume its role.

mod controller;
mod election;
mod recovery;
mod watchdog;

pub(super) use controller::{Controller, FatalError};
pub(crate) use watchdog::{ProgressWatchdog, record_loop_progress};
