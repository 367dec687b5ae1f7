//! One connection on which Redis treats this process as a replica: the handshake, the snapshot and the stream.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::time::{Duration, Instant};

use super::error::FollowError;
use super::number::parse_number;
use crate::cli::client::{Client, ClientError, Endpoint, ErrorReply, Request, Stream};

const READ_BUFFER_BYTES: usize = 256 << 10;
/// How long one read may block. The same thread sends the acknowledgements, so this bounds their delay.
const READ_TIMEOUT: Duration = Duration::from_millis(10);
/// Redis's default `repl-timeout`. An idle primary sends a `PING` every 10 seconds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_LINE_BYTES: usize = 1024;
/// Redis's offsets are signed.
const MAX_OFFSET: u64 = i64::MAX as u64;
const END_MARKER_BYTES: usize = 40;
/// Valkey sends its newer value types only to a replica that declares a version.
const DECLARED_VERSION: &str = "9.2.0";
/// A source that replies with one of these codes will accept a replica later.
const TEMPORARY_ERROR_CODES: [&str; 4] = ["NOMASTERLINK", "LOADING", "BUSY", "MASTERDOWN"];

/// A position in a primary's history. The offset counts the bytes of its stream.
#[derive(Clone)]
pub(super) struct ReplicationPosition {
    pub replication_id: String,
    pub offset: u64,
}

pub(super) enum SyncReply {
    /// A snapshot of the data at this position follows, and then the stream.
    FullSync(ReplicationPosition),
    /// The stream continues. A promoted replica continues it under an id of its own.
    Continue { replication_id: Option<String> },
}

pub(super) struct ReplicationConnection<'a> {
    reader: BufReader<Box<dyn Stream>>,
    last_read_time: Instant,
    /// Is called after each read, and ends the connection by returning an error.
    check_stop: &'a dyn Fn() -> Result<(), FollowError>,
}

impl<'a> ReplicationConnection<'a> {
    pub fn open(
        endpoint: &Endpoint,
        check_stop: &'a dyn Fn() -> Result<(), FollowError>,
    ) -> Result<Self, FollowError> {
        let mut client = Client::connect(endpoint.clone()).map_err(FollowError::Source)?;
        // Error replies are ignored: Redis rejects `version`, and `PSYNC` reports a server that allows no replica.
        let options = [&["capa", "eof", "capa", "psync2"][..], &["version", DECLARED_VERSION]];
        let requests = options.map(|arguments| Request::new("REPLCONF").args(arguments));
        client.call_pipelined(requests).map_err(FollowError::Source)?;
        let stream = client.into_stream();
        stream.set_read_timeout(READ_TIMEOUT).map_err(to_source_error)?;
        let reader = BufReader::with_capacity(READ_BUFFER_BYTES, stream);
        Ok(Self { reader, last_read_time: Instant::now(), check_stop })
    }

    /// Asks for the stream after `position`, or for a snapshot.
    pub fn request_sync(&mut self, position: Option<&ReplicationPosition>) -> Result<SyncReply, FollowError> {
        let request = Request::new("PSYNC");
        self.send_request(&match position {
            Some(position) => request.arg(&position.replication_id).integer_arg(position.offset + 1),
            None => request.args(["?", "-1"]),
        })?;
        let line = self.read_line()?;
        let text = String::from_utf8_lossy(&line);
        if let Some(message) = text.strip_prefix('-') {
            let reply = ErrorReply { message: message.into() };
            return Err(if TEMPORARY_ERROR_CODES.contains(&reply.code()) {
                FollowError::Source(reply.into())
            } else {
                FollowError::ReplicationRejected(reply)
            });
        }
        match text.split(' ').collect::<Vec<_>>()[..] {
            ["+FULLRESYNC", id, offset] if let Ok(offset @ ..=MAX_OFFSET) = offset.parse() => {
                Ok(SyncReply::FullSync(ReplicationPosition { replication_id: id.into(), offset }))
            }
            ["+CONTINUE"] => Ok(SyncReply::Continue { replication_id: None }),
            ["+CONTINUE", id] => Ok(SyncReply::Continue { replication_id: Some(id.into()) }),
            _ => Err(FollowError::UnexpectedLine(line.clone())),
        }
    }

