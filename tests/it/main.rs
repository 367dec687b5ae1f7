//! Integration tests: the real binary over real sockets, and the public library API.
//!
//! Randomized tests print their seed. Set `TEST_SEED` to override it.

mod cli;
#[cfg(feature = "cluster")]
mod cluster;
mod commands;
mod durability;
mod filters;
mod mirror_client;
mod mirror_feed;
mod project;
mod server;
mod source;
mod support;
