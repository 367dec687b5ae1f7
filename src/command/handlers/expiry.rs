//! Setting and reading when keys expire.

use std::num::NonZeroU64;

use crate::command::arguments::{matches_keyword, parse_integer_arg};
use crate::command::context::Context;
use crate::command::error::{CommandResult, KeyCommandError};
use crate::keyspace::Entry;
use crate::record::{Change, truncate_for_display};
use crate::resp::Args;

/// The unit and the origin of a command's time argument or reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TimeFormat {
    unit_ms: i64,
    is_relative: bool,
}

pub const SECONDS_FROM_NOW: TimeFormat = TimeFormat { unit_ms: 1000, is_relative: true };
pub const MILLIS_FROM_NOW: TimeFormat = TimeFormat { unit_ms: 1, is_relative: true };
pub const UNIX_SECONDS: TimeFormat = TimeFormat { unit_ms: 1000, is_relative: false };
pub const UNIX_MILLIS: TimeFormat = TimeFormat { unit_ms: 1, is_relative: false };

impl TimeFormat {
    pub fn to_unix_ms(self, time: i64, cx: &Context) -> Option<i64> {
        time.checked_mul(self.unit_ms)?.checked_add(self.get_origin_ms(cx))
    }

    fn get_origin_ms(self, cx: &Context) -> i64 {
        if self.is_relative { cx.transaction.now() as i64 } else { 0 }
    }
}

/// `EXPIRE`, `PEXPIRE`, `EXPIREAT` and `PEXPIREAT`.
pub fn handle_expire(cx: &mut Context, args: Args, time_format: TimeFormat) -> CommandResult {
    const CONDITIONS: [&str; 4] = ["NX", "XX", "GT", "LT"];
    if let Some(arg) =
        args.iter_from(3).find(|arg| !CONDITIONS.iter().any(|condition| matches_keyword(arg, condition)))
    {
        return Err(KeyCommandError::UnknownExpiryCondition(truncate_for_display(arg).into()).into());
    }
    let [nx, xx, gt, lt] =
        CONDITIONS.map(|condition| args.iter_from(3).any(|arg| matches_keyword(arg, condition)));
    if nx && (xx || gt || lt) {
        return Err(KeyCommandError::NxWithOtherCondition.into());
    }
    if gt && lt {
        return Err(KeyCommandError::GtWithLt.into());
    }
    let create_overflow_error =
        || KeyCommandError::InvalidExpiry { command: truncate_for_display(args.at(0)).to_lowercase() };
    let expires_at =
        time_format.to_unix_ms(parse_integer_arg(args.at(2))?, cx).ok_or_else(create_overflow_error)?.max(0)
            as u64;

    let key = cx.key_ref(args.at(1));
    let is_condition_met = cx.transaction.get_for_update(key).is_some_and(|entry| match entry.expires_at() {
        Some(current_expiry) => {
            !nx && (!gt || expires_at > current_expiry.get()) && (!lt || expires_at < current_expiry.get())
        }
        None => !xx && !gt,
    });
    if is_condition_met {
        let is_in_past = expires_at <= cx.transaction.now();
        cx.transaction.apply(&if is_in_past {
            Change::Delete { key }
        } else {
            Change::SetExpiry { key, expires_at: NonZeroU64::new(expires_at) }
        })?;
    }
    cx.replies.write_integer(u8::from(is_condition_met));
    Ok(())
}

/// `TTL`, `PTTL`, `EXPIRETIME` and `PEXPIRETIME`.
pub fn handle_ttl(cx: &mut Context, args: Args, time_format: TimeFormat) -> CommandResult {
    let time = match cx.read_key(args.at(1), |entry, _| entry.map(Entry::expires_at)) {
        None => -2,
        Some(None) => -1,
        Some(Some(expires_at)) => {
            (expires_at.get() as i64 - time_format.get_origin_ms(cx)).saturating_add(time_format.unit_ms / 2)
                / time_format.unit_ms
        }
    };
    cx.replies.write_integer(time);
    Ok(())
}

pub fn handle_persist(cx: &mut Context, args: Args) -> CommandResult {
    let key = cx.key_ref(args.at(1));
    let has_expiry = cx.transaction.get_for_update(key).and_then(Entry::expires_at).is_some();
    if has_expiry {
        cx.transaction.apply(&Change::SetExpiry { key, expires_at: None })?;
    }
    cx.replies.write_integer(u8::from(has_expiry));
    Ok(())
}
