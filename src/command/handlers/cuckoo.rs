//! Creating cuckoo filters, and adding and deleting their items. The error messages are RedisBloom's.

use std::ops::RangeInclusive;

use sepal_filter::internal::Family;

use super::add_items::{SINGLE_ITEM_ARG_COUNT, add_items, write_item_replies};
use super::creation::CreationOptions;
use crate::command::arguments::matches_keyword;
use crate::command::context::Context;
use crate::command::deferred::{DONE, DeferrableResult};
use crate::command::error::{
    CommandError, CommandResult, CreationError, FilterCommandError, format_keyspace_error,
};
use crate::filter::{self, Kind, MAX_CAPACITY, MAX_EXPANSION, Removal};
use crate::keyspace::{AddOptions, KeyspaceError, finish_or_defer};
use crate::record::truncate_for_display;
use crate::resp::{Args, Protocol, ReplyBuffer, parse_integer};

pub fn handle_cf_reserve(cx: &mut Context, args: Args) -> DeferrableResult {
    let mut remaining_args = args.iter_from(3);
    while let Some(arg) = remaining_args.next() {
        if parse_kind(arg).is_none() && remaining_args.next().is_none() {
            return Err(CommandError::WrongArity("cf.reserve").into());
        }
    }
    let capacity = parse_integer(args.at(2)).ok_or(CreationError::BadValue("capacity"))?;
    let mut creation_options = CreationOptions::new_cuckoo();
    let mut remaining_args = args.iter_from(3);
    while let Some(arg) = remaining_args.next() {
        if !parse_creation_option(&mut creation_options, arg, &mut remaining_args)? {
            return Err(CommandError::UnknownOption(truncate_for_display(arg).into()).into());
        }
    }
    set_capacity(cx, &mut creation_options, capacity, "2 * BUCKETSIZE")?;
    creation_options.reserve_filter(cx, args.at(1), Family::Cuckoo)
}

/// `args` holds one or more coalesced requests. `if_absent` selects `CF.ADDNX`.
pub fn handle_cf_add(cx: &mut Context, args: Args, if_absent: bool) -> DeferrableResult {
    let items = args.iter_last_of_each::<SINGLE_ITEM_ARG_COUNT>();
    let creation_options = CreationOptions::new_cuckoo();
    let add_options = AddOptions { checks_table_limit_per_item: true, ..create_add_options(if_absent) };
    finish_or_defer!(add_items(cx, args.at(1), &items, add_options, Some(&creation_options))?);
    write_item_replies(&cx.client.batch, cx.replies, ReplyBuffer::write_booleans, write_add_error);
    DONE
}

fn write_add_error(replies: &mut ReplyBuffer, error: &KeyspaceError) {
    let message = match error {
        KeyspaceError::Filter(filter::Error::Full) => FilterCommandError::CuckooFilterFull.to_string(),
        _ => format_keyspace_error(error),
    };
    replies.write_error(&message);
}

/// `if_absent` selects `CF.INSERTNX`.
pub fn handle_cf_insert(cx: &mut Context, args: Args, if_absent: bool) -> DeferrableResult {
    let create_arity_error = || CommandError::WrongArity(if if_absent { "cf.insertnx" } else { "cf.insert" });
    let mut creation_options = CreationOptions::new_cuckoo();
    let mut may_create = true;
    let mut capacity = None;
    let mut remaining_args = args.iter_from(2);
    while let Some(arg) = remaining_args.next().filter(|arg| !matches_keyword(arg, "ITEMS")) {
        if matches_keyword(arg, "NOCREATE") {
            may_create = false;
        } else if matches_keyword(arg, "CAPACITY") {
            let value = remaining_args.next().ok_or_else(create_arity_error)?;
            capacity = Some(parse_integer(value).ok_or(CreationError::BadValue("capacity"))?);
        } else if !parse_creation_option(&mut creation_options, arg, &mut remaining_args)? {
            return Err(CreationError::UnknownInsertArgument.into());
        }
    }
    if let Some(capacity) = capacity {
        set_capacity(cx, &mut creation_options, capacity, "cf-bucket-size * 2")?;
    }
    if remaining_args.len() == 0 {
        return Err(create_arity_error().into());
    }
    let creation_options = may_create.then_some(&creation_options);
    let add_options = create_add_options(if_absent);
    finish_or_defer!(add_items(cx, args.at(1), &remaining_args, add_options, creation_options)?);
    let batch = &cx.client.batch;
    cx.replies.write_array_header(batch.results().len());
    if if_absent || cx.replies.protocol == Protocol::Resp2 {
        write_item_replies(batch, cx.replies, ReplyBuffer::write_bits, |replies, _| {
            replies.write_integer(-1);
        });
    } else {
        write_item_replies(batch, cx.replies, ReplyBuffer::write_booleans, |replies, _| {
            replies.write_booleans(&[false]);
        });
    }
    DONE
}

