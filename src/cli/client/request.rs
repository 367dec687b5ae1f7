//! A builder of requests, which encodes each argument as it is appended.

use super::batch::Batch;
use super::encoding::{write_bulk, write_header};
use crate::resp::Integer;

const TYPICAL_REQUEST_BYTES: usize = 128;

#[derive(Clone, Default)]
#[must_use]
pub struct Request {
    argument_count: usize,
    encoded: Vec<u8>,
}

impl Request {
    pub fn new(command: &str) -> Self {
        Self { argument_count: 0, encoded: Vec::with_capacity(TYPICAL_REQUEST_BYTES) }.arg(command)
    }

    pub fn arg(mut self, argument: impl AsRef<[u8]>) -> Self {
        write_bulk(&mut self.encoded, argument.as_ref());
        self.argument_count += 1;
        self
    }

    pub fn args(self, arguments: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        arguments.into_iter().fold(self, Self::arg)
    }

    pub fn integer_arg(self, value: impl Integer) -> Self {
        value.with_decimal(|digits| self.arg(digits))
    }

    /// Appends all arguments of `other`.
    pub fn append(mut self, other: &Self) -> Self {
        self.encoded.extend_from_slice(&other.encoded);
        self.argument_count += other.argument_count;
        self
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut output = Vec::new();
        self.encode_into(&Batch::default(), &mut output);
        output
    }

    /// Appends the request to `output`, with `items` as its last arguments.
    pub(super) fn encode_into(&self, items: &Batch, output: &mut Vec<u8>) {
        write_header(output, b'*', self.argument_count + items.len());
        output.extend_from_slice(&self.encoded);
        output.extend_from_slice(items.encoded());
    }
}
