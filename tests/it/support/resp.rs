//! RESP request encoding and reply decoding.

use std::io::Write;

use redis_protocol::resp2::types::OwnedFrame as Frame;

pub fn encode_arguments<T: AsRef<[u8]>>(arguments: &[T]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", arguments.len()).into_bytes();
    for argument in arguments.iter().map(T::as_ref) {
        write!(bytes, "${}\r\n", argument.len()).unwrap();
        bytes.extend(argument);
        bytes.extend(b"\r\n");
    }
    bytes
}

/// Splits `command` at whitespace and encodes it as a RESP request.
pub fn encode_command(command: &str) -> Vec<u8> {
    encode_arguments(&command.split_ascii_whitespace().collect::<Vec<_>>())
}

/// A RESP2 reply. The accessors panic if the reply has a different type.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply(pub(super) Frame);

impl Reply {
    #[track_caller]
    pub fn as_integer(&self) -> usize {
        let Frame::Integer(number @ 0..) = self.0 else { panic!("not a non-negative integer: {self:?}") };
        number as usize
    }

    #[track_caller]
    pub fn as_signed_integer(&self) -> i64 {
        let Frame::Integer(number) = self.0 else { panic!("not an integer: {self:?}") };
        number
    }

    #[track_caller]
    pub fn to_text(&self) -> String {
        String::from_utf8_lossy(self.as_bytes()).into_owned()
    }

    #[track_caller]
    pub fn as_bytes(&self) -> &[u8] {
        let (Frame::SimpleString(bytes) | Frame::BulkString(bytes)) = &self.0 else {
            panic!("not a string: {self:?}")
        };
        bytes
    }

    #[track_caller]
    pub fn to_error(&self) -> String {
        let Frame::Error(message) = &self.0 else { panic!("not an error: {self:?}") };
        message.clone()
    }

    /// Returns whether the reply is an error or an array that contains one.
    pub fn has_error(&self) -> bool {
        match self.0 {
            Frame::Error(_) => true,
            Frame::Array(_) => self.to_array().iter().any(Self::has_error),
            _ => false,
        }
    }

    /// Returns the reply's error message or, for an array, that of its last element.
    #[track_caller]
    pub fn get_last_error(&self) -> String {
        match &self.0 {
            Frame::Array(frames) => Self(frames.last().unwrap().clone()).to_error(),
            _ => self.to_error(),
        }
    }

    #[track_caller]
    pub fn to_array(&self) -> Vec<Self> {
        let Frame::Array(frames) = &self.0 else { panic!("not an array: {self:?}") };
        frames.iter().cloned().map(Self).collect()
    }

    /// Counts the positive results in an array of 0 and 1 integers.
    #[track_caller]
    pub fn count_ones(&self) -> usize {
        self.to_array().iter().map(Self::as_integer).sum()
    }

    /// Returns the value of the key `name` in a map, which RESP2 encodes as a flat array.
    #[track_caller]
    pub fn get_field(&self, name: &str) -> Self {
        let pair =
            self.to_array().chunks(2).find(|pair| pair[0].to_text() == name).map(|pair| pair[1].clone());
        pair.unwrap_or_else(|| panic!("no {name} in {self:?}"))
    }
}
