//! `CLIENT`, which describes, labels and closes connections, and `MONITOR`, which shows their commands.

use crate::clock::read_coarse_time;
use crate::command::arguments::{matches_keyword, parse_integer_arg};
use crate::command::context::Context;
use crate::command::error::{AdminError, CommandError, CommandResult, ConnectionError};
use crate::record::truncate_for_display;
use crate::resp::Args;
use crate::state::{ClientInfo, ClientLabel};

const MAX_LABEL_BYTES: usize = 1024;

pub fn handle_client_id(cx: &mut Context, _: Args) -> CommandResult {
    cx.replies.write_integer(cx.client.info.id);
    Ok(())
}

pub fn handle_client_setname(cx: &mut Context, args: Args) -> CommandResult {
    set_client_name(cx, args.at(2))?;
    cx.replies.write_ok();
    Ok(())
}

pub fn handle_client_getname(cx: &mut Context, _: Args) -> CommandResult {
    match cx.client.info.name() {
        name if name.is_empty() => cx.replies.write_null(),
        name => cx.replies.write_bulk(name),
    }
    Ok(())
}

pub fn handle_client_setinfo(cx: &mut Context, args: Args) -> CommandResult {
    let attribute = args.at(2);
    let label = if matches_keyword(attribute, "LIB-NAME") {
        ClientLabel::Library
    } else if matches_keyword(attribute, "LIB-VER") {
        ClientLabel::LibraryVersion
    } else {
        return Err(ConnectionError::UnknownClientAttribute(truncate_for_display(attribute).into()).into());
    };
    cx.client.info.set_label(label, parse_label(&truncate_for_display(attribute), args.at(3))?);
    cx.replies.write_ok();
    Ok(())
}

/// `CLIENT NO-EVICT` and `CLIENT NO-TOUCH`. Sepal has neither Redis's `maxmemory-clients` nor access times for keys.
pub fn handle_ignored_client_mode(cx: &mut Context, args: Args) -> CommandResult {
    if !matches_keyword(args.at(2), "ON") && !matches_keyword(args.at(2), "OFF") {
        return Err(CommandError::Syntax.into());
    }
    cx.replies.write_ok();
    Ok(())
}

pub fn handle_client_info(cx: &mut Context, _: Args) -> CommandResult {
    cx.record_activity(read_coarse_time(), Some("client|info"));
    cx.replies.write_verbatim(&cx.client.info.format_list_line());
    Ok(())
}

pub fn handle_client_list(cx: &mut Context, args: Args) -> CommandResult {
    cx.record_activity(read_coarse_time(), Some("client|list"));
    if args.len() == 3 {
        return Err(CommandError::Syntax.into());
    }
    let mut lines = String::new();
    for client in cx.server.clients.lock().values() {
        let mut is_listed = args.len() == 2;
        for value in args.iter_from(3) {
            is_listed |= matches_client_filter(client, args.at(2), value)?;
        }
        if is_listed {
            lines.push_str(&client.format_list_line());
        }
    }
    cx.replies.write_verbatim(&lines);
    Ok(())
}

pub fn handle_client_kill(cx: &mut Context, args: Args) -> CommandResult {
    // The legacy form has an address as its only argument.
    let is_legacy_form = args.len() == 3;
    let mut filters: Vec<_> = args.iter_from(2).step_by(2).zip(args.iter_from(3).step_by(2)).collect();
    if is_legacy_form {
        filters.push((b"ADDR", args.at(2)));
    } else if args.len() % 2 == 1 {
        return Err(CommandError::Syntax.into());
    }
    let skip_me_option =
        filters.extract_if(.., |(filter_name, _)| matches_keyword(filter_name, "SKIPME")).last();
    let skips_caller = skip_me_option.map_or(!is_legacy_form, |(_, value)| !matches_keyword(value, "no"));

    let clients = cx.server.clients.lock();
    let mut matching_clients = Vec::new();
    for client in clients.values() {
        let mut is_match = !skips_caller || client.id != cx.client.info.id;
        for (filter_name, value) in &filters {
            is_match &= matches_client_filter(client, filter_name, value)?;
        }
        if is_match {
            matching_clients.push(client);
        }
    }
    for client in &matching_clients {
        client.request_close();
    }
    match (is_legacy_form, matching_clients.len()) {
        (true, 0) => return Err(ConnectionError::NoSuchClient.into()),
        (true, _) => cx.replies.write_ok(),
        (false, client_count) => cx.replies.write_integer(client_count),
    }
    Ok(())
}

pub fn handle_monitor(cx: &mut Context, _: Args) -> CommandResult {
    if cx.client.monitor.is_none() {
        let monitor = cx.server.monitors.register(&cx.client.info).ok_or(AdminError::TooManyMonitors)?;
        cx.client.monitor = Some(monitor);
        cx.is_monitored = true;
    }
    cx.replies.write_ok();
    Ok(())
}

pub(super) fn set_client_name(cx: &Context, name: &[u8]) -> CommandResult {
    cx.client.info.set_label(ClientLabel::Name, parse_label("Client names", name)?);
    Ok(())
}

/// Accepts only text that needs no escaping in `CLIENT LIST`. `attribute` names the label in errors.
fn parse_label(attribute: &str, text: &[u8]) -> CommandResult<String> {
    if !text.iter().all(u8::is_ascii_graphic) {
        return Err(ConnectionError::InvalidLabel { attribute: attribute.into() }.into());
    }
    if text.len() > MAX_LABEL_BYTES {
        return Err(ConnectionError::LabelTooLong {
            attribute: attribute.into(),
            max_bytes: MAX_LABEL_BYTES,
        }
        .into());
    }
    Ok(String::from_utf8_lossy(text).into())
}

/// Evaluates one filter of `CLIENT KILL` or `CLIENT LIST`.
fn matches_client_filter(client: &ClientInfo, filter_name: &[u8], value: &[u8]) -> CommandResult<bool> {
    Ok(match &*filter_name.to_ascii_uppercase() {
        b"ID" => parse_integer_arg(value)? == client.id as i64,
        b"ADDR" => value == client.address.as_bytes(),
        b"LADDR" => value == client.local_address.as_bytes(),
        b"TYPE" => matches_keyword(value, "normal"),
        b"USER" => value == client.user_name().as_bytes(),
        _ => return Err(CommandError::Syntax.into()),
    })
}
