//! Streams the input's items through a filter in batches, in order and in constant memory.
//!
//! A separate thread reads the input, so results are handled while a slow producer is idle. After an input error, a
//! rejected item or a signal, the results of the batches that were already submitted are still handled.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{io, panic, thread};

use indicatif::ProgressBar;

use super::client::{Batch, BatchResults, Client, ClientError, ItemRejection, Request};
use super::input::{Input, ItemSink};
use super::interrupt::{Interrupted, check_interrupt};

/// The number of batches by which the reader thread may be ahead. No batch is submitted while a reply waits for a log
/// sync, so this is also the most that the next sync can cover.
const MAX_QUEUED_BATCHES: usize = MAX_BATCHES_IN_FLIGHT;
/// Enough that the server never waits for the client, even across a network or while two log syncs are outstanding.
pub(super) const MAX_BATCHES_IN_FLIGHT: usize = 128;
/// How often an idle pipeline checks for signals and calls [`BatchExecutor::keep_alive`].
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
pub(super) enum PipelineError {
    #[error(transparent)]
    Input(anyhow::Error),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
    #[error("the server rejected an item: {0}")]
    ItemRejected(ItemRejection),
    #[error("cannot add an item")]
    LocalFilter(#[from] crate::filter::Error),
    #[error("the filter has expired or been deleted")]
    FilterDeleted,
    #[error("cannot write to standard output")]
    Output(#[source] io::Error),
}

/// Computes a boolean result for each item of a batch, on a server or in this process.
pub(super) trait BatchExecutor {
    /// The number of batches that may be submitted before their results are received.
    fn max_in_flight(&self) -> usize;

    /// Starts executing `batch`. A synchronous executor does nothing here.
    fn submit_batch(&mut self, batch: &Batch) -> Result<(), PipelineError>;

    /// Returns the results of `batch`, which is the oldest batch in flight.
    fn receive_results(&mut self, batch: &Batch) -> Result<BatchResults, PipelineError>;

    /// Returns the client whose redirects the pipeline follows, if the batches can continue on another node.
    fn get_redirectable_client(&mut self) -> Option<&mut Client> {
        None
    }

    /// Called every [`POLL_INTERVAL`] while there is no input and no batch is in flight.
    fn keep_alive(&mut self) -> Result<(), PipelineError> {
        Ok(())
    }
}

/// Sends each batch as the last arguments of `request`.
pub(super) struct CommandExecutor {
    pub client: Client,
    pub request: Request,
    pub max_in_flight: usize,
}

impl BatchExecutor for CommandExecutor {
    fn max_in_flight(&self) -> usize {
        self.max_in_flight
    }

    fn submit_batch(&mut self, batch: &Batch) -> Result<(), PipelineError> {
        Ok(self.client.send_request(&self.request, batch)?)
    }

    fn receive_results(&mut self, batch: &Batch) -> Result<BatchResults, PipelineError> {
        Ok(self.client.read_batch_results(batch.len())?)
    }

    fn get_redirectable_client(&mut self) -> Option<&mut Client> {
        Some(&mut self.client)
    }
}

/// The number of items with each result. A positive item was new for an add, or was found for a lookup.
#[derive(Clone, Copy, Default)]
pub(super) struct ResultCounts {
    pub positive: u64,
    pub negative: u64,
}

impl ResultCounts {
    pub fn total(self) -> u64 {
        self.positive + self.negative
    }

    fn record_results(&mut self, results: &[bool]) {
        let positive_count = results.iter().filter(|&&result| result).count();
        self.positive += positive_count as u64;
        self.negative += (results.len() - positive_count) as u64;
    }
}

/// Executes every item of `input`, and passes each batch with its results to `write_output`.
pub(super) fn run_pipeline(
    input: Input,
    progress: &ProgressBar,
    executor: &mut dyn BatchExecutor,
    write_output: impl FnMut(&Batch, &[bool]) -> io::Result<()>,
) -> Result<ResultCounts, PipelineError> {
    let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_BATCHES);
    let reader_progress = progress.clone();
    let reader = thread::Builder::new().name("input".into()).spawn(move || {
        let mut sink = BatchingSink { batch: Batch::default(), sender };
        let result = input.read_items(&reader_progress, &mut sink);
        // All items before an invalid line are executed, regardless of batch boundaries.
        sink.flush()?;
        result
    });
    let reader = reader.map_err(|error| PipelineError::Input(error.into()))?;
    let result = execute_batches(&receiver, executor, write_output);
    progress.finish_and_clear();
    // After a failure, `reader` may be blocked on its input, so it is not joined and ends with the process.
    let counts = result?;
    reader.join().unwrap_or_else(|payload| panic::resume_unwind(payload)).map_err(PipelineError::Input)?;
    Ok(counts)
}

fn execute_batches(
    receiver: &Receiver<Batch>,
    executor: &mut dyn BatchExecutor,
    mut write_output: impl FnMut(&Batch, &[bool]) -> io::Result<()>,
) -> Result<ResultCounts, PipelineError> {
    let mut in_flight = VecDeque::new();
    let mut counts = ResultCounts::default();
    // Stops submission, and is returned once `in_flight` is empty.
    let mut first_error = None;
    loop {
        if let Err(interrupted) = check_interrupt() {
            first_error.get_or_insert(interrupted.into());
        }
        if first_error.is_none() && in_flight.len() < executor.max_in_flight() {
            let timeout = if in_flight.is_empty() { POLL_INTERVAL } else { Duration::ZERO };
            match receiver.recv_timeout(timeout) {
                Ok(batch) => {
                    executor.submit_batch(&batch)?;
                    in_flight.push_back(batch);
                    continue;
                }
                Err(RecvTimeoutError::Timeout) if in_flight.is_empty() => {
                    executor.keep_alive()?;
                    continue;
                }
                Err(_) => {}
            }
        }
        let Some(batch) = in_flight.pop_front() else { return first_error.map_or(Ok(counts), Err) };
        let results = receive_from_owner(executor, &batch, &in_flight)?;
        write_output(&batch, &results.values).map_err(PipelineError::Output)?;
        counts.record_results(&results.values);
        if let Some(rejection) = results.first_rejection {
            first_error.get_or_insert(PipelineError::ItemRejected(rejection));
        }
    }
}

/// Returns the results of `batch`. If its key has moved, then the `later_batches` in flight were redirected too, and
/// all are submitted again in the same order.
fn receive_from_owner(
    executor: &mut dyn BatchExecutor,
    batch: &Batch,
    later_batches: &VecDeque<Batch>,
) -> Result<BatchResults, PipelineError> {
    let mut redirect_count = 0;
    loop {
        let results = executor.receive_results(batch)?;
        let redirect = match &results.first_rejection {
            Some(ItemRejection::ErrorReply(reply))
                if reply.parse_redirect().is_some() && executor.get_redirectable_client().is_some() =>
            {
                reply.clone()
            }
            _ => return Ok(results),
        };
        for later_batch in later_batches {
            executor.receive_results(later_batch)?;
        }
        if let Some(client) = executor.get_redirectable_client() {
            client.follow_redirect(&redirect, &mut redirect_count)?;
        }
        for batch in std::iter::once(batch).chain(later_batches) {
            executor.submit_batch(batch)?;
        }
    }
}

struct BatchingSink {
    batch: Batch,
    sender: mpsc::SyncSender<Batch>,
}

impl ItemSink for BatchingSink {
    #[inline]
    fn write_item(&mut self, item: &[u8]) -> io::Result<()> {
        self.batch.push(item);
        if self.batch.is_full() { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        self.sender.send(self.batch.take()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
