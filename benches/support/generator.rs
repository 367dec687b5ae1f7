//! The load generator, which uses one thread and non-blocking sockets.
//!
//! Each connection writes a pipeline of `pipeline_depth` requests, reads all their replies, and repeats. A
//! latency sample covers one complete pipeline.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use super::client::open_socket;
use super::dataset::ItemSequence;
use super::replies::count_replies;
use super::request::Request;
use super::wait::TIMEOUT;

const READ_BUFFER_BYTES: usize = 64 * 1024;

/// The connections that the generator opens, and the number of requests in flight on each.
#[derive(Clone, Copy)]
pub(crate) struct Concurrency {
    pub(crate) connection_count: usize,
    pub(crate) pipeline_depth: usize,
    pub(crate) uses_resp3: bool,
}

impl Concurrency {
    pub(crate) const fn new(connection_count: usize, pipeline_depth: usize) -> Self {
        Self { connection_count, pipeline_depth, uses_resp3: false }
    }
}

/// The condition that ends a run.
#[derive(Clone, Copy)]
pub(crate) enum RunLimit {
    Duration(Duration),
    /// The count is rounded up to complete requests.
    ItemCount(u64),
}

pub(crate) struct RunStats {
    pub(crate) item_count: u64,
    /// The number of replies that were `0` or false.
    pub(crate) negative_count: u64,
    pub(crate) elapsed: Duration,
    pub(crate) latency_ns: Histogram<u64>,
}

impl RunStats {
    pub(crate) fn items_per_second(&self) -> f64 {
        self.item_count as f64 / self.elapsed.as_secs_f64()
    }
}

pub(crate) struct Generator {
    poll: Poll,
    connections: Vec<Connection>,
    request: Request,
    pipeline_depth: u64,
}

impl Generator {
    /// Opens the connections and encodes their pipelines, so that neither step is part of a measurement.
    pub(crate) fn connect(address: SocketAddr, request: Request, concurrency: Concurrency) -> Result<Self> {
        let poll = Poll::new()?;
        let mut connections = Vec::new();
        for index in 0..concurrency.connection_count {
            let pipeline = request.repeat(concurrency.pipeline_depth);
            let mut connection = Connection::open(address, pipeline, concurrency.uses_resp3)?;
            let interest = Interest::READABLE | Interest::WRITABLE;
            poll.registry().register(&mut connection.stream, Token(index), interest)?;
            connections.push(connection);
        }
        Ok(Self { poll, connections, request, pipeline_depth: concurrency.pipeline_depth as u64 })
    }

    /// Fails on the first error reply, after which the generator must not be used again.
    pub(crate) fn run(&mut self, mut sequence: ItemSequence, limit: RunLimit) -> Result<RunStats> {
        let mut stats = RunStats {
            item_count: 0,
            negative_count: 0,
            elapsed: Duration::ZERO,
            latency_ns: Histogram::new(3)?,
        };
        let mut events = Events::with_capacity(self.connections.len());
        let mut buffer = vec![0; READ_BUFFER_BYTES];
        let mut ready_indexes: Vec<usize> = (0..self.connections.len()).collect();
        let start = Instant::now();
        loop {
            for index in ready_indexes.drain(..) {
                let connection = &mut self.connections[index];
                connection.process_io(&mut buffer, &mut stats)?;
                if !connection.is_idle() {
                    continue;
                }
                let request_count = match limit {
                    RunLimit::Duration(duration) if stats.item_count > 0 && start.elapsed() >= duration => 0,
                    RunLimit::Duration(_) => self.pipeline_depth,
                    RunLimit::ItemCount(item_count) => {
                        let remaining_items = item_count.saturating_sub(stats.item_count);
                        remaining_items.div_ceil(self.request.item_count()).min(self.pipeline_depth)
                    }
                };
                if request_count > 0 {
                    stats.item_count += request_count * self.request.item_count();
                    connection.start_pipeline(&self.request, request_count, &mut sequence)?;
                }
            }
            if self.connections.iter().all(Connection::is_idle) {
                stats.elapsed = start.elapsed();
                return Ok(stats);
            }
            match self.poll.poll(&mut events, Some(TIMEOUT)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result?,
            }
            ensure!(!events.is_empty(), "timed out after {TIMEOUT:?} waiting for a reply");
            ready_indexes.extend(events.iter().map(|event| event.token().0));
        }
    }
}

struct Connection {
    stream: TcpStream,
    pipeline: Request,
    /// The bytes of `pipeline` that remain to be written.
    unsent: Range<usize>,
    pending_line_count: u64,
    /// The last byte of the previous read, which [`count_replies`] needs.
    last_byte: u8,
    pipeline_start: Instant,
}

impl Connection {
    fn open(address: SocketAddr, pipeline: Request, uses_resp3: bool) -> Result<Self> {
        let mut stream = open_socket(address)?;
        // `PONG` confirms that the server has accepted the connection, and delimits the reply to `HELLO`.
        stream.write_all(if uses_resp3 { b"HELLO 3\r\nPING\r\n" } else { b"PING\r\n" })?;
        let mut handshake = vec![b'\n'];
        while !handshake.ends_with(b"+PONG\r\n") {
            let mut chunk = [0; 1024];
            let length = stream.read(&mut chunk)?;
            ensure!(length > 0, "{address} closed the connection during the handshake");
            handshake.extend_from_slice(&chunk[..length]);
            count_replies(&handshake)?;
        }
        stream.set_nonblocking(true)?;
        Ok(Self {
            stream: TcpStream::from_std(stream),
            pipeline,
            unsent: 0..0,
            pending_line_count: 0,
            last_byte: b'\n',
            pipeline_start: Instant::now(),
        })
    }

    fn is_idle(&self) -> bool {
        self.pending_line_count == 0
    }

    /// Starts sending `request_count` requests, which is below the pipeline depth only at the end of a run.
    fn start_pipeline(
        &mut self,
        request: &Request,
        request_count: u64,
        sequence: &mut ItemSequence,
    ) -> Result<()> {
        self.pipeline.fill_placeholders(sequence);
        self.unsent = 0..request.as_bytes().len() * request_count as usize;
        self.pending_line_count = request.reply_line_count * request_count;
        self.pipeline_start = Instant::now();
        self.write_unsent()
    }

    fn write_unsent(&mut self) -> Result<()> {
        while !self.unsent.is_empty() {
            let unsent = &self.pipeline.as_bytes()[self.unsent.clone()];
            let Some(length) = ignore_would_block(self.stream.write(unsent))? else { break };
            self.unsent.start += length;
        }
        Ok(())
    }

    /// Writes and reads until all replies of the pipeline have arrived or the socket would block.
    fn process_io(&mut self, buffer: &mut [u8], stats: &mut RunStats) -> Result<()> {
        self.write_unsent()?;
        while !self.is_idle() {
            let Some(length) = ignore_would_block(self.stream.read(&mut buffer[1..]))? else { break };
            ensure!(length > 0, "the server closed the connection");
            buffer[0] = self.last_byte;
            self.last_byte = buffer[length];
            let counts = count_replies(&buffer[..=length])?;
            ensure!(
                counts.line_count <= self.pending_line_count,
                "received {} reply lines, expected at most {}",
                counts.line_count,
                self.pending_line_count
            );
            self.pending_line_count -= counts.line_count;
            stats.negative_count += counts.negative_count;
            if self.is_idle() {
                stats.latency_ns.record(self.pipeline_start.elapsed().as_nanos() as u64)?;
            }
        }
        Ok(())
    }
}

fn ignore_would_block(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}
