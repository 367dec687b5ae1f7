//! Connections, access control, resource limits, configuration and monitoring.

mod access_control;
mod add_role;
mod config_rewrite;
#[cfg(feature = "cluster")]
mod dashboards;
mod limits;
mod memory;
mod monitoring;
mod protocol;
mod reload;
mod settings;
mod status_page;
mod threads;
mod traffic;
mod transports;
mod user_changes;
