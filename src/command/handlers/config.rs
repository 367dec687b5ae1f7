//! `CONFIG`: reads and changes the settings.

use std::sync::Arc;

use crate::command::context::Context;
use crate::command::deferred::Suspension;
use crate::command::error::{AdminError, CommandError, CommandResult};
use crate::config::{Mutability, SETTINGS, Setting};
use crate::glob::Pattern;
use crate::record::{DATABASE_COUNT, truncate_for_display};
use crate::resp::Args;
use crate::state::{ClientInfo, ReconfigurationError, ServerState};

pub fn handle_config_get(cx: &mut Context, args: Args) -> CommandResult {
    let mut config = cx.server.config.read().clone();
    config
        .set("maxmemory", &cx.server.keyspace.memory.limit_bytes().to_string())
        .map_err(AdminError::InvalidMemoryLimit)?;
    // Redis's tools query these settings, and some fail without them.
    let compatibility_values = [
        ("databases", DATABASE_COUNT.to_string()),
        ("save", String::new()),
        ("maxmemory-policy", "noeviction".into()),
    ];
    let mut values: Vec<_> = SETTINGS
        .iter()
        .map(|setting| (setting.name, (setting.get)(&config)))
        .chain(compatibility_values)
        .collect();

    let lowercase_patterns: Vec<_> = args.iter_from(2).map(<[u8]>::to_ascii_lowercase).collect();
    let patterns =
        lowercase_patterns.iter().map(|pattern| Pattern::new(pattern)).collect::<Result<Vec<_>, _>>()?;
    values.retain(|(name, _)| patterns.iter().any(|pattern| pattern.matches(name.as_bytes())));
    cx.replies.write_map_header(values.len());
    for (name, value) in values {
        cx.replies.write_map_key(name).write_bulk(value);
    }
    Ok(())
}

/// Applies all name-value pairs, or none if one is invalid.
pub fn handle_config_set(cx: &mut Context, args: Args) -> CommandResult {
    if args.len() % 2 == 1 {
        return Err(CommandError::WrongArity("config|set").into());
    }
    let mut config = cx.server.config.read().clone();
    let mut values: Vec<(&Setting, String)> = Vec::new();
    for index in (2..args.len()).step_by(2) {
        let name = truncate_for_display(args.at(index)).into_owned();
        let value = truncate_for_display(args.at(index + 1)).into_owned();
        let Some(setting) = Setting::find(&name) else {
            return Err(AdminError::UnknownSetting { name }.into());
        };
        let remedy = match setting.mutability {
            Mutability::Runtime => None,
            Mutability::Reload => Some("send SIGHUP"),
            Mutability::Restart => Some("restart the server"),
        };
        if let Some(remedy) = remedy {
            return Err(AdminError::ImmutableSetting { name, remedy }.into());
        }
        config.set(&name, &value).map_err(|source| AdminError::InvalidSetting { name, source })?;
        values.retain(|(earlier_setting, _)| earlier_setting.name != setting.name);
        values.push((setting, value));
    }
    let Some(result) = cx.server.try_set_settings(&cx.client.info, &values) else {
        return run_blocking_change(cx, move |server, client| server.set_settings(client, &values));
    };
    result.map_err(AdminError::Reconfiguration)?;
    cx.replies.write_ok();
    Ok(())
}

pub fn handle_config_rewrite(cx: &mut Context, _: Args) -> CommandResult {
    run_blocking_change(cx, ServerState::rewrite_settings_file)
}

/// Runs `change` and replies. It blocks only this client, except in a group, which cannot be suspended.
fn run_blocking_change(
    cx: &mut Context,
    change: impl FnOnce(&ServerState, &ClientInfo) -> Result<(), ReconfigurationError> + Send + 'static,
) -> CommandResult {
    let client = Arc::clone(&cx.client.info);
    let run = move |server: &ServerState| change(server, &client).map_err(AdminError::Reconfiguration);
    if cx.transaction.is_in_group() {
        run(cx.server)?;
        cx.replies.write_ok();
    } else {
        let job = Box::new(|server: &ServerState| run(server).map_err(|error| error.to_string()));
        cx.pending_reply = Some(Box::new(Suspension::Blocking(job)));
    }
    Ok(())
}

pub fn handle_config_resetstat(cx: &mut Context, _: Args) -> CommandResult {
    cx.server.record_error_replies(cx.replies);
    cx.server.reset_info_stats();
    cx.replies.write_ok();
    Ok(())
}
