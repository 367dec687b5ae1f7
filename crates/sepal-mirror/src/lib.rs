#![doc = include_str!("../README.md")]

// Each module imports only modules in the rows below it:
//
//   mirror                  the public handle
//   session                 the background thread of one process, and its reconnection loop
//   stream                  the messages and the lease of one connection
//   handshake               authentication and the discovery of nodes
//   filter_copy, resp       the copy of the filter; the handshake's requests and replies
//   connection, progress    buffered I/O that a close interrupts; what the background thread reports to `status`
//   lookup                  what the background thread shares with lookups
//   the other modules       options, errors, the clock and fork handling

mod clock;
mod connection;
mod error;
mod filter_copy;
#[expect(unsafe_code, reason = "fork handlers, and a pointer that a forked child replaces")]
mod fork;
mod handshake;
mod lookup;
mod mirror;
mod options;
mod progress;
mod resp;
mod session;
mod stream;
#[cfg(test)]
mod tests;

pub use error::Error;
pub use lookup::Answer;
pub use mirror::Mirror;
pub use options::MirrorOptions;
pub use progress::{State, Status};
