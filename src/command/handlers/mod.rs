//! The handlers, in one file per family of commands. The handler of `X.Y` or `X Y` is named `handle_x_y`.
//!
//! `args` includes the command name at index 0, and satisfies the arity in the command table.

#![expect(clippy::unnecessary_wraps, reason = "the command table requires one signature of all handlers")]

mod add_items;
pub(super) mod admin;
pub(super) mod auth;
pub(super) mod backup;
pub(super) mod bloom;
pub(super) mod catalog;
pub(super) mod client;
pub(super) mod config;
pub(super) mod connection;
mod creation;
pub(super) mod cuckoo;
pub(super) mod dump;
pub(super) mod expiry;
pub(super) mod grow;
pub(super) mod info;
pub(super) mod inspect;
pub(super) mod keys;
pub(super) mod listing;
pub(super) mod load_sync;
pub(super) mod lookup;
pub(super) mod markers;
pub(super) mod mirror;
pub(super) mod multi;
pub(super) mod payloads;
pub(super) mod rebuild;
mod rejected_items;
pub(super) mod role;
pub(super) mod scripting;
pub(super) mod set_operations;
pub(super) mod slowlog;
mod sources;
pub(super) mod sync;
pub(super) mod topology;
pub(super) mod tracking;
pub(super) mod wait;
