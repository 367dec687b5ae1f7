//! Both ends of the replication stream. All tasks here run on the `links` thread.

mod error;
mod listener;
mod receiver;
mod sender;

pub(super) use listener::{MAX_UNAUTHENTICATED_LINKS, accept_links};
pub(super) use receiver::replicate_from_primary;
