//! Typed access to a server's replies.

use redis_protocol::resp2::types::OwnedFrame as Frame;

use super::error::{ClientError, ErrorReply};

/// Any reply other than an error. Each conversion fails if the reply has another type.
pub struct Reply(pub(super) Frame);

impl Reply {
    pub fn into_integer(self) -> Result<i64, ClientError> {
        match self.0 {
            Frame::Integer(number) => Ok(number),
            _ => Err(ClientError::UnexpectedReplyType { expected: "an integer" }),
        }
    }

    /// Converts a null to an empty string.
    pub fn into_bytes(self) -> Result<Vec<u8>, ClientError> {
        match self.0 {
            Frame::SimpleString(bytes) | Frame::BulkString(bytes) => Ok(bytes),
            Frame::Null => Ok(Vec::new()),
            _ => Err(ClientError::UnexpectedReplyType { expected: "a string" }),
        }
    }

    pub fn into_text(self) -> Result<String, ClientError> {
        Ok(String::from_utf8_lossy(&self.into_bytes()?).into_owned())
    }

    pub fn into_array(self) -> Result<Vec<Self>, ClientError> {
        match self.0 {
            Frame::Array(frames) => Ok(frames.into_iter().map(Self).collect()),
            _ => Err(ClientError::UnexpectedReplyType { expected: "an array" }),
        }
    }

    /// Converts an array whose elements may be errors, such as the reply to `EXEC` or `BF.MADD`.
    pub fn into_results(self) -> Result<Vec<Result<Self, ErrorReply>>, ClientError> {
        let to_result = |element: Self| match element.0 {
            Frame::Error(message) => Err(ErrorReply { message }),
            _ => Ok(element),
        };
        Ok(self.into_array()?.into_iter().map(to_result).collect())
    }

    pub fn into_pair(self) -> Result<[Self; 2], ClientError> {
        self.into_array()?.try_into().map_err(|_| ClientError::UnexpectedReplyType { expected: "a pair" })
    }

    /// Returns the integer value of the key `name` in a map, which RESP2 encodes as a flat array.
    pub fn get_integer_field(&self, name: &'static str) -> Result<i64, ClientError> {
        let Frame::Array(frames) = &self.0 else {
            return Err(ClientError::UnexpectedReplyType { expected: "a map" });
        };
        let value = frames.chunks(2).find_map(|pair| match pair {
            [Frame::SimpleString(key) | Frame::BulkString(key), Frame::Integer(value)] => {
                (key == name.as_bytes()).then_some(*value)
            }
            _ => None,
        });
        value.ok_or(ClientError::MissingField { name })
    }
}
