//! Rejects the commands that would treat the key of a source as a stored key.
//!
//! A source's filter is not in the keyspace, so other commands would see a missing key. These checks enforce the promise
//! that no committed row is reported absent: without them, `BF.EXISTS` would answer 0 for every row, and `BF.ADD` would
//! acknowledge an item that no lookup finds.

use super::context::Context;
use super::error::{CommandError, CommandResult};
use super::spec::{CommandSpec, KeySpec};
use crate::resp::Args;

/// Must only be called if the server has sources.
#[inline(never)]
pub(super) fn check_source_keys(cx: &Context, command: &CommandSpec, args: Args) -> CommandResult {
    let Some(source) = command.declared_keys(args).find_map(|key| cx.server.sources.find_source(key)) else {
        return Ok(());
    };
    let is_allowed = match command.name {
        // These can write to database 0 from another database.
        "move" | "copy" => false,
        // `DEL` and `UNLINK` check their keys themselves, because they may delete a stored value that a source hides.
        "bf.guard" | "bf.stats" | "bf.info" | "bf.card" | "bf.debug" | "exists" | "type" | "ttl" | "pttl"
        | "del" | "unlink" => true,
        _ => cx.client.db != 0 || command.keys == KeySpec::Script,
    };
    if is_allowed { Ok(()) } else { Err(CommandError::SourceKey(source.settings.key.clone()).into()) }
}
