//! Errors of a connection to PostgreSQL, with the remedies for those that a set-up mistake causes.

use std::io;
use std::time::Duration;

use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::ErrorResponseBody;

pub(in crate::source) const INSUFFICIENT_PRIVILEGE: &str = "42501";

#[derive(Debug, thiserror::Error)]
pub(in crate::source) enum PostgresError {
    #[error("cannot connect to PostgreSQL at {address}: {cause}")]
    Connect { address: String, cause: io::Error },
    #[error("the connection to PostgreSQL failed: {0}")]
    Io(#[from] io::Error),
    #[error("PostgreSQL closed the connection")]
    Closed,
    #[error("PostgreSQL did not respond within {0:?}")]
    Timeout(Duration),
    #[error("PostgreSQL sent an invalid or unexpected {0}")]
    Protocol(&'static str),
    #[error("PostgreSQL sent a message of {message_bytes} bytes, and the limit is {max_bytes}")]
    MessageTooLarge { message_bytes: usize, max_bytes: usize },
    #[error("PostgreSQL does not accept TLS; set ssl = on there, or change sslmode in the URL")]
    TlsRefused,
    #[error("cannot use the TLS settings in the URL: {0:#}")]
    TlsSettings(anyhow::Error),
    #[error("the TLS handshake with PostgreSQL failed: {0}; check sslrootcert and the host in the URL")]
    TlsHandshake(io::Error),
    #[error("PostgreSQL requires a password; add it to the URL")]
    MissingPassword,
    #[error(
        "PostgreSQL requests the password in clear text without TLS; use TLS, or scram-sha-256 in pg_hba.conf"
    )]
    CleartextPassword,
    #[error("PostgreSQL requests an unsupported authentication method; use scram-sha-256 in pg_hba.conf")]
    UnsupportedAuthentication,
    #[error("PostgreSQL reports: {message}{}", find_remedy(code, message))]
    Server { code: String, message: String },
}

impl PostgresError {
    pub(super) fn from_response(response: &ErrorResponseBody) -> Self {
        let find_field = |field_type| {
            let field = response.fields().find(|field| Ok(field.type_() == field_type)).ok().flatten();
            field.map_or_default(|field| String::from_utf8_lossy(field.value_bytes()).into_owned())
        };
        Self::Server { code: find_field(b'C'), message: find_field(b'M') }
    }
}

/// Returns the end of the message for the SQLSTATE `code`.
fn find_remedy(code: &str, message: &str) -> &'static str {
    match code {
        "28P01" => "; correct the user and the password in the URL",
        "28000" => "; create the role with LOGIN, and allow it in pg_hba.conf",
        "3D000" => "; correct the database in the URL",
        "53300" => "; raise max_wal_senders or max_connections",
        "53400" => "; raise max_replication_slots",
        "26000" | "42P05" | "42601" => "; set the URL to PostgreSQL itself, and not to a connection pooler",
        INSUFFICIENT_PRIVILEGE if message.contains("walsender") || message.contains("WAL sender") => {
            "; give the role that attribute with ALTER ROLE ... REPLICATION"
        }
        INSUFFICIENT_PRIVILEGE => "; GRANT the role that privilege",
        _ => "",
    }
}
