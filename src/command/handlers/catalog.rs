//! `COMMAND`: describes the command table to clients, for routing and for redis-cli's hints.

use crate::command::arguments::matches_keyword;
use crate::command::context::Context;
use crate::command::error::{AdminError, CommandResult};
use crate::command::hints::KeyAccess;
use crate::command::registry::CommandRegistry;
use crate::command::spec::{CommandFlags, CommandSpec, KeySpec};
use crate::resp::{Args, ReplyBuffer};

/// A short name produces a long description, so without this limit one request could produce gigabytes.
const MAX_NAME_COUNT: usize = 1024;

/// Returns the commands that `args` names from index 2 on, or all top-level commands if it names none.
fn select_commands<'r>(
    registry: &'r CommandRegistry,
    args: Args,
) -> CommandResult<Vec<Option<&'r CommandSpec>>> {
    let names = args.iter_from(2);
    if names.len() > MAX_NAME_COUNT {
        return Err(AdminError::TooManyCommandNames { max_count: MAX_NAME_COUNT }.into());
    }
    if names.len() == 0 {
        return Ok(registry.iter_top_level().map(Some).collect());
    }
    Ok(names
        .map(|name| registry.specs().iter().find(|command| matches_keyword(name, command.name)))
        .collect())
}

pub fn handle_command_count(cx: &mut Context, _: Args) -> CommandResult {
    cx.replies.write_integer(cx.commands.registry.iter_top_level().count());
    Ok(())
}

pub fn handle_command_getkeys(cx: &mut Context, args: Args) -> CommandResult {
    let registry = &cx.commands.registry;
    let request = args.slice_from(2);
    registry.find_command(request.at(0)).ok_or(AdminError::GetKeysUnknownCommand)?;
    let command = registry.resolve(request).map_err(|_| AdminError::GetKeysWrongArity)?;
    if matches!(command.keys, KeySpec::None | KeySpec::Any) {
        return Err(AdminError::GetKeysNoKeys.into());
    }
    cx.replies.write_array_header(command.declared_keys(request).count());
    for key in command.declared_keys(request) {
        cx.replies.write_bulk(key);
    }
    Ok(())
}

pub fn handle_command_info(cx: &mut Context, args: Args) -> CommandResult {
    let registry = &cx.commands.registry;
    let commands = select_commands(registry, args)?;
    cx.replies.write_array_header(commands.len());
    for command in commands {
        match command {
            Some(command) => write_command_info(registry, command, cx.replies),
            None => cx.replies.write_null(),
        }
    }
    Ok(())
}

/// Returns the indexes of the first and the last key, if they are fixed. A last index of -1 is the last argument.
fn get_key_range(command: &CommandSpec) -> Option<(i64, i64)> {
    match command.keys {
        KeySpec::Range(first_index, last_index) => Some((first_index as i64, last_index as i64)),
        KeySpec::All => Some((1, -1)),
        KeySpec::None | KeySpec::Any | KeySpec::Script => None,
    }
}

fn write_command_info(registry: &CommandRegistry, command: &CommandSpec, replies: &mut ReplyBuffer) {
    let (first_key_index, last_key_index) = get_key_range(command).unwrap_or((0, 0));
    replies.write_array_header(10);
    replies.write_bulk(command.name);
    replies.write_integer(command.arity);
    write_flags(
        &[
            ("write", command.is_write()),
            (
                "readonly",
                command.has_flag(CommandFlags::READ_ONLY_SCRIPT)
                    || (first_key_index > 0
                        && !command.is_write()
                        && !command.has_flag(CommandFlags::UNQUEUED)),
            ),
            ("admin", command.has_flag(CommandFlags::ADMIN)),
            ("noscript", !command.is_allowed_in_script()),
            ("loading", command.has_flag(CommandFlags::LOADING)),
            ("no_auth", command.has_flag(CommandFlags::NO_AUTH)),
            ("no_multi", command.has_flag(CommandFlags::NO_MULTI)),
            ("movablekeys", command.keys == KeySpec::Script),
        ],
        replies,
    );
    replies.write_integer(first_key_index);
    replies.write_integer(last_key_index);
    replies.write_integer(first_key_index.min(1));
    // Sepal has roles instead of access categories.
    replies.write_set_header(0);
    replies.write_set_header(command.tips.len());
    for tip in command.tips {
        replies.write_bulk(tip.as_str());
    }
    write_key_specs(command, replies);
    replies.write_array_header(command.subcommand_count);
    for subcommand in registry.get_subcommands(command) {
        write_command_info(registry, subcommand, replies);
    }
}

/// Redis sends a set here, but some RESP3 decoders reject a set of maps. Clients read both as a list.
fn write_key_specs(command: &CommandSpec, replies: &mut ReplyBuffer) {
    let key_access = match command.key_access {
        [] if command.is_read_write_script() => &[KeyAccess::ReadUpdate],
        [] if command.is_write() => &[KeyAccess::Update],
        [] => &[KeyAccess::Read],
        key_access => key_access,
    };
    if command.keys == KeySpec::Script {
        replies.write_array_header(1);
        write_key_spec(
            key_access[0],
            2,
            "keynum",
            [("keynumidx", 0), ("firstkey", 1), ("keystep", 1)],
            replies,
        );
    } else if let Some((first_index, last_index)) = get_key_range(command) {
        replies.write_array_header(key_access.len());
        for (index, (offset, &access)) in (first_index..).zip(key_access.iter().enumerate()) {
            // `lastkey` is relative to `index`, unless it is negative.
            let last_key = if offset + 1 < key_access.len() { 0 } else { (last_index - index).max(-1) };
            write_key_spec(
                access,
                index,
                "range",
                [("lastkey", last_key), ("keystep", 1), ("limit", 0)],
                replies,
            );
        }
    } else {
        replies.write_array_header(0);
    }
}

