//! Formats the lines of `MONITOR`, as Redis does, and moves them to a monitor's output.
//!
//! A line is printable ASCII of bounded length, and has no argument that can be a password.

use std::fmt::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use super::arguments::matches_keyword;
use super::context::Context;
use super::spec::{CommandFlags, CommandSpec};
use crate::resp::{Args, ReplyBuffer};
use crate::state::{MonitorHandle, WorkerStats};

const MAX_SHOWN_ARGUMENTS: usize = 128;
const MAX_SHOWN_ARGUMENT_BYTES: usize = 1024;
/// While a monitor has this many unread bytes, further lines stay in its queue, whose size is bounded.
const MAX_UNSENT_BYTES: usize = 64 << 10;

/// Sends each of the `request_count` coalesced requests in `args` to the monitors. As in Redis, the commands of
/// administrators are left out, and `CONFIG SET` is one of them.
#[cold]
pub(super) fn publish_requests(cx: &Context, command: &CommandSpec, args: Args, request_count: usize) {
    if command.has_flag(CommandFlags::ADMIN) {
        return;
    }
    let mut line = format_line_prefix(cx);
    let prefix_length = line.len();
    let arg_count = args.len() / request_count;
    for request_index in 0..request_count {
        let request = args.slice_from(request_index * arg_count);
        line.truncate(prefix_length);
        for index in 0..arg_count.min(MAX_SHOWN_ARGUMENTS) {
            let is_shown = index == 0 || !may_be_secret(command, request, index);
            write_argument(&mut line, if is_shown { request.at(index) } else { b"(redacted)" });
        }
        if arg_count > MAX_SHOWN_ARGUMENTS {
            let _ = write!(line, " \"... ({} more arguments)\"", arg_count - MAX_SHOWN_ARGUMENTS);
        }
        let evicted_count = cx.server.monitors.publish(&line);
        WorkerStats::add_unshared(&cx.stats.evicted_clients, evicted_count as u64);
    }
}

/// Writes the lines that wait for `monitor`, and returns whether there were any.
#[cold]
pub(super) fn write_monitor_lines(monitor: &MonitorHandle, replies: &mut ReplyBuffer) -> bool {
    let start_position = replies.position();
    if replies.unsent().len() < MAX_UNSENT_BYTES {
        monitor.drain_lines(|line| {
            replies.write_status(line);
            replies.unsent().len() < MAX_UNSENT_BYTES
        });
    }
    replies.position() > start_position
}

/// Returns the time, and in brackets the database and the origin of the request.
fn format_line_prefix(cx: &Context) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let address = &*cx.client.info.address;
    // Only the address of a Unix socket has port 0.
    let (scheme, origin) = match address.strip_suffix(":0") {
        _ if cx.is_in_script => ("", "lua"),
        Some(path) => ("unix:", path),
        None => ("", address),
    };
    let origin = origin.as_bytes().escape_ascii();
    format!("{}.{:06} [{} {scheme}{origin}]", now.as_secs(), now.subsec_micros(), cx.client.db)
}

/// Whether the argument at `index`, which is not 0, may be a credential, even in a request with invalid syntax.
fn may_be_secret(command: &CommandSpec, args: Args, index: usize) -> bool {
    match command.name {
        "auth" => true,
        "hello" => !is_public_hello_argument(args, index),
        // Its arguments are any other request.
        "command|getkeys" => index > 2,
        _ => false,
    }
}

/// Whether the argument at `target_index` is the version, a keyword or the client's name, in a request that is valid up
/// to there.
fn is_public_hello_argument(args: Args, target_index: usize) -> bool {
    if !matches!(args.at(1), b"2" | b"3") {
        return false;
    }
    let mut keyword_index = 2;
    while keyword_index <= target_index {
        let is_auth = matches_keyword(args.at(keyword_index), "AUTH");
        if !is_auth && !matches_keyword(args.at(keyword_index), "SETNAME") {
            return false;
        }
        let end_index = keyword_index + if is_auth { 3 } else { 2 };
        if target_index < end_index {
            return target_index == keyword_index || !is_auth;
        }
        keyword_index = end_index;
    }
    true
}

fn write_argument(line: &mut String, arg: &[u8]) {
    line.push_str(" \"");
    for &byte in arg.iter().take(MAX_SHOWN_ARGUMENT_BYTES) {
        match byte {
            // Redis's escapes differ from Rust's only for these bytes.
            b'\'' => line.push('\''),
            0x07 => line.push_str("\\a"),
            0x08 => line.push_str("\\b"),
            _ => line.extend(byte.escape_ascii().map(char::from)),
        }
    }
    if arg.len() > MAX_SHOWN_ARGUMENT_BYTES {
        let _ = write!(line, "... ({} more bytes)", arg.len() - MAX_SHOWN_ARGUMENT_BYTES);
    }
    line.push('"');
}
