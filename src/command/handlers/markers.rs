//! Marker keys: short strings, such as a "ready" flag or a version, that applications keep beside their filters.

use std::num::NonZeroU64;

use super::expiry::{MILLIS_FROM_NOW, SECONDS_FROM_NOW, TimeFormat, UNIX_MILLIS, UNIX_SECONDS};
use crate::command::arguments::{matches_keyword, parse_integer_arg};
use crate::command::context::Context;
use crate::command::error::{CommandError, CommandResult, KeyCommandError};
use crate::keyspace::{Entry, KeyspaceError, LockMode};
use crate::resp::{Args, Integer, ReplyBuffer};

const EXPIRY_OPTIONS: [(&str, TimeFormat); 4] =
    [("EX", SECONDS_FROM_NOW), ("PX", MILLIS_FROM_NOW), ("EXAT", UNIX_SECONDS), ("PXAT", UNIX_MILLIS)];

#[derive(Clone, Copy, Default)]
enum SetExpiry<'a> {
    #[default]
    Remove,
    Keep,
    /// The time argument, which is parsed only once all options are known to be valid.
    Replace(TimeFormat, &'a [u8]),
}

#[derive(Default)]
struct SetOptions<'a> {
    /// `Some(false)` for `NX`, and `Some(true)` for `XX`.
    must_exist: Option<bool>,
    returns_old_value: bool,
    expiry: SetExpiry<'a>,
}

impl<'a> SetOptions<'a> {
    /// As in Redis, an option may be repeated, and its last argument counts.
    fn parse(mut remaining_args: impl Iterator<Item = &'a [u8]>) -> CommandResult<Self> {
        let mut options = Self::default();
        while let Some(arg) = remaining_args.next() {
            if matches_keyword(arg, "NX") && options.must_exist != Some(true) {
                options.must_exist = Some(false);
            } else if matches_keyword(arg, "XX") && options.must_exist != Some(false) {
                options.must_exist = Some(true);
            } else if matches_keyword(arg, "GET") {
                options.returns_old_value = true;
            } else if matches_keyword(arg, "KEEPTTL") && !matches!(options.expiry, SetExpiry::Replace(..)) {
                options.expiry = SetExpiry::Keep;
            } else if let Some(&(_, time_format)) =
                EXPIRY_OPTIONS.iter().find(|(keyword, _)| matches_keyword(arg, keyword))
                && options.accepts_time_format(time_format)
                && let Some(time) = remaining_args.next()
            {
                options.expiry = SetExpiry::Replace(time_format, time);
            } else {
                return Err(CommandError::Syntax.into());
            }
        }
        Ok(options)
    }

    fn accepts_time_format(&self, time_format: TimeFormat) -> bool {
        match self.expiry {
            SetExpiry::Remove => true,
            SetExpiry::Keep => false,
            SetExpiry::Replace(earlier_format, _) => earlier_format == time_format,
        }
    }
}

pub fn handle_get(cx: &mut Context, args: Args) -> CommandResult {
    cx.read_key(args.at(1), |entry, replies| {
        write_value(replies, get_value(entry)?);
        Ok(())
    })
}

/// As in Redis, a key of another type counts as missing.
pub fn handle_mget(cx: &mut Context, args: Args) -> CommandResult {
    cx.transaction.lock_keys(args.iter_from(1), LockMode::Read);
    let reply_start = cx.replies.position();
    cx.replies.write_array_header(args.len() - 1);
    for key in args.iter_from(1) {
        cx.read_key(key, |entry, replies| write_value(replies, entry.and_then(Entry::as_marker)));
        // A request that repeats one key can ask for hundreds of times its own size.
        if !cx.client.buffer_reservation.grow_within_limits(cx.server, cx.replies.unsent().len()) {
            cx.replies.truncate(reply_start);
            cx.replies.shrink();
            return Err(KeyCommandError::ValuesTooLarge.into());
        }
    }
    Ok(())
}

pub fn handle_set(cx: &mut Context, args: Args) -> CommandResult {
    let options = SetOptions::parse(args.iter_from(3))?;
    let outcome = set_value(cx, "set", args.at(1), args.at(2), &options)?;
    if outcome.is_set && !options.returns_old_value {
        cx.replies.write_ok();
    } else {
        write_value(cx.replies, outcome.old_value.as_deref());
    }
    Ok(())
}

