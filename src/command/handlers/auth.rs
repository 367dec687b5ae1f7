//! `AUTH` and `ACL`.

use crate::command::context::Context;
use crate::command::error::{AccessError, CommandError, CommandResult};
use crate::config::{DEFAULT_USER, Role, User};
use crate::resp::Args;

pub fn handle_auth(cx: &mut Context, args: Args) -> CommandResult {
    match args.len() {
        2 if cx.server.users.load().anonymous_user().is_some() => {
            return Err(AccessError::NoPasswordConfigured.into());
        }
        2 => authenticate_client(cx, DEFAULT_USER.as_bytes(), args.at(1))?,
        3 => authenticate_client(cx, args.at(1), args.at(2))?,
        _ => return Err(CommandError::Syntax.into()),
    }
    cx.replies.write_ok();
    Ok(())
}

pub(super) fn authenticate_client(cx: &mut Context, user_name: &[u8], password: &[u8]) -> CommandResult {
    let user = cx.server.authenticate(&cx.client.info.address, user_name, password);
    cx.client.set_user(Some(user.ok_or(AccessError::WrongPassword)?));
    Ok(())
}

pub fn handle_acl_whoami(cx: &mut Context, _: Args) -> CommandResult {
    let user_name = cx.require_user()?.name.clone();
    cx.replies.write_bulk(user_name);
    Ok(())
}

pub fn handle_acl_users(cx: &mut Context, _: Args) -> CommandResult {
    write_users(cx, |user| user.name.clone());
    Ok(())
}

pub fn handle_acl_list(cx: &mut Context, _: Args) -> CommandResult {
    write_users(cx, format_acl_rules);
    Ok(())
}

/// Writes an array with the text of each user, in the order of their names.
fn write_users(cx: &mut Context, format_user: fn(&User) -> String) {
    let registry = cx.server.users.load_full();
    let mut users: Vec<_> = registry.iter().collect();
    users.sort_unstable_by_key(|user| &user.name);
    cx.replies.write_array_header(users.len());
    for user in users {
        cx.replies.write_bulk(format_user(user));
    }
}

/// Follows the syntax of Redis's rules. Redis shows each password's digest, from which a weak password can be found.
fn format_acl_rules(user: &User) -> String {
    let passwords = if user.passwords.is_empty() {
        " nopass".into()
    } else {
        " #(redacted)".repeat(user.passwords.len())
    };
    let format_pattern = |pattern: &String| {
        [" ~", &pattern.as_bytes().escape_ascii().to_string().replace(' ', "\\x20")].concat()
    };
    let keys: String = match &user.key_patterns {
        Some(patterns) => patterns.iter().map(format_pattern).collect(),
        None => " ~*".into(),
    };
    let categories = match user.role {
        Role::Read => "-@all +@read",
        Role::Add => "-@all +@read +@add",
        Role::Write => "-@all +@read +@write",
        Role::Admin => "+@all",
    };
    format!("user {} on{passwords}{keys} {categories}", user.name)
}
