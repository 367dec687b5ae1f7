//! The server side of the Redis protocol (RESP): parses requests and encodes replies.

mod error_counts;
mod inline;
mod integer;
mod limits;
mod protocol_error;
mod replies;
mod requests;
mod scanner;

pub(crate) use error_counts::ErrorCounts;
pub(crate) use integer::{Integer, parse_integer};
pub(crate) use limits::{MAX_ARGUMENTS, MAX_REQUEST_BYTES, RequestLimits};
pub(crate) use protocol_error::ProtocolError;
pub(crate) use replies::{Protocol, ReplyBuffer};
pub(crate) use requests::{Args, RequestBatch};
pub(crate) use scanner::Scanner;

/// The Redis version whose behaviour Sepal follows. Clients select features by it.
pub(crate) const REDIS_VERSION: &str = "8.8.0";
