//! Opens a connection: the start-up message, authentication, and the settings of the session.

use std::time::Duration;

use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use tokio::time::timeout;

use super::connection::Connection;
use super::error::PostgresError;
use super::transport::open_transport;
use crate::config::PostgresUrl;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Overrides the defaults of the role and the database. A setting that this version of PostgreSQL lacks is skipped. The
/// timeouts end the session of a Sepal that is frozen or unreachable, which releases its slot and its locks.
const SET_COMMON_SETTINGS: &str = "
    SELECT pg_catalog.set_config(name, value, false)
    FROM (VALUES
        ('row_security', 'off'), ('jit', 'off'), ('max_parallel_workers_per_gather', '0'),
        ('standard_conforming_strings', 'on'), ('quote_all_identifiers', 'off'),
        ('default_transaction_isolation', 'read committed'), ('default_transaction_read_only', 'off'),
        ('statement_timeout', '0'), ('transaction_timeout', '0'), ('lock_timeout', '0'),
        ('idle_session_timeout', '60s'), ('idle_in_transaction_session_timeout', '15s'),
        ('wal_sender_timeout', '30s'), ('tcp_user_timeout', '60s'),
        ('tcp_keepalives_idle', '30'), ('tcp_keepalives_interval', '10'), ('tcp_keepalives_count', '3')
    ) AS overrides (name, value)
    WHERE pg_catalog.current_setting(name, true) IS NOT NULL";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::source) enum ConnectionMode {
    Sql,
    /// The connection accepts replication commands as well as SQL.
    Replication,
}

pub(in crate::source) async fn open_connection(
    url: &PostgresUrl,
    mode: ConnectionMode,
) -> Result<Connection, PostgresError> {
    let result = timeout(CONNECT_TIMEOUT, start_session(url, mode)).await;
    let mut connection = result.map_err(|_| PostgresError::Timeout(CONNECT_TIMEOUT))??;
    connection.run_query(SET_COMMON_SETTINGS).await?;
    Ok(connection)
}

async fn start_session(url: &PostgresUrl, mode: ConnectionMode) -> Result<Connection, PostgresError> {
    let transport = open_transport(url).await?;
    let mut connection = Connection::new(transport.stream);
    let parameters = [
        ("user", &*url.user),
        ("database", &url.database),
        ("application_name", "sepal"),
        ("client_encoding", "UTF8"),
    ];
    let replication = (mode == ConnectionMode::Replication).then_some(("replication", "database"));
    frontend::startup_message(parameters.into_iter().chain(replication), &mut connection.output)?;
    connection.flush_output().await?;
    authenticate_user(&mut connection, url, transport.is_confidential).await?;
    while !matches!(connection.read_message().await?, Message::ReadyForQuery(_)) {}
    Ok(connection)
}

async fn authenticate_user(
    connection: &mut Connection,
    url: &PostgresUrl,
    is_confidential: bool,
) -> Result<(), PostgresError> {
    let get_password = || url.password.as_deref().map(str::as_bytes).ok_or(PostgresError::MissingPassword);
    match connection.read_message().await? {
        Message::AuthenticationOk => return Ok(()),
        Message::AuthenticationSasl(request)
            if request.mechanisms().any(|name| Ok(name == SCRAM_SHA_256))? =>
        {
            exchange_scram_messages(connection, get_password()?).await?;
        }
        Message::AuthenticationMd5Password(request) => {
            let hash = md5_hash(url.user.as_bytes(), get_password()?, request.salt());
            frontend::password_message(hash.as_bytes(), &mut connection.output)?;
        }
        Message::AuthenticationCleartextPassword if is_confidential => {
            frontend::password_message(get_password()?, &mut connection.output)?;
        }
        Message::AuthenticationCleartextPassword => return Err(PostgresError::CleartextPassword),
        _ => return Err(PostgresError::UnsupportedAuthentication),
    }
    connection.flush_output().await?;
    match connection.read_message().await? {
        Message::AuthenticationOk => Ok(()),
        _ => Err(PostgresError::Protocol("authentication message")),
    }
}

async fn exchange_scram_messages(connection: &mut Connection, password: &[u8]) -> Result<(), PostgresError> {
    let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
    frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), &mut connection.output)?;
    connection.flush_output().await?;
    let Message::AuthenticationSaslContinue(challenge) = connection.read_message().await? else {
        return Err(PostgresError::Protocol("SCRAM challenge"));
    };
    scram.update(challenge.data())?;
    frontend::sasl_response(scram.message(), &mut connection.output)?;
    connection.flush_output().await?;
    let Message::AuthenticationSaslFinal(verifier) = connection.read_message().await? else {
        return Err(PostgresError::Protocol("SCRAM verifier"));
    };
    Ok(scram.finish(verifier.data())?)
}
