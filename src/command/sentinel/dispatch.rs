//! Runs the requests of a connection to the Sentinel port.

use super::pubsub::check_subscriber_command;
use super::table::SENTINEL_COMMAND_TABLE;
use crate::clock::read_coarse_time;
use crate::command::client_state::{CloseMode, EvictionReason};
use crate::command::context::{Context, Handler};
use crate::command::dispatch::{reject_request, write_error_replies};
use crate::command::error::{AccessError, CommandError, CommandResult, SentinelError};
use crate::command::sentinel_client::MAX_SENTINEL_REPLY_BYTES;
use crate::command::spec::CommandFlags;
use crate::resp::{Args, RequestBatch};

/// Answers `requests` from `*next_index` on. The statistics per command cover only the data port.
#[cold]
pub(in crate::command) fn execute_sentinel_requests(
    cx: &mut Context,
    requests: &RequestBatch,
    next_index: &mut usize,
) {
    cx.commands = &SENTINEL_COMMAND_TABLE;
    while *next_index < requests.len() && cx.client.close_mode.is_none() {
        let args = requests.get(*next_index);
        *next_index += 1;
        if let Err(mut error) = execute_request(cx, args) {
            explain_authentication_error(&mut error);
            if let Err(error) = reject_request(cx, args, error) {
                write_error_replies(cx.replies, &error, 1);
            }
        }
        if cx.replies.unsent().len() > MAX_SENTINEL_REPLY_BYTES {
            cx.client.close_mode = Some(CloseMode::Immediate(EvictionReason::SentinelReplyLimit));
        }
    }
    cx.record_batch_activity(read_coarse_time(), next_index.checked_sub(1).map(|index| requests.get(index)));
}

fn execute_request(cx: &mut Context, args: Args) -> CommandResult {
    let command = cx.commands.registry.resolve(args)?;
    if !command.has_flag(CommandFlags::NO_AUTH) {
        cx.require_user()?;
    }
    check_subscriber_command(cx, command.name)?;
    match cx.commands.handlers[command.id] {
        Handler::Immediate(handler) => handler(cx, args),
        Handler::Deferrable(_) => unreachable!("no Sentinel command is deferrable"),
    }
}

fn explain_authentication_error(error: &mut CommandError) {
    if matches!(
        error,
        CommandError::Access(AccessError::NotAuthenticated | AccessError::HelloNotAuthenticated)
    ) {
        *error = SentinelError::NotAuthenticated.into();
    }
}
