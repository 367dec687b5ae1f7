//! Splits the spooled replication stream into commands, and counts its offset.

use std::time::Duration;

use super::error::FollowError;
use super::spool::Spool;
use crate::resp::{Args, RequestLimits, Scanner};

/// The writes from this much of the stream are sent to the target together.
const READ_BYTES: u64 = 256 << 10;
/// Redis's default `client-query-buffer-limit` bounds a command.
const COMMAND_LIMITS: RequestLimits = RequestLimits { max_bytes: 1 << 30, max_arguments: 1 << 27 };
/// The buffers are freed after a command that has made them larger than this.
const MAX_IDLE_BUFFER_BYTES: usize = 16 << 20;

pub(super) struct CommandStream<'a> {
    spool: &'a Spool,
    scanner: Scanner,
    /// The offset of the first byte in the scanner's buffer.
    buffer_offset: u64,
    /// The index of the next command among the scanner's requests.
    next_index: usize,
}

impl<'a> CommandStream<'a> {
    pub fn new(spool: &'a Spool, start_offset: u64) -> Self {
        let mut scanner = Scanner::default();
        scanner.limits = COMMAND_LIMITS;
        Self { spool, scanner, buffer_offset: start_offset, next_index: 0 }
    }

    /// Returns the offset after the last command that [`Self::take_command`] has returned.
    pub fn get_offset(&self) -> u64 {
        let last_index = self.next_index.checked_sub(1);
        self.buffer_offset
            + last_index.map_or(0, |index| self.scanner.requests().get_end_offset(index) as u64)
    }

    pub fn has_commands(&self) -> bool {
        self.next_index < self.scanner.requests().len()
    }

    pub fn take_command(&mut self) -> Option<Args<'_>> {
        let index = self.next_index;
        self.has_commands().then(|| {
            self.next_index += 1;
            self.scanner.requests().get(index)
        })
    }

    /// Reads more commands if all have been taken, and waits for at most `timeout`.
    pub fn refill(&mut self, timeout: Duration) -> Result<(), FollowError> {
        if self.has_commands() {
            return Ok(());
        }
        if self.next_index > 0 {
            self.buffer_offset = self.get_offset();
            self.next_index = 0;
            self.scanner.consume();
            if self.scanner.requests().capacity() > MAX_IDLE_BUFFER_BYTES {
                self.scanner.shrink();
            }
        }
        self.spool.read_into(self.scanner.buffer_mut(), READ_BYTES, timeout)?;
        Ok(self.scanner.scan()?)
    }
}
