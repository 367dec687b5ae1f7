//! Limits a trial parse of the start of an input file, so that `load` can fail before its first write.
//!
//! The trial ends at an item limit, at a byte limit, or when a stream has no data ready. It waits for a stream
//! only until the first item, and for [`LOOKAHEAD_TIMEOUT`] more while the items may be comments or a header.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::detection::{is_comment, is_inconclusive};
use super::sink::ItemSink;

/// Excludes comments, which format detection does not sample.
const MAX_ITEMS: u64 = 1000;
/// Counted before decompression. A bzip2 block yields no text until all of its 900 kB are read.
const MAX_BYTES: usize = 4 << 20;
const LOOKAHEAD_TIMEOUT: Duration = Duration::from_secs(2);

/// The state that the trial's reader and sink share.
#[derive(Default)]
pub(super) struct Preflight {
    item_count: Cell<u64>,
    /// `None` until the first item.
    read_deadline: Cell<Option<Instant>>,
    has_reached_limit: Cell<bool>,
}

impl Preflight {
    /// Reads `file`, and appends its bytes to `consumed` so that they can be parsed again.
    pub fn record_reads<'a>(&'a self, file: &'a File, consumed: &'a mut Vec<u8>) -> impl Read + 'a {
        RecordingReader { preflight: self, file, consumed }
    }

    /// Whether the parser's error came from a limit, and not from the input.
    pub fn has_reached_limit(&self) -> bool {
        self.has_reached_limit.get()
    }

    /// Stops the parser with an error, because an end of file would make it parse a partial line.
    fn stop_parser<T>(&self) -> io::Result<T> {
        self.has_reached_limit.set(true);
        Err(io::Error::other("the preflight limit was reached"))
    }
}

impl ItemSink for &Preflight {
    fn write_item(&mut self, item: &[u8]) -> io::Result<()> {
        if !is_inconclusive(item) {
            self.read_deadline.set(Some(Instant::now()));
        } else if self.read_deadline.get().is_none() {
            self.read_deadline.set(Some(Instant::now() + LOOKAHEAD_TIMEOUT));
        }
        self.item_count.update(|count| count + u64::from(!is_comment(item)));
        if self.item_count.get() < MAX_ITEMS { Ok(()) } else { self.stop_parser() }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct RecordingReader<'a> {
    preflight: &'a Preflight,
    file: &'a File,
    consumed: &'a mut Vec<u8>,
}

impl RecordingReader<'_> {
    /// Returns false if the deadline passes first.
    fn wait_until_readable(&self) -> io::Result<bool> {
        let Some(deadline) = self.preflight.read_deadline.get() else { return Ok(true) };
        let remaining = deadline.saturating_duration_since(Instant::now());
        let timeout = Timespec::try_from(remaining).map_err(io::Error::other)?;
        let mut descriptors = [PollFd::new(self.file, PollFlags::IN)];
        Ok(poll(&mut descriptors, Some(&timeout))? > 0)
    }
}

impl Read for RecordingReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.consumed.len() >= MAX_BYTES || !self.wait_until_readable()? {
            return self.preflight.stop_parser();
        }
        let byte_count = self.file.read(buffer)?;
        self.consumed.extend_from_slice(&buffer[..byte_count]);
        Ok(byte_count)
    }
}
