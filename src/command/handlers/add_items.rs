//! The steps that all commands which add items share, for both filter families.

use super::creation::CreationOptions;
use super::rejected_items::record_rejected_items;
use crate::command::context::Context;
use crate::command::deferred::{DONE, DeferrableResult};
use crate::command::error::{CommandError, format_keyspace_error};
use crate::keyspace::{AddOptions, ItemBatch, KeyspaceError, finish_or_defer};
use crate::record::KeyRef;
use crate::resp::ReplyBuffer;

/// The number of arguments in a request of the form `COMMAND key item`.
pub(super) const SINGLE_ITEM_ARG_COUNT: usize = 3;

/// Adds `items` to the filter at `key`, and leaves the results in `cx.client.batch`. A missing filter is created if
/// `creation_options` is `Some`. The items are hashed before the filter is locked.
#[expect(clippy::inline_always, reason = "returning its result through memory shows in profiles")]
#[inline(always)]
pub(super) fn add_items<'i>(
    cx: &mut Context,
    key: &[u8],
    items: &(impl Iterator<Item = &'i [u8]> + Clone),
    add_options: AddOptions,
    mut creation_options: Option<&CreationOptions>,
) -> DeferrableResult {
    let key = cx.key_ref(key);
    cx.client.batch.hash_items(items.clone());
    // Runs a second time only after creating the filter.
    loop {
        match cx.transaction.add_items(key, items.clone(), &mut cx.client.batch, add_options) {
            Err(KeyspaceError::NotFound) if let Some(creation_options) = creation_options.take() => {
                finish_or_defer!(create_missing_filter(cx, key, creation_options)?);
            }
            result => break finish_or_defer!(result?),
        }
    }
    record_batch_rejections(cx, key.bytes, add_options.continue_on_error);
    DONE
}

/// If the filter does not fit in `maxmemory`, the items of the current batch count as rejected.
fn create_missing_filter(
    cx: &mut Context,
    key: KeyRef,
    creation_options: &CreationOptions,
) -> DeferrableResult {
    let result = creation_options.create_filter(cx, key);
    if let Err(error) = &result
        && let CommandError::Keyspace(cause @ KeyspaceError::MemoryLimit { .. }) = &**error
    {
        record_rejected_items(cx, key.bytes, cx.client.batch.results().len(), cause);
    }
    result
}

/// Counts the items that the current batch rejected. Without `continue_on_error`, those are all the items from the
/// first rejected one on.
#[inline]
pub(super) fn record_batch_rejections(cx: &mut Context, key: &[u8], continue_on_error: bool) {
    let batch = &cx.client.batch;
    if let Some(error) = batch.first_error() {
        let item_count = if continue_on_error {
            batch.rejected_indexes().len()
        } else {
            batch.results().len() - batch.rejected_indexes()[0]
        };
        record_rejected_items(cx, key, item_count, error);
        cx.rejected_request_count = item_count.min(cx.request_count);
    }
}

/// Writes one reply per item, through `write_results` for consecutive accepted items and `write_rejection` for each
/// rejected item.
#[inline]
pub(super) fn write_item_replies(
    batch: &ItemBatch,
    replies: &mut ReplyBuffer,
    write_results: impl Fn(&mut ReplyBuffer, &[bool]),
    write_rejection: impl Fn(&mut ReplyBuffer, &KeyspaceError),
) {
    let mut next_index = 0;
    if let Some(error) = batch.first_error() {
        for &rejected_index in batch.rejected_indexes() {
            write_results(replies, &batch.results()[next_index..rejected_index]);
            write_rejection(replies, error);
            next_index = rejected_index + 1;
        }
    }
    write_results(replies, &batch.results()[next_index..]);
}

/// Writes an array of the results before the first rejected item, followed by that item's error.
pub(super) fn write_results_until_error(batch: &ItemBatch, replies: &mut ReplyBuffer) {
    let accepted_count = batch.rejected_indexes().first().copied().unwrap_or(batch.results().len());
    replies.write_array_header(accepted_count + usize::from(batch.first_error().is_some()));
    replies.write_booleans(&batch.results()[..accepted_count]);
    if let Some(error) = batch.first_error() {
        replies.write_error(&format_keyspace_error(error));
    }
}