pub fn handle_setnx(cx: &mut Context, args: Args) -> CommandResult {
    let options = SetOptions { must_exist: Some(false), ..SetOptions::default() };
    let outcome = set_value(cx, "setnx", args.at(1), args.at(2), &options)?;
    cx.replies.write_integer(u8::from(outcome.is_set));
    Ok(())
}

pub fn handle_setex(cx: &mut Context, args: Args) -> CommandResult {
    set_value_with_ttl(cx, "setex", SECONDS_FROM_NOW, args)
}

pub fn handle_psetex(cx: &mut Context, args: Args) -> CommandResult {
    set_value_with_ttl(cx, "psetex", MILLIS_FROM_NOW, args)
}

fn set_value_with_ttl(cx: &mut Context, command: &str, time_format: TimeFormat, args: Args) -> CommandResult {
    let options = SetOptions { expiry: SetExpiry::Replace(time_format, args.at(2)), ..SetOptions::default() };
    set_value(cx, command, args.at(1), args.at(3), &options)?;
    cx.replies.write_ok();
    Ok(())
}

/// Handles `INCR` and `INCRBY`.
pub fn handle_incr(cx: &mut Context, args: Args) -> CommandResult {
    update_number(cx, args, i64::checked_add)
}

/// Handles `DECR` and `DECRBY`.
pub fn handle_decr(cx: &mut Context, args: Args) -> CommandResult {
    update_number(cx, args, i64::checked_sub)
}

fn update_number(cx: &mut Context, args: Args, apply_amount: fn(i64, i64) -> Option<i64>) -> CommandResult {
    let amount = args.get(2).map_or(Ok(1), parse_integer_arg)?;
    let key = cx.key_ref(args.at(1));
    let entry = cx.transaction.get_for_update(key);
    let expires_at = entry.and_then(Entry::expires_at);
    let old_number = get_value(entry)?.map_or(Ok(0), parse_integer_arg)?;
    let new_number = apply_amount(old_number, amount).ok_or(KeyCommandError::IncrementOverflow)?;
    new_number.with_decimal(|digits| cx.transaction.set_marker(key, digits, expires_at))?;
    cx.replies.write_integer(new_number);
    Ok(())
}

struct SetOutcome {
    /// Whether the condition held.
    is_set: bool,
    /// `None` unless the options ask for it.
    old_value: Option<Vec<u8>>,
}

fn set_value(
    cx: &mut Context,
    command: &str,
    key: &[u8],
    value: &[u8],
    options: &SetOptions,
) -> CommandResult<SetOutcome> {
    let new_expiry = match options.expiry {
        SetExpiry::Replace(time_format, time) => Some(parse_expiry(cx, command, time_format, time)?),
        SetExpiry::Remove | SetExpiry::Keep => None,
    };
    let key = cx.key_ref(key);
    let entry = cx.transaction.get_for_update(key);
    let mut old_value = None;
    if options.returns_old_value {
        cx.stats.record_key_reads(entry.is_some(), 1);
        old_value = get_value(entry)?.map(<[u8]>::to_vec);
    }
    let is_set = options.must_exist.is_none_or(|must_exist| must_exist == entry.is_some());
    let kept_expiry = entry.and_then(Entry::expires_at).filter(|_| matches!(options.expiry, SetExpiry::Keep));
    if is_set {
        if new_expiry.is_some_and(|expires_at| expires_at.get() <= cx.transaction.now()) {
            cx.transaction.delete(key);
        } else {
            cx.transaction.set_marker(key, value, new_expiry.or(kept_expiry))?;
        }
    }
    Ok(SetOutcome { is_set, old_value })
}

fn parse_expiry(
    cx: &Context,
    command: &str,
    time_format: TimeFormat,
    time: &[u8],
) -> CommandResult<NonZeroU64> {
    Some(parse_integer_arg(time)?)
        .filter(|&time| time > 0)
        .and_then(|time| NonZeroU64::new(time_format.to_unix_ms(time, cx)? as u64))
        .ok_or_else(|| KeyCommandError::InvalidExpiry { command: command.into() }.into())
}

/// Returns `None` for a missing key, and fails for a filter.
fn get_value(entry: Option<&Entry>) -> Result<Option<&[u8]>, KeyspaceError> {
    entry.map(|entry| entry.as_marker().ok_or(KeyspaceError::WrongType)).transpose()
}

fn write_value(replies: &mut ReplyBuffer, value: Option<&[u8]>) {
    match value {
        Some(value) => replies.write_bulk(value),
        None => replies.write_null(),
    }
}
