//! A PostgreSQL client for simple queries and logical replication.
//!
//! `postgres-protocol` encodes and decodes the messages and implements SCRAM, and rustls provides TLS. The complete
//! clients do not fit: `tokio-postgres` has no replication mode, and the replication crates require aws-lc or libpq.

mod connection;
mod error;
mod pgoutput;
mod startup;
mod transport;

pub(super) use connection::{Connection, RESPONSE_TIMEOUT};
pub(super) use error::{INSUFFICIENT_PRIVILEGE, PostgresError};
pub(super) use pgoutput::{ReplicationMessage, TupleValue, encode_status_update};
pub(super) use postgres_protocol::escape::{escape_identifier, escape_literal};
pub(super) use startup::{ConnectionMode, open_connection};
