//! Parses the arguments that many commands share.

use super::error::{CommandError, CommandResult};
use crate::resp::parse_integer;

pub(super) fn parse_integer_arg(arg: &[u8]) -> CommandResult<i64> {
    parse_integer(arg).ok_or_else(|| CommandError::NotAnInteger.into())
}

/// Compares `arg` with `keyword`, ignoring ASCII case.
pub(super) fn matches_keyword(arg: &[u8], keyword: &str) -> bool {
    arg.eq_ignore_ascii_case(keyword.as_bytes())
}
