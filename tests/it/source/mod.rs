//! Keys that follow a table of a real PostgreSQL server.

mod catalog_changes;
mod commands;
mod connections;
mod database_safety;
mod key_types;
mod lifecycle;
mod setup_errors;
mod writers;
