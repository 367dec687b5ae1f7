//! A queue of bytes between the thread that reads from the source and the thread that writes to the target.
//!
//! Redis disconnects a replica that does not read for long, so the writer of this queue never waits for its reader.
//! The bytes are kept in unlinked temporary files, and each file is freed once it has been read.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::error::FollowError;

const SEGMENT_BYTES: u64 = 64 << 20;
const MAX_QUEUED_BYTES: u64 = 32 << 30;

#[derive(Default)]
pub(super) struct Spool {
    state: Mutex<SpoolState>,
    readable: Condvar,
}

#[derive(Default)]
struct SpoolState {
    segments: VecDeque<Segment>,
    queued_bytes: u64,
    /// Why no more bytes will be appended.
    close_reason: Option<FollowError>,
}

struct Segment {
    file: File,
    read_offset: u64,
    write_offset: u64,
}

impl Spool {
    pub fn append(&self, bytes: &[u8]) -> Result<(), FollowError> {
        let mut state = self.state.lock();
        if state.queued_bytes > MAX_QUEUED_BYTES {
            return Err(FollowError::LagLimit { max_bytes: MAX_QUEUED_BYTES });
        }
        state.append(bytes).map_err(FollowError::Spool)?;
        self.readable.notify_one();
        Ok(())
    }

    /// The reader gets `reason` after it has read all queued bytes.
    pub fn close(&self, reason: FollowError) {
        self.state.lock().close_reason = Some(reason);
        self.readable.notify_one();
    }

    /// Appends up to `max_bytes` bytes to `output`. Appends nothing if the queue stays empty for `timeout`.
    pub fn read_into(
        &self,
        output: &mut Vec<u8>,
        max_bytes: u64,
        timeout: Duration,
    ) -> Result<(), FollowError> {
        let mut state = self.state.lock();
        let is_idle = |state: &mut SpoolState| state.queued_bytes == 0 && state.close_reason.is_none();
        self.readable.wait_while_for(&mut state, is_idle, timeout);
        if state.queued_bytes == 0 {
            return state.close_reason.take().map_or(Ok(()), Err);
        }
        state.read_into(output, max_bytes).map_err(FollowError::Spool)
    }
}

impl SpoolState {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let segment = match self.segments.back_mut() {
            Some(segment) if segment.write_offset < SEGMENT_BYTES => segment,
            _ => {
                let file = tempfile::tempfile()?;
                self.segments.push_back_mut(Segment { file, read_offset: 0, write_offset: 0 })
            }
        };
        segment.file.write_all_at(bytes, segment.write_offset)?;
        segment.write_offset += bytes.len() as u64;
        self.queued_bytes += bytes.len() as u64;
        Ok(())
    }

    fn read_into(&mut self, output: &mut Vec<u8>, max_bytes: u64) -> io::Result<()> {
        let is_last_segment = self.segments.len() == 1;
        let segment = &mut self.segments[0];
        let byte_count = max_bytes.min(segment.write_offset - segment.read_offset);
        let start = output.len();
        output.resize(start + byte_count as usize, 0);
        segment.file.read_exact_at(&mut output[start..], segment.read_offset)?;
        segment.read_offset += byte_count;
        self.queued_bytes -= byte_count;
        if segment.read_offset == segment.write_offset {
            if is_last_segment {
                // A reader that keeps up thus reuses a few cached pages, and causes little disk traffic.
                segment.read_offset = 0;
                segment.write_offset = 0;
            } else {
                self.segments.pop_front();
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    #[test]
    fn bytes_cross_segments_in_order_and_precede_the_close_reason() {
        let spool = Spool::default();
        let chunk_bytes = SEGMENT_BYTES as usize / 3 + 1;
        for value in 0..4 {
            spool.append(&vec![value; chunk_bytes]).unwrap();
        }
        spool.close(FollowError::Cancelled);
        let mut output = Vec::new();
        while output.len() < 4 * chunk_bytes {
            spool.read_into(&mut output, 5 << 20, Duration::ZERO).unwrap();
        }
        for (chunk, value) in output.chunks(chunk_bytes).zip(0..) {
            assert!(chunk == vec![value; chunk_bytes]);
        }
        assert_matches!(spool.read_into(&mut output, 1, Duration::ZERO), Err(FollowError::Cancelled));
    }
}
