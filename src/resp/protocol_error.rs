//! Errors in the framing of requests.

/// Invalid framing or an exceeded limit. The bytes after invalid framing cannot be parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ProtocolError {
    #[error("invalid multibulk length")]
    InvalidArrayLength,
    #[error("invalid multibulk length: the limit is {0} arguments")]
    TooManyArguments(usize),
    #[error("invalid bulk length")]
    InvalidBulkLength,
    #[error("invalid bulk length: the limit is {0} bytes per request")]
    RequestTooLarge(usize),
    #[error("expected '$', got '{}'", .0.escape_ascii())]
    ExpectedBulk(u8),
    #[error("a bulk string is longer than declared")]
    UnterminatedBulk,
    #[error("too big inline request")]
    InlineTooLong,
    #[error("too big inline request: the limit is {0} arguments")]
    TooManyInlineArguments(usize),
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
}

impl ProtocolError {
    /// Whether the request only exceeds a limit, in which case scanning can resume with higher limits.
    pub fn is_limit_exceeded(self) -> bool {
        matches!(self, Self::TooManyArguments(_) | Self::RequestTooLarge(_) | Self::InlineTooLong)
    }
}
