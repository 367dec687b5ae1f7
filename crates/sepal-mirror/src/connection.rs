//! Buffered blocking I/O on one connection, whose waits end when the mirror is closed.

use std::io::{self, ErrorKind, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown};
use sepal_net::{Address, Stream};

use crate::clock::Time;
use crate::error::{Error, format_chain};

/// The space that each read offers. It exceeds what TLS decrypts at once, so no input waits where `poll` misses it.
const READ_BYTES: usize = 256 << 10;
/// A larger input buffer is shrunk once its message has been consumed.
const MAX_RETAINED_BYTES: usize = 2 << 20;
/// How long a closing connection waits for the server to read its last request.
const LINGER_TIMEOUT: Duration = Duration::from_millis(200);

/// Tells the background thread to stop. It writes to a pipe, because a forked child would keep a closed one open.
pub(crate) struct CloseSignal {
    is_raised: AtomicBool,
    reader: PipeReader,
    writer: PipeWriter,
}

impl CloseSignal {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Ok(Self { is_raised: AtomicBool::new(false), reader, writer })
    }

    pub fn raise(&self) {
        if !self.is_raised.swap(true, SeqCst) {
            // An empty pipe whose reader is open accepts a byte.
            let _ = (&self.writer).write_all(&[0]);
        }
    }

    pub fn check(&self) -> Result<(), Error> {
        if self.is_raised.load(SeqCst) { Err(Error::Closed) } else { Ok(()) }
    }

    /// Returns early if the signal is raised.
    pub fn sleep(&self, duration: Duration) {
        let _ = wait_until_readable([self.reader.as_fd()], duration);
    }
}

/// Waits until any of `files` is readable, and returns whether the first is.
fn wait_until_readable<const N: usize>(files: [BorrowedFd; N], timeout: Duration) -> io::Result<bool> {
    let mut entries = files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN));
    let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
    match poll(&mut entries, Some(&timeout)) {
        Ok(_) | Err(Errno::INTR) => Ok(!entries[0].revents().is_empty()),
        Err(error) => Err(error.into()),
    }
}

pub(crate) fn create_connection_error(address: &Address, error: &dyn std::error::Error) -> Error {
    Error::Connection { address: address.to_string(), cause: format_chain(error) }
}

pub(crate) struct Connection<'a> {
    stream: Box<dyn Stream>,
    address: Address,
    close_signal: &'a CloseSignal,
    /// The input is `buffer[input_start..input_end]`. The caller limits its size, by rejecting a longer message.
    buffer: Vec<u8>,
    input_start: usize,
    input_end: usize,
    last_activity: Time,
}

impl<'a> Connection<'a> {
    pub fn new(stream: Box<dyn Stream>, address: Address, close_signal: &'a CloseSignal) -> Self {
        let last_activity = Time::now();
        Self {
            stream,
            address,
            close_signal,
            buffer: Vec::new(),
            input_start: 0,
            input_end: 0,
            last_activity,
        }
    }

    /// The bytes that have been received and not consumed.
    pub fn input(&self) -> &[u8] {
        &self.buffer[self.input_start..self.input_end]
    }

    pub fn consume(&mut self, byte_count: usize) {
        self.input_start += byte_count;
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.last_activity = Time::now();
        let result = self.stream.write_all(bytes).and_then(|()| self.stream.flush());
        result.map_err(|error| self.wrap_error(&error))
    }

    /// Waits for more input, and fails if nothing has been sent or received for `timeout`.
    pub fn receive(&mut self, timeout: Duration) -> Result<(), Error> {
        let deadline = self.last_activity.saturating_add(timeout);
        while !self.receive_within(deadline.compute_remaining())? {
            if Time::now() >= deadline {
                return Err(self.wrap_error(&io::Error::other(format!("read timed out after {timeout:?}"))));
            }
        }
        Ok(())
    }

    /// Returns whether more input has arrived. It may return before `timeout` without any.
    pub fn receive_within(&mut self, timeout: Duration) -> Result<bool, Error> {
        let is_readable =
            wait_until_readable([self.stream.as_socket(), self.close_signal.reader.as_fd()], timeout);
        self.close_signal.check()?;
        if !is_readable.map_err(|error| self.wrap_error(&error))? {
            return Ok(false);
        }
        self.reserve_read_space();
        match self.stream.read(&mut self.buffer[self.input_end..]) {
            Ok(0) => Err(self.wrap_error(&io::Error::other("the server closed the connection"))),
            Ok(byte_count) => {
                self.input_end += byte_count;
                self.last_activity = Time::now();
                Ok(true)
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(false),
            Err(error) => Err(self.wrap_error(&error)),
        }
    }

    /// Closes the connection once the server has read everything. Closing with unread input would reset the
    /// connection, and the server could then miss the last request.
    pub fn close_gracefully(self) {
        let socket = self.stream.as_socket();
        let deadline = Time::now().saturating_add(LINGER_TIMEOUT);
        let mut scratch = vec![0; READ_BYTES];
        let _ = shutdown(socket, Shutdown::Write);
        while Time::now() < deadline
            && wait_until_readable([socket], deadline.compute_remaining()).unwrap_or(false)
            && rustix::io::read(socket, &mut scratch).is_ok_and(|byte_count| byte_count > 0)
        {}
    }

    fn reserve_read_space(&mut self) {
        if self.input_start > 0 {
            self.buffer.copy_within(self.input_start..self.input_end, 0);
            self.input_end -= std::mem::take(&mut self.input_start);
        }
        let required_len = self.input_end + READ_BYTES;
        if self.buffer.len() < required_len {
            self.buffer.resize(required_len, 0);
        } else if self.buffer.len() > MAX_RETAINED_BYTES.max(2 * required_len) {
            self.buffer.truncate(required_len);
            self.buffer.shrink_to_fit();
        }
    }

    fn wrap_error(&self, error: &io::Error) -> Error {
        // A socket reports its timeout as `WouldBlock`.
        if error.kind() == ErrorKind::WouldBlock {
            return create_connection_error(&self.address, &io::Error::from(ErrorKind::TimedOut));
        }
        create_connection_error(&self.address, error)
    }
}

impl Drop for Connection<'_> {
    /// A forked child may hold a copy of the socket, so closing this one would not end the connection.
    fn drop(&mut self) {
        let _ = shutdown(self.stream.as_socket(), Shutdown::Both);
    }
}
