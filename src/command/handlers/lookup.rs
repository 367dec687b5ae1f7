//! Item lookups, for both filter families.

use sepal_filter::internal::Family;

use super::add_items::SINGLE_ITEM_ARG_COUNT;
use super::sources::guard_source_items;
use crate::command::context::Context;
use crate::command::deferred::{DONE, DeferrableResult};
use crate::command::error::CommandResult;
use crate::keyspace::KeyspaceError;
use crate::resp::Args;

/// `BF.EXISTS` and `CF.EXISTS`. `args` holds one or more coalesced requests.
pub fn handle_item_exists(cx: &mut Context, args: Args, family: Family) -> CommandResult {
    let items = args.iter_last_of_each::<SINGLE_ITEM_ARG_COUNT>();
    let result = cx.transaction.find_items(cx.key_ref(args.at(1)), family, items, &mut cx.client.batch);
    record_key_reads(cx, result)?;
    cx.replies.write_booleans(cx.client.batch.results());
    Ok(())
}

pub fn handle_item_mexists(cx: &mut Context, args: Args, family: Family) -> CommandResult {
    let result =
        cx.transaction.find_items(cx.key_ref(args.at(1)), family, args.iter_from(2), &mut cx.client.batch);
    record_key_reads(cx, result)?;
    cx.replies.write_array_header(args.len() - 2);
    cx.replies.write_booleans(cx.client.batch.results());
    Ok(())
}

pub fn handle_bf_guard(cx: &mut Context, args: Args) -> DeferrableResult {
    if let Some(source) = cx.find_source(args.at(1)) {
        return guard_source_items(cx, args, source);
    }
    // Only requests with one item are coalesced.
    let is_sealed = if cx.request_count > 1 {
        let items = args.iter_last_of_each::<SINGLE_ITEM_ARG_COUNT>();
        cx.transaction.find_items_if_sealed(cx.key_ref(args.at(1)), items, &mut cx.client.batch)
    } else {
        cx.transaction.find_items_if_sealed(cx.key_ref(args.at(1)), args.iter_from(2), &mut cx.client.batch)
    };
    cx.stats.record_key_reads(is_sealed.is_some(), cx.request_count);
    let results = cx.client.batch.results();
    for request_results in results.chunks(results.len() / cx.request_count) {
        cx.replies.write_array_header(request_results.len());
        if is_sealed == Some(true) {
            cx.replies.write_bits(request_results);
        } else {
            cx.replies.write_signs(request_results.iter().map(|_| -1));
        }
    }
    DONE
}

pub fn handle_item_count(cx: &mut Context, args: Args, family: Family) -> CommandResult {
    let key = cx.key_ref(args.at(1));
    let items = args.iter_last_of_each::<SINGLE_ITEM_ARG_COUNT>();
    let result = cx
        .transaction
        .count_items(key, family, items, &mut cx.client.batch, |count| cx.replies.write_integer(count));
    record_key_reads(cx, result)
}

/// Counts a hit or a miss for each coalesced request. A lookup fails only on a key that exists, which is a hit.
#[inline]
fn record_key_reads(cx: &Context, key_exists: Result<bool, KeyspaceError>) -> CommandResult {
    cx.stats.record_key_reads(!matches!(key_exists, Ok(false)), cx.request_count);
    key_exists?;
    Ok(())
}
