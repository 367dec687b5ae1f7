//! A connection's barrier tickets, which its lookups in sources share.
//!
//! A ticket covers only the requests that had arrived when it was taken, so a later request that used it could get a
//! false 0. Safety depends on `Connection::wait_and_resume` in `server/suspension.rs`, which calls
//! `Session::drop_barrier_tickets` before the connection parses more input.

use std::sync::Arc;

use crate::source::{BarrierTicket, Source};

#[derive(Default)]
pub(super) struct SourceLookups {
    /// At most one per source. The last is the one that a deferred request waits for.
    pub tickets: Vec<(Arc<Source>, BarrierTicket)>,
    /// The answers to the current command's items.
    pub answers: Vec<i8>,
}

impl SourceLookups {
    pub fn find_ticket(&self, source: &Arc<Source>) -> Option<BarrierTicket> {
        self.tickets.iter().find(|(other, _)| Arc::ptr_eq(other, source)).map(|(_, ticket)| ticket.clone())
    }
}
