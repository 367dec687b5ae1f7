//! The requests that a connection has queued since `MULTI`.

use super::error::{CommandError, MultiError};
use super::spec::{CommandSpec, KeySpec};
use crate::resp::{Args, ReplyBuffer, RequestBatch};

#[derive(Default)]
pub(super) struct MultiQueue {
    pub requests: RequestBatch,
    /// The command of each request in `requests`.
    pub commands: Vec<&'static CommandSpec>,
    pub has_write: bool,
    pub has_script: bool,
    /// Whether a request was rejected, so that `EXEC` must run none of them.
    pub is_aborted: bool,
}

impl MultiQueue {
    /// Queues `request_count` coalesced requests, which `args` concatenates, and replies to each. Exceeding `max_bytes`
    /// aborts the block, and an aborted block discards its requests.
    pub fn push_requests(
        &mut self,
        command: &'static CommandSpec,
        args: Args,
        request_count: usize,
        max_bytes: usize,
        replies: &mut ReplyBuffer,
    ) {
        let arg_count = args.len() / request_count;
        for index in 0..request_count {
            if !self.is_aborted {
                if index == 0 {
                    self.push_request(command, args.iter_from(0).take(arg_count));
                } else {
                    self.requests.push_request_for_same_key(args.at((index + 1) * arg_count - 1));
                }
                self.commands.push(command);
            }
            if self.requests.size_bytes() > max_bytes {
                self.mark_aborted();
                replies.write_error(&CommandError::from(MultiError::QueueTooLarge { max_bytes }).to_string());
            } else {
                replies.write_status("QUEUED");
            }
        }
    }

    fn push_request<'a>(&mut self, command: &CommandSpec, args: impl Iterator<Item = &'a [u8]>) {
        for arg in args {
            self.requests.push_arg(arg);
        }
        self.requests.end_request();
        self.has_write |= command.is_write();
        self.has_script |= command.keys == KeySpec::Script;
    }

    /// Frees the queued requests, and makes `EXEC` fail.
    pub fn mark_aborted(&mut self) {
        *self = Self { is_aborted: true, ..Self::default() };
    }

    pub fn declared_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.commands.iter().zip(self.requests.iter()).flat_map(|(command, args)| command.declared_keys(args))
    }

    /// The bytes that the queue has allocated.
    pub fn capacity(&self) -> usize {
        self.requests.capacity() + self.commands.capacity() * size_of::<&CommandSpec>()
    }
}
