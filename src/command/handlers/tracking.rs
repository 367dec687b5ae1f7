//! The `CLIENT` subcommands of client-side caching.

use crate::command::arguments::{matches_keyword, parse_integer_arg};
use crate::command::client_tracking::{ClientTracking, TrackingMode};
use crate::command::context::Context;
use crate::command::error::{CommandError, CommandResult, TrackingError};
use crate::keyspace::Tracker;
use crate::resp::{Args, Protocol};

pub fn handle_client_tracking(cx: &mut Context, args: Args) -> CommandResult {
    let is_enabled = parse_switch(args.at(2), "ON", "OFF")?;
    let (mode, skips_own_writes) = parse_tracking_options(args)?;
    if is_enabled {
        enable_tracking(cx, mode, skips_own_writes)?;
    } else {
        cx.client.tracking = None;
    }
    cx.replies.write_ok();
    Ok(())
}

fn parse_switch(arg: &[u8], true_keyword: &str, false_keyword: &str) -> CommandResult<bool> {
    let is_true = matches_keyword(arg, true_keyword);
    if is_true || matches_keyword(arg, false_keyword) {
        Ok(is_true)
    } else {
        Err(CommandError::Syntax.into())
    }
}

/// Returns the mode, and whether `NOLOOP` was given.
fn parse_tracking_options(args: Args) -> CommandResult<(TrackingMode, bool)> {
    let mut mode = TrackingMode::AllReads;
    let mut skips_own_writes = false;
    let mut options = args.iter_from(3);
    while let Some(option) = options.next() {
        match (&*option.to_ascii_uppercase(), mode) {
            (b"OPTIN", TrackingMode::OptOut) | (b"OPTOUT", TrackingMode::OptIn) => {
                return Err(TrackingError::ConflictingModes.into());
            }
            (b"OPTIN", _) => mode = TrackingMode::OptIn,
            (b"OPTOUT", _) => mode = TrackingMode::OptOut,
            (b"NOLOOP", _) => skips_own_writes = true,
            (b"BCAST" | b"PREFIX", _) => return Err(TrackingError::BroadcastUnsupported.into()),
            (b"REDIRECT", _) => {
                parse_integer_arg(options.next().ok_or(CommandError::Syntax)?)?;
                return Err(TrackingError::RedirectUnsupported.into());
            }
            _ => return Err(CommandError::Syntax.into()),
        }
    }
    Ok((mode, skips_own_writes))
}

fn enable_tracking(cx: &mut Context, mode: TrackingMode, skips_own_writes: bool) -> CommandResult {
    if cx.replies.protocol != Protocol::Resp3 {
        return Err(TrackingError::Resp3Required.into());
    }
    if cx.client.tracking.as_ref().is_some_and(|tracking| {
        matches!(
            (tracking.mode, mode),
            (TrackingMode::OptIn, TrackingMode::OptOut) | (TrackingMode::OptOut, TrackingMode::OptIn)
        )
    }) {
        return Err(TrackingError::ModeSwitch.into());
    }
    cx.server.tracking_monitor.start_thread().map_err(TrackingError::Spawn)?;
    let create_tracking = || Box::new(ClientTracking::new(Tracker::new(&cx.server.keyspace.tracking)));
    let tracking = cx.client.tracking.get_or_insert_with(create_tracking);
    tracking.mode = mode;
    tracking.skips_own_writes = skips_own_writes;
    tracking.has_caching_override = false;
    Ok(())
}

pub fn handle_client_caching(cx: &mut Context, args: Args) -> CommandResult {
    let tracking = cx.client.tracking.as_mut().ok_or(TrackingError::CachingWithoutTracking)?;
    match (parse_switch(args.at(2), "YES", "NO")?, tracking.mode) {
        (true, TrackingMode::OptIn) | (false, TrackingMode::OptOut) => tracking.has_caching_override = true,
        (true, _) => return Err(TrackingError::CachingYesWithoutOptIn.into()),
        (false, _) => return Err(TrackingError::CachingNoWithoutOptOut.into()),
    }
    cx.replies.write_ok();
    Ok(())
}

pub fn handle_client_getredir(cx: &mut Context, _: Args) -> CommandResult {
    cx.replies.write_integer(get_redirect_id(cx));
    Ok(())
}

/// Redis reports 0 for a client that receives its own messages, and -1 for one that does not track.
fn get_redirect_id(cx: &Context) -> i64 {
    if cx.client.tracking.is_some() { 0 } else { -1 }
}

pub fn handle_client_trackinginfo(cx: &mut Context, _: Args) -> CommandResult {
    let flags = cx.client.tracking.as_deref().map_or_else(|| vec!["off"], list_tracking_flags);
    let redirect_id = get_redirect_id(cx);
    cx.replies.write_map_header(3);
    cx.replies.write_map_key("flags").write_set_header(flags.len());
    for flag in flags {
        cx.replies.write_bulk(flag);
    }
    cx.replies.write_map_key("redirect").write_integer(redirect_id);
    cx.replies.write_map_key("prefixes").write_array_header(0);
    Ok(())
}

fn list_tracking_flags(tracking: &ClientTracking) -> Vec<&'static str> {
    let mode_flags: &[_] = match (tracking.mode, tracking.has_caching_override) {
        (TrackingMode::AllReads, _) => &["on"],
        (TrackingMode::OptIn, false) => &["on", "optin"],
        (TrackingMode::OptIn, true) => &["on", "optin", "caching-yes"],
        (TrackingMode::OptOut, false) => &["on", "optout"],
        (TrackingMode::OptOut, true) => &["on", "optout", "caching-no"],
    };
    mode_flags.iter().copied().chain(tracking.skips_own_writes.then_some("noloop")).collect()
}
