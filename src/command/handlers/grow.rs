//! `BF.GROW`, which turns a non-scaling filter into a scaling one.

use super::creation::{CreationOptions, ErrorStyle};
use crate::command::arguments::matches_keyword;
use crate::command::context::Context;
use crate::command::error::{CommandError, CommandResult};
use crate::keyspace::KeyspaceError;
use crate::record::Change;
use crate::resp::Args;

/// The filter's items do not change, so neither do its seal and its possible-loss mark.
pub fn handle_bf_grow(cx: &mut Context, args: Args) -> CommandResult {
    let mut request = CreationOptions::new_bloom(ErrorStyle::Reserve);
    let error_rate = request.parse_error_rate(args.at(2))?;
    if let Some(keyword) = args.get(3) {
        if args.len() != 5 || !matches_keyword(keyword, "EXPANSION") {
            return Err(CommandError::Syntax.into());
        }
        request.parse_option(keyword, &mut args.get(4).into_iter())?;
    }
    let key = cx.key_ref(args.at(1));
    let filter =
        cx.transaction.get_for_update(key).ok_or(KeyspaceError::NotFound)?.get_loaded_filter(None)?;
    let options = filter.plan_scaling(error_rate, request.expansion).map_err(KeyspaceError::from)?;
    cx.transaction.apply(&Change::SetOptions { key, options })?;
    cx.replies.write_ok();
    Ok(())
}
