//! Sentinel mode: one primary with replicas, which clients see as a single Redis behind Sentinel.

mod client_libraries;
mod data_port;
mod failover;
mod mirror_client;
mod replica_set;
mod sentinel_port;
mod set_mode;
mod walkthrough;
