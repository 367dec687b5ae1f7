//! The server's side of mirrors, on a standalone server.

mod faults;
mod leases;
mod limits;
mod streams;
