//! `BF.SYNC`: streams one filter to a client while it is being written, through a [`Subscription`].

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::command::arguments::matches_keyword;
use crate::command::client_state::KeySync;
use crate::command::context::Context;
use crate::command::error::{CommandError, CommandResult, TransferError};
use crate::keyspace::{KeySelector, MAX_SUBSCRIBER_BYTES, OverflowPolicy, SubscriberOverflow, Subscription};
use crate::record::{KeyRef, StreamPart};
use crate::resp::{Args, ReplyBuffer};
use crate::state::MAX_KEY_SYNCS;

const TARGET_REPLY_BYTES: usize = 1 << 20;

pub fn handle_bf_sync(cx: &mut Context, args: Args) -> CommandResult {
    let key = cx.key_ref(args.at(1));
    if matches_keyword(args.at(2), "BEGIN") {
        begin_sync(cx, key)
    } else if matches_keyword(args.at(2), "NEXT") {
        write_next_pieces(cx, key)
    } else {
        Err(CommandError::Syntax.into())
    }
}

/// Replaces the connection's previous stream, if it has one.
fn begin_sync(cx: &mut Context, key: KeyRef) -> CommandResult {
    cx.client.key_sync = None;
    cx.transaction.read_entry(key, |entry| entry.map_or(Ok(()), |entry| entry.get_any_filter().map(drop)))?;
    let keyspace = &cx.server.keyspace;
    if !keyspace.memory.can_resize_buffers(0, 2 * MAX_SUBSCRIBER_BYTES as u64) {
        return Err(TransferError::SyncOutOfMemory.into());
    }
    let Ok(permit) = Arc::clone(&cx.server.key_sync_permits).try_acquire_owned() else {
        return Err(TransferError::TooManySyncs { max_count: MAX_KEY_SYNCS }.into());
    };
    let subscription = Subscription::open(keyspace, KeySelector::Key(key.into()), OverflowPolicy::Cancel);
    cx.client.key_sync = Some(Box::new(KeySync { key: key.into(), subscription, _permit: permit }));
    cx.replies.write_ok();
    Ok(())
}

fn write_next_pieces(cx: &mut Context, key: KeyRef) -> CommandResult {
    let mut key_sync = cx
        .client
        .key_sync
        .take_if(|key_sync| key_sync.key.as_key_ref() == key)
        .ok_or(TransferError::SyncNotStarted)?;
    let is_complete = write_stream_reply(&mut key_sync.subscription, cx.replies, Duration::ZERO)
        .map_err(TransferError::SyncOverflow)?;
    if !is_complete {
        cx.client.key_sync = Some(key_sync);
    }
    Ok(())
}

/// Replies with whether the stream has ended, followed by the kind and the bytes of each part, and returns whether it
/// has ended. It reads at least one piece, and more until `max_time` or [`TARGET_REPLY_BYTES`] is reached.
pub(super) fn write_stream_reply(
    subscription: &mut Subscription,
    replies: &mut ReplyBuffer,
    max_time: Duration,
) -> Result<bool, SubscriberOverflow> {
    let start_time = Instant::now();
    let reply_start = replies.position();
    let mut part_count = 0;
    let mut reply_bytes = 0;
    let is_complete = loop {
        let result = subscription.read_next(|part, changes| {
            replies.write_bulk(if part == StreamPart::Image { "image" } else { "live" });
            replies.write_bulk(changes);
            part_count += 1;
            reply_bytes += changes.len();
            Ok::<_, SubscriberOverflow>(())
        });
        let is_complete = result.inspect_err(|_| replies.truncate(reply_start))?;
        if is_complete || reply_bytes >= TARGET_REPLY_BYTES || start_time.elapsed() >= max_time {
            break is_complete;
        }
    };
    replies.insert_at(reply_start, |header| {
        header.write_array_header(1 + 2 * part_count);
        header.write_integer(u8::from(is_complete));
    });
    Ok(is_complete)
}
