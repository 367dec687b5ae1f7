//! Numbers in the source's commands and replies.

use std::str::FromStr;

pub(super) fn parse_number<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}