/// Describes keys that a client finds by applying `search_type` to the arguments from `start_index` on.
fn write_key_spec(
    access: KeyAccess,
    start_index: i64,
    search_type: &str,
    search_fields: [(&str, i64); 3],
    replies: &mut ReplyBuffer,
) {
    replies.write_map_header(3);
    replies.write_map_key("flags").write_set_header(access.flags().len());
    for flag in access.flags() {
        replies.write_status(flag);
    }
    for (step, step_type, fields) in
        [("begin_search", "index", &[("index", start_index)][..]), ("find_keys", search_type, &search_fields)]
    {
        replies.write_map_key(step).write_map_header(2);
        replies.write_map_key("type").write_bulk(step_type);
        replies.write_map_key("spec").write_map_header(fields.len());
        for &(name, value) in fields {
            replies.write_map_key(name).write_integer(value);
        }
    }
}

/// Flags are simple strings: redis-cli aborts on anything else.
fn write_flags(flags: &[(&str, bool)], replies: &mut ReplyBuffer) {
    let enabled_flags = flags.iter().filter(|(_, is_enabled)| *is_enabled);
    replies.write_set_header(enabled_flags.clone().count());
    for (flag, _) in enabled_flags {
        replies.write_status(flag);
    }
}

pub fn handle_command_docs(cx: &mut Context, args: Args) -> CommandResult {
    let registry = &cx.commands.registry;
    let commands: Vec<_> = select_commands(registry, args)?.into_iter().flatten().collect();
    cx.replies.write_map_header(commands.len());
    for command in commands {
        write_command_docs(registry, command, cx.replies);
    }
    Ok(())
}

fn write_command_docs(registry: &CommandRegistry, command: &CommandSpec, replies: &mut ReplyBuffer) {
    let arguments = parse_syntax(command.syntax);
    let subcommands = registry.get_subcommands(command);
    replies
        .write_map_key(command.name)
        .write_map_header(2 + usize::from(!arguments.is_empty()) + usize::from(!subcommands.is_empty()));
    replies.write_map_key("summary").write_bulk(command.summary);
    replies.write_map_key("group").write_bulk(command.group);
    if !arguments.is_empty() {
        write_arguments(&arguments, replies);
    }
    if !subcommands.is_empty() {
        replies.write_map_key("subcommands").write_map_header(subcommands.len());
        for subcommand in subcommands {
            write_command_docs(registry, subcommand, replies);
        }
    }
}

#[derive(Default)]
struct Argument {
    name: &'static str,
    kind: &'static str,
    token: Option<&'static str>,
    is_optional: bool,
    is_repeatable: bool,
    parts: Vec<Argument>,
}

/// Parses [`CommandSpec::syntax`].
fn parse_syntax(syntax: &'static str) -> Vec<Argument> {
    let mut arguments = Vec::new();
    for (index, part) in syntax.split(['[', ']']).enumerate() {
        let mut parsed_arguments: Vec<_> = part.split_whitespace().map(parse_argument).collect();
        if index % 2 == 0 {
            arguments.append(&mut parsed_arguments);
        } else {
            // Parts at odd indexes were in brackets. Several words there are a keyword and its values.
            let keyword = parsed_arguments.remove(0);
            arguments.push(match parsed_arguments.len() {
                0 => Argument { is_optional: true, ..keyword },
                1 => Argument { is_optional: true, token: keyword.token, ..parsed_arguments.remove(0) },
                _ => Argument { is_optional: true, kind: "block", parts: parsed_arguments, ..keyword },
            });
        }
    }
    arguments
}

fn parse_argument(text: &'static str) -> Argument {
    let name = text.trim_end_matches("...");
    let string_argument =
        Argument { name, kind: "string", is_repeatable: name != text, ..Argument::default() };
    if text.contains('|') {
        Argument { kind: "oneof", parts: text.split('|').map(parse_argument).collect(), ..string_argument }
    } else if text.starts_with(char::is_uppercase) {
        Argument { kind: "pure-token", token: Some(text), ..string_argument }
    } else if text.contains("key") && text != "numkeys" {
        Argument { kind: "key", ..string_argument }
    } else {
        string_argument
    }
}

fn write_arguments(arguments: &[Argument], replies: &mut ReplyBuffer) {
    replies.write_map_key("arguments").write_array_header(arguments.len());
    for Argument { name, kind, token, is_optional, is_repeatable, parts } in arguments {
        replies.write_map_header(3 + usize::from(token.is_some()) + usize::from(!parts.is_empty()));
        replies.write_map_key("name").write_bulk(name.to_lowercase());
        replies.write_map_key("type").write_bulk(kind);
        if let Some(token) = token {
            replies.write_map_key("token").write_bulk(token);
        }
        write_flags(
            &[("optional", *is_optional), ("multiple", *is_repeatable)],
            replies.write_map_key("flags"),
        );
        if !parts.is_empty() {
            write_arguments(parts, replies);
        }
    }
}
