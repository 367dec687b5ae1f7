//! The state that all connections of a server share. It knows commands only by their ids and names.

mod audit_log;
mod clients;
mod info_stats;
mod monitors;
mod open_dumps;
mod reconfiguration;
mod server_state;
mod slowlog;
mod stats;
mod tracking_monitor;

pub(crate) use clients::{ClientActivity, ClientInfo, ClientLabel};
pub(crate) use monitors::{MAX_MONITORS, MonitorHandle};
pub(crate) use open_dumps::DumpError;
pub(crate) use reconfiguration::ReconfigurationError;
pub(crate) use server_state::{MAX_BACKUPS, MAX_KEY_SYNCS, ServerResources, ServerState};
pub(crate) use slowlog::SlowlogEntry;
pub(crate) use stats::{CommandTotals, LATENCY_BOUNDS, WorkerStats};
