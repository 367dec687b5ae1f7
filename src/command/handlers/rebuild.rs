//! `BF.SEAL`, `BF.UNSEAL` and `BF.REBUILD`, which decide whether `BF.GUARD` trusts a filter.

use super::add_items::{record_batch_rejections, write_results_until_error};
use super::creation::{CreationOptions, ErrorStyle};
use crate::command::arguments::matches_keyword;
use crate::command::context::Context;
use crate::command::deferred::{DONE, DeferrableResult};
use crate::command::error::{CommandError, CommandResult, FilterCommandError};
use crate::filter::{Kind, Options};
use crate::keyspace::{Entry, KeyspaceError, finish_or_defer};
use crate::record::{Change, FilterState, KeyRef, truncate_for_display};
use crate::resp::Args;

pub fn handle_bf_seal(cx: &mut Context, args: Args) -> CommandResult {
    let key = cx.key_ref(args.at(1));
    let entry = cx.transaction.get_for_update(key).ok_or(KeyspaceError::NotFound)?;
    entry.get_loaded_filter(None)?;
    if entry.state != FilterState::SEALED {
        cx.transaction.apply(&Change::SetState { key, state: FilterState::SEALED })?;
    }
    cx.replies.write_ok();
    Ok(())
}

pub fn handle_bf_unseal(cx: &mut Context, args: Args) -> CommandResult {
    let key = cx.key_ref(args.at(1));
    match args.get(2) {
        Some(option) if args.len() == 3 && matches_keyword(option, "POSSIBLE-LOSS") => {
            cx.transaction.mark_possible_loss(key)?;
        }
        Some(_) => return Err(CommandError::Syntax.into()),
        None => cx.transaction.unseal_filter(key)?,
    }
    cx.replies.write_ok();
    Ok(())
}

pub fn handle_bf_rebuild(cx: &mut Context, args: Args) -> DeferrableResult {
    let key = cx.key_ref(args.at(1));
    let subcommand = args.at(2);
    if matches_keyword(subcommand, "BEGIN") {
        return begin_rebuild(cx, key, args.iter_from(3));
    }
    let token = str::from_utf8(args.get(3).ok_or(CommandError::Syntax)?).ok();
    let token =
        token.and_then(|text| u64::from_str_radix(text, 16).ok()).ok_or(KeyspaceError::UnknownRebuildToken);
    if matches_keyword(subcommand, "ADD") {
        cx.client.batch.hash_items(args.iter_from(4));
        finish_or_defer!(cx.transaction.add_to_rebuild(
            key,
            token?,
            args.iter_from(4),
            &mut cx.client.batch
        )?);
        record_batch_rejections(cx, key.bytes, false);
        write_results_until_error(&cx.client.batch, cx.replies);
        return DONE;
    }
    match args.len() {
        4 if matches_keyword(subcommand, "COMMIT") => cx.transaction.commit_rebuild(key, token?)?,
        4 if matches_keyword(subcommand, "ABORT") => cx.transaction.abort_rebuild(key, token?)?,
        _ => return Err(CommandError::Syntax.into()),
    }
    cx.replies.write_ok();
    DONE
}

fn begin_rebuild<'a>(
    cx: &mut Context,
    key: KeyRef,
    mut remaining_args: impl Iterator<Item = &'a [u8]>,
) -> DeferrableResult {
    let mut creation_options = CreationOptions::new_bloom(ErrorStyle::Reserve);
    while let Some(arg) = remaining_args.next() {
        if !creation_options.parse_sizing_option(arg, &mut remaining_args)?
            && !creation_options.parse_option(arg, &mut remaining_args)?
        {
            return Err(CommandError::UnknownOption(truncate_for_display(arg).into()).into());
        }
    }
    creation_options.validate()?;
    let defaults = creation_options.get_default_options(cx);
    let current_options =
        cx.transaction.get_for_update(key).map(Entry::get_any_filter).transpose()?.map(|filter| {
            // Under `bf-default-kind classic` the replacement stays portable, unless it has an `ERROR` or a `SEED`.
            if filter.kind() == Kind::ClassicCuckoo
                && defaults.kind == Kind::Classic
                && creation_options.check_kind_support(Some(Kind::ClassicCuckoo)).is_ok()
            {
                return Options { capacity: filter.capacity(), ..*filter.options() };
            }
            filter.derive_replacement_options(defaults.seed)
        });
    let options = creation_options.apply_to(current_options.unwrap_or(defaults));
    creation_options.check_kind_support(Some(options.kind))?;
    // A rebuild must keep the family, or the application's commands would fail on the replacement.
    if current_options.is_some_and(|current_options| current_options.kind.family() != options.kind.family()) {
        return Err(KeyspaceError::WrongType.into());
    }
    let token = getrandom::u64().map_err(FilterCommandError::RebuildToken)?;
    let ttl_ms =
        creation_options.compute_expiry_time(cx)?.map(|expires_at| expires_at.get() - cx.transaction.now());
    finish_or_defer!(cx.transaction.begin_rebuild(key, &options, token, ttl_ms)?);
    cx.replies.write_bulk(format!("{token:016x}"));
    DONE
}
