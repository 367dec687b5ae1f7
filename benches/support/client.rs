//! A blocking RESP2 client that decodes every reply. It sets up, inspects and probes a server.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use redis_protocol::resp2::decode::decode;
use redis_protocol::resp2::types::OwnedFrame;

use super::request::{push_bulk_string, push_header};
use super::wait::{TIMEOUT, wait_until};

const READ_BUFFER_BYTES: usize = 16 * 1024;
/// Redis samples its resident size ten times a second, so `used_memory_rss` is current after this delay.
const RESIDENT_REFRESH_DELAY: Duration = Duration::from_millis(300);

pub(crate) struct Client {
    stream: TcpStream,
}

pub(super) fn open_socket(address: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect(address).with_context(|| format!("cannot connect to {address}"))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    Ok(stream)
}

impl Client {
    pub(crate) fn connect(address: SocketAddr) -> Result<Self> {
        Ok(Self { stream: open_socket(address)? })
    }

    /// Sends `command`, whose arguments are separated by spaces. An error reply becomes an `Err`.
    pub(crate) fn execute(&mut self, command: &str) -> Result<OwnedFrame> {
        self.execute_with_arguments(command, &[""; 0])
    }

    /// Like [`Self::execute`], but appends `arguments`, which may contain any bytes.
    pub(crate) fn execute_with_arguments(
        &mut self,
        command: &str,
        arguments: &[impl AsRef<[u8]>],
    ) -> Result<OwnedFrame> {
        let tokens = command.split_whitespace().map(str::as_bytes);
        let mut request = Vec::new();
        push_header(&mut request, b'*', tokens.clone().count() + arguments.len());
        for argument in tokens.chain(arguments.iter().map(AsRef::as_ref)) {
            push_bulk_string(&mut request, argument);
        }
        self.stream.write_all(&request)?;
        self.read_reply().with_context(|| command.trim().to_owned())
    }

    fn read_reply(&mut self) -> Result<OwnedFrame> {
        let mut received = Vec::new();
        let mut chunk = [0; READ_BUFFER_BYTES];
        loop {
            let length = self.stream.read(&mut chunk)?;
            ensure!(length > 0, "the server closed the connection");
            received.extend_from_slice(&chunk[..length]);
            if let Some((frame, _)) = decode(&received).map_err(|error| anyhow!("invalid reply: {error}"))? {
                check_for_errors(&frame)?;
                return Ok(frame);
            }
        }
    }

    pub(crate) fn query_string(&mut self, command: &str, arguments: &[&str]) -> Result<String> {
        match self.execute_with_arguments(command, arguments)? {
            OwnedFrame::SimpleString(text) | OwnedFrame::BulkString(text) => Ok(String::from_utf8(text)?),
            other => bail!("{command}: expected a string, got {other:?}"),
        }
    }

    /// Returns the sum of the integers in the reply. For a batch of lookups, this is the positive count.
    pub(crate) fn query_sum(&mut self, command: &str, arguments: &[impl AsRef<[u8]>]) -> Result<u64> {
        sum_integers(&self.execute_with_arguments(command, arguments)?).with_context(|| command.to_owned())
    }

    pub(crate) fn get_setting(&mut self, name: &str) -> Result<String> {
        match &self.execute_with_arguments("CONFIG GET", &[name])? {
            OwnedFrame::Array(pair) if let [_, OwnedFrame::BulkString(value)] = &pair[..] => {
                Ok(str::from_utf8(value)?.into())
            }
            other => bail!("CONFIG GET {name}: expected a name and a value, got {other:?}"),
        }
    }

    pub(crate) fn delete_key(&mut self, key: &str) -> Result<()> {
        self.execute_with_arguments("DEL", &[key])?;
        Ok(())
    }

    /// `flags` holds the optional arguments of `BF.RESERVE`, such as `NONSCALING`, and may be empty.
    pub(crate) fn reserve_filter(
        &mut self,
        key: &str,
        error_rate: f64,
        capacity: u64,
        flags: &str,
    ) -> Result<()> {
        self.execute(&format!("BF.RESERVE {key} {error_rate} {capacity} {flags}"))?;
        Ok(())
    }

    pub(crate) fn get_item_count(&mut self, key: &str) -> Result<u64> {
        self.query_sum("BF.CARD", &[key])
    }

    pub(crate) fn get_bloom_bytes(&mut self, key: &str) -> Result<u64> {
        self.query_sum("BF.INFO", &[key, "SIZE"])
    }

    pub(crate) fn get_cuckoo_bytes(&mut self, key: &str) -> Result<u64> {
        match self.execute_with_arguments("CF.INFO", &[key])? {
            OwnedFrame::Array(fields) if fields.len() > 1 => sum_integers(&fields[1]),
            other => bail!("CF.INFO: expected a map, got {other:?}"),
        }
    }

    /// Returns the values of the numeric `fields`, all from one `INFO` reply.
    pub(crate) fn get_info_numbers<const N: usize>(
        &mut self,
        section: &str,
        fields: [&str; N],
    ) -> Result<[f64; N]> {
        let info = self.query_string("INFO", &[section])?;
        let mut values = [0.0; N];
        for (value, field) in values.iter_mut().zip(fields) {
            *value = find_info_field(&info, field)
                .and_then(|text| text.parse().ok())
                .with_context(|| format!("INFO {section} has no numeric field {field}"))?;
        }
        Ok(values)
    }

    /// Returns the user and system CPU time that the server has used since it started.
    pub(crate) fn get_cpu_seconds(&mut self) -> Result<f64> {
        Ok(self.get_info_numbers("cpu", ["used_cpu_user", "used_cpu_sys"])?.iter().sum())
    }

    pub(crate) fn get_resident_bytes(&mut self) -> Result<f64> {
        let [bytes] = self.get_info_numbers("memory", ["used_memory_rss"])?;
        Ok(bytes)
    }

    /// Like [`Self::get_resident_bytes`], but first waits until the value reflects all earlier commands.
    pub(crate) fn get_refreshed_resident_bytes(&mut self) -> Result<f64> {
        sleep(RESIDENT_REFRESH_DELAY);
        self.get_resident_bytes()
    }

    /// Returns as soon as no snapshot is in progress.
    pub(crate) fn wait_for_snapshot(&mut self) -> Result<()> {
        wait_until("rdb_bgsave_in_progress is 0", || {
            let [in_progress] = self.get_info_numbers("persistence", ["rdb_bgsave_in_progress"])?;
            Ok(in_progress == 0.0)
        })
    }
}

/// Returns the value of `field` in the text of an `INFO` reply.
pub(crate) fn find_info_field<'a>(info: &'a str, field: &str) -> Option<&'a str> {
    info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
}

fn check_for_errors(frame: &OwnedFrame) -> Result<()> {
    match frame {
        OwnedFrame::Error(message) => bail!("error reply: {message}"),
        OwnedFrame::Array(frames) => frames.iter().try_for_each(check_for_errors),
        _ => Ok(()),
    }
}

fn sum_integers(frame: &OwnedFrame) -> Result<u64> {
    match frame {
        OwnedFrame::Integer(value) => Ok(u64::try_from(*value)?),
        OwnedFrame::Array(frames) => frames.iter().map(sum_integers).sum(),
        other => bail!("expected integers, got {other:?}"),
    }
}
