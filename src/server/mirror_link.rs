//! Serves a connection after `BF.MIRROR`: sends the stream's batches, and reads the mirror's requests meanwhile.
//!
//! Reading never waits for writing, so a mirror's `Release` frees the key's writers even during a long full sync.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use sepal_filter::internal::{FeedMessage, MirrorRequest};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout};

use super::worker::Worker;
use crate::clock::read_coarse_time;
use crate::command::{MirrorError, MirrorSession};
use crate::commit::WakerRegistration;
use crate::keyspace::MirrorBatch;
use crate::net::Stream;
use crate::state::{ClientInfo, WorkerStats};

/// The connection is closed when nothing has been read or written for this long.
const IDLE_TIMEOUT: Duration = Duration::from_mins(1);
/// How long a closing connection waits for the mirror to release its lease.
const RELEASE_TIMEOUT: Duration = Duration::from_millis(250);
const INPUT_BUFFER_BYTES: usize = 64 * MirrorRequest::ENCODED_BYTES;
/// A larger output buffer is freed when the stream has nothing more to send.
const MAX_IDLE_OUTPUT_BYTES: usize = 4 << 10;

struct MirrorLink<'a> {
    worker: &'a Worker,
    client_info: &'a ClientInfo,
    session: MirrorSession,
    reader: ReadHalf<&'a mut Stream>,
    input: Vec<u8>,
    output: Output<'a>,
}

struct Output<'a> {
    writer: WriteHalf<&'a mut Stream>,
    batch: MirrorBatch,
    /// The number of the batch's bytes that have been written.
    sent_bytes: usize,
}

/// Sends `earlier_replies`, and then serves the mirror until either end closes the connection.
pub(super) async fn serve_mirror(
    worker: &Worker,
    client_info: &ClientInfo,
    stream: &mut Stream,
    session: MirrorSession,
    earlier_replies: Vec<u8>,
) -> io::Result<()> {
    let (reader, writer) = tokio::io::split(stream);
    let batch = MirrorBatch { bytes: earlier_replies, required_position: 0 };
    let output = Output { writer, batch, sent_bytes: 0 };
    let input = Vec::with_capacity(INPUT_BUFFER_BYTES);
    let mut link = MirrorLink { worker, client_info, session, reader, input, output };
    let result = link.exchange_messages().await;
    if let Ok(Some(error)) = &result {
        let _ = timeout(RELEASE_TIMEOUT, link.close(error)).await;
    }
    result.map(drop)
}

