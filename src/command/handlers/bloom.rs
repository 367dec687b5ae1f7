//! Creating Bloom filters, and adding and deleting their items.

use sepal_filter::internal::Family;

use super::add_items::{SINGLE_ITEM_ARG_COUNT, add_items, write_item_replies, write_results_until_error};
use super::creation::{CreationOptions, ErrorStyle};
use crate::command::arguments::matches_keyword;
use crate::command::context::Context;
use crate::command::deferred::{DONE, DeferrableResult};
use crate::command::error::{CommandError, CommandResult, CreationError, format_keyspace_error};
use crate::keyspace::{AddOptions, KeyspaceError, finish_or_defer};
use crate::record::truncate_for_display;
use crate::resp::{Args, ReplyBuffer};

const STOP_AT_ERROR: AddOptions = AddOptions {
    family: Some(Family::Bloom),
    if_absent: false,
    continue_on_error: false,
    checks_table_limit_per_item: false,
};
const CONTINUE_ON_ERROR: AddOptions = AddOptions { continue_on_error: true, ..STOP_AT_ERROR };

pub fn handle_bf_reserve(cx: &mut Context, args: Args) -> DeferrableResult {
    let mut creation_options = CreationOptions::new_bloom(ErrorStyle::Reserve);
    creation_options.parse_error_rate(args.at(2))?;
    creation_options.parse_capacity(args.at(3))?;
    let mut remaining_args = args.iter_from(4);
    while let Some(arg) = remaining_args.next() {
        if !matches_keyword(arg, "NX") && !creation_options.parse_option(arg, &mut remaining_args)? {
            return Err(CommandError::UnknownOption(truncate_for_display(arg).into()).into());
        }
    }
    creation_options.validate()?;
    creation_options.reserve_filter(cx, args.at(1), Family::Bloom)
}

/// `args` holds one or more coalesced requests, so a rejected item does not stop the items after it.
pub fn handle_bf_add(cx: &mut Context, args: Args) -> DeferrableResult {
    let items = args.iter_last_of_each::<SINGLE_ITEM_ARG_COUNT>();
    let creation_options = CreationOptions::new_bloom(ErrorStyle::Insert);
    finish_or_defer!(add_items(cx, args.at(1), &items, CONTINUE_ON_ERROR, Some(&creation_options))?);
    write_item_replies(&cx.client.batch, cx.replies, ReplyBuffer::write_booleans, |replies, error| {
        replies.write_error(&format_keyspace_error(error));
    });
    DONE
}

pub fn handle_bf_madd(cx: &mut Context, args: Args) -> DeferrableResult {
    let creation_options = CreationOptions::new_bloom(ErrorStyle::Insert);
    finish_or_defer!(add_items(cx, args.at(1), &args.iter_from(2), STOP_AT_ERROR, Some(&creation_options))?);
    write_results_until_error(&cx.client.batch, cx.replies);
    DONE
}

pub fn handle_bf_insert(cx: &mut Context, args: Args) -> DeferrableResult {
    let mut creation_options = CreationOptions::new_bloom(ErrorStyle::Insert);
    let mut may_create = true;
    let mut remaining_args = args.iter_from(2);
    while let Some(arg) = remaining_args.next() {
        if matches_keyword(arg, "ITEMS") {
            if remaining_args.len() == 0 {
                return Err(CommandError::WrongArity("bf.insert").into());
            }
            break;
        } else if matches_keyword(arg, "NOCREATE") {
            may_create = false;
        } else if !creation_options.parse_sizing_option(arg, &mut remaining_args)?
            && !creation_options.parse_option(arg, &mut remaining_args)?
        {
            return Err(CreationError::UnknownInsertArgument.into());
        }
    }
    creation_options.validate()?;
    let creation_options = may_create.then_some(&creation_options);
    finish_or_defer!(add_items(cx, args.at(1), &remaining_args, STOP_AT_ERROR, creation_options)?);
    write_results_until_error(&cx.client.batch, cx.replies);
    DONE
}

pub fn handle_bf_del(cx: &mut Context, args: Args) -> CommandResult {
    delete_items(cx, args.at(1), args.iter_last_of_each::<SINGLE_ITEM_ARG_COUNT>(), false)
}

pub fn handle_bf_mdel(cx: &mut Context, args: Args) -> CommandResult {
    delete_items(cx, args.at(1), args.iter_from(2), true)
}

/// A missing filter counts as empty.
fn delete_items<'i>(
    cx: &mut Context,
    key: &[u8],
    items: impl Iterator<Item = &'i [u8]> + Clone,
    as_array: bool,
) -> CommandResult {
    match cx.transaction.remove_items(cx.key_ref(key), Family::Bloom, items, &mut cx.client.batch) {
        Ok(()) | Err(KeyspaceError::NotFound) => {}
        Err(error) => return Err(error.into()),
    }
    let removals = cx.client.batch.removals();
    if as_array {
        cx.replies.write_array_header(removals.len());
    }
    cx.replies.write_signs(removals.iter().map(|&removal| removal as i8));
    Ok(())
}

pub fn handle_bf_reset(cx: &mut Context, args: Args) -> DeferrableResult {
    finish_or_defer!(cx.transaction.reset_filter(cx.key_ref(args.at(1)))?);
    cx.replies.write_ok();
    DONE
}
