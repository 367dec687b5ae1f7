//! `DUMP` and `RESTORE`, which transfer one key as a payload in Redis's format.

use std::num::NonZeroU64;

use super::expiry::{MILLIS_FROM_NOW, UNIX_MILLIS};
use crate::command::arguments::{matches_keyword, parse_integer_arg};
use crate::command::context::Context;
use crate::command::deferred::{DONE, DeferrableResult};
use crate::command::error::{CommandError, CommandResult, KeyCommandError, PayloadCommandError};
use crate::keyspace::{Entry, LockMode, RestoreError, finish_or_defer};
use crate::rdb::{estimate_payload_bytes, write_string_payload};
use crate::resp::Args;

#[derive(Default)]
struct RestoreOptions {
    replaces_key: bool,
    is_ttl_absolute: bool,
}

impl RestoreOptions {
    /// Sepal evicts no keys, so `IDLETIME` and `FREQ` are only validated. As in Redis, they exclude each other.
    fn parse<'a>(mut remaining_args: impl Iterator<Item = &'a [u8]>) -> CommandResult<Self> {
        let mut options = Self::default();
        let mut has_idle_time = false;
        let mut has_frequency = false;
        while let Some(arg) = remaining_args.next() {
            let mut take_integer = || parse_integer_arg(remaining_args.next().ok_or(CommandError::Syntax)?);
            if matches_keyword(arg, "REPLACE") {
                options.replaces_key = true;
            } else if matches_keyword(arg, "ABSTTL") {
                options.is_ttl_absolute = true;
            } else if matches_keyword(arg, "IDLETIME") && !has_frequency {
                u64::try_from(take_integer()?).map_err(|_| PayloadCommandError::NegativeIdleTime)?;
                has_idle_time = true;
            } else if matches_keyword(arg, "FREQ") && !has_idle_time {
                u8::try_from(take_integer()?).map_err(|_| PayloadCommandError::FrequencyOutOfRange)?;
                has_frequency = true;
            } else {
                return Err(CommandError::Syntax.into());
            }
        }
        Ok(options)
    }
}

pub fn handle_dump(cx: &mut Context, args: Args) -> DeferrableResult {
    let key = cx.key_ref(args.at(1));
    cx.transaction.lock_keys([key.bytes].into_iter(), LockMode::Read);
    let estimated_bytes = cx.transaction.read_entry(key, |entry| {
        let entry = entry.filter(|entry| entry.as_marker().is_none());
        entry.map(|entry| entry.get_loaded_filter(None).map(estimate_payload_bytes)).transpose()
    })?;
    let Some(estimated_bytes) = estimated_bytes else {
        cx.read_key(key.bytes, |entry, replies| match entry.and_then(Entry::as_marker) {
            Some(value) => replies.write_bulk(write_string_payload(value)),
            None => replies.write_null(),
        });
        return DONE;
    };
    reserve_payload_memory(cx, estimated_bytes)?;
    let payload = finish_or_defer!(cx.transaction.dump_filter(key, estimated_bytes)?);
    reserve_payload_memory(cx, payload.len() as u64)?;
    cx.read_key(key.bytes, |_, _| {});
    // Writers need not wait for the copy into the reply buffer.
    if !cx.transaction.is_in_group() {
        cx.transaction.release_locks();
    }
    cx.replies.write_bulk(payload);
    DONE
}

/// Fails unless a payload of `payload_bytes` fits in one request and in the client's replies.
fn reserve_payload_memory(cx: &mut Context, payload_bytes: u64) -> CommandResult {
    let max_bytes = cx.server.limits.load().request.max_bytes;
    if payload_bytes > max_bytes as u64 {
        return Err(PayloadCommandError::PayloadTooLarge { payload_bytes, max_bytes }.into());
    }
    let reply_bytes = cx.replies.unsent().len() + payload_bytes as usize;
    if !cx.client.buffer_reservation.grow_within_limits(cx.server, reply_bytes) {
        return Err(PayloadCommandError::PayloadOutOfMemory.into());
    }
    Ok(())
}

/// `RESTORE` and `RESTORE-ASKING`.
pub fn handle_restore(cx: &mut Context, args: Args) -> DeferrableResult {
    let options = RestoreOptions::parse(args.iter_from(4))?;
    let key = cx.key_ref(args.at(1));
    if cx.transaction.get_for_update(key).is_some() && !options.replaces_key {
        return Err(PayloadCommandError::KeyExists.into());
    }
    let expires_at = match parse_integer_arg(args.at(2))? {
        ..0 => return Err(PayloadCommandError::NegativeTtl.into()),
        0 => None,
        ttl => {
            let time_format = if options.is_ttl_absolute { UNIX_MILLIS } else { MILLIS_FROM_NOW };
            let create_overflow_error = || KeyCommandError::InvalidExpiry { command: "restore".into() };
            NonZeroU64::new(time_format.to_unix_ms(ttl, cx).ok_or_else(create_overflow_error)? as u64)
        }
    };
    let attempt = cx.transaction.restore_value(key, args.at(3), expires_at).map_err(|error| match error {
        RestoreError::Keyspace(error) => CommandError::from(error),
        error => PayloadCommandError::Restore(error).into(),
    })?;
    finish_or_defer!(attempt);
    cx.replies.write_ok();
    DONE
}