pub fn handle_cf_del(cx: &mut Context, args: Args) -> CommandResult {
    let items = args.iter_last_of_each::<SINGLE_ITEM_ARG_COUNT>();
    cx.transaction
        .remove_items(cx.key_ref(args.at(1)), Family::Cuckoo, items, &mut cx.client.batch)
        .map_err(|error| replace_not_found(error, FilterCommandError::DeleteFilterNotFound))?;
    for &removal in cx.client.batch.removals() {
        cx.replies.write_booleans(&[removal == Removal::Removed]);
    }
    Ok(())
}

pub fn handle_cf_compact(cx: &mut Context, args: Args) -> CommandResult {
    cx.transaction
        .compact_filter(cx.key_ref(args.at(1)))
        .map_err(|error| replace_not_found(error, FilterCommandError::CompactFilterNotFound))?;
    cx.replies.write_ok();
    Ok(())
}

fn create_add_options(if_absent: bool) -> AddOptions {
    AddOptions {
        family: Some(Family::Cuckoo),
        if_absent,
        continue_on_error: true,
        checks_table_limit_per_item: false,
    }
}

fn parse_kind(arg: &[u8]) -> Option<Kind> {
    let kinds = [("PLAIN", Kind::Cuckoo), ("CLASSIC", Kind::ClassicCuckoo)];
    kinds.into_iter().find(|(keyword, _)| matches_keyword(arg, keyword)).map(|(_, kind)| kind)
}

/// Parses the option `keyword`, taking any value from `remaining_args`. Returns `false` for an unknown `keyword`. If
/// one of RedisBloom's options is repeated, its first value is used.
fn parse_creation_option<'a>(
    creation_options: &mut CreationOptions,
    keyword: &[u8],
    remaining_args: &mut impl Iterator<Item = &'a [u8]>,
) -> CommandResult<bool> {
    if let Some(kind) = parse_kind(keyword) {
        return creation_options.set_kind(kind).map(|()| true);
    }
    let value = remaining_args.next().unwrap_or_default();
    if matches_keyword(keyword, "BUCKETSIZE") {
        let bucket_size = parse_table_option("BUCKETSIZE", value, 1..=u8::MAX.into())?;
        creation_options.bucket_size.get_or_insert(bucket_size as u8);
    } else if matches_keyword(keyword, "MAXITERATIONS") {
        let max_iterations = parse_table_option("MAXITERATIONS", value, 1..=u16::MAX.into())?;
        creation_options.max_iterations.get_or_insert(max_iterations as u16);
    } else if matches_keyword(keyword, "EXPANSION") {
        let expansion = parse_table_option("EXPANSION", value, 0..=MAX_EXPANSION.into())?;
        creation_options.expansion.get_or_insert(expansion as u16);
    } else if matches_keyword(keyword, "ERROR") {
        creation_options.parse_error_rate(value)?;
    } else {
        return Ok((matches_keyword(keyword, "EX") || matches_keyword(keyword, "SEED"))
            && creation_options.parse_option(keyword, &mut std::iter::once(value))?);
    }
    Ok(true)
}

/// `min_expression` is RedisBloom's description of the minimum, for the error message.
fn set_capacity(
    cx: &Context,
    creation_options: &mut CreationOptions,
    capacity: i64,
    min_expression: &'static str,
) -> CommandResult {
    let get_bucket_size =
        || creation_options.bucket_size.unwrap_or_else(|| cx.server.config.read().cf_bucket_size);
    // A capacity that suffices for any bucket size needs no lock on the settings.
    let is_too_small = capacity < 2 * i64::from(u8::MAX) && capacity < 2 * i64::from(get_bucket_size());
    if is_too_small || capacity > MAX_CAPACITY as i64 {
        return Err(CreationError::CuckooCapacityOutOfRange { min_expression, max: MAX_CAPACITY }.into());
    }
    creation_options.capacity = Some(capacity as u64);
    Ok(())
}

fn parse_table_option(option: &'static str, arg: &[u8], range: RangeInclusive<i64>) -> CommandResult<i64> {
    match parse_integer(arg) {
        Some(value) if range.contains(&value) => Ok(value),
        Some(_) => {
            Err(CreationError::CuckooOptionOutOfRange { option, min: *range.start(), max: *range.end() }
                .into())
        }
        None => Err(CreationError::UnparsableCuckooOption(option).into()),
    }
}

/// RedisBloom's `CF.DEL` and `CF.COMPACT` each have their own message for a missing filter.
fn replace_not_found(error: KeyspaceError, not_found_error: FilterCommandError) -> CommandError {
    match error {
        KeyspaceError::NotFound => not_found_error.into(),
        error => error.into(),
    }
}
