//! `SUBSCRIBE` and its relatives, through which Sentinel clients learn of a failover.

use std::collections::BTreeSet;

use crate::command::context::Context;
use crate::command::error::{CommandResult, SentinelError};
use crate::command::handlers::connection;
use crate::command::sentinel_client::SentinelClient;
use crate::resp::{Args, Protocol, ReplyBuffer};

const MAX_SUBSCRIPTION_COUNT: usize = 64;
const MAX_CHANNEL_BYTES: usize = 64;
const SUBSCRIBER_COMMANDS: [&str; 6] =
    ["subscribe", "psubscribe", "unsubscribe", "punsubscribe", "ping", "quit"];

#[derive(Clone, Copy)]
pub(super) enum NameKind {
    Channel,
    Pattern,
}

impl NameKind {
    fn get_names(self, client: &mut SentinelClient) -> &mut BTreeSet<Vec<u8>> {
        match self {
            Self::Channel => &mut client.channels,
            Self::Pattern => &mut client.patterns,
        }
    }
}

/// Whether the connection is a RESP2 subscriber, whose client cannot tell a reply from a message.
fn is_resp2_subscriber(cx: &Context) -> bool {
    cx.replies.protocol == Protocol::Resp2
        && cx.client.sentinel.as_ref().is_some_and(|client| client.subscription_count() > 0)
}

pub(super) fn check_subscriber_command(cx: &Context, command_name: &'static str) -> CommandResult {
    if is_resp2_subscriber(cx) && !SUBSCRIBER_COMMANDS.contains(&command_name) {
        return Err(SentinelError::NotAllowedWhileSubscribed(command_name).into());
    }
    Ok(())
}

pub(super) fn handle_ping(cx: &mut Context, args: Args) -> CommandResult {
    if !is_resp2_subscriber(cx) || args.len() > 2 {
        return connection::handle_ping(cx, args);
    }
    cx.replies.write_array_header(2);
    cx.replies.write_bulk("pong");
    cx.replies.write_bulk(args.get(1).unwrap_or_default());
    Ok(())
}

/// Subscribes to all names in `args`, or to none if they exceed a limit.
pub(super) fn handle_subscribe(cx: &mut Context, args: Args, kind: NameKind) -> CommandResult {
    let client = require_sentinel_client(&mut cx.client.sentinel);
    if args.iter_from(1).any(|name| name.len() > MAX_CHANNEL_BYTES) {
        return Err(SentinelError::ChannelTooLong { max_bytes: MAX_CHANNEL_BYTES }.into());
    }
    let new_names: BTreeSet<_> =
        args.iter_from(1).filter(|&name| !kind.get_names(client).contains(name)).collect();
    if client.subscription_count() + new_names.len() > MAX_SUBSCRIPTION_COUNT {
        return Err(SentinelError::TooManyChannels { max_count: MAX_SUBSCRIPTION_COUNT }.into());
    }
    for name in args.iter_from(1) {
        kind.get_names(client).insert(name.into());
        write_confirmation(cx.replies, args, Some(name), client);
    }
    Ok(())
}

/// Without arguments, unsubscribes from all names of `kind`.
#[expect(clippy::unnecessary_wraps, reason = "the command table requires one signature of all handlers")]
pub(super) fn handle_unsubscribe(cx: &mut Context, args: Args, kind: NameKind) -> CommandResult {
    let client = require_sentinel_client(&mut cx.client.sentinel);
    let names: Vec<Vec<u8>> = match args.len() {
        1 => kind.get_names(client).iter().cloned().collect(),
        _ => args.iter_from(1).map(Vec::from).collect(),
    };
    if names.is_empty() {
        write_confirmation(cx.replies, args, None, client);
    }
    for name in names {
        kind.get_names(client).remove(&name);
        write_confirmation(cx.replies, args, Some(&name), client);
    }
    Ok(())
}

fn require_sentinel_client(client: &mut Option<Box<SentinelClient>>) -> &mut SentinelClient {
    client.as_deref_mut().unwrap_or_else(|| unreachable!("only the Sentinel port has these commands"))
}

fn write_confirmation(replies: &mut ReplyBuffer, args: Args, name: Option<&[u8]>, client: &SentinelClient) {
    replies.write_push_header(3);
    replies.write_bulk(args.at(0).to_ascii_lowercase());
    match name {
        Some(name) => replies.write_bulk(name),
        None => replies.write_null(),
    }
    replies.write_integer(client.subscription_count());
}
