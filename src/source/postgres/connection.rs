//! Sends and receives the messages of one connection. It stays usable only after [`PostgresError::Server`].

use std::str::FromStr;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::{DataRowBody, Header, Message};
use postgres_protocol::message::frontend;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::error::PostgresError;
use super::transport::ByteStream;

/// The timeout of a short query, and of a read from a replication stream.
pub(in crate::source) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
/// The stream carries whole rows. A larger one causes a new load, which reads only the key. The input buffer
/// is not charged to `maxmemory`, because it has this size only until the row has been applied.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
const READ_BYTES: usize = 64 << 10;
/// `postgres-protocol` does not decode this message, whose body has nothing of use.
const COPY_BOTH_RESPONSE_TAG: u8 = b'W';

pub(in crate::source) struct Connection {
    stream: Box<dyn ByteStream>,
    input: BytesMut,
    /// The encoded messages that [`flush_output`](Self::flush_output) sends.
    pub(super) output: BytesMut,
}

pub(in crate::source) struct Row(DataRowBody);

impl Row {
    /// Returns `None` for NULL.
    pub fn get_bytes(&self, index: usize) -> Result<Option<&[u8]>, PostgresError> {
        let range = self.0.ranges().nth(index)?.ok_or(PostgresError::Protocol("row"))?;
        Ok(range.map(|range| &self.0.buffer()[range]))
    }

    pub fn parse_value<T: FromStr>(&self, index: usize) -> Result<T, PostgresError> {
        let value = self.get_bytes(index)?.and_then(|bytes| str::from_utf8(bytes).ok()?.parse().ok());
        value.ok_or(PostgresError::Protocol("value"))
    }
}

impl Connection {
    pub(super) fn new(stream: Box<dyn ByteStream>) -> Self {
        Self { stream, input: BytesMut::new(), output: BytesMut::new() }
    }

    /// Runs statements that should take little time, and returns the last row of their results.
    pub async fn run_query(&mut self, sql: &str) -> Result<Option<Row>, PostgresError> {
        let result = timeout(RESPONSE_TIMEOUT, self.run_long_query(sql)).await;
        result.map_err(|_| PostgresError::Timeout(RESPONSE_TIMEOUT))?
    }

    /// [`run_query`](Self::run_query) without a timeout.
    pub async fn run_long_query(&mut self, sql: &str) -> Result<Option<Row>, PostgresError> {
        self.send_query(sql).await?;
        let mut last_row = None;
        while let Some(row) = self.read_row().await? {
            last_row = Some(row);
        }
        Ok(last_row)
    }

    pub async fn query_row(&mut self, sql: &str) -> Result<Row, PostgresError> {
        self.run_query(sql).await?.ok_or(PostgresError::Protocol("empty result"))
    }

    /// Returns the rows of a `SELECT`, whose column names must be the fields of `T`.
    pub async fn query_records<T: DeserializeOwned>(&mut self, sql: &str) -> Result<Vec<T>, PostgresError> {
        let row = self.query_row(&format!("SELECT json_agg(record) FROM ({sql}) AS record")).await?;
        serde_json::from_slice(row.get_bytes(0)?.unwrap_or(b"[]"))
            .map_err(|_| PostgresError::Protocol("record"))
    }

    /// Starts a `FETCH` of one column, and returns the OID of the table that its name resolved to. The caller must
    /// then [read](Self::read_row) all rows.
    pub async fn start_scan(&mut self, sql: &str) -> Result<u32, PostgresError> {
        self.send_query(sql).await?;
        let Message::RowDescription(description) = self.read_message().await? else {
            return Err(PostgresError::Protocol("response to a scan"));
        };
        Ok(description.fields().next()?.ok_or(PostgresError::Protocol("row description"))?.table_oid())
    }

    /// Returns `None` at the end of the current query.
    pub async fn read_row(&mut self) -> Result<Option<Row>, PostgresError> {
        let mut server_error = None;
        loop {
            match self.read_message().await {
                Ok(Message::DataRow(row)) => return Ok(Some(Row(row))),
                Ok(Message::ReadyForQuery(_)) => return server_error.map_or(Ok(None), Err),
                Ok(_) => {}
                Err(error @ PostgresError::Server { .. }) => server_error = Some(error),
                Err(error) => return Err(server_error.unwrap_or(error)),
            }
        }
    }

    pub async fn send_query(&mut self, sql: &str) -> Result<(), PostgresError> {
        frontend::query(sql, &mut self.output)?;
        self.flush_output().await
    }

    /// Returns the next message of a replication stream. This is cancel safe.
    pub async fn read_copy_data(&mut self) -> Result<Bytes, PostgresError> {
        match self.read_message().await? {
            Message::CopyData(data) => Ok(data.into_bytes()),
            Message::CopyDone | Message::CommandComplete(_) => Err(PostgresError::Closed),
            _ => Err(PostgresError::Protocol("message in the replication stream")),
        }
    }

    /// Sends `messages` in one write. This is cancel safe: the next call sends the remainder first.
    pub async fn send_copy_data(&mut self, messages: &[Vec<u8>]) -> Result<(), PostgresError> {
        for message in messages {
            frontend::CopyData::new(&message[..])?.write(&mut self.output);
        }
        self.flush_output().await
    }

    pub(super) async fn flush_output(&mut self) -> Result<(), PostgresError> {
        self.stream.write_all_buf(&mut self.output).await?;
        Ok(self.stream.flush().await?)
    }

    /// Skips notices, and converts an error response to an error. This is cancel safe.
    pub(super) async fn read_message(&mut self) -> Result<Message, PostgresError> {
        loop {
            let header = Header::parse(&self.input)?;
            let message_bytes = header.map_or(0, |header| header.len() as usize + 1);
            if message_bytes > MAX_MESSAGE_BYTES {
                return Err(PostgresError::MessageTooLarge { message_bytes, max_bytes: MAX_MESSAGE_BYTES });
            }
            match header.filter(|_| self.input.len() >= message_bytes).map(Header::tag) {
                Some(COPY_BOTH_RESPONSE_TAG) => self.input.advance(message_bytes),
                Some(_) => match Message::parse(&mut self.input)? {
                    Some(Message::ErrorResponse(response)) => {
                        return Err(PostgresError::from_response(&response));
                    }
                    Some(Message::NoticeResponse(_) | Message::ParameterStatus(_)) | None => {}
                    Some(message) => return Ok(message),
                },
                None => self.read_input().await?,
            }
        }
    }

    async fn read_input(&mut self) -> Result<(), PostgresError> {
        if self.input.is_empty() && self.input.try_reclaim(4 * READ_BYTES) {
            // The buffer has grown for a large row.
            self.input = BytesMut::new();
        }
        self.input.reserve(READ_BYTES);
        if self.stream.read_buf(&mut self.input).await? == 0 { Err(PostgresError::Closed) } else { Ok(()) }
    }
}
