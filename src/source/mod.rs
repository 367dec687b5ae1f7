//! Sources: keys whose filter follows a column of a PostgreSQL table.
//!
//! `BF.GUARD` on such a key never answers 0 for a row that was committed before the lookup began. The proof is local to
//! one `TableFilter`, and does not depend on the state of the source, the keyspace or the cluster:
//!
//! 1. The filter is loaded from the snapshot of a new replication slot (`load`), and then receives every later insert
//!    and update from that slot (`stream`). It is in no stripe, so nothing else can change it.
//! 2. A *barrier* reads the end of PostgreSQL's log, checks that the catalog still is as it was in the snapshot, and
//!    completes when the stream has been applied up to that position (`barrier`).
//! 3. A lookup answers 0 only if it probes a filter after the completion of a barrier of that same filter, which
//!    started after the request had arrived (`table_filter`).
//!
//! After any error, `supervisor` discards the filter, so that lookups answer -1, and loads a new one.

mod barrier;
mod catalog;
mod error;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod key_type;
mod load;
mod postgres;
mod publication;
mod rate_limiter;
mod registry;
mod scan;
mod session;
mod slot_monitor;
mod status;
mod stream;
mod supervisor;
mod table_filter;

pub(crate) use registry::{Source, SourceRegistry};
pub(crate) use status::{SourceState, SourceStatus};
pub(crate) use supervisor::follow_table;
pub(crate) use table_filter::BarrierTicket;
