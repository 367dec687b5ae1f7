//! `EVAL`, `EVALSHA`, their read-only variants, and `SCRIPT`.

use super::keys::check_flush_mode;
use crate::command::context::Context;
use crate::command::deferred::DeferrableResult;
use crate::command::error::CommandResult;
use crate::command::script_runner::{classify_call, run_eval_request};
use crate::resp::Args;
use crate::script::{ScriptName, parse_digest};

pub fn handle_eval(cx: &mut Context, args: Args) -> DeferrableResult {
    run_eval_request(cx, args, ScriptName::Source(args.at(1)))
}

pub fn handle_evalsha(cx: &mut Context, args: Args) -> DeferrableResult {
    run_eval_request(cx, args, ScriptName::Digest(args.at(1)))
}

/// Calls `eval_handler`, and rejects every write command of its script.
pub fn run_read_only(
    cx: &mut Context,
    args: Args,
    eval_handler: fn(&mut Context, Args) -> DeferrableResult,
) -> DeferrableResult {
    cx.client.group.is_script_read_only = true;
    let result = eval_handler(cx, args);
    cx.client.group.is_script_read_only = false;
    result
}

pub fn handle_script_load(cx: &mut Context, args: Args) -> CommandResult {
    let digest = cx
        .server
        .scripts
        .cache
        .pin_script(args.at(2), &|call| classify_call(&cx.commands.registry, &call))?;
    cx.replies.write_bulk(digest);
    Ok(())
}

pub fn handle_script_exists(cx: &mut Context, args: Args) -> CommandResult {
    let cache = &cx.server.scripts.cache;
    cx.replies.write_array_header(args.len() - 2);
    for digest in args.iter_from(2).map(parse_digest) {
        cx.replies.write_integer(u8::from(digest.is_some_and(|digest| cache.contains(&digest))));
    }
    Ok(())
}

pub fn handle_script_flush(cx: &mut Context, args: Args) -> CommandResult {
    check_flush_mode(args.slice_from(1))?;
    cx.server.scripts.cache.flush();
    cx.replies.write_ok();
    Ok(())
}

/// Takes no lock, since the script holds those of its keys.
pub fn handle_script_kill(cx: &mut Context, _: Args) -> CommandResult {
    cx.server.scripts.kill_script()?;
    cx.replies.write_ok();
    Ok(())
}
