//! The errors of `cjson`. Scripts may match on the messages, so they equal those that Redis sends.

/// The deepest nesting of arrays and objects.
pub(super) const MAX_DEPTH: usize = 1000;

/// Each `offset` is a zero-based byte offset in the JSON text.
#[derive(Debug, thiserror::Error)]
pub(super) enum JsonError {
    #[error("Cannot serialise {0}: type not supported")]
    UnsupportedValue(&'static str),
    #[error("Cannot serialise {0}: table key must be a number or string")]
    UnsupportedKey(&'static str),
    #[error("Cannot serialise number: must not be NaN or Inf")]
    NonFiniteNumber,
    #[error("Cannot serialise table: excessively sparse array")]
    SparseArray,
    #[error("Cannot serialise, excessive nesting ({})", MAX_DEPTH + 1)]
    TableTooDeep,
    #[error("bad argument #1 to '{0}' (expected 1 argument)")]
    ArgumentCount(&'static str),
    #[error("bad argument #1 to 'decode' (string expected, got {0})")]
    NotText(&'static str),
    #[error("JSON parser does not support UTF-16 or UTF-32")]
    WideEncoding,
    #[error("Expected {expected} but found {found} at character {}", offset + 1)]
    UnexpectedToken { expected: &'static str, found: &'static str, offset: usize },
    #[error("Found too many nested data structures ({}) at character {}", MAX_DEPTH + 1, offset + 1)]
    TextTooDeep { offset: usize },
    #[error("not enough memory")]
    OutOfMemory,
}
