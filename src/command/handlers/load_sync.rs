//! `BF.LOADSYNC`: builds a filter from the change records of a `BF.SYNC` stream or a backup.
//!
//! The filter rejects lookups and adds until the load ends, and a complete filter is never modified. A record that
//! fails may have been applied in part, which the log would not repeat, so the filter is then deleted.

use std::num::NonZeroU64;

use sepal_filter::internal::{FieldReader, FilterHeader};

use crate::command::arguments::matches_keyword;
use crate::command::context::Context;
use crate::command::error::{CommandError, CommandResult, FilterCommandError, TransferError};
use crate::filter;
use crate::keyspace::KeyspaceError;
use crate::record::{Change, ChangeReader, FilterState, KeyRef, LossCause, LossEvent};
use crate::resp::Args;

/// A new filter gets this TTL, so that the load of a client that was killed does not hold memory forever.
const LOAD_TTL_MS: u64 = 24 * 3600 * 1000;
/// Records do not say how many bytes are left. No dump has this many, so `LOADCHUNK` cannot complete the filter.
const UNKNOWN_UNLOADED_BYTES: u64 = 1 << 61;

pub fn handle_bf_loadsync(cx: &mut Context, args: Args) -> CommandResult {
    let key = cx.key_ref(args.at(1));
    let is_subcommand = |keyword| matches_keyword(args.at(2), keyword);
    match args.len() {
        4 if is_subcommand("APPLY") => apply_records(cx, key, args.at(3))?,
        3 if is_subcommand("END") => end_load(cx, key)?,
        4 if is_subcommand("END") && matches_keyword(args.at(3), "RESTORED") => {
            end_load(cx, key)?;
            mark_as_restored(cx, key)?;
        }
        _ => return Err(CommandError::Syntax.into()),
    }
    cx.replies.write_ok();
    Ok(())
}

fn apply_records(cx: &mut Context, key: KeyRef, records: &[u8]) -> CommandResult {
    if cx.transaction.get_for_update(key).is_some_and(|entry| !is_being_loaded(entry.state)) {
        return Err(FilterCommandError::KeyExists.into());
    }
    let result = ChangeReader::new(records)
        .try_for_each(|change| apply_record(cx, key, change?))
        .and_then(|()| validate_header(cx, key));
    if result.is_err() {
        let _ = cx.transaction.apply(&Change::Delete { key });
    }
    Ok(result?)
}

/// Applies `change` to `key`, whichever key the record names.
fn apply_record(cx: &mut Context, key: KeyRef, change: Change) -> Result<(), KeyspaceError> {
    let change = match change {
        Change::Create { header, .. } => Change::Create {
            key,
            expires_at: NonZeroU64::new(cx.transaction.now() + LOAD_TTL_MS),
            state: FilterState::COMPLETE.with_unloaded_bytes(UNKNOWN_UNLOADED_BYTES),
            header,
        },
        Change::AddLayer { layer_header, .. } => Change::AddLayer { key, layer_header },
        Change::DropLayer { layer_index, .. } => Change::DropLayer { key, layer_index },
        Change::SetOptions { options, .. } => Change::SetOptions { key, options },
        Change::Edit { edits, .. } => Change::Edit { key, edits },
        Change::WriteCells { layer_index, offset, bytes, .. } => {
            Change::WriteCells { key, layer_index, offset, bytes }
        }
        _ => {
            return Err(
                filter::Error::Malformed("the record does not create or modify a filter's layers").into()
            );
        }
    };
    cx.transaction.apply(&change)
}

/// Recovery decodes the header from the next snapshot, so the records must not have made it invalid.
fn validate_header(cx: &mut Context, key: KeyRef) -> Result<(), KeyspaceError> {
    let entry = cx.transaction.get_for_update(key).ok_or(KeyspaceError::NotFound)?;
    let mut header = Vec::new();
    entry.get_any_filter()?.encode_header(&mut header);
    FilterHeader::decode(&mut FieldReader::new(&header))?;
    Ok(())
}

fn end_load(cx: &mut Context, key: KeyRef) -> CommandResult {
    let state = cx.transaction.get_for_update(key).ok_or(KeyspaceError::NotFound)?.state;
    if !is_being_loaded(state) {
        return Err(TransferError::NotBeingLoaded.into());
    }
    Ok(cx.transaction.apply(&Change::SetState { key, state: state.with_unloaded_bytes(0) })?)
}

fn mark_as_restored(cx: &mut Context, key: KeyRef) -> CommandResult {
    cx.transaction.mark_possible_loss(key)?;
    let cause = LossCause::RestoredBackup;
    if cx.server.keyspace.possible_loss.latest_event().is_none_or(|event| event.cause != cause) {
        cx.transaction
            .apply(&Change::SetLossEvent(LossEvent { cause, detected_at: cx.transaction.now() }))?;
    }
    Ok(())
}

fn is_being_loaded(state: FilterState) -> bool {
    state.unloaded_bytes() == UNKNOWN_UNLOADED_BYTES
}
