//! `KEYS`, `SCAN` and `RANDOMKEY`. A list of keys is written directly to the reply buffer, which is charged to
//! `maxmemory` as it grows.

use std::sync::Arc;

use crate::auth::can_access_key;
use crate::command::arguments::{matches_keyword, parse_integer_arg};
use crate::command::context::Context;
use crate::command::error::{CommandError, CommandResult, KeyCommandError};
use crate::glob::Pattern;
use crate::resp::Args;

const DEFAULT_SCAN_COUNT: u64 = 10;

struct ScanQuery<'a> {
    cursor: u64,
    count: u64,
    pattern: &'a [u8],
    type_name: Option<&'a [u8]>,
}

pub fn handle_keys(cx: &mut Context, args: Args) -> CommandResult {
    let reply_start = cx.replies.position();
    let query = ScanQuery { cursor: 0, count: u64::MAX, pattern: args.at(1), type_name: None };
    let (key_count, _) = write_matching_keys(cx, &query)?;
    cx.replies.insert_at(reply_start, |header| header.write_array_header(key_count));
    Ok(())
}

pub fn handle_scan(cx: &mut Context, args: Args) -> CommandResult {
    let cursor = str::from_utf8(args.at(1))
        .ok()
        .and_then(|text| text.parse().ok())
        .ok_or(KeyCommandError::InvalidCursor)?;
    let mut query = ScanQuery { cursor, count: DEFAULT_SCAN_COUNT, pattern: b"*", type_name: None };
    let mut remaining_args = args.iter_from(2);
    while let Some(arg) = remaining_args.next() {
        match remaining_args.next() {
            Some(value) if matches_keyword(arg, "MATCH") => query.pattern = value,
            Some(value) if matches_keyword(arg, "COUNT") && parse_integer_arg(value)? > 0 => {
                query.count = parse_integer_arg(value)? as u64;
            }
            Some(value) if matches_keyword(arg, "TYPE") => query.type_name = Some(value),
            _ => return Err(CommandError::Syntax.into()),
        }
    }
    let reply_start = cx.replies.position();
    let (key_count, next_cursor) = write_matching_keys(cx, &query)?;
    cx.replies.insert_at(reply_start, |header| {
        header.write_array_header(2);
        header.write_bulk(next_cursor.to_string());
        header.write_array_header(key_count);
    });
    Ok(())
}

pub fn handle_randomkey(cx: &mut Context, _: Args) -> CommandResult {
    let user = Arc::clone(cx.require_user()?);
    match cx.transaction.find_random_key(cx.client.db, |key| can_access_key(&user, key)) {
        Some(key) => cx.replies.write_bulk(key),
        None => cx.replies.write_null(),
    }
    Ok(())
}

/// Writes the matching keys that the user may see. Returns their number and the next cursor.
fn write_matching_keys(cx: &mut Context, query: &ScanQuery) -> CommandResult<(usize, u64)> {
    let pattern = Pattern::new(query.pattern)?;
    let user = Arc::clone(cx.require_user()?);
    let Context { server, client, transaction, replies, .. } = cx;
    let reply_start = replies.position();
    let mut key_count = 0;
    let mut is_within_limits = true;
    let next_cursor = transaction.scan(client.db, query.cursor, query.count, |entry| {
        if is_within_limits
            && query.type_name.is_none_or(|name| matches_keyword(name, entry.type_name()))
            && pattern.matches(entry.key())
            && can_access_key(&user, entry.key())
        {
            replies.write_bulk(entry.key());
            key_count += 1;
            is_within_limits = client.buffer_reservation.grow_within_limits(server, replies.unsent().len());
        }
    });
    if !is_within_limits {
        replies.truncate(reply_start);
        replies.shrink();
        return Err(KeyCommandError::ListingTooLarge.into());
    }
    Ok((key_count, next_cursor))
}
