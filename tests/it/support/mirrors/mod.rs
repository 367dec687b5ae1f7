//! Helpers for both sides of mirrors.

pub mod client;
pub mod fault_workload;
pub mod raw_mirror;
pub mod reader_process;
pub mod relay;

use std::time::Duration;

use sepal_mirror::{Mirror, MirrorOptions};

use super::cli::format_url;

/// Returns a mirror that answers lookups.
pub fn connect_ready_mirror(port: u16, key: &str, max_staleness: Option<Duration>) -> Mirror {
    client::start_ready_mirror(&format_url(port), key, MirrorOptions::default().max_staleness(max_staleness))
}