impl MirrorLink<'_> {
    /// Returns the error to send to the mirror, or `None` if the connection can only be dropped.
    async fn exchange_messages(&mut self) -> io::Result<Option<MirrorError>> {
        let worker = self.worker;
        let replication = self.session.replication.clone();
        let mut close_requested = pin!(self.client_info.wait_for_close_request());
        let access = Arc::clone(&self.session.access);
        let mut access_revoked = pin!(access.wait_until_revoked(&worker.server));
        let mut idle_timer = pin!(sleep(IDLE_TIMEOUT));
        let mut last_progress_at = Instant::now();
        let mut waker_registration = WakerRegistration::default();
        loop {
            // Created before the batch is filled, so that no notification is missed.
            let output_available = self.session.stream.wait_for_output();
            let has_more_output = match self.refill_batch() {
                Ok(has_more_output) => has_more_output,
                Err(error) => return Ok(Some(error)),
            };
            let is_batch_empty = self.output.batch.bytes.is_empty();
            let position = self.output.batch.required_position;
            tokio::select! {
                biased;
                () = &mut close_requested => return Ok(Some(MirrorError::Closing)),
                () = &mut access_revoked => return Ok(Some(MirrorError::Closing)),
                read_bytes = self.reader.read_buf(&mut self.input) => {
                    if read_bytes? == 0 {
                        return Ok(None);
                    }
                    last_progress_at = Instant::now();
                    if let Err(error) = self.handle_requests() {
                        return Ok(Some(error));
                    }
                }
                result = worker.wait_for_commit(position, replication.as_deref(), &mut waker_registration),
                    if position > 0 =>
                {
                    result.map_err(io::Error::other)?;
                    self.output.batch.required_position = 0;
                }
                sent_bytes = self.output.send_some(), if position == 0 && !is_batch_empty => {
                    WorkerStats::add_unshared(&worker.stats.bytes_out, sent_bytes? as u64);
                    last_progress_at = Instant::now();
                    if has_more_output {
                        yield_now().await;
                    }
                }
                () = yield_now(), if is_batch_empty && has_more_output => {}
                // Yielding lets the event loop start the log's sync first, which then overlaps with the sends.
                () = output_available, if is_batch_empty => yield_now().await,
                () = &mut idle_timer => {
                    if last_progress_at.elapsed() >= IDLE_TIMEOUT {
                        return Err(io::ErrorKind::TimedOut.into());
                    }
                    idle_timer.as_mut().reset(last_progress_at + IDLE_TIMEOUT);
                }
            }
        }
    }

    /// Takes the stream's next batch if the previous one has been sent. Returns whether more output is available.
    fn refill_batch(&mut self) -> Result<bool, MirrorError> {
        let batch = &mut self.output.batch;
        if !batch.bytes.is_empty() {
            return Ok(false);
        }
        self.session.check_route(&self.worker.server)?;
        let has_more_output = self.session.stream.fill_batch(batch);
        if batch.required_position > 0 {
            self.worker.start_commit(Some(batch.required_position), self.session.replication.as_deref());
        }
        if !has_more_output && batch.bytes.is_empty() {
            batch.bytes.shrink_to(MAX_IDLE_OUTPUT_BYTES);
        }
        Ok(has_more_output)
    }

    fn handle_requests(&mut self) -> Result<(), MirrorError> {
        let (requests, remainder) = self.input.as_chunks();
        let consumed_bytes = self.input.len() - remainder.len();
        WorkerStats::add_unshared(&self.worker.stats.bytes_in, consumed_bytes as u64);
        self.client_info.set_last_active_time(read_coarse_time());
        let result = requests
            .iter()
            .try_for_each(|&request| self.session.handle_request(&self.worker.server, request));
        self.input.drain(..consumed_bytes);
        result
    }

    /// Sends `error`, and waits until the mirror closes the connection. Until then it can release its lease.
    async fn close(&mut self, error: &MirrorError) -> io::Result<()> {
        // Neither an uncommitted batch nor the rest of a large transaction can precede the message.
        if self.output.batch.required_position > 0 || !self.session.stream.is_between_messages() {
            return Ok(());
        }
        FeedMessage::Close { error: &error.to_string() }.encode(&mut self.output.batch.bytes);
        while !self.output.batch.bytes.is_empty() {
            self.output.send_some().await?;
        }
        self.output.writer.shutdown().await?;
        while self.reader.read_buf(&mut self.input).await? > 0 {
            let (requests, remainder) = self.input.as_chunks();
            if requests
                .iter()
                .any(|&request| matches!(MirrorRequest::decode(request), Ok(MirrorRequest::Release)))
            {
                self.session.stream.release_lease();
            }
            self.input.drain(..self.input.len() - remainder.len());
        }
        Ok(())
    }
}

impl Output<'_> {
    /// Writes part of the batch, or flushes and clears it if it has been written. This is cancellation safe.
    async fn send_some(&mut self) -> io::Result<usize> {
        let unsent = &self.batch.bytes[self.sent_bytes..];
        if unsent.is_empty() {
            self.writer.flush().await?;
            self.batch.bytes.clear();
            self.sent_bytes = 0;
            return Ok(0);
        }
        match self.writer.write(unsent).await? {
            0 => Err(io::ErrorKind::WriteZero.into()),
            sent_bytes => {
                self.sent_bytes += sent_bytes;
                Ok(sent_bytes)
            }
        }
    }
}