    /// Writes the snapshot to a temporary file, and passes the file's size to `report_size` as it grows.
    pub fn receive_snapshot(&mut self, report_size: impl Fn(u64)) -> Result<File, FollowError> {
        let header = self.read_line()?;
        let end_marker = header.strip_prefix(b"$EOF:").filter(|marker| marker.len() == END_MARKER_BYTES);
        let declared_bytes = header.strip_prefix(b"$").and_then(parse_number::<u64>);
        if end_marker.is_none() && declared_bytes.is_none() {
            return Err(FollowError::UnexpectedLine(header));
        }
        let mut file = tempfile::tempfile().map_err(FollowError::Spool)?;
        let mut file_bytes = 0;
        let mut tail = Vec::new();
        // After an end marker, the source sends nothing until it gets an acknowledgement.
        while Some(file_bytes) != declared_bytes && Some(&tail[..]) != end_marker {
            let max_bytes = declared_bytes.map_or(u64::MAX, |declared_bytes| declared_bytes - file_bytes);
            self.read_available(max_bytes, |bytes| {
                file_bytes += bytes.len() as u64;
                tail.extend_from_slice(&bytes[bytes.len().saturating_sub(END_MARKER_BYTES)..]);
                tail.drain(..tail.len().saturating_sub(END_MARKER_BYTES));
                file.write_all(bytes).map_err(FollowError::Spool)
            })?;
            report_size(file_bytes);
        }
        if end_marker.is_some() {
            file.set_len(file_bytes - END_MARKER_BYTES as u64).map_err(FollowError::Spool)?;
        }
        Ok(file)
    }

    /// Passes up to `max_bytes` bytes to `visit`, unless none arrive within [`READ_TIMEOUT`].
    pub fn read_available(
        &mut self,
        max_bytes: u64,
        visit: impl FnOnce(&[u8]) -> Result<(), FollowError>,
    ) -> Result<(), FollowError> {
        (self.check_stop)()?;
        let bytes = match self.reader.fill_buf() {
            Ok([]) => return Err(FollowError::Source(ClientError::ConnectionClosed)),
            Ok(bytes) => bytes,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                return if self.last_read_time.elapsed() < IDLE_TIMEOUT {
                    Ok(())
                } else {
                    Err(FollowError::Source(ClientError::Io(ErrorKind::TimedOut.into())))
                };
            }
            Err(error) => return Err(to_source_error(error)),
        };
        let byte_count = max_bytes.min(bytes.len() as u64) as usize;
        visit(&bytes[..byte_count])?;
        self.reader.consume(byte_count);
        self.last_read_time = Instant::now();
        Ok(())
    }

    pub fn send_acknowledgement(&mut self, offset: u64) -> Result<(), FollowError> {
        self.send_request(&Request::new("REPLCONF").arg("ACK").integer_arg(offset))
    }

    fn send_request(&mut self, request: &Request) -> Result<(), FollowError> {
        let stream = self.reader.get_mut();
        stream.write_all(&request.to_bytes()).and_then(|()| stream.flush()).map_err(to_source_error)
    }

    /// Skips the empty lines with which the source keeps the connection alive while it prepares a snapshot.
    fn read_line(&mut self) -> Result<Vec<u8>, FollowError> {
        let mut line = Vec::new();
        while !line.ends_with(b"\r\n") {
            if line.len() > MAX_LINE_BYTES {
                return Err(FollowError::UnexpectedLine(line));
            }
            self.read_available(1, |byte| {
                if !line.is_empty() || byte != b"\n" {
                    line.extend_from_slice(byte);
                }
                Ok(())
            })?;
        }
        line.truncate(line.len() - 2);
        Ok(line)
    }
}

fn to_source_error(error: std::io::Error) -> FollowError {
    FollowError::Source(ClientError::from_stream_error(error))
}
