//! The write-ahead log of a running server. Reading it back is in [`recovery`](super::recovery).

mod fault;
pub(super) mod log;
