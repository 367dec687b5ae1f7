//! Commands that change or test the client's own connection.

use super::admin::handle_module_list;
use super::auth::authenticate_client;
use super::client::set_client_name;
use crate::command::arguments::{matches_keyword, parse_integer_arg};
use crate::command::client_state::CloseMode;
use crate::command::context::Context;
use crate::command::error::{AccessError, CommandError, CommandResult, ConnectionError, TrackingError};
use crate::record::{DATABASE_COUNT, truncate_for_display};
use crate::resp::{Args, Protocol, REDIS_VERSION, parse_integer};

pub fn handle_hello(cx: &mut Context, args: Args) -> CommandResult {
    let protocol = match args.get(1).map(parse_integer) {
        None => cx.replies.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(ConnectionError::UnsupportedProtocol.into()),
        Some(None) => return Err(ConnectionError::ProtocolNotAnInteger.into()),
    };
    if protocol == Protocol::Resp2 && cx.client.tracking.is_some() {
        return Err(TrackingError::ProtocolDowngrade.into());
    }
    let mut remaining_args = args.iter_from(2);
    let mut client_name = None;
    while let Some(arg) = remaining_args.next() {
        let create_option_error = || ConnectionError::InvalidHelloOption(truncate_for_display(arg).into());
        if matches_keyword(arg, "AUTH") {
            let (user, password) =
                remaining_args.next().zip(remaining_args.next()).ok_or_else(create_option_error)?;
            authenticate_client(cx, user, password)?;
        } else if matches_keyword(arg, "SETNAME") {
            client_name = Some(remaining_args.next().ok_or_else(create_option_error)?);
        } else {
            return Err(create_option_error().into());
        }
    }
    if cx.client.user.is_none() {
        return Err(AccessError::HelloNotAuthenticated.into());
    }
    if let Some(client_name) = client_name {
        set_client_name(cx, client_name)?;
    }
    let mode = cx.server_mode();
    let replies = &mut *cx.replies;
    replies.protocol = protocol;
    let is_sentinel_port = cx.client.sentinel.is_some();
    replies.write_map_header(if is_sentinel_port { 6 } else { 7 });
    replies.write_map_key("server").write_bulk("redis");
    replies.write_map_key("version").write_bulk(REDIS_VERSION);
    replies.write_map_key("proto").write_integer(protocol as u8);
    replies.write_map_key("id").write_integer(cx.client.info.id);
    replies.write_map_key("mode").write_bulk(mode);
    if is_sentinel_port {
        replies.write_map_key("modules").write_array_header(0);
        return Ok(());
    }
    replies.write_map_key("role").write_bulk(
        if cx.role.is_some_and(|role| role.get_primary_epoch().is_none()) { "replica" } else { "master" },
    );
    replies.write_map_key("modules");
    handle_module_list(cx, args)
}

pub fn handle_ping(cx: &mut Context, args: Args) -> CommandResult {
    match args.len() {
        1 => cx.replies.write_status("PONG"),
        2 => cx.replies.write_bulk(args.at(1)),
        _ => return Err(CommandError::WrongArity("ping").into()),
    }
    Ok(())
}

pub fn handle_echo(cx: &mut Context, args: Args) -> CommandResult {
    cx.replies.write_bulk(args.at(1));
    Ok(())
}

pub fn handle_select(cx: &mut Context, args: Args) -> CommandResult {
    cx.client.db = parse_database_index(cx, args.at(1))?;
    cx.replies.write_ok();
    Ok(())
}

pub(super) fn parse_database_index(cx: &Context, arg: &[u8]) -> CommandResult<u8> {
    if !cx.allows_other_databases() && parse_integer_arg(arg)? != 0 {
        return Err(ConnectionError::SelectInCluster.into());
    }
    Ok(u8::try_from(parse_integer_arg(arg)?)
        .ok()
        .filter(|&db| db < DATABASE_COUNT)
        .ok_or(ConnectionError::DatabaseOutOfRange)?)
}

pub fn handle_reset(cx: &mut Context, _: Args) -> CommandResult {
    cx.transaction.unwatch_all(&mut cx.client.watch);
    cx.client.multi_queue = None;
    cx.client.key_sync = None;
    cx.client.backup = None;
    cx.client.tracking = None;
    cx.client.db = 0;
    cx.client.allows_replica_reads = false;
    cx.client.monitor = None;
    cx.client.set_user(cx.server.users.load().anonymous_user());
    set_client_name(cx, b"")?;
    cx.replies.protocol = Protocol::Resp2;
    cx.replies.write_status("RESET");
    Ok(())
}

pub fn handle_quit(cx: &mut Context, _: Args) -> CommandResult {
    cx.client.close_mode = Some(CloseMode::Graceful);
    cx.replies.write_ok();
    Ok(())
}
