//! The behaviour of commands and scripts, and compatibility with Redis clients.

mod admin;
mod client_libraries;
mod command_hints;
mod dump_consistency;
mod dump_edge_cases;
mod dumps;
mod guard;
mod handshakes;
mod keys;
mod load_sync;
mod markers;
mod payloads;
mod read_only_scripts;
mod rebuild;
mod redisbloom_replies;
mod script_kill;
mod script_time_limits;
mod scripts;
mod statistics;
mod swapdb;
mod sync;
mod tracking;
mod wait;
