//! The crate `sepal-mirror`, against the real server and against mock servers.

mod access;
mod changes;
mod fork;
mod invalid_streams;
mod lifecycle;
